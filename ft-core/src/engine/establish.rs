//! Communicators that are not made from a common one, so that no agreement can make them.
//!
//! Each member establishes the communicator alone, and uses it only once it knows that all have.
//! One that cannot find that out retracts it. Closing needs every member's vote, so a member that
//! hears of a retraction first makes the communicator after all, to revoke and free it.

use super::Engine;
use super::transport::{Transport, WakePriority};
use super::wire::Control;
use crate::backend::{CommInfo, RevokeScope};
use crate::comm_state::Layout;
use crate::error::{Result, revoked};
use crate::group::{Group, GroupExt};
use crate::id::{CommId, ProcId};

impl<T: Transport> Engine<T> {
    pub(super) fn establish(&mut self, id: CommId, layout: Layout) -> Result<CommInfo> {
        if !self.established.insert(id) {
            return Err(revoked());
        }
        Ok(self.add_context(id, layout, None))
    }

    pub(super) fn link(&mut self, id: CommId, origin: CommId) {
        let Some(context) = self.contexts.get_mut(id) else { return };
        context.set_origin(Some(origin));
        if self
            .contexts
            .get(origin)
            .is_some_and(|it| it.revoked() == Some(RevokeScope::WithDerived))
        {
            self.revoke(id, RevokeScope::WithDerived);
        }
    }

    pub(super) fn retract(&mut self, id: CommId) {
        let Some(context) = self.contexts.get(id) else { return };
        let Layout { members, boundary } = context.layout().clone();
        let others = members.identities();
        let notice = Control::Retract(id, members, boundary);
        for other in others.difference(&self.dead).iter().map(ProcId) {
            if other != self.links.me {
                self.links.send_control(other, WakePriority::Urgent, &notice);
            }
        }
        self.revoke(id, RevokeScope::Alone);
    }

    pub(super) fn handle_retract(&mut self, id: CommId, members: Group, boundary: Option<usize>) {
        if self.establish(id, Layout { members, boundary }).is_err() {
            return self.revoke(id, RevokeScope::Alone);
        }
        // The sender may have died before it told everyone.
        self.retract(id);
        self.free(id);
    }
}
