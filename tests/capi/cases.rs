//! Runs the C suite's cases on ulfm, under valgrind, and on Open MPI.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::installation::{SUITE, compile, run, succeed, suite_sources};
use crate::support::{Finished, Job};

const RANKS: usize = 4;

/// The prefix of an Open MPI 5.
const ENV_OPEN_MPI: &str = "ULFM_TEST_OPENMPI";

/// The cases that are not run on Open MPI, and why. `UNLESS_OPEN_MPI` marks single checks.
const NOT_ON_OPEN_MPI: [(&str, &str); 7] = [
    ("a_failed_spawn_raises_at_every_parent", "rule 44: a failed spawn ends its job"),
    ("nonblocking_shrink_in_the_older_spelling", "it has no MPIX_Comm_ishrink"),
    ("repair_restores_ranks_and_buffers", "tests/openmpi runs it, with ulfm.h for Open MPI"),
    ("repair_releases_ranks_from_intercommunicators", "ulfm.h cannot see what Open MPI derives"),
    ("lost_state_is_an_error", "tests/openmpi runs it, with ulfm.h for Open MPI"),
    ("restoring_on_more_ranks_than_committed_is_an_error", "tests/openmpi runs it"),
    ("bad_arguments_to_the_toolkit", "tests/openmpi runs it, with ulfm.h for Open MPI"),
];

#[derive(Clone)]
pub struct Case {
    pub name: String,
    is_disruptive: bool,
    killed: usize,
    passing: usize,
}

/// The cases that the suite's sources declare.
pub fn all() -> Vec<Case> {
    let sources = suite_sources().into_iter().map(|path| fs::read_to_string(path).unwrap());
    let parse = |line: &str| {
        let words: Vec<_> = line.split(['(', ',', ')']).map(str::trim).collect();
        let (name, is_disruptive, killed, passing) = match words[..] {
            ["CASE", name, ..] => (name, false, 0, RANKS),
            ["DISRUPTIVE", name, killed, passing, ..] => {
                (name, true, killed.parse().unwrap(), passing.parse().unwrap())
            }
            _ => return None,
        };
        Some(Case { name: name.to_owned(), is_disruptive, killed, passing })
    };
    sources.flat_map(|text| text.lines().filter_map(parse).collect::<Vec<_>>()).collect()
}

/// As few jobs as can be, for where starting one is slow.
fn jobs() -> Vec<Vec<Case>> {
    let (disruptive, calm): (Vec<_>, Vec<_>) = all().into_iter().partition(|it| it.is_disruptive);
    std::iter::once(calm).chain(disruptive.into_iter().map(|case| vec![case])).collect()
}

fn pass(launcher: Job, cases: &[Case]) -> Finished {
    let finished = launcher.args(cases.iter().map(|case| &case.name)).run();
    assert!(!finished.stdout.contains("FAILED"), "{finished}");
    for Case { name, passing, .. } in cases {
        // Open MPI writes a NUL to standard output with each of its warnings.
        let lines = finished.stdout.split(['\n', '\0']);
        let passed = lines.filter(|it| it.strip_prefix("passed ") == Some(name));
        assert_eq!(passed.count(), *passing, "{name}\n{finished}");
    }
    finished
}

fn pass_on_ulfm(launcher: Job, cases: &[Case]) {
    let finished = pass(launcher, cases);
    let killed = finished.assert_status(0).stderr.matches("was killed by signal 9").count();
    assert_eq!(killed, cases.iter().map(|case| case.killed).sum(), "{finished}");
}

pub fn alone(case: Case) {
    pass_on_ulfm(run(&[], &*SUITE), &[case]);
}

/// Large messages are then pulled in chunks, not read in place.
pub fn all_over_tcp() {
    jobs().iter().for_each(|cases| pass_on_ulfm(run(&["--transport", "tcp"], &*SUITE), cases));
}

pub fn all_under_valgrind() {
    // The library's threads last as long as the process, so their stacks are "possibly lost".
    let checks = "-q --error-exitcode=99 --exit-on-first-error=yes --leak-check=full \
                  --show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect \
                  --fair-sched=yes --read-inline-info=no";
    for cases in jobs() {
        let launcher = run(&["--heartbeat-timeout", "off"], "valgrind");
        let launcher = launcher.args(checks.split(' ')).args([&*SUITE]);
        pass_on_ulfm(launcher.deadline(Duration::from_secs(600)), &cases);
    }
}

pub fn all_on_open_mpi() {
    let prefix = std::env::var_os(ENV_OPEN_MPI).map(PathBuf::from);
    let bin = prefix.unwrap_or_else(|| panic!("set {ENV_OPEN_MPI} to an Open MPI 5")).join("bin");
    succeed(Job::new(bin.join("mpirun")).args(["--version"]));
    let compiler = Job::new(bin.join("mpicc")).env("OMPI_CC", "cc");
    let suite = compile(compiler, "suite-on-open-mpi", suite_sources());
    let options = "-n 4 --with-ft ulfm --allow-run-as-root --map-by :OVERSUBSCRIBE --bind-to none \
                   --mca btl self,sm,tcp --mca btl_tcp_if_include lo --mca pml ob1 --mca osc sm \
                   --mca coll basic,tuned,libnbc,inter,self,ftagree --mca accelerator null \
                   --mca mpi_yield_when_idle 1 --mca async_mpi_finalize 1";
    for cases in jobs() {
        match NOT_ON_OPEN_MPI.iter().find(|(name, _)| *name == cases[0].name) {
            Some((name, reason)) => println!("not on Open MPI: {name}: {reason}"),
            // Its exit status says nothing: it can be 0 after a crash, and not 0 after a repair.
            None => {
                let launcher = Job::new(bin.join("mpirun")).args(options.split(' ')).args([&suite]);
                pass(launcher.deadline(Duration::from_secs(120)), &cases);
            }
        }
    }
}
