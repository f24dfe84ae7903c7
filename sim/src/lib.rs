//! A deterministic simulator that runs the production engine, repair and resilient loop.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility, except for what
//! `ulfm::sim` exports.

#![forbid(unsafe_code)]
#![expect(dead_code, unused_imports, reason = "pauses and counters serve the built-in workloads")]

mod cluster;
mod executor;
mod failure;
mod fault;
mod injector;
mod inside;
mod outcome;
mod paths;
mod random;
mod simulation;
mod timing;
mod trace;

pub use failure::{Failure, FailureKind};
pub use inside::{args, compute, crash, is_active, now, println, var};
pub use outcome::{Death, Outcome};
pub use simulation::Simulation;
