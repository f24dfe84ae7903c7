//! Communicators, and the engine behind them.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility. It touches no socket,
//! clock or random source, so the simulator runs it unchanged.

#![forbid(unsafe_code)]

pub mod codec;
pub mod environment;
pub mod error;
pub mod group;
pub mod id;
pub mod point;

pub use ulfm_agree::RangeSet;
