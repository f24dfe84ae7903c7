//! The control plane: what the launcher and a node daemon decide, and their messages.
//!
//! | Module | Runs in | Decides |
//! |---|---|---|
//! | [`job`] | The launcher | Placement, spawns, evictions and the exit status |
//! | [`liveness`] | Both | When silence means failure |
//! | [`node`] | Each daemon | When a rank starts, is dead, and is announced to the node's ranks |
//! | [`injector`] | The launcher, beside the job | When `--fault` fires, and at whom |
//!
//! A death reaches a survivor in four steps. The victim's [`node::NodeAgent`] fences it and reports
//! [`Ended`](protocol::Report::Ended). The [`job::Job`] passes that to every node. Each agent then
//! announces the death to its ranks, and each rank's engine fails the calls that need the victim.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility. It touches no socket,
//! clock or global random source, so the simulator runs it unchanged.

#![forbid(unsafe_code)]

pub mod event;
pub mod fault;
pub mod injector;
pub mod job;
pub mod liveness;
pub mod node;
pub mod protocol;
pub mod rank_protocol;
pub mod status;
pub mod text;
pub mod verdict;
