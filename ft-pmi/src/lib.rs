//! The servers through which the ranks of another MPI find each other.
//!
//! [`pmi1`] serves MPICH and its relatives, inside the node's daemon. [`pmix`] serves Open MPI with
//! the site's libpmix, in a process of its own, so that a crash or a hang there spares the daemon.
//! Both only translate between the ranks and [`ulfm_control::pmi`], where every decision is made.
//!
//! This crate is internal to `ulfm` and makes no promise of compatibility.

mod host_key;
pub mod message;
pub mod open_mpi;
pub mod pmi1;
pub mod pmix;
pub mod topology;
pub mod worlds;

/// The shared library that ranks preload under Open MPI's ULFM. Each C file of this crate
/// says what it is for.
pub const OBSERVER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/observer.so"));
