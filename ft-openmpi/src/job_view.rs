//! What one process knows of its job.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ulfm_core::Group;
use ulfm_core::group::GroupExt;
use ulfm_core::nodes::Nodes;

use crate::faults::Injector;
use crate::hosts::HostMap;
use crate::mpi::JobHandle;
use crate::settings::Settings;
use crate::watchdog::Watchdog;

/// The name that is published once a job with spare ranks has spawned.
pub const SPAWNED: &str = "ulfm-spawned";
/// The name that is published once the result is out.
pub const PRINTED: &str = "ulfm-printed";

/// The state that the backend and the environment share.
pub struct JobView {
    pub job: JobHandle,
    pub settings: Settings,
    pub injector: Arc<Injector>,
    pub watchdog: Watchdog,
    pub host_map: Mutex<HostMap>,
}

impl JobView {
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
