//! The examples and sample files of release 0.1.0, which every later release must build, read and
//! run as they are. Never edit a file that `SHA256SUMS` lists. `tests/cases/samples.rs` has the tests.

use std::process::ExitCode;

#[allow(warnings, clippy::all, reason = "the text is frozen, so it cannot follow later lints")]
mod examples {
    include!(concat!(env!("OUT_DIR"), "/examples.rs"));
}

/// Runs the `main` of the example of this name.
pub fn run_example(name: &str) -> ExitCode {
    match name {
        "checksum_matmul" => examples::checksum_matmul::exported_main(),
        "heat" => examples::heat::exported_main(),
        "pi" => examples::pi::exported_main(),
        "repair_by_hand" => examples::repair_by_hand::exported_main(),
        "task_farm" => examples::task_farm::exported_main(),
        _ => panic!("there is no example {name}"),
    }
}
