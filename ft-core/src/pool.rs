//! What a process keeps while the job has idle spare ranks. Repair runs their protocol.

use std::sync::Arc;

use crate::backend::Shape;
use crate::comm::{Comm, CommExt};
use crate::environment::Notice;
use crate::group::{Group, GroupExt};
use crate::process::Process;

/// The idle spares wait in an agreement with the workers, each of which clears one of these bits.
pub mod vote {
    /// The vote of an idle spare.
    pub const IDLE: u32 = 0b11;
    /// The vote of a worker that is repairing.
    pub const NEEDED: u32 = 0b10;
    /// The vote of a worker that is finalizing.
    pub const FINISHED: u32 = 0b01;
}

/// The workers and the idle spares.
#[derive(Debug)]
pub struct Pool {
    /// All of them.
    pub comm: Comm,
    /// The workers, in the order of their ranks.
    pub workers: Group,
}

/// A [`Pool`] that does not own its process, so that the process can own it.
pub(crate) struct ParkedPool {
    shape: Shape,
    workers: Group,
}

impl Pool {
    /// Tells the launcher that the job's result does not depend on the idle spares.
    pub fn excuse_spares(&self) {
        excuse_spares(self.comm.process(), self.comm.group(), &self.workers);
    }
}

impl Process {
    /// Keeps `pool` until a repair takes it, or this process finalizes.
    pub fn park_pool(&self, Pool { comm, workers }: Pool) {
        *self.pool() = Some(ParkedPool { shape: comm.into_shape(), workers });
    }

    /// The pool, if there is one and these are its workers.
    pub fn take_pool(self: &Arc<Self>, workers: &Group) -> Option<Pool> {
        let ParkedPool { shape, workers } = self.pool().take_if(|it| it.workers == *workers)?;
        Some(Pool { comm: Comm::new(self.clone(), shape, None), workers })
    }

    pub(crate) fn release_spares(&self) {
        let Some(ParkedPool { shape, workers }) = self.pool().take() else { return };
        excuse_spares(self, &shape.local, &workers);
        self.backend.agree_unobserved(shape.id, vote::FINISHED);
    }
}

fn excuse_spares(process: &Process, all: &Group, workers: &Group) {
    process.environment().notify(Notice::Excused(all.difference(workers).identities()));
}
