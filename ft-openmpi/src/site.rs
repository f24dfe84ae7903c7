//! What one process knows of its job.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ulfm_core::Group;
use ulfm_core::group::GroupExt;
use ulfm_core::nodes::Nodes;

use crate::faults::Injector;
use crate::hosts::Directory;
use crate::mpi::Job;
use crate::settings::Settings;
use crate::watchdog::Watchdog;

/// The name that is published once a job with spare ranks has spawned.
pub const SPAWNED: &str = "ulfm-spawned";
/// The name that is published once the result is out.
pub const PRINTED: &str = "ulfm-printed";

/// What the backend and the environment share.
pub struct Site {
    pub job: Job,
    pub settings: Settings,
    pub injector: Arc<Injector>,
    pub watchdog: Watchdog,
    pub directory: Mutex<Directory>,
}

impl Site {
    pub fn directory(&self) -> MutexGuard<'_, Directory> {
        self.directory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Which members of `group` share a host, unless all do.
    pub fn nodes(&self, group: &Group) -> Option<Nodes> {
        let directory = self.directory();
        let hosts = (0..group.size()).map(|rank| directory.host_of(group.member(rank)));
        Some(Nodes::new(hosts)).filter(|nodes| nodes.count() > 1)
    }
}
