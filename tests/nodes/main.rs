//! Jobs on several hosts, all of which this machine plays. They need no root.
//!
//! See [`harness`] for how to write a case.

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../support/mod.rs"]
mod support;

mod launching;
mod losses;
mod network;
mod steering;

fn main() -> std::process::ExitCode {
    harness::main([losses::cases(), network::cases()].concat(), launching::tests())
}
