//! The repair procedure, the planner that places replacements, and a replacement's way in.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility. It touches no socket,
//! clock or random source, so the simulator runs it unchanged.

#![forbid(unsafe_code)]

mod plan;
mod program;
mod repair;
mod report;

pub use program::run_program;
pub use repair::repair;
pub use report::Report;
