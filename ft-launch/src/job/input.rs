//! Sending standard input to wherever rank 0 is.

use ulfm_core::id::HostId;

use super::Job;
use crate::protocol::Order;

/// What rank 0 has left unread on one host does not follow it to the next.
#[derive(Default)]
pub struct Input {
    host: Option<HostId>,
    /// Whether that host has yet to take the last chunk.
    in_flight: bool,
    ended: bool,
}

impl Input {
    pub fn taken_by(&mut self, host: HostId) {
        self.in_flight &= self.host != Some(host);
    }
}

impl Job {
    pub fn wants_input(&self) -> bool {
        !self.input.in_flight && self.input.host.is_some_and(|host| self.nodes[host].is_alive())
    }

    /// Takes a chunk while the job [`wants_input`](Self::wants_input). An empty one is the last.
    pub fn handle_input(&mut self, chunk: Vec<u8>) {
        let Some(host) = self.input.host else { return };
        (self.input.in_flight, self.input.ended) = (true, chunk.is_empty());
        self.order(host, Order::Input(chunk));
    }

    pub(super) fn move_input(&mut self, host: HostId) {
        if self.input.host.replace(host) != Some(host) {
            self.input.in_flight = false;
            if self.input.ended {
                self.handle_input(Vec::new());
            }
        }
    }
}
