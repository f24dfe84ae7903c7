//! Which MPI a job's ranks use, and what a failure does to the job.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// How `PMIX_NAMESPACE` starts where it only serves to catch a program that uses another MPI.
pub const GUARD_NAMESPACE: &str = "ulfm-guard-";

/// How ranks find each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mpi {
    /// Through our own runtime.
    #[default]
    Embedded,
    /// Through PMI-1, as MPICH and its relatives do.
    Pmi,
    /// Through PMIx, as Open MPI does.
    Pmix {
        /// The libpmix that serves them: a path, or a name for the loader to look for.
        library: OsString,
        /// Whether Open MPI's ULFM is on.
        ulfm: bool,
    },
}

impl Mpi {
    /// The value of `--mpi` that stands for it.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Embedded => "embedded",
            Self::Pmi => "pmi",
            Self::Pmix { .. } => "pmix",
        }
    }

    /// Whether it is another MPI than ours, whose ranks send no heartbeat.
    pub fn is_hosted(&self) -> bool {
        *self != Self::Embedded
    }

    /// Whether its ranks can go on after a peer's death.
    pub fn has_ulfm(&self) -> bool {
        matches!(self, Self::Embedded | Self::Pmix { ulfm: true, .. })
    }
}

/// What the user wants done about a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnFailure {
    /// Tell the survivors. If their MPI has no ULFM, the job ends instead.
    #[default]
    Notify,
    /// Kill every rank, and start them all again.
    Restart,
}
