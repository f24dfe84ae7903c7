//! Agree, and the agreements that lead into shrink, the other creations, and closing.
//!
//! Open MPI makes communicators only in blocking calls, and wants all members to make the same
//! calls in the same order, which after a failure they may not. So each call is a *vote*, opened by
//! an `MPIX_Comm_iagree` in which every member says what it is there for. Only when all are known to
//! want the same thing does anyone block. A small flag is agreed by that first round alone.
//!
//! A member that has freed the communicator goes on voting to close, until all do.

use std::collections::VecDeque;
use std::task::Poll;

use ulfm_core::backend::{CallResult, Request, RevokeScope};
use ulfm_core::engine::wire::Channel;
use ulfm_core::error::{error, failure, invalid, revoked, with_flag};
use ulfm_core::id::CommId;
use ulfm_core::message::Match;
use ulfm_core::{ErrorKind, Result};

use super::context::{Context, in_use};
use super::creation::Recipe;
use super::state::State;
use crate::mpi::{Decision, Transfer};
use crate::watchdog::Timing;

const MAX_IN_FLIGHT: usize = 4096;

// The bits of the opening round. A member clears the one for its purpose.
const AGREE: u32 = 1 << 31;
const SHRINK: u32 = 1 << 30;
const CREATE: u32 = 1 << 29;
const CLOSE: u32 = 1 << 28;
const PURPOSES: u32 = AGREE | SHRINK | CREATE | CLOSE;
/// Whether the part of the flag that does not fit has any ones, and only ones.
const HIGH_ANY: u32 = 1 << 27;
const HIGH_ALL: u32 = 1 << 26;
/// The rest of the flag, or a creation's signature beside its complement.
const LOW: u32 = (1 << 24) - 1;
const SIGNATURE: u32 = (1 << 12) - 1;

// The bits of a claim.
const FREE_TO_BLOCK: u32 = 1;
const HEALTHY: u32 = 2;

pub enum Purpose {
    Agree { flag: u32 },
    Shrink,
    Create(Recipe),
    Close,
}

impl Purpose {
    fn flag(&self) -> u32 {
        match self {
            Self::Agree { flag } => *flag,
            Self::Shrink => 0,
            Self::Close => u32::MAX,
            Self::Create(recipe) => {
                let signature = recipe.signature() & SIGNATURE;
                signature | (signature ^ SIGNATURE) << SIGNATURE.count_ones()
            }
        }
    }

    fn opening(&self) -> u32 {
        let own = match self {
            Self::Agree { .. } => AGREE,
            Self::Shrink => SHRINK,
            Self::Create(_) => CREATE,
            Self::Close => CLOSE,
        };
        let (flag, bit) = (self.flag(), |holds, bit| if holds { bit } else { 0 });
        PURPOSES ^ own | bit(flag > LOW, HIGH_ANY) | bit(flag >= !LOW, HIGH_ALL) | flag & LOW
    }
}

pub struct Ballot {
    purpose: Purpose,
    /// Where the outcome goes, while the application waits for it.
    reply: Option<usize>,
}

pub struct Reply {
    comm: CommId,
    is_creation: bool,
    outcome: Option<Result<CallResult>>,
}

/// One agreement of a vote. Every member works out the same rounds from the opening's decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Round {
    Opening,
    /// The whole flag of one group.
    Flag(usize),
    /// Whether all know of the same deaths. Open MPI may raise for one that it does not list yet.
    Compare,
    /// Which of the 32 members from this one are dead, or have freed the communicator.
    Roll(usize),
    /// Whether everyone had acknowledged those.
    Excuse,
    /// Whether everyone can make the blocking calls next. Two communicators' votes may end in
    /// another order at each member, which would deadlock.
    Claim,
}

