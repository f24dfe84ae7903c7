//! Open MPI's ULFM under `ulfm run`: Rust programs, `ulfm.h` and mpi4py.

use std::path::Path;

use testkit::mpirun::{on_openmpi, openmpi};
use testkit::paths::{example, source};
use testkit::{Cause, Death, Finished, Job, Reason, ulfm};

use super::c;

const HOSTS: &str = "--launcher local --host a:2,b:2,spare:2 --spare-nodes 1";
const SHORT: [&str; 2] = ["64", "300"];

fn run(options: &str) -> Job {
    on_openmpi(ulfm(["run"]).args(options.split_whitespace()))
}

fn heat(options: &str) -> Finished {
    run(options).args([example("heat")]).args(SHORT).run()
}

/// Checks a job against one of `program` on our own runtime, with no fault.
#[track_caller]
fn assert_right(job: &Finished, faults: usize, program: &Path, args: &[&str]) {
    let fault_free = ulfm(["run", "-n", "4"]).args([program]).args(args).run();
    assert_eq!(job.assert_ended(0, Reason::Finished).stdout, fault_free.stdout, "{job}");
    assert_eq!(job.faults_fired(), faults, "{job}");
}

#[track_caller]
fn assert_heat(job: &Finished, faults: usize) {
    assert_right(job, faults, &example("heat"), &SHORT);
}

/// The hosts of the processes that were started after the first `ranks`.
fn later_hosts(job: &Finished, ranks: usize) -> Vec<&str> {
    job.record().processes.values().skip(ranks).map(|process| &*process.start.host).collect()
}

#[test]
#[ignore = "needs Open MPI"]
fn a_lost_nodes_ranks_respawn_on_the_spare() {
    for action in ["kill", "freeze"] {
        let fault = format!("--heartbeat-timeout 1s --fault {action}:node=b@loop.step#9");
        let job = heat(&format!("-n 4 {HOSTS} {fault}"));
        assert_heat(&job, 1);
        assert_eq!(
            (job.lost_nodes(), later_hosts(&job, 4)),
            (vec!["b"], vec!["spare"; 2]),
            "{job}"
        );
        assert_eq!(Vec::from_iter(job.record().repairs.iter().map(|it| it.attempts)), [1], "{job}");
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn a_node_that_was_lost_during_start_up_is_no_spare_for_a_later_repair() {
    let hosts = "--launcher local --host a,b,c,s1,s2 --spare-nodes 2";
    let job = heat(&format!("-n 3 {hosts} --fault kill:node=b@1ms,kill:node=c@loop.step#9"));
    assert_heat(&job, 2);
    assert_eq!(later_hosts(&job, 3).last(), Some(&"s2"), "{job}");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_replacement_that_dies_before_it_connects_is_replaced() {
    // The pause lets the parents begin to accept.
    let script =
        "[ -n \"$OMPI_PARENT_PORT\" ] && mkdir once 2>&- && sleep 0.3 && kill -9 $$; exec \"$@\"";
    let directory = tempfile::tempdir().unwrap();
    let job = run("-n 4 --fault kill:rank=1@loop.step#9").args(["sh", "-c", script, "sh"]);
    let job = job.args([example("heat")]).args(SHORT).current_dir(&directory).run();
    assert_heat(&job, 1);
    assert_eq!(job.deaths(), [Death::of_rank(1, Cause::KILLED); 2], "{job}");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_frozen_rank_is_killed_and_replaced() {
    let job = heat("-n 3 --heartbeat-timeout 500ms --fault freeze:rank=2@loop.step#9");
    assert_heat(&job, 1);
    assert_eq!(job.deaths(), [Death::of_rank(2, Cause::Frozen)], "{job}");
}

#[test]
#[ignore = "needs Open MPI"]
fn the_options_for_repairs_are_obeyed() {
    let kill = "--fault kill:rank=1@loop.step#9";
    let job = heat(&format!("-n 4 {HOSTS} --policy spare-node {kill}"));
    assert_heat(&job, 1);
    assert_eq!(later_hosts(&job, 4), ["spare"], "{job}");

    // The second fault waits for the spare rank, which has taken over by then.
    let no_spawn = format!("-n 3 --spare-ranks 1 --max-repairs 0 {kill} {kill}");
    let job = heat(&format!("{no_spawn} --when-exhausted shrink"));
    assert_heat(&job, 2);
    let shrank = Vec::from_iter(job.record().repairs.iter().map(|it| it.shrank));
    assert_eq!((shrank, later_hosts(&job, 4).len()), (vec![false, true], 0), "{job}");
    heat(&no_spawn).assert_ended(1, Reason::NoRoom).assert_says("--max-repairs 0");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_rust_program_is_restarted_if_that_is_asked() {
    let job = heat("-n 3 --on-failure restart --fault kill:rank=1@loop.step#9");
    assert_heat(&job, 1);
    assert_eq!(later_hosts(&job, 3).len(), 3, "{job}");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_rust_program_without_ulfm_is_refused() {
    // This also finds both libraries through `ULFM_LIBMPI`, and not through `PATH`.
    let library = openmpi("../lib/libmpi.so.40");
    let job = ulfm(["run", "-n", "2", "--mpi", "pmix", "--on-failure", "restart"]);
    let job = job.env("ULFM_LIBMPI", library).args([example("heat")]).run();
    job.assert_status(2).assert_says("add `--with-ft ulfm` to `ulfm run`");
    assert_eq!((&*job.stdout, job.record().processes.len()), ("", 2), "{job}");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_c_program_with_ulfm_h_survives_a_rank_and_a_node() {
    let faults = "--fault kill:rank=0@loop.commit#3 --fault kill:node=b@loop.save#6";
    let job = run(&format!("-n 4 {HOSTS} {faults}")).args([&c::HEAT[1]]).args(["1500"]).run();
    assert_right(&job, 2, &c::HEAT[0], &["1500"]);
    assert_eq!(later_hosts(&job, 4), ["a", "spare", "spare"], "{job}");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_death_counts_as_observed_in_a_c_programs_own_calls_and_not_in_the_librarys() {
    for (call, status, reason) in [("own", 0, Reason::Finished), ("none", 1, Reason::NobodyTold)] {
        let job = run("-n 3").args([&*c::OBSERVED]).args([call]).run();
        let deaths = job.assert_ended(status, reason).deaths();
        assert_eq!(deaths, [Death::of_rank(1, Cause::KILLED)], "{job}");
    }
}

#[test]
#[ignore = "needs Open MPI, and mpi4py in the Python that ULFM_TEST_PYTHON names"]
fn mpi4py_revokes_shrinks_and_spawns() {
    let python = std::env::var_os("ULFM_TEST_PYTHON").expect("set ULFM_TEST_PYTHON");
    for (how, cause) in [("kill", Cause::KILLED), ("freeze", Cause::Frozen)] {
        let job = run("-n 3 --heartbeat-timeout 1s");
        let job = job.env("MPI4PY_LIBMPI", openmpi("../lib/libmpi.so.40")).args([&python]);
        let job = job.args([source("tests/commands/openmpi/repair.py")]).args([how]).run();
        job.assert_ended(0, Reason::Finished);
        assert_eq!(job.stdout, "3 ranks have the total 45\n", "{job}");
        assert_eq!(job.deaths(), [Death::of_rank(1, cause)], "{job}");
    }
}
