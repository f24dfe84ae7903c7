//! What the planner remembers from one repair to the next.

use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use ulfm_core::RangeSet;
use ulfm_core::id::HostId;
use ulfm_core::process::Process;

/// The repairs so far. Every survivor of a repair makes the same change to its copy, and
/// replacements inherit a copy, so the history outlives any one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairHistory {
    /// How many repairs have replaced ranks.
    pub repairs: u64,
    /// The hosts that have lost a rank.
    pub suspects: RangeSet,
    /// The hosts that have been given a replacement, and so are not spares.
    pub used: RangeSet,
}

impl RepairHistory {
    /// Records that ranks were lost on these hosts.
    pub fn note_losses(&mut self, hosts: impl IntoIterator<Item = HostId>) {
        self.suspects.union_with(&hosts.into_iter().map(|host| host as u64).collect());
    }

    /// Records a repair that has put its replacements on these hosts.
    pub fn note_repair(&mut self, hosts: impl IntoIterator<Item = HostId>) {
        self.repairs += 1;
        self.used.union_with(&hosts.into_iter().map(|host| host as u64).collect());
    }

    /// Runs `access` on the copy that `process` keeps.
    pub(crate) fn with<T>(process: &Process, access: impl FnOnce(&mut Self) -> T) -> T {
        let history = process.extension::<Mutex<Self>>();
        access(&mut history.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
