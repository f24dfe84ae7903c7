//! The parts of the engine that every protocol uses.

use std::sync::Arc;
use std::task::Waker;

use ulfm_agree::{Message, Rank};

use super::comms::Comms;
use super::context::Context;
use super::exit_reports::ExitReports;
use super::peers::Peers;
use super::transport::{Transport, WakePriority};
use super::wakes::Wakes;
use super::wire::Control;
use crate::comm_state::Layout;
use crate::environment::Environment;
use crate::group::{Group, GroupExt};
use crate::id::{CommId, ProcId};
use crate::launcher::BootstrapInfo;
use crate::process::Start;

/// What the engine passes to a protocol for the length of one call.
pub(super) struct Common<T> {
    pub peers: Peers<T>,
    pub comms: Comms,
    pub wakes: Wakes,
    pub reports: ExitReports,
}

impl<T: Transport> Common<T> {
    /// The parts of a process that has just started, with its world and parent communicators.
    pub fn new(
        transport: T,
        environment: Arc<dyn Environment>,
        BootstrapInfo { me, world, origin, dead }: BootstrapInfo,
    ) -> (Self, Start) {
        let (mut peers, mut comms) =
            (Peers::new(me, transport, dead), Comms::new(environment.arity()));
        let world = Group::from_runs([world]);
        let (mut world_id, mut parent) = (CommId::WORLD, None);
        if let Some(origin) = &origin {
            world_id = origin.id.derive(&[]);
            let layout = Layout::inter(&origin.parents, &world);
            parent = Some(comms.add(origin.id, layout, None, &mut peers));
        }
        let world = comms.add(world_id, Layout::intra(world), None, &mut peers);
        let reports = ExitReports::new(environment, origin.as_ref());
        let start = Start { world, parent, join_info: origin.and_then(|origin| origin.join_info) };
        (Self { peers, comms, wakes: Wakes::default(), reports }, start)
    }

    /// Has `waker` woken by the next unmatched message, failure or revoke on `comm`.
    pub fn watch(&mut self, comm: CommId, waker: &Waker) {
        if let Some(context) = self.comms.get_mut(comm) {
            context.queues.watch(waker, &mut self.wakes, self.peers.transport());
        }
    }

    /// The communicator and the sender of an agreement's message. A question about a forgotten
    /// communicator is answered here.
    pub fn addressee<V>(
        &mut self,
        from: ProcId,
        comm: CommId,
        message: &Message<V>,
    ) -> Option<(&mut Context, Rank)> {
        let Some(context) = self.comms.get_mut(comm) else {
            if !matches!(message, Message::Decide { .. }) {
                self.peers.send_control(from, WakePriority::Agreement, &Control::Closed(comm));
            }
            return None;
        };
        let sender = context.member_of(from)?;
        Some((context, sender as Rank))
    }
}
