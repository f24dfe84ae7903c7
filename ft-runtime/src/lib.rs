//! The runtime embedded in each rank: shared-memory rings, TCP, the control thread and the executor.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility.

pub mod control;
mod control_thread;
mod daemon_link;
mod doorbell;
mod environment;
mod executor;
mod inbox;
mod join;
pub mod life;
mod links;
mod loans;
mod logging;
mod lookout;
mod ring;
pub mod segment;
mod sizes;
mod sockets;
mod spread;

pub use join::Runtime;
pub use logging::init_logging;
