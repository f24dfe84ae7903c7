//! The application's side of the calls that are decided by an agreement.
//!
//! The agreement goes on whether or not the application still waits, because other members depend
//! on it. A [`Reply`] is only the place where its outcome is left.

use std::task::{Poll, Waker};

use ulfm_agree::{Agreements, Contribution, MAX_IN_FLIGHT, Message, Output, Rank, Tally};

use super::Engine;
use super::context::Context;
use super::transport::{Transport, WakePriority};
use super::wakes::Parked;
use super::wire::{Channel, Control};
use crate::backend::{Call, CallResult, Request, RevokeScope};
use crate::environment::Notice;
use crate::error::{Result, invalid};
use crate::group::GroupExt;
use crate::id::{CommId, ProcId};
use crate::message::Match;
use crate::point::Operation;

pub(super) struct Reply {
    pub comm: CommId,
    pub operation: Operation,
    pub parked: Parked,
    pub outcome: Option<Result<CallResult>>,
    /// The deaths that the outcome tells the application of.
    pub tells: Vec<ProcId>,
}

/// Picks one of a communicator's two series of agreements.
pub(super) type Series<V> = fn(&mut Context) -> &mut Agreements<V>;

impl<T: Transport> Engine<T> {
    pub(super) fn post_call(&mut self, comm: CommId, call: Call) -> Result<Request> {
        self.excused = None;
        match call {
            Call::Agree { flag } => self.post_agree(comm, flag),
            Call::Shrink => {
                self.note_work();
                self.post_shrink(comm)
            }
            Call::Dup => self.post_dup(comm),
            Call::Split { color, key } => self.post_split(comm, color, key),
            Call::Create { group } => self.post_create(comm, group),
            Call::Merge { high } => self.post_merge(comm, high),
        }
    }

    pub(super) fn poll_call(
        &mut self,
        request: Request,
        waker: &Waker,
    ) -> Poll<Result<CallResult>> {
        let key = request.0 as usize;
        if self.may_linger(waker) {
            self.wakes.clear(&mut self.replies[key].parked);
            self.spin_wait(|engine| engine.replies[key].outcome.is_some());
        }
        if self.replies[key].outcome.is_none() {
            self.progress();
        }
        let Reply { comm, operation, ref mut outcome, .. } = self.replies[key];
        if let Some(outcome) = outcome.take() {
            let mut reply = self.replies.remove(key);
            self.wakes.clear(&mut reply.parked);
            reply.tells.iter().for_each(|process| _ = self.told.insert(process.0));
            if let (Operation::Spawn, Ok(CallResult::Comm(Some(info)))) = (operation, &outcome) {
                self.environment.notify(Notice::Adopt(info.id));
            }
            return Poll::Ready(outcome);
        }
        let interruption = match operation {
            Operation::Agree | Operation::Shrink => self.contexts.in_use(comm).map(drop),
            // A member that has seen the same failure may never make the call.
            _ => self.check_interruption(comm, Channel::Collective, Match::Any),
        };
        if let Err(error) = interruption {
            self.abandon_call(request);
            return Poll::Ready(Err(error));
        }
        self.wakes.park(
            &mut self.replies[key].parked,
            waker,
            self.links.transport.is_driver(waker),
        );
        Poll::Pending
    }

    pub(super) fn abandon_call(&mut self, request: Request) {
        let key = request.0 as usize;
        let mut reply = self.replies.remove(key);
        self.wakes.clear(&mut reply.parked);
        match reply.outcome {
            Some(outcome) => self.disown(reply.operation, outcome),
            None => self.detach_calls(reply.comm, |other| other == key),
        }
    }

    /// Lets the chosen calls on `comm` go on with nobody waiting for them.
    pub(super) fn detach_calls(&mut self, comm: CommId, chosen: impl Fn(usize) -> bool) {
        let Some(context) = self.contexts.get_mut(comm) else { return };
        let votings = context.votings.iter_mut().map(|voting| &mut voting.reply);
        for reply in votings.chain(context.creations.iter_mut().map(|creation| &mut creation.reply))
        {
            reply.take_if(|key| chosen(*key));
        }
        self.cancel_doomed_spawns(comm);
    }

    pub(super) fn new_reply(&mut self, comm: CommId, operation: Operation) -> usize {
        self.replies.insert(Reply {
            comm,
            operation,
            parked: Parked::Nobody,
            outcome: None,
            tells: Vec::new(),
        })
    }

    /// Leaves the outcome for the application, if it still waits.
    pub(super) fn answer(
        &mut self,
        reply: Option<usize>,
        operation: Operation,
        outcome: Result<CallResult>,
        tells: Vec<ProcId>,
    ) {
        let Some(key) = reply else { return self.disown(operation, outcome) };
        let reply = &mut self.replies[key];
        (reply.outcome, reply.tells) = (Some(outcome), tells);
        self.wakes.wake(&mut reply.parked);
    }

    /// The application will never get this outcome. Other members may hold the communicator in it,
    /// and must not wait for this one.
    fn disown(&mut self, operation: Operation, outcome: Result<CallResult>) {
        if let Some(comm) = CallResult::made_comm(&outcome) {
            if operation == Operation::Spawn {
                self.environment.notify(Notice::GiveUp(comm));
            }
            self.revoke(comm, RevokeScope::Alone);
            self.free(comm);
        }
    }

    /// Takes the next number in a series.
    pub(super) fn begin<V: Contribution>(
        &mut self,
        comm: CommId,
        series: Series<V>,
    ) -> Result<u64> {
        let context = self.contexts.get_mut(comm).expect("callers have checked");
        let seq = series(context).begin().ok_or_else(|| {
            invalid(format_args!("{MAX_IN_FLIGHT} agreements are in flight on this communicator"))
        })?;
        self.open_agreements += 1;
        Ok(seq)
    }

    /// The context and the sender of an agreement's message. A question about a forgotten
    /// communicator is answered here.
    pub(super) fn addressee<V>(
        &mut self,
        from: ProcId,
        comm: CommId,
        message: &Message<V>,
    ) -> Option<(&mut Context, Rank)> {
        let Some(context) = self.contexts.get_mut(comm) else {
            if !matches!(message, Message::Decide { .. }) {
                self.links.send_control(from, WakePriority::Agreement, &Control::Closed(comm));
            }
            return None;
        };
        let sender = context.layout().members.rank_of(from)?;
        Some((context, sender as Rank))
    }

    /// Sends what a series has to send, up to its next decision.
    pub(super) fn next_decision<V: Contribution>(
        &mut self,
        comm: CommId,
        series: Series<V>,
        wrap: fn(CommId, Message<V>) -> Control,
    ) -> Option<(u64, Tally<V>)> {
        let context = self.contexts.get_mut(comm)?;
        loop {
            match series(context).poll_output()? {
                Output::Send { to, message, mending } => {
                    let priority =
                        if mending { WakePriority::Urgent } else { WakePriority::Agreement };
                    self.links.send_control(
                        context.process(to as usize),
                        priority,
                        &wrap(comm, message),
                    );
                }
                Output::Decided { seq, tally } => {
                    self.open_agreements -= 1;
                    return Some((seq, tally));
                }
            }
        }
    }

    /// The processes that a decision names as dead.
    pub(super) fn dead_in<V>(&self, comm: CommId, tally: &Tally<V>) -> Vec<ProcId> {
        let context = &self.contexts[comm];
        tally.dead.iter().map(|member| context.process(member as usize)).collect()
    }
}