#[derive(Default)]
pub struct Vote {
    rounds: VecDeque<Round>,
    agreement: Transfer<u32>,
    purposes: u32,
    flags: [u32; 2],
    raised: bool,
    absent: Vec<usize>,
    is_healthy: bool,
    /// From the claim on, all members are known to be here, and nothing interrupts the call.
    timing: Option<Timing>,
}

impl Vote {
    fn has(&self, purpose: u32) -> bool {
        self.purposes & purpose != 0
    }

    fn is_claiming(&self) -> bool {
        self.rounds.front() == Some(&Round::Claim)
    }

    fn signatures_match(&self) -> bool {
        (self.flags[0] | self.flags[0] >> SIGNATURE.count_ones()) & SIGNATURE == SIGNATURE
    }

    fn contribution(&self, context: &Context, is_builder: bool) -> u32 {
        let Ballot { purpose, .. } = &context.ballots[0];
        match self.rounds[0] {
            Round::Opening => purpose.opening(),
            Round::Flag(side) if side == context.side => purpose.flag(),
            Round::Flag(_) => u32::MAX,
            Round::Compare => {
                let hash = |&member: &usize| context.id.derive(&[member as u64]).0 as u16;
                let hash = context.dead.iter().map(hash).fold(0, u16::wrapping_add);
                u32::from(hash) << u16::BITS | u32::from(!hash)
            }
            Round::Roll(first) => {
                let own = matches!(purpose, Purpose::Close).then_some(&context.me);
                let bit = |member: &usize| 1u32.checked_shl(member.checked_sub(first)? as u32);
                context.dead.iter().chain(own).filter_map(bit).fold(u32::MAX, |all, it| all & !it)
            }
            Round::Excuse => {
                let known = &context.failed[..context.acknowledged];
                (context.is_freed || self.absent.iter().all(|it| known.contains(it))).into()
            }
            Round::Claim if !is_builder => 0,
            Round::Claim => FREE_TO_BLOCK | if context.is_healthy() { HEALTHY } else { 0 },
        }
    }

    fn record(&mut self, round: Round, Decision { flag, raised }: Decision, context: &Context) {
        self.raised |= raised;
        match round {
            Round::Opening => self.open(flag, context),
            Round::Flag(side) => self.flags[side] = flag,
            Round::Compare if (flag | flag >> u16::BITS) as u16 == u16::MAX => {}
            Round::Compare => self.call_roll(context),
            Round::Roll(first) => {
                self.absent.extend((0..32).filter(|at| flag >> at & 1 == 0).map(|at| first + at))
            }
            Round::Excuse => self.raised |= flag == 0,
            Round::Claim if flag & FREE_TO_BLOCK == 0 => self.rounds.push_back(Round::Claim),
            Round::Claim => self.is_healthy = flag & HEALTHY != 0 && !raised,
        }
    }

    fn open(&mut self, word: u32, context: &Context) {
        self.purposes = !word & PURPOSES;
        self.flags[0] = word & LOW | if word & HIGH_ALL != 0 { !LOW } else { 0 };
        if self.has(CREATE) || self.purposes == CLOSE {
            let goes_ahead = self.purposes == CREATE && self.signatures_match() && !self.raised;
            return self.rounds.extend(goes_ahead.then_some(Round::Claim));
        }
        if self.has(AGREE) && context.layout.boundary.is_some() {
            self.rounds.extend([Round::Flag(0), Round::Flag(1)]);
        } else if word & (HIGH_ANY | HIGH_ALL) == HIGH_ANY {
            self.rounds.push_back(Round::Flag(0));
        }
        if self.has(CLOSE) {
            // Those who left could not acknowledge what came later. They do so for the next round.
            self.raised = false;
            self.call_roll(context);
            self.rounds.extend(self.has(AGREE).then_some(Round::Excuse));
        } else if self.raised && self.has(AGREE) {
            self.rounds.push_back(Round::Compare);
        }
        self.rounds.extend((!self.has(AGREE)).then_some(Round::Claim));
    }

