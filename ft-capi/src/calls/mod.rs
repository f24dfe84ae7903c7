//! The exported functions, by area.

#[macro_use]
mod export;

mod attributes;
mod cartesian;
mod collectives;
mod communicator;
mod completion;
mod construct;
mod datatypes;
mod environment;
mod errors;
mod failures;
mod group;
mod info;
mod intercomm;
mod op;
mod packing;
mod point_to_point;
mod prelude;
mod request;
mod spawn;
mod toolkit;
