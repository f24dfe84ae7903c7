//! Learning of deaths, and deciding which operations they interrupt.

use super::Engine;
use super::context::{Context, Life};
use super::transport::Transport;
use super::wire::Channel;
use crate::environment::Notice;
use crate::error::{Error, ErrorKind, Result, error, failure, revoked};
use crate::group::{Group, GroupExt};
use crate::id::{CommId, ProcId};
use crate::message::Match;

/// The context of a communicator that the application still holds.
#[inline]
pub(super) fn in_use(context: Option<&mut Box<Context>>) -> Result<&mut Context> {
    match context {
        Some(context) if context.life == Life::InUse => Ok(context),
        _ => Err(error(ErrorKind::Finalized, "this process has finalized")),
    }
}

impl<T: Transport> Engine<T> {
    pub(super) fn handle_deaths(&mut self, processes: impl IntoIterator<Item = ProcId>) {
        let mut affected: Vec<CommId> = Vec::new();
        for process in processes {
            if process == self.links.me || !self.dead.insert(process.0) {
                continue;
            }
            tracing::trace!(me = %self.links.me, %process, "learned of a death");
            self.credits.remove(&process);
            self.sends.retain(|_, send| !(send.abandoned && send.to == process));
            for context in self.contexts.values_mut() {
                if context.mark_dead(process) && !affected.contains(&context.id) {
                    affected.push(context.id);
                }
            }
        }
        for comm in affected {
            self.wake_operations(comm);
            self.spread_revoke(comm);
            if let Some(context) = self.contexts.get_mut(&comm) {
                context.proposals.handle_deaths(&context.tree);
                context.votes.handle_deaths(&context.tree);
            }
            self.drain_proposals(comm);
            self.drain_votes(comm);
        }
    }

    /// Has every operation on `comm` look again at whether it is interrupted.
    pub(super) fn wake_operations(&mut self, comm: CommId) {
        let sends = self.sends.values_mut().map(|send| (send.envelope.comm, &mut send.parked));
        let receives =
            self.receives.iter_mut().map(|(_, receive)| (receive.comm, &mut receive.parked));
        let replies = self.replies.iter_mut().map(|(_, reply)| (reply.comm, &mut reply.parked));
        for (_, parked) in sends.chain(receives).chain(replies).filter(|(on, _)| *on == comm) {
            self.wakes.wake(parked);
        }
        if let Some(context) = self.contexts.get_mut(&comm) {
            self.wakes.wake_all(&mut context.probes);
        }
    }

    /// The error, if any, that keeps an operation with the member `peer` from waiting any longer.
    /// The caller must raise it.
    ///
    /// Any failure interrupts a collective. Every member learns of it in the end, so none is left
    /// waiting for a live peer that gave up.
    #[inline]
    pub(super) fn check_interruption(
        &mut self,
        comm: CommId,
        channel: Channel,
        peer: Match<usize>,
    ) -> Result<()> {
        let context = in_use(self.contexts.get_mut(&comm))?;
        if context.revoked.is_some() {
            return Err(revoked());
        }
        if context.failed.is_empty() {
            return Ok(());
        }
        match (channel, peer) {
            (Channel::Collective, _) => Err(self.raise_all(comm, ErrorKind::ProcFailed, 0)),
            (Channel::User, Match::Any) if context.acknowledged < context.failed.len() => {
                let first = context.acknowledged;
                Err(self.raise_all(comm, ErrorKind::ProcFailedPending, first))
            }
            (Channel::User, Match::Exactly(member)) if context.has_failed(member) => {
                let error = failure(ErrorKind::ProcFailed, context.rank(member));
                let process = context.process(member);
                if self.dead.contains(process.0) {
                    self.told.insert(process.0);
                }
                // Later operations that name this peer must fail too.
                self.discard_messages(comm, channel, peer);
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// An error for all the known failures of `comm`, which names the one at `index`.
    pub(super) fn raise_all(&mut self, comm: CommId, kind: ErrorKind, index: usize) -> Error {
        self.note_told(comm);
        let context = &self.contexts[&comm];
        failure(kind, context.failed.get(index).and_then(|&member| context.rank(member as usize)))
    }

    fn note_told(&mut self, comm: CommId) {
        if let Some(context) = self.contexts.get(&comm) {
            for member in context.tree.dead().iter() {
                self.told.insert(context.process(member as usize).0);
            }
        }
    }

    /// Lets the launcher know which deaths the application has seen. This is done before a spawn,
    /// after which the job may outlive this process, and when finalizing.
    pub(super) fn report_told(&mut self) {
        if !self.told.is_empty() {
            self.environment.notify(Notice::FailureObserved(std::mem::take(&mut self.told)));
        }
    }

    pub(super) fn failed(&mut self, comm: CommId) -> Group {
        self.progress();
        self.note_told(comm);
        self.contexts.get(&comm).map_or_else(Group::default, |context| {
            let members = context.failed.iter().map(|&member| member as usize..member as usize + 1);
            context.layout.members.select(members)
        })
    }

    pub(super) fn acknowledge(&mut self, comm: CommId, count: usize) -> usize {
        self.progress();
        let Some(context) = self.contexts.get_mut(&comm) else { return 0 };
        let newly = context.acknowledged..count.min(context.failed.len());
        for index in newly {
            let member = context.failed[index];
            if context.tree.dead().contains(member.into()) {
                self.told.insert(context.process(member as usize).0);
            }
            context.acknowledged += 1;
        }
        context.acknowledged
    }
}
