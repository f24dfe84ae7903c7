//! In-memory copies of each rank's state, and the resilient loop that keeps them.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility. It touches no socket,
//! clock or random source, so the simulator runs it unchanged.

#![forbid(unsafe_code)]

mod copies;
mod pace;
mod resilient;
mod vote;

pub use resilient::{Resilient, Step};
