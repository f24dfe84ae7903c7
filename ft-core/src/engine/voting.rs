//! Agree, shrink, and the closing of a freed communicator.
//!
//! A decision can die with all who had it, and the survivors then make another. That is enough for
//! agree, but a shrink must give its group to every member that returns. So a shrink returns only
//! after a first agreement on the new communicator, by which time every live member has that group.
//!
//! A member that has freed a communicator still owes answers about its old decisions. So it goes on
//! voting to close, in every agreement that the others hold, until one finds all of them closing.
//! Only then is the communicator forgotten, and only then may the process exit.

use ulfm_agree::{RangeSet, Tally};

use super::common::Common;
use super::context::Context;
use super::contribution::{Purpose, Vote};
use super::replies::Replies;
use super::series::{Decision, Undecided};
use super::transport::Transport;
use super::wire::Control;
use crate::backend::CallResult;
use crate::error::Result;
use crate::id::CommId;
use crate::point::Operation;

/// Runs the `votes` of every communicator.
#[derive(Default)]
pub(super) struct Voting {
    /// How many votes are undecided, on all communicators together.
    undecided: usize,
}

impl Voting {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.undecided == 0
    }

    /// Begins the next agreement on `comm`, and contributes this process's vote.
    pub fn enter<T>(
        &mut self,
        comm: CommId,
        purpose: Purpose,
        reply: Option<usize>,
        common: &mut Common<T>,
    ) -> Result<()> {
        let context = common.comms.get_mut(comm).expect("a vote is on a known communicator");
        let seq = context.votes.begin()?;
        self.undecided += 1;
        context.votes.add(seq, purpose, reply);
        let vote = vote(context, purpose);
        context.votes.protocol.enter(&context.tree, seq, vote);
        if purpose == Purpose::Shrink {
            common.comms.expect(shrunk_id(comm, seq));
        }
        Ok(())
    }

    /// Takes the votes on `comm` up to their next decision, and votes to close whenever that is due.
    pub fn poll_decision(
        &mut self,
        comm: CommId,
        replies: &mut Replies,
        common: &mut Common<impl Transport>,
    ) -> Option<Decision> {
        loop {
            let Context { state, votes, creations, .. } = common.comms.get_mut(comm)?;
            if let Some((own, tally)) = votes.poll_decision(Control::Vote, state, &mut common.peers)
            {
                self.undecided -= 1;
                return Some(self.decide(comm, own, &tally, replies, common));
            }
            // The root of a spawn first owes the others the launcher's answer.
            let is_close_due = state.is_freed()
                && votes.undecided().is_empty()
                && creations.undecided().iter().all(|it| it.purpose.has_entered());
            if !is_close_due {
                return None;
            }
            self.enter(comm, Purpose::Close, None, common).expect("no other vote is in flight");
        }
    }

    fn decide(
        &mut self,
        comm: CommId,
        Undecided { seq, purpose, reply }: Undecided<Purpose>,
        tally: &Tally<Vote>,
        replies: &mut Replies,
        common: &mut Common<impl Transport>,
    ) -> Decision {
        let vote = &tally.value;
        let mut decision = Decision::default();
        let context = common.comms.get_mut(comm).expect("the communicator has just decided");
        let mut failed = tally.dead.clone();
        failed.union_with(&vote.absent);
        if purpose != Purpose::Close && !failed.is_empty() {
            decision.has_failures = true;
            decision.dead = context.processes(&tally.dead).collect();
        }

        match purpose {
            Purpose::Agree { .. } => {
                let outcome = agree_outcome(context, vote, &failed);
                if outcome.is_err() {
                    replies.reveal(reply, &decision.dead);
                }
                decision.unwanted = replies.answer(reply, Operation::Agree, outcome, common);
            }
            // Some members called agree, which raises for them. This one votes to shrink again.
            Purpose::Shrink if vote.calls & Vote::AGREE != 0 => {
                common.comms.stop_expecting(shrunk_id(comm, seq), &mut common.peers);
                if let Err(error) = self.enter(comm, purpose, reply, common) {
                    decision.unwanted =
                        replies.answer(reply, Operation::Shrink, Err(error), common);
                }
            }
            Purpose::Shrink => {
                let (shrunk, layout) = (shrunk_id(comm, seq), context.layout().without(&failed));
                common.comms.add(shrunk, layout, None, &mut common.peers);
                if let Some(key) = reply {
                    replies.move_to(key, shrunk);
                }
                replies.reveal(reply, &decision.dead);
                self.enter(shrunk, Purpose::Confirm, reply, common).expect("it is the first vote");
                decision.shrunk = Some(shrunk);
            }
            Purpose::Confirm => {
                let outcome = Ok(CallResult::Comm(Some(context.info())));
                decision.unwanted = replies.answer(reply, Operation::Shrink, outcome, common);
            }
            // A creation that all began may have succeeded somewhere, so it must be decided first.
            Purpose::Close => {
                decision.is_closed =
                    vote.calls == Vote::CLOSE && vote.creations_settled >= vote.creations_begun;
            }
        }

        if decision.has_failures
            && let Some(context) = common.comms.get_mut(comm)
        {
            vote.absent.iter().for_each(|member| context.mark_failed(member as usize));
        }
        decision
    }

    /// Drops the undecided votes of a communicator that is being forgotten.
    pub fn forget(&mut self, context: &Context, common: &mut Common<impl Transport>) {
        self.undecided -= context.votes.undecided().len();
        for vote in context.votes.undecided().iter().filter(|it| it.purpose == Purpose::Shrink) {
            common.comms.stop_expecting(shrunk_id(context.id(), vote.seq), &mut common.peers);
        }
    }
}

fn shrunk_id(comm: CommId, seq: u64) -> CommId {
    comm.derive(&[Operation::Shrink as u64, seq])
}

/// This process's contribution.
fn vote(context: &Context, purpose: Purpose) -> Vote {
    let (calls, flag) = match purpose {
        Purpose::Agree { flag } => (Vote::AGREE, flag),
        Purpose::Shrink | Purpose::Confirm => (Vote::SHRINK, 0),
        Purpose::Close => (Vote::CLOSE, u32::MAX),
    };
    let is_closing = purpose == Purpose::Close;
    let acknowledged = context.acknowledged().map(|member| member as u64);
    Vote {
        calls,
        flags: !(u64::from(!flag) << (32 * context.side())),
        acknowledged: (!is_closing).then(|| acknowledged.collect()),
        absent: is_closing.then_some(context.tree.me()).into_iter().collect(),
        creations_begun: context.creations.protocol.begun(),
        creations_settled: context.creations.protocol.settled(),
    }
}

/// The outcome of an agree. It depends on the decision alone, so every survivor gets the same.
fn agree_outcome(context: &Context, vote: &Vote, failed: &RangeSet) -> Result<CallResult> {
    let flags = [vote.flags as u32, (vote.flags >> 32) as u32];
    let unacknowledged = vote.acknowledged.as_ref().map(|known| failed.difference(known));
    let member = unacknowledged.and_then(|members| members.iter().next());
    let cause = member.map(|member| context.failure_of(member as usize));
    context.agree_outcome(flags, cause, vote.calls & Vote::SHRINK != 0)
}
