//! Delays the freeing of communicators.
//!
//! Open MPI gives a freed communicator's context id to the next one that is made, which would then
//! receive any message that was still on its way to the old one.

use std::collections::VecDeque;

use crate::library::Handle;

const CAPACITY: usize = 64;

#[derive(Default)]
pub struct CommQuarantine(VecDeque<Handle>);

impl CommQuarantine {
    /// Keeps `comm`. If that is one too many, it gives back the oldest, for the caller to free.
    pub fn admit(&mut self, comm: Handle) -> Option<Handle> {
        self.0.push_back(comm);
        if self.0.len() > CAPACITY { self.0.pop_front() } else { None }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Handle> {
        self.0.drain(..)
    }
}
