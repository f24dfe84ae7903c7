//! The runtime embedded in each rank: shared-memory rings, the control thread and the executor.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility.

pub mod control;
mod doorbell;
pub mod life;
pub mod segment;
