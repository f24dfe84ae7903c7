//! Asking every node for the deaths that it has not yet reported.
//!
//! A survivor can learn of a death through its own MPI, and what it does next can reach the launcher
//! before the report of that death. A daemon answers a roll call only after it has reported each of
//! its processes that is dying, and a node that never answers is evicted. So once a roll call is
//! complete, the launcher knows of every death that came before it began.

use std::collections::{BTreeSet, VecDeque};

use ulfm_core::id::HostId;

use super::context::Context;
use super::processes::{Process, ProcessTable};
use crate::protocol::Order;

/// The roll calls under way, oldest first, each with what is to be done after it. A process waits
/// for the one that it causes, or shares it with others, so there is at most one for each process.
pub struct RollCalls<T>(VecDeque<RollCall<T>>);

struct RollCall<T> {
    number: u64,
    awaited: BTreeSet<HostId>,
    purpose: T,
}

impl<T> Default for RollCalls<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> RollCalls<T> {
    /// Asks each node that has a process.
    pub fn start(&mut self, cx: &mut Context, table: &ProcessTable, purpose: T) {
        cx.roll_calls += 1;
        let (number, awaited): (_, BTreeSet<_>) =
            (cx.roll_calls, table.iter().map(Process::host).collect());
        awaited.iter().for_each(|&host| cx.nodes.send(host, Order::RollCall(number)));
        self.0.push_back(RollCall { number, awaited, purpose });
    }

    pub fn handle_answer(&mut self, host: HostId, number: u64) {
        if let Some(call) = self.0.iter_mut().find(|call| call.number == number) {
            call.awaited.remove(&host);
        }
    }

    /// The purpose of the oldest roll call, if each of its nodes has answered or been evicted.
    pub fn take_complete(&mut self, cx: &Context) -> Option<T> {
        let is_awaited = self.0.front()?.awaited.iter().any(|&host| cx.nodes.is_alive(host));
        if is_awaited { None } else { self.0.pop_front().map(|call| call.purpose) }
    }
}
