//! Learning of deaths, and deciding which operations they interrupt.

use super::Engine;
use super::transport::Transport;
use super::wire::Channel;
use crate::comm_state::Interruption;
use crate::environment::Notice;
use crate::error::Result;
use crate::group::Group;
use crate::id::{CommId, ProcId};
use crate::message::Match;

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
            for context in self.contexts.iter_mut() {
                if context.mark_dead(process) && !affected.contains(&context.id()) {
                    affected.push(context.id());
                }
            }
        }
        for comm in affected {
            self.wake_operations(comm);
            self.spread_revoke(comm);
            if let Some(context) = self.contexts.get_mut(comm) {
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
        if let Some(context) = self.contexts.get_mut(comm) {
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
        let context = self.contexts.in_use(comm)?;
        let Some(interruption) = context.interruption(channel, peer) else { return Ok(()) };
        let error = context.error(interruption);
        match interruption {
            Interruption::Revoked => {}
            Interruption::Collective | Interruption::AnySource => self.note_told(comm),
            Interruption::Peer(member) => {
                let process = context.process(member);
                if self.dead.contains(process.0) {
                    self.told.insert(process.0);
                }
                self.discard_messages(comm, channel, peer);
            }
        }
        Err(error)
    }

    fn note_told(&mut self, comm: CommId) {
        if let Some(context) = self.contexts.get(comm) {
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
        self.contexts.get(comm).map_or_else(Group::default, |context| context.failed_group())
    }

    pub(super) fn acknowledge(&mut self, comm: CommId, count: usize) -> usize {
        self.progress();
        let Some(context) = self.contexts.get_mut(comm) else { return 0 };
        let before = context.acknowledged().len();
        let total = context.acknowledge(count);
        for member in context.acknowledged().skip(before) {
            if context.tree.dead().contains(member as u64) {
                self.told.insert(context.process(member).0);
            }
        }
        total
    }
}