    fn call_roll(&mut self, context: &Context) {
        self.rounds.extend((0..context.size()).step_by(32).map(Round::Roll));
    }

    /// The outcome of an agree. It depends on the decisions alone, so all get the same class.
    fn agreed(&self, context: &Context) -> Result<CallResult> {
        let flag = self.flags[if context.layout.boundary.is_some() { 1 - context.side } else { 0 }];
        let cause = if self.raised {
            let blamed = context.failed.get(context.acknowledged).or(context.failed.last());
            failure(ErrorKind::ProcFailed, blamed.and_then(|&member| context.rank(member)))
        } else if self.has(SHRINK) {
            let message = "some ranks have given this communicator up and are shrinking it";
            error(ErrorKind::ProcFailed, message)
        } else {
            return Ok(CallResult::Flag(flag));
        };
        Err(with_flag(cause, flag))
    }
}

impl State {
    pub(super) fn post_vote(&mut self, comm: CommId, purpose: Purpose) -> Result<Request> {
        let is_creation = matches!(purpose, Purpose::Create(_));
        if is_creation {
            self.check_interruption(comm, Channel::Collective, Match::Any)?;
        }
        let context = in_use(&mut self.contexts, comm)?;
        if context.ballots.len() >= MAX_IN_FLIGHT {
            let cause = format!("{MAX_IN_FLIGHT} agreements are in flight on this communicator");
            return Err(invalid(cause));
        }
        let key = self.replies.insert(Reply { comm, is_creation, outcome: None });
        context.ballots.push_back(Ballot { purpose, reply: Some(key) });
        self.advance_votes(comm);
        Ok(Request(key as u64))
    }

    pub(super) fn poll_vote(&mut self, request: Request) -> Poll<Result<CallResult>> {
        let key = request.0 as usize;
        let Reply { comm, is_creation, .. } = self.replies[key];
        self.advance_votes(comm);
        if let Some(outcome) = self.replies[key].outcome.take() {
            self.replies.remove(key);
            return Poll::Ready(outcome);
        }
        // A member that has seen the same failure may never ask for the creation.
        let interruption = match is_creation && self.builder != Some(comm) {
            true => self.check_interruption(comm, Channel::Collective, Match::Any),
            false => in_use(&mut self.contexts, comm).map(drop),
        };
        interruption.inspect_err(|_| self.abandon_vote(request))?;
        Poll::Pending
    }

    pub(super) fn abandon_vote(&mut self, request: Request) {
        let key = request.0 as usize;
        let Reply { comm, outcome, .. } = self.replies.remove(key);
        match (outcome, self.contexts.get_mut(&comm)) {
            (Some(outcome), _) => self.answer(None, outcome),
            (None, Some(context)) => {
                context.ballots.iter_mut().for_each(|it| _ = it.reply.take_if(|it| *it == key))
            }
            (None, None) => {}
        }
    }

    /// Leaves an outcome for the application. If that has stopped waiting, other members may hold
    /// the communicator in it, and must not wait for this one.
    fn answer(&mut self, reply: Option<usize>, outcome: Result<CallResult>) {
        self.changed = true;
        match (reply, outcome) {
            (Some(key), outcome) => self.replies[key].outcome = Some(outcome),
            (None, Ok(CallResult::Comm(Some(info)))) => {
                self.revoke(info.id, RevokeScope::Alone);
                self.dropped.push(info.id);
            }
            (None, _) => {}
        }
    }

