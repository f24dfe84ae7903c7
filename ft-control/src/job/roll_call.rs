//! Asking every node for the deaths that it has not yet reported.
//!
//! A survivor can learn of a death through its own MPI, and what it does next can reach the launcher
//! before the report of that death. A daemon answers a roll call only after it has reported each of
//! its processes that is dying, and a node that never answers is evicted. So once a roll call is
//! complete, the launcher knows of every death that came before it began.

use std::collections::BTreeSet;

use ulfm_core::id::HostId;

use super::context::Context;
use super::processes::{Process, ProcessTable};
use crate::protocol::Order;

/// One roll call is under way at a time, and whatever needs another meanwhile shares the next. So
/// the survivors of a death cause a few roll calls, and not one each.
///
/// `T` is what is to be done after a roll call. The caller keeps it bounded.
#[derive(Default)]
pub struct RollCalls<T> {
    current: Option<RollCall<T>>,
    next: Option<T>,
}

struct RollCall<T> {
    number: u64,
    awaited: BTreeSet<HostId>,
    purpose: T,
}

impl<T: Default> RollCalls<T> {
    /// The purpose of a roll call that has yet to begin. [`advance`](Self::advance) begins it.
    pub fn request(&mut self) -> &mut T {
        self.next.get_or_insert_default()
    }

    /// The purposes of the roll calls that are not complete.
    pub fn pending(&self) -> impl Iterator<Item = &T> {
        self.current.iter().map(|call| &call.purpose).chain(&self.next)
    }

    pub fn handle_answer(&mut self, host: HostId, number: u64) {
        if let Some(call) = self.current.as_mut().filter(|call| call.number == number) {
            call.awaited.remove(&host);
        }
    }

    /// If no roll call is under way, begins the next by asking each node that has a process. Gives
    /// the purpose of one whose nodes have all answered or been evicted.
    pub fn advance(&mut self, cx: &mut Context, table: &ProcessTable) -> Option<T> {
        if self.current.is_none() {
            let purpose = self.next.take()?;
            cx.roll_calls += 1;
            let (number, awaited): (_, BTreeSet<_>) =
                (cx.roll_calls, table.iter().map(Process::host).collect());
            awaited.iter().for_each(|&host| cx.nodes.send(host, Order::RollCall(number)));
            self.current = Some(RollCall { number, awaited, purpose });
        }
        let is_awaited = |&host: &HostId| cx.nodes.is_alive(host);
        self.current.take_if(|call| !call.awaited.iter().any(is_awaited)).map(|call| call.purpose)
    }
}
