//! Revoke, as a flood along the agreement tree.
//!
//! A member that knows of a revoke tells its neighbours, and any that it gains later through
//! deaths. The survivors' tree is connected once they all know of those deaths, so a revoke that
//! reaches one survivor reaches all. It takes O(log n) steps and at most two messages an edge.
//!
//! If the tree has only one level, whoever revokes tells everyone, which saves a step.

use ulfm_agree::Rank;

use super::context::Context;
use super::transport::{Transport, WakePriority};
use super::wire::{Channel, Control};
use super::{Engine, Links};
use crate::backend::RevokeScope;
use crate::group::GroupExt;
use crate::id::{CommId, ProcId};
use crate::message::Match;

impl<T: Transport> Engine<T> {
    pub(super) fn revoke(&mut self, comm: CommId, scope: RevokeScope) {
        self.handle_revoke(self.links.me, comm, scope);
    }

    pub(super) fn handle_revoke(&mut self, from: ProcId, comm: CommId, scope: RevokeScope) {
        let mut pending = vec![(comm, from)];
        while let Some((comm, from)) = pending.pop() {
            let Some(context) = self.contexts.get_mut(comm) else { continue };
            let Some(sender) = context.layout().members.rank_of(from) else { continue };
            if !context.mark_revoked(scope) {
                continue;
            }
            tracing::debug!(me = %self.links.me, ?comm, ?scope, %from, "revoked");
            context.revoke_shared_with = vec![sender as Rank];
            let size = context.layout().members.size() as Rank;
            if from == self.links.me && size <= 1 + self.arity {
                (0..size).for_each(|member| self.links.share_revoke(context, member, scope));
            }
            self.spread_revoke(comm);
            self.abandon_traffic(comm);
            self.sends.retain(|_, send| !(send.abandoned && send.envelope.comm == comm));
            if scope == RevokeScope::WithDerived {
                pending.extend(self.contexts.derived_from(comm).map(|id| (id, self.links.me)));
            }
        }
    }

    /// Tells the neighbours that may not know, if `comm` is revoked.
    pub(super) fn spread_revoke(&mut self, comm: CommId) {
        let Some(context) = self.contexts.get_mut(comm) else { return };
        let Some(scope) = context.revoked() else { return };
        let mut neighbours = Vec::new();
        context.tree.for_each_neighbour(|neighbour| neighbours.push(neighbour));
        neighbours.into_iter().for_each(|member| self.links.share_revoke(context, member, scope));
    }

    /// No more messages will be received on `comm`.
    pub(super) fn abandon_traffic(&mut self, comm: CommId) {
        self.discard_messages(comm, Channel::User, Match::Any);
        self.discard_messages(comm, Channel::Collective, Match::Any);
        self.wake_operations(comm);
    }
}

impl<T: Transport> Links<T> {
    fn share_revoke(&mut self, context: &mut Context, member: Rank, scope: RevokeScope) {
        if let Err(at) = context.revoke_shared_with.binary_search(&member)
            && !context.tree.dead().contains(member)
        {
            context.revoke_shared_with.insert(at, member);
            let revoke = Control::Revoke(context.id(), scope);
            self.send_control(context.process(member as usize), WakePriority::Urgent, &revoke);
        }
    }
}