    /// Takes the votes on `comm` as far as they go without waiting.
    pub(super) fn advance_votes(&mut self, comm: CommId) {
        while let Some(context) = self.contexts.get_mut(&comm) {
            let Some(vote) = &mut context.vote else {
                if context.ballots.is_empty() && context.is_freed {
                    context.ballots.push_back(Ballot { purpose: Purpose::Close, reply: None });
                } else if context.ballots.is_empty() {
                    return;
                }
                self.enter_round(comm, Vote { rounds: [Round::Opening].into(), ..Vote::default() });
                continue;
            };
            let Poll::Ready(decision) = vote.agreement.decision(&self.mpi) else { return };
            let mut vote = context.vote.take().expect("it has just been decided");
            let round = vote.rounds.pop_front().expect("it was that round's decision");
            vote.record(round, decision, context);
            if decision.raised {
                self.refresh();
            }
            if vote.rounds.is_empty() {
                self.conclude(comm, vote);
                self.withdraw_claim(comm);
            } else if round == Round::Claim {
                // Another communicator's claim gets its turn before this one is made again.
                self.withdraw_claim(comm);
                return self.enter_round(comm, vote);
            } else {
                self.enter_round(comm, vote);
            }
        }
    }

    fn enter_round(&mut self, comm: CommId, mut vote: Vote) {
        if vote.rounds[0] == Round::Claim {
            self.refresh();
            vote.timing.get_or_insert_with(|| self.site.watchdog.time("making a communicator"));
            // Of two that compete, the lower goes first, so that they do not give way for ever.
            let is_claiming = |it: &Context| it.vote.as_ref().is_some_and(Vote::is_claiming);
            if !self.contexts.values().any(|it| it.id < comm && is_claiming(it)) {
                self.builder.get_or_insert(comm);
            }
        }
        let context = self.contexts.get_mut(&comm).expect("it is voting");
        if context.is_freed || context.acknowledged > 0 {
            self.mpi.acknowledge(context.handle, context.dead_acknowledged());
        }
        let word = vote.contribution(context, self.builder == Some(comm));
        vote.agreement.agree(&self.mpi, context.handle, word);
        context.vote = Some(vote);
    }

    fn withdraw_claim(&mut self, comm: CommId) {
        if self.builder.take_if(|builder| *builder == comm).is_some() {
            self.spread_revoke(comm);
            self.changed = true;
        }
    }

    /// Acts on a vote whose rounds are over. A ballot that it does not settle is voted on again.
    fn conclude(&mut self, comm: CommId, vote: Vote) {
        let context = self.contexts.get_mut(&comm).expect("it is voting");
        context.votes_held += 1;
        let id = comm.derive(&[context.votes_held]);
        let ballot = context.ballots.pop_front().expect("it was voted on");
        vote.absent.iter().for_each(|&member| context.mark_failed(member));
        self.changed |= !vote.absent.is_empty();

        let outcome = match ballot.purpose {
            Purpose::Close if vote.purposes == CLOSE => return self.forget(comm),
            Purpose::Create(recipe) if vote.is_healthy => self.create(comm, id, recipe),
            Purpose::Create(_) => Err(self.refusal(comm, &vote)),
            Purpose::Agree { .. } if !vote.has(CREATE) => vote.agreed(context),
            Purpose::Shrink | Purpose::Close if !vote.has(CREATE | AGREE) => {
                Ok(CallResult::Comm(self.shrink(comm, id, &vote.absent)))
            }
            Purpose::Close => return,
            _ => return context.ballots.push_front(ballot),
        };
        self.answer(ballot.reply, outcome);
    }

    /// Why a creation did not go ahead.
    fn refusal(&mut self, comm: CommId, vote: &Vote) -> ulfm_core::Error {
        self.withdraw_claim(comm);
        self.refresh();
        if let Err(error) = self.check_interruption(comm, Channel::Collective, Match::Any) {
            error
        } else if vote.purposes == CREATE && !vote.signatures_match() {
            invalid("other ranks made a different call than this one, or gave it other arguments")
        } else if vote.purposes == CREATE {
            self.explain(comm, (Channel::Collective, Match::Any), None)
        } else {
            // The others have seen a failure that is yet to be known here, or have left.
            self.revoke(comm, RevokeScope::Alone);
            revoked()
        }
    }
}
