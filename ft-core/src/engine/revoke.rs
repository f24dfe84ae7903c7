//! Revoke, as a flood along the agreement tree.
//!
//! A member that knows of a revoke tells its neighbours, and any that it gains later through
//! deaths. The survivors' tree is connected once they all know of those deaths, so a revoke that
//! reaches one survivor reaches all. It takes O(log n) steps and at most two messages an edge.
//!
//! If the tree has only one level, the member that revokes tells everyone, which saves a step.

use ulfm_agree::{Rank, Tree};

use super::peers::Peers;
use super::transport::{Transport, WakePriority};
use super::wire::Control;
use crate::comm_state::{CommState, Layout};
use crate::group::GroupExt;
use crate::id::ProcId;

/// One member's part in the flood on one communicator.
#[derive(Default)]
pub(super) struct RevokeFlood {
    /// The members that have the revoke or have been sent it, in ascending order.
    informed: Vec<Rank>,
}

impl RevokeFlood {
    /// Passes on the revoke that `state` has just recorded, which came from the member `sender`.
    pub fn start(
        &mut self,
        sender: usize,
        arity: u64,
        state: &CommState,
        tree: &Tree,
        peers: &mut Peers<impl Transport>,
    ) {
        self.informed = vec![sender as Rank];
        let size = state.size() as Rank;
        if sender == state.me() && size <= 1 + arity {
            for member in (0..size).filter(|&member| !tree.dead().contains(member)) {
                self.inform(member, state, peers);
            }
        }
        self.spread(state, tree, peers);
    }

    /// If the communicator is revoked, tells the neighbours that may not know.
    pub fn spread(&mut self, state: &CommState, tree: &Tree, peers: &mut Peers<impl Transport>) {
        if state.revoked().is_none() {
            return;
        }
        tree.for_each_neighbour(|member| {
            if !tree.dead().contains(member) {
                self.inform(member, state, peers);
            }
        });
    }

    fn inform(&mut self, member: Rank, state: &CommState, peers: &mut Peers<impl Transport>) {
        if let (Err(at), Some(scope)) = (self.informed.binary_search(&member), state.revoked()) {
            self.informed.insert(at, member);
            let revoke = Control::Revoke(state.id(), scope);
            peers.send_control(state.process(member as usize), WakePriority::Urgent, &revoke);
        }
    }
}

/// Tells every live member directly that an established communicator is retracted. A flood would
/// stop at a member that has not established it.
pub(super) fn send_retraction(state: &CommState, peers: &mut Peers<impl Transport>) {
    let Layout { members, boundary } = state.layout().clone();
    let (me, living) = (peers.me(), members.identities().difference(peers.dead()));
    let retraction = Control::Retract(state.id(), members, boundary);
    for other in living.iter().map(ProcId).filter(|&other| other != me) {
        peers.send_control(other, WakePriority::Urgent, &retraction);
    }
}
