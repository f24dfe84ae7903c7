//! The daemon's side of the node's shared memory.

use std::collections::VecDeque;
use std::sync::Arc;

use ulfm_core::id::ProcId;
use ulfm_runtime::segment::{MAX_PROCESSES, Occupant, Segment};

/// How many freed slots rest before the oldest is used again, so that slow peers can still read
/// what its last process sent.
const RESTING_SLOTS: usize = 48;

/// Hands out the segment's slots.
pub struct Slots {
    pub segment: Arc<Segment>,
    resting: VecDeque<usize>,
    ever_used: usize,
    next_serial: u32,
}

impl Slots {
    pub fn new(segment: Segment) -> Self {
        Self { segment: Arc::new(segment), resting: VecDeque::new(), ever_used: 0, next_serial: 0 }
    }

    pub fn occupy(&mut self, id: ProcId) -> usize {
        let index = if self.resting.len() < RESTING_SLOTS && self.ever_used < MAX_PROCESSES {
            self.ever_used += 1;
            self.ever_used - 1
        } else {
            self.resting.pop_front().expect("the launcher keeps within a host's slots")
        };
        self.segment.occupy(index, Occupant { id, serial: self.next_serial });
        self.next_serial += 1;
        index
    }

    pub fn vacate(&mut self, index: usize) {
        self.segment.vacate(index);
        self.resting.push_back(index);
    }
}
