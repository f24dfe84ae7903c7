//! What a process keeps while the job has idle spare ranks. Repair runs their protocol.

use std::sync::Arc;

use crate::backend::CommInfo;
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
    info: CommInfo,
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
        *self.pool() = Some(ParkedPool { info: comm.into_info(), workers });
    }

    /// The pool, if there is one and these are its workers.
    pub fn take_pool(self: &Arc<Self>, workers: &Group) -> Option<Pool> {
        let ParkedPool { info, workers } = self.pool().take_if(|it| it.workers == *workers)?;
        Some(Pool { comm: Comm::new(self.clone(), info, None), workers })
    }

    pub(crate) fn release_spares(&self) {
        let Some(ParkedPool { info, workers }) = self.pool().take() else { return };
        excuse_spares(self, &info.local, &workers);
        self.backend.agree_unobserved(info.id, vote::FINISHED);
    }
}

fn excuse_spares(process: &Process, all: &Group, workers: &Group) {
    process.environment().notify(Notice::FailureTolerated(all.difference(workers).identities()));
}
