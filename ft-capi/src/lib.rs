//! The C library: `mpi.h`, `mpi-ext.h` and `ulfm.h`, as a layer over [`ulfm_core::Comm`].
//!
//! The headers are the interface; this crate has none for Rust. Every exported function hands its
//! work to `entry`, which keeps panics out of C and runs the error handler. All that the C caller
//! must guarantee is stated once, on `pointer::Ptr`, `buffer::Buffer` and `single_threaded!`.

mod abi;
mod attributes;
mod binding;
mod buffer;
mod cartesian;
mod collectives;
mod communicator;
mod completion;
mod construct;
mod datatype;
mod entry;
mod environment;
mod failures;
mod fault;
mod group;
mod handlers;
mod info;
mod intercomm;
mod kernels;
mod op;
mod point_to_point;
mod pointer;
mod progress;
mod request;
mod single_threaded;
mod spawn;
mod table;
mod transfer;
