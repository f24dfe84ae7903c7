//! The `ulfm` command and `mpirun`, with shell scripts, the demo and the examples as their ranks.

mod demo;
mod hosts;
mod launcher;
mod network;
mod openmpi;
mod policies;
mod sim;
mod spare_ranks;
