//! Keeps a parallel job running when its processes die.
//!
//! A program is an async function of its world [`Comm`], handed to [`run`] and started with
//! `ulfm run`. There are three ways to survive failures, from least work to most control:
//!
//! - [`Resilient`] takes a state and a step, and does the rest.
//! - [`repair`] gives a broken communicator back whole, and leaves the data to you.
//! - [`Comm`] has the ULFM primitives: [`revoke`](Comm::revoke), [`agree`](Comm::agree),
//!   [`shrink`](Comm::shrink), [`get_failed`](Comm::get_failed) and
//!   [`ack_failed`](Comm::ack_failed).
//!
//! Slices are sent as they are, and their elements implement `Pod` of `bytemuck` 1. Values and
//! states implement the traits of `serde` 1. A [`Group`], an [`ErrorKind`] or a [`Phase`] that has
//! been serialized has a meaning only within its job.
//!
//! ```
#![doc = include_str!("../examples/pi.rs")]
//! ```

#![forbid(unsafe_code)]

mod entry;
#[cfg(feature = "sim")]
pub mod sim;

pub use entry::{run, run_async};
pub use ulfm_core::comm::{Child, Comm, Receive};
pub use ulfm_core::message::{ANY_SOURCE, ANY_TAG, Match, Status, Tag};
pub use ulfm_core::point::Phase;
pub use ulfm_core::{Error, ErrorKind, Group, Result, op};
pub use ulfm_respawn::{Report, repair};
pub use ulfm_state::{Application, Resilient, Saved, Step, raw};
