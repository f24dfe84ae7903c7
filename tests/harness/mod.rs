//! Tests that are whole jobs: a table of [`Case`]s, and the [`Runner`]s that can run it.
//!
//! A case is an async function of its world communicator. To stay portable it reaches the outside
//! only through [`die`] and `Child::same_program`, and uses no clock, thread, variable or static.
//! One that needs more names its runner with [`Case::only`].
//!
//! A test's name is `RUNNER::CASE`, so `cargo test --test conformance processes::rule_2` selects by
//! both.

#![allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "each test binary uses its own part of this"
)]

mod case;
mod openmpi;
mod processes;
mod simulator;
mod steps;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

pub(crate) use case::case;
pub use case::{Case, Runner};
pub use processes::{Launch, deaths, finishers};
pub use steps::*;

/// Ends this process as a crash would: nothing is dropped, flushed or said.
pub async fn die<T>() -> T {
    if ulfm::sim::is_active() { ulfm::sim::crash() } else { processes::kill_self() }
}

/// Runs `cases` and `others` as tests or, in a process that a test started, one rank of a case.
pub fn main(cases: Vec<Case>, others: Vec<Trial>) -> ExitCode {
    let runs = cases
        .iter()
        .flat_map(|case| case.runners.iter().map(|&runner| Launch { case: case.clone(), runner }));
    if let Some(wanted) = processes::wanted_test() {
        let mut runs = runs;
        return runs.find(|run| run.name() == wanted).expect("the test exists").be_a_rank();
    }
    let trial = |run: Launch| {
        let needs_openmpi = run.runner.needs_openmpi();
        let trial = test(run.name(), move || run.check());
        if needs_openmpi {
            trial.with_ignored_flag(true).with_kind("needs Open MPI")
        } else {
            trial
        }
    };
    let trials = runs.map(trial).chain(others);
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

/// A test that fails by panicking.
pub fn test(name: impl Into<String>, body: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        body();
        Ok(())
    })
}
