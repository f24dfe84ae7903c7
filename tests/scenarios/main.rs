//! Whole jobs in the situations that break other ULFM stacks, on one machine.
//!
//! See [`harness`] for how to write a case. The tests of the examples run the files that
//! `cargo test` or `cargo build --examples` has built.

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../support/mod.rs"]
mod support;

mod endurance;
mod entry;
mod examples;
mod exit_status;
mod liveness;
mod repairs;

fn main() -> std::process::ExitCode {
    let cases = [
        endurance::cases(),
        repairs::cases(),
        liveness::cases(),
        exit_status::cases(),
        entry::cases(),
    ];
    let mut others = examples::tests();
    others.push(harness::test(
        "status_of_a_program_that_never_joins",
        exit_status::status_of_a_program_that_never_joins,
    ));
    harness::main(cases.concat(), others)
}
