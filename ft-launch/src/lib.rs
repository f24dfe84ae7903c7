//! The launcher and the node daemon.
//!
//! The launcher decides everything: identities, spawns, faults, verdicts and the exit status. The
//! decisions are in `job`, a state machine with no I/O, which `launcher` drives. The daemon owns a
//! node's shared memory, starts, watches and signals its ranks, and relays what they say. The two
//! speak `protocol` over one byte stream.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility.

mod daemon;
mod fault;
mod job;
mod launcher;
mod outcome;
mod procfs;
mod program;
mod protocol;
pub mod record;
mod spec;
mod wire;

pub use daemon::run_daemon;
pub use fault::{Action, ENV_FAULT, Fault, FaultError, Target, When};
pub use launcher::{DAEMON_SUBCOMMAND, launch};
pub use outcome::{
    Cause, Death, EXIT_FAILURE, EXIT_USAGE, FaultRecord, HISTORY_LEN, Label, Outcome, Repair,
};
pub use spec::{Binding, JobSpec, LauncherKind};
