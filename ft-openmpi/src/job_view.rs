//! What one process knows of its job.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ulfm_core::Group;
use ulfm_core::group::GroupExt;
use ulfm_core::nodes::Nodes;

use crate::hosts::HostMap;
use crate::launcher::Launcher;
use crate::mpi::JobHandle;
use crate::mpirun::Mpirun;
use crate::watchdog::Watchdog;

/// What started the job.
pub enum Starter {
    Launcher(Launcher),
    Mpirun(Arc<Mpirun>),
}

/// The state that the backend and the environment share.
pub struct JobView {
    pub job: JobHandle,
    pub starter: Starter,
    pub watchdog: Watchdog,
    pub host_map: Mutex<HostMap>,
    /// What `host_map` calls this process's host.
    pub host_name: String,
}

impl JobView {
    pub fn mpirun(&self) -> Option<&Mpirun> {
        if let Starter::Mpirun(mpirun) = &self.starter { Some(mpirun) } else { None }
    }

    pub fn host_map(&self) -> MutexGuard<'_, HostMap> {
        self.host_map.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Which members of `group` share a host, unless all do.
    pub fn nodes(&self, group: &Group) -> Option<Nodes> {
        let host_map = self.host_map();
        let hosts = (0..group.size()).map(|rank| host_map.host_of(group.member(rank)));
        Some(Nodes::new(hosts)).filter(|nodes| nodes.count() > 1)
    }
}
