//! What the launcher and a node daemon decide, and their messages.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility. It touches no socket,
//! clock or random source, so the simulator runs it unchanged.

#![forbid(unsafe_code)]

pub mod fault;
pub mod rank_protocol;
pub mod status;
