//! `ulfm.h` on the Open MPI that the program is linked with.
//!
//! The calls are those of the other C library, compiled over another [`binding`]. The files that
//! the two share are symbolic links here. This library leaves its
//! MPI symbols for the program's library to supply, so building it needs no MPI.

mod binding;
mod fault;
mod mpi;
#[allow(dead_code, reason = "mpi.h needs more of it than ulfm.h does")]
mod pointer;
mod single_threaded;
mod toolkit;
