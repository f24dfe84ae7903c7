//! The `main` of a test binary whose tests come from tables.

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::case::Case;
use crate::launch::{Launch, TEST};

/// The tests on one subject.
#[derive(Default)]
pub struct Suite {
    /// Each gives a test named `SUITE::RUNNER::CASE` for each of its runners.
    pub cases: Vec<Case>,
    /// Other tests, which keep their own names.
    pub tests: Vec<Trial>,
}

/// A suite's name, and the function that makes it. A rank makes only the suite that it needs.
pub type NamedSuite = (&'static str, fn() -> Suite);

/// Runs the tests of the named suites or, in a process that a test started, one rank of a case.
pub fn run_suites(suites: &[NamedSuite]) -> ExitCode {
    if let Ok(wanted) = std::env::var(TEST) {
        let suite = suites.iter().find(|(name, _)| wanted.split("::").next() == Some(name));
        let (name, suite) = suite.expect("the suite exists");
        let launch = launches(name, suite().cases).find(|launch| launch.name == wanted);
        return launch.expect("the test exists").run_as_rank();
    }
    let mut trials = Vec::new();
    for (name, suite) in suites {
        let Suite { cases, tests } = suite();
        for launch in launches(name, cases) {
            let needs_openmpi = launch.runner.needs_openmpi();
            let trial = test(launch.name.clone(), move || launch.check());
            trials.push(if needs_openmpi { needing("Open MPI", trial) } else { trial });
        }
        trials.extend(tests);
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn launches(suite: &str, cases: Vec<Case>) -> impl Iterator<Item = Launch> {
    cases.into_iter().flat_map(move |case| {
        case.runners.clone().into_iter().map(move |runner| {
            let name = format!("{suite}::{}::{}", format!("{runner:?}").to_lowercase(), case.name);
            Launch { case: case.clone(), runner, name }
        })
    })
}

/// A test that fails by panicking.
pub fn test(name: impl Into<String>, body: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        body();
        Ok(())
    })
}

/// Makes a test ignored by default, and says in the list of tests what it needs.
pub fn needing(what: &str, trial: Trial) -> Trial {
    trial.with_ignored_flag(true).with_kind(format!("needs {what}"))
}

/// `tests![a, b: "root"]` makes a test of each function, named by its path as `#[test]` would name
/// it. A string says what the test is [`needing`].
#[macro_export]
macro_rules! tests {
    ($($function:ident $(: $needs:literal)?),* $(,)?) => {
        vec![$({
            let path = concat!(module_path!(), "::", stringify!($function));
            let trial = $crate::test(path.split_once("::").unwrap().1, $function);
            $(let trial = $crate::needing($needs, trial);)?
            trial
        }),*]
    };
}
