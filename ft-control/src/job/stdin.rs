//! Sending standard input to wherever rank 0 is.

use ulfm_core::id::HostId;

use super::membership::Membership;
use crate::protocol::Order;

/// What rank 0 has left unread on one host does not follow it to the next.
#[derive(Default)]
pub struct StdinRoute {
    host: Option<HostId>,
    /// Whether that host has yet to take the last chunk.
    in_flight: bool,
    ended: bool,
}

impl StdinRoute {
    pub fn wants_chunk(&self, nodes: &Membership) -> bool {
        !self.in_flight && self.host.is_some_and(|host| nodes.is_alive(host))
    }

    /// An empty chunk is the last.
    pub fn send(&mut self, nodes: &mut Membership, chunk: Vec<u8>) {
        let Some(host) = self.host else { return };
        (self.in_flight, self.ended) = (true, chunk.is_empty());
        nodes.send(host, Order::Input(chunk));
    }

    pub fn note_taken(&mut self, host: HostId) {
        self.in_flight &= self.host != Some(host);
    }

    /// Rank 0 is about to start on `host`.
    pub fn move_to(&mut self, nodes: &mut Membership, host: HostId) {
        if self.host != Some(host) {
            (self.host, self.in_flight) = (Some(host), false);
            if self.ended {
                self.send(nodes, Vec::new());
            }
        }
    }
}
