//! The backend for Open MPI 5, whose library is loaded at run time.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility.

mod backend;
mod environment;
mod executor;
mod faults;
mod guest;
mod hosts;
mod join;
mod mpi;
mod settings;
mod stdio_holder;
mod watchdog;

use std::io::Write;

pub use join::{Runtime, is_wanted};
pub use mpi::{Raw, check_version};

/// What `mpirun` needs for a job to survive. The first covers only the processes that it starts
/// itself. Without the rest, a replacement's death ends those that were spawned with it, and makes
/// a job that was repaired exit with 137.
pub const MPIRUN_FLAGS: &str =
    "--with-ft ulfm --prtemca state_base_recoverable 1 --prtemca state_base_notify_errors 1";

/// Tells the user something, in one write, so that no other process's line can come between.
pub fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("ulfm: {message}\n").as_bytes());
}
