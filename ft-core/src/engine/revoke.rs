//! Revoke, as a flood along the agreement tree.
//!
//! A member that knows of a revoke tells its neighbours, and any that it gains later through
//! deaths. The survivors' tree is connected once they all know of those deaths, so a revoke that
//! reaches one survivor reaches all. It takes O(log n) steps and at most two messages an edge.

use super::Engine;
use super::transport::{Patience, Transport};
use super::wire::{Channel, Control};
use crate::backend::Reach;
use crate::group::GroupExt;
use crate::id::{CommId, ProcId};
use crate::message::Match;

impl<T: Transport> Engine<T> {
    pub(super) fn revoke(&mut self, comm: CommId, reach: Reach) {
        self.handle_revoke(self.links.me, comm, reach);
    }

    pub(super) fn handle_revoke(&mut self, from: ProcId, comm: CommId, reach: Reach) {
        let mut pending = vec![(comm, from)];
        while let Some((comm, from)) = pending.pop() {
            let Some(context) = self.contexts.get_mut(&comm) else { continue };
            let Some(sender) = context.layout.members.rank_of(from) else { continue };
            if context.revoked >= Some(reach) {
                continue;
            }
            tracing::debug!(me = %self.links.me, ?comm, ?reach, %from, "revoked");
            context.revoked = Some(reach);
            context.revoke_shared_with = vec![sender as u64];
            self.spread_revoke(comm);
            self.abandon_traffic(comm);
            self.sends.retain(|_, send| !(send.abandoned && send.envelope.comm == comm));
            if reach == Reach::WithDerived {
                let derived = self.contexts.values().filter(|context| context.origin == Some(comm));
                pending.extend(derived.map(|context| (context.id, self.links.me)));
            }
        }
    }

    /// Tells the neighbours that may not know, if `comm` is revoked.
    pub(super) fn spread_revoke(&mut self, comm: CommId) {
        let Some(context) = self.contexts.get_mut(&comm) else { return };
        let Some(reach) = context.revoked else { return };
        context.tree.for_each_neighbour(|neighbour| {
            if let Err(at) = context.revoke_shared_with.binary_search(&neighbour) {
                context.revoke_shared_with.insert(at, neighbour);
                let to = context.layout.members.member(neighbour as usize);
                self.links.send_control(to, Patience::Urgent, &Control::Revoke(comm, reach));
            }
        });
    }

    /// No more messages will be received on `comm`.
    pub(super) fn abandon_traffic(&mut self, comm: CommId) {
        self.discard_messages(comm, Channel::User, Match::Any);
        self.discard_messages(comm, Channel::Collective, Match::Any);
        self.wake_operations(comm);
    }
}
