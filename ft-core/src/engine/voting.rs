//! Agree, shrink, and the closing of a freed communicator.
//!
//! A decision can die with all who had it, and the survivors then make another. That is enough for
//! agree, but a shrink must give its group to every member that returns. So it returns only after a
//! first agreement on the new communicator, by which time every live member has that group.
//!
//! A member that has freed a communicator still owes answers about its old decisions. So it goes on
//! voting to close, in every agreement that the others hold, until one finds all of them closing.
//! Only then is the communicator forgotten, and only then may the process exit.

use std::task::{Poll, Waker};

use ulfm_agree::{Message, RangeSet, Tally};

use super::Engine;
use super::context::Context;
use super::contribution::Vote;
use super::transport::{Transport, WakePriority};
use super::wire::Control;
use crate::backend::{CallResult, Request};
use crate::environment::Notice;
use crate::error::Result;
use crate::group::GroupExt;
use crate::id::{CommId, ProcId};
use crate::point::Operation;

/// An undecided agreement that this process has entered.
pub(super) struct Voting {
    pub seq: u64,
    pub purpose: Purpose,
    pub reply: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Agree {
        flag: u32,
    },
    Shrink,
    /// The first agreement on the result of a shrink.
    Confirm,
    Close,
}

fn shrunk_id(comm: CommId, seq: u64) -> CommId {
    comm.derive(&[Operation::Shrink as u64, seq])
}

fn vote(context: &Context, purpose: Purpose) -> Vote {
    let acknowledged = context.acknowledged().map(|member| member as u64);
    let (calls, flag) = match purpose {
        Purpose::Agree { flag } => (Vote::AGREE, flag),
        Purpose::Shrink | Purpose::Confirm => (Vote::SHRINK, 0),
        Purpose::Close => (Vote::CLOSE, u32::MAX),
    };
    let closing = purpose == Purpose::Close;
    Vote {
        calls,
        flags: !(u64::from(!flag) << (32 * context.side())),
        acknowledged: (!closing).then(|| acknowledged.collect()),
        absent: closing.then_some(context.tree.me()).into_iter().collect(),
        creations_begun: context.proposals.begun(),
        creations_settled: context.proposals.settled(),
    }
}

impl<T: Transport> Engine<T> {
    pub(super) fn post_agree(&mut self, comm: CommId, flag: u32) -> Result<Request> {
        self.post_vote(comm, Operation::Agree, Purpose::Agree { flag })
    }

    pub(super) fn post_shrink(&mut self, comm: CommId) -> Result<Request> {
        self.post_vote(comm, Operation::Shrink, Purpose::Shrink)
    }

    fn post_vote(
        &mut self,
        comm: CommId,
        operation: Operation,
        purpose: Purpose,
    ) -> Result<Request> {
        self.contexts.in_use(comm)?;
        let key = self.new_reply(comm, operation);
        self.enter_vote(comm, purpose, Some(key))
            .inspect_err(|_| drop(self.replies.remove(key)))?;
        self.drain_votes(comm);
        // A quick decision then needs no call on the progress thread to stand by.
        if self.links.transport.take_spin_budget() {
            self.spin_wait(|engine| engine.replies[key].outcome.is_some());
        }
        Ok(Request(key as u64))
    }

    fn enter_vote(&mut self, comm: CommId, purpose: Purpose, reply: Option<usize>) -> Result<()> {
        let seq = self.begin(comm, |context| &mut context.votes)?;
        if purpose == Purpose::Shrink {
            self.early_frames.insert(shrunk_id(comm, seq), Vec::new());
        }
        let context = self.contexts.get_mut(comm).expect("it has just begun an agreement");
        context.votings.push(Voting { seq, purpose, reply });
        let vote = vote(context, purpose);
        context.votes.enter(&context.tree, seq, vote);
        Ok(())
    }

    pub(super) fn handle_vote(&mut self, from: ProcId, comm: CommId, message: Message<Vote>) {
        if let Some((context, sender)) = self.addressee(from, comm, &message) {
            context.votes.handle_message(&context.tree, sender, message);
            self.drain_votes(comm);
        }
    }

    /// Acts on the outputs of the series, and votes to close whenever that is due.
    pub(super) fn drain_votes(&mut self, comm: CommId) {
        loop {
            while let Some((seq, tally)) =
                self.next_decision(comm, |context| &mut context.votes, Control::Vote)
            {
                self.vote_decided(comm, seq, &tally);
            }
            // The root of a spawn first owes the others the launcher's answer.
            let due = self.contexts.get(comm).is_some_and(|context| {
                context.is_freed()
                    && context.votings.is_empty()
                    && context.creations.iter().all(|creation| creation.has_entered())
            });
            if !due {
                return;
            }
            self.enter_vote(comm, Purpose::Close, None).expect("no other agreement is in flight");
        }
    }

