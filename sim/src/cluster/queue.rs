//! The events to come, in the order of virtual time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ulfm_core::environment::Notice;
use ulfm_core::id::HostId;

use super::Id;
use super::network::Arrival;
use crate::timing::Nanos;

pub(crate) enum Event {
    /// The process's application thread runs.
    Run(Id),
    /// The process's progress thread runs.
    Control(Id),
    /// The process has finished computing.
    Resume(Id),
    Arrive(Id, Arrival),
    /// The process hears of all the deaths that it has not yet heard of.
    CatchUp(Id),
    /// The launcher hears from the process.
    Notice(Id, Box<Notice>),
    /// The launcher learns that the process has ended.
    Gone(Id),
    HostGone(HostId),
    /// The launcher's order to end the process takes effect.
    Dismiss(Id),
    Fault(usize),
}

/// Orders at or above this follow [`Queue::push_first`]'s.
const ORDINARY: u64 = 1 << 32;

#[derive(Default)]
pub(crate) struct Queue {
    /// The time, a tie-breaker, and a place in `events`.
    heap: BinaryHeap<Reverse<(Nanos, u64, usize)>>,
    events: slab::Slab<Event>,
    pushed: u64,
}

impl Queue {
    /// Adds an event after the others of its time.
    pub fn push(&mut self, time: Nanos, event: Event) {
        self.pushed += 1;
        self.heap.push(Reverse((time, ORDINARY + self.pushed, self.events.insert(event))));
    }

    /// Adds an event whose place does not depend on when it was added.
    pub fn push_first(&mut self, time: Nanos, order: usize, event: Event) {
        self.heap.push(Reverse((time, order as u64, self.events.insert(event))));
    }

    pub fn pop(&mut self) -> Option<(Nanos, Event)> {
        self.heap.pop().map(|Reverse((time, _, key))| (time, self.events.remove(key)))
    }
}
