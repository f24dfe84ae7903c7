//! Queues agree, shrink and the creations on each communicator, and runs their negotiations.

use std::task::Poll;

use ulfm_core::backend::{CallResult, Request, RevokeScope};
use ulfm_core::error::{invalid, revoked};
use ulfm_core::id::CommId;
use ulfm_core::message::{Channel, Match};
use ulfm_core::{Error, Result};

use super::context::Context;
use super::negotiation::{AGREE, CLOSE, CREATE, Purpose, Round, Vote};
use super::requests::{Ballot, Reply};
use super::state::State;

const MAX_IN_FLIGHT: usize = 4096;

impl State {
    pub(super) fn post_vote(&mut self, comm: CommId, purpose: Purpose) -> Result<Request> {
        let is_creation = matches!(purpose, Purpose::Create(_));
        if is_creation {
            self.check_interruption(comm, Channel::Collective, Match::Any)?;
        }
        let context = self.contexts.in_use(comm)?;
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
            false => self.contexts.in_use(comm).map(drop),
        };
        interruption.inspect_err(|_| self.abandon_vote(request))?;
        Poll::Pending
    }

    pub(super) fn abandon_vote(&mut self, request: Request) {
        let key = request.0 as usize;
        let Reply { comm, outcome, .. } = self.replies.remove(key);
        match (outcome, self.contexts.get_mut(comm)) {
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
                self.contexts.defer_free(info.id);
            }
            (None, _) => {}
        }
    }

    /// Takes the votes on `comm` as far as they go without waiting.
    pub(super) fn advance_votes(&mut self, comm: CommId) {
        while let Some(context) = self.contexts.get_mut(comm) {
            let Some(vote) = &mut context.vote else {
                if context.ballots.is_empty() && context.is_freed() {
                    context.ballots.push_back(Ballot { purpose: Purpose::Close, reply: None });
                } else if context.ballots.is_empty() {
                    return;
                }
                self.enter_round(comm, Vote::new());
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
            if !self.contexts.iter().any(|it| it.id() < comm && is_claiming(it)) {
                self.builder.get_or_insert(comm);
            }
        }
        let context = self.contexts.get_mut(comm).expect("it is voting");
        if context.is_freed() || context.acknowledged().len() > 0 {
            self.mpi.acknowledge(context.handle, context.dead_acknowledged());
        }
        let (purpose, is_builder) = (&context.ballots[0].purpose, self.builder == Some(comm));
        let word = vote.flag(purpose, context, &context.dead, is_builder);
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
        let context = self.contexts.get_mut(comm).expect("it is voting");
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
    fn refusal(&mut self, comm: CommId, vote: &Vote) -> Error {
        self.withdraw_claim(comm);
        self.refresh();
        if let Err(error) = self.check_interruption(comm, Channel::Collective, Match::Any) {
            error
        } else if vote.purposes == CREATE && !vote.signatures_match() {
            invalid("other ranks made a different call than this one, or gave it other arguments")
        } else if vote.purposes == CREATE {
            self.failed_creation(comm, None)
        } else {
            // The others have seen a failure that is yet to be known here, or have left.
            self.revoke(comm, RevokeScope::Alone);
            revoked()
        }
    }
}
