//! The C library, as installed: its suite in `suite/`, its examples and its tools.

mod cases;
mod installation;
mod jobs;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/testcluster.rs"]
mod testcluster;
mod tools;

use libtest_mimic::{Arguments, Trial};

fn trial(name: impl Into<String>, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

/// A test that needs more than a C compiler is ignored by default, and its kind says what it needs.
macro_rules! trials {
    ($($test:path $(: $needs:literal)?,)*) => {
        [$(trial(stringify!($test), $test)$(.with_kind(concat!("needs ", $needs)).with_ignored_flag(true))?),*]
    };
}

fn main() {
    let suite = cases::all()
        .into_iter()
        .map(|it| trial(format!("suite::{}", it.name), || cases::alone(it)));
    let others = trials![
        cases::all_over_tcp,
        cases::all_under_valgrind: "valgrind",
        cases::all_on_open_mpi: "ULFM_TEST_OPENMPI",
        jobs::abort_gives_its_code_and_loses_no_output,
        jobs::errors_are_fatal_by_default,
        jobs::a_program_runs_bare_as_a_job_of_one,
        jobs::intercomm_create_survives_a_death_at_each_point,
        jobs::intercomm_split_survives_a_death_at_each_point,
        jobs::a_child_that_was_given_up_fails_the_job_only_if_it_had_worked,
        jobs::repair_follows_the_jobs_policy,
        jobs::lost_state_is_recorded_as_such,
        jobs::heat_prints_the_same_line_whoever_dies,
        jobs::repair_by_hand_survives_ranks_and_nodes,
        jobs::repair_by_hand_survives_a_node_of_the_test_cluster: "root and sshd",
        tools::every_function_is_declared_exported_tested_and_in_the_manual,
        tools::the_wrapper_compiles_links_and_shows,
        tools::a_function_that_is_absent_fails_the_build,
        tools::the_flags_of_mpirun_are_taken_or_ignored_aloud,
        tools::pkg_config_gives_flags_that_build: "pkg-config",
        tools::a_cxx_handler_may_throw: "a C++ compiler",
        tools::cmake_finds_the_library: "CMake and a C++ compiler",
    ];
    libtest_mimic::run(&Arguments::from_args(), suite.chain(others).collect()).exit();
}