    fn vote_decided(&mut self, comm: CommId, seq: u64, tally: &Tally<Vote>) {
        let dead = self.dead_in(comm, tally);
        let context = self.contexts.get_mut(comm).expect("it has just decided");
        let at = context.votings.iter().position(|voting| voting.seq == seq);
        let Voting { purpose, reply, .. } =
            context.votings.remove(at.expect("a decision needs every vote"));
        let vote = &tally.value;
        let mut failed = tally.dead.clone();
        failed.union_with(&vote.absent);

        match purpose {
            Purpose::Agree { .. } => {
                let outcome = agreed(context, vote, &failed);
                let tells = if outcome.is_err() { dead.clone() } else { Vec::new() };
                self.answer(reply, Operation::Agree, outcome, tells);
            }
            // Some are still in an agreement that this member skipped. It has raised for them.
            Purpose::Shrink if vote.calls & Vote::AGREE != 0 => {
                self.stop_expecting(shrunk_id(comm, seq));
                if let Err(error) = self.enter_vote(comm, purpose, reply) {
                    self.answer(reply, Operation::Shrink, Err(error), Vec::new());
                }
            }
            Purpose::Shrink => {
                let (shrunk, layout) = (shrunk_id(comm, seq), context.layout().without(&failed));
                self.add_context(shrunk, layout, None);
                if let Some(reply) = reply.map(|key| &mut self.replies[key]) {
                    (reply.comm, reply.tells) = (shrunk, dead.clone());
                }
                self.enter_vote(shrunk, Purpose::Confirm, reply).expect("it is the first");
                self.drain_votes(shrunk);
            }
            Purpose::Confirm => {
                let outcome = Ok(CallResult::Comm(Some(context.info())));
                let tells = reply.map(|key| std::mem::take(&mut self.replies[key].tells));
                self.answer(reply, Operation::Shrink, outcome, tells.unwrap_or_default());
            }
            // A creation that everyone began may have succeeded somewhere, so it must be seen through.
            Purpose::Close
                if vote.calls == Vote::CLOSE && vote.creations_settled >= vote.creations_begun =>
            {
                return self.forget(comm);
            }
            Purpose::Close => return,
        }

        if !failed.is_empty() {
            if let Some(context) = self.contexts.get_mut(comm) {
                vote.absent.iter().for_each(|member| context.mark_failed(member as usize));
            }
            self.wake_operations(comm);
            self.handle_deaths(dead);
        }
    }

    /// The application has let go of `comm`.
    pub(super) fn free(&mut self, comm: CommId) {
        if let Ok(context) = self.contexts.in_use(comm) {
            context.mark_freed();
            self.abandon_traffic(comm);
            self.detach_calls(comm, |_| true);
            self.drain_votes(comm);
        }
    }

    pub(super) fn handle_closed(&mut self, comm: CommId) {
        let Some(context) = self.contexts.get(comm).filter(|context| context.is_freed()) else {
            return;
        };
        for member in context.votes.waiting() {
            self.links.send_control(
                context.process(member as usize),
                WakePriority::Agreement,
                &Control::Closed(comm),
            );
        }
        self.forget(comm);
    }

    fn forget(&mut self, comm: CommId) {
        let Some(context) = self.contexts.forget(comm) else { return };
        self.open_agreements -= context.votings.len() + context.creations.len();
        for voting in context.votings.iter().filter(|voting| voting.purpose == Purpose::Shrink) {
            self.stop_expecting(shrunk_id(comm, voting.seq));
        }
        context.creations.iter().for_each(|creation| self.stop_expecting(creation.id));
        self.sends.retain(|_, send| !(send.abandoned && send.envelope.comm == comm));
        if let (Some(parked), true) = (&mut self.finalizing, self.contexts.is_empty()) {
            self.wakes.wake(parked);
        }
    }

    pub(super) fn poll_finalize(&mut self, waker: &Waker) -> Poll<()> {
        if self.finalizing.is_none() {
            self.contexts.defer_free_all();
        }
        self.progress();
        let parked = self.finalizing.get_or_insert_default();
        if !self.contexts.is_empty() {
            self.wakes.park(parked, waker, self.links.transport.is_driver(waker));
            return Poll::Pending;
        }
        if !std::mem::replace(&mut self.finalized, true) {
            self.report_told();
            let excused = self.excused.take().map(|group| group.identities()).unwrap_or_default();
            self.environment.notify(Notice::Finalized { excused });
        }
        Poll::Ready(())
    }
}

/// The outcome of an agree. It depends on the decision alone, so every survivor gets the same.
fn agreed(context: &Context, vote: &Vote, failed: &RangeSet) -> Result<CallResult> {
    let flags = [vote.flags as u32, (vote.flags >> 32) as u32];
    let unacknowledged = vote.acknowledged.as_ref().map(|known| failed.difference(known));
    let member = unacknowledged.and_then(|members| members.iter().next());
    let cause = member.map(|member| context.failure_of(member as usize));
    context.agree_outcome(flags, cause, vote.calls & Vote::SHRINK != 0)
}
