//! Fault-tolerant agreement as a pure state machine, with the tree and the sets it works on.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility.

#![forbid(unsafe_code)]

mod agreement;
mod range_set;
mod tree;

pub use agreement::{Agreements, Contribution, MAX_IN_FLIGHT, Message, Output, Tally};
pub use range_set::RangeSet;
pub use tree::{Rank, Tree};
