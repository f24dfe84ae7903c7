//! The launcher and the node daemon.
//!
//! The launcher decides everything: identities, spawns, faults, verdicts and the exit status. The
//! decisions are in `job`, a state machine with no I/O, which `launcher` drives. The daemon owns a
//! node's shared memory, starts, watches and signals its ranks, and relays what they say. The two
//! speak `protocol` over one byte stream for each node. Daemons speak to each other only to connect
//! their ranks, by `handshake`, and to probe the links between them.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility.

mod bell;
mod clock;
mod daemon;
mod greeting;
mod handshake;
mod job;
mod launcher;
mod outcome;
mod procfs;
mod program;
mod protocol;
pub mod record;
mod spec;
mod usage;
mod wire;

pub use daemon::{run_daemon, run_keeper};
pub use launcher::{DAEMON_SUBCOMMAND, KEEPER_SUBCOMMAND, end_with_parent, launch};
pub use outcome::{EXIT_FAILURE, EXIT_USAGE, Label, Outcome, Repair, name_ranks};
#[doc(hidden)] // For the fuzz targets.
pub use protocol::{Order, Report};
pub use spec::{Binding, JobSpec, LauncherKind};
use ulfm_control::fault;
pub use ulfm_control::fault::{ENV_FAULT, Fault};
pub use usage::Usage;
