//! The backend for Open MPI 5, whose library is loaded at run time.
//!
//! `launcher` has what is needed only under `ulfm run`, and `mpirun` what is needed only under that.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility.

mod backend;
mod executor;
mod hosts;
mod job_view;
mod join;
mod launcher;
mod library;
mod mpi;
mod mpirun;
mod os;
mod say;
mod watchdog;
mod workarounds;

pub use join::{Runtime, is_wanted};
pub use launcher::unobserved;
pub use library::{Raw, check_version};
pub use say::say;

/// What `mpirun` needs for a job to survive. `--with-ft` covers only the initial processes.
/// Without the other two, a replacement's death ends those that were spawned with it, and a job
/// that was repaired exits with 137.
pub const MPIRUN_FLAGS: &str =
    "--with-ft ulfm --prtemca state_base_recoverable 1 --prtemca state_base_notify_errors 1";
