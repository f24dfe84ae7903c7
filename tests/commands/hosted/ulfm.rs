//! Plain C programs on Open MPI's own ULFM. `benches/peer/compare.py` runs the full campaign.

use testkit::{Finished, Reason};

use super::calls::CALLS;
use super::{Mpi, later_hosts, run};

/// Runs `ulfmbench.c`, and checks that this many ranks finished with the right result.
fn bench(options: &str, mode: &str, finishers: usize) -> Finished {
    let (program, log) =
        (Mpi::OpenMpi5.build("benches/peer/ulfmbench.c"), tempfile::NamedTempFile::new().unwrap());
    let job = run(&format!("--with-ft ulfm {options}"))
        .args([&*program, log.path()])
        .args(mode.split(' '))
        .run();
    let log = std::fs::read_to_string(log).unwrap();
    job.assert_ended(0, Reason::Finished);
    assert!(log.matches("ok ").count() == finishers && !log.contains("wrong"), "{log}{job}");
    job
}

#[test]
#[ignore = "needs Open MPI 5"]
fn the_ranks_of_three_lost_nodes_respawn_on_the_spares() {
    let job = bench("", "ft spawn node 4 3 1 0", 4);
    assert_eq!(
        (job.lost_nodes().len(), later_hosts(&job)),
        (3, vec!["c", "c", "d", "d", "e", "e"])
    );
}

#[test]
#[ignore = "needs Open MPI 5"]
fn a_frozen_rank_is_killed_and_the_policy_places_its_replacement() {
    let job = bench("--policy spare-node --heartbeat-timeout 1s", "ft spawn stop 4 1 1 0", 4);
    assert_eq!(later_hosts(job.assert_says("was frozen")), ["c"]);
}

#[test]
#[ignore = "needs Open MPI 5"]
fn a_second_death_during_the_repair_is_repaired_too() {
    for seed in 1..=3 {
        assert!(bench("", &format!("ft spawn during 4 1 {seed} 100000"), 4).deaths().len() >= 2);
    }
}

#[test]
#[ignore = "needs Open MPI 5"]
fn status_0_needs_a_survivor_that_was_told_of_the_death() {
    assert_eq!(bench("", "ft shrink one 4 1 1 0", 3).deaths().len(), 1);
    let lose = |case| run("--with-ft ulfm").args([Mpi::OpenMpi5.build(CALLS)]).args([case]).run();
    assert_eq!(
        lose("lose-raised").assert_status(0).sorted_lines(),
        ["raised 1, connect failed 0"; 3]
    );
    assert_eq!(
        lose("lose-connect").assert_status(0).sorted_lines(),
        ["raised 1, connect failed 1"; 3]
    );
    lose("lose-unnoticed").assert_ended(1, Reason::NobodyTold);
}

#[test]
#[ignore = "needs Open MPI 5"]
fn a_death_before_mpi_init_restarts_the_job() {
    let script = "[ $ULFM_RANK$ULFM_RESTART_COUNT = 20 ] && kill -9 $$; exec \"$0\" sum";
    let job =
        run("--with-ft ulfm").args(["sh", "-c", script]).args([Mpi::OpenMpi5.build(CALLS)]).run();
    assert_eq!(job.assert_status(0).sorted_lines(), ["sum 6"; 4]);
    assert_eq!(job.record().restarts.len(), 1);
}

#[test]
#[ignore = "needs Open MPI 5"]
fn a_child_that_dies_fails_the_spawn_at_every_parent_and_its_sibling_is_ended() {
    let job = run("--with-ft ulfm").args([Mpi::OpenMpi5.build(CALLS)]).args(["spawn-doomed"]).run();
    assert_eq!(job.assert_status(0).sorted_lines(), ["failed everywhere 1"; 4]);
    assert_eq!(job.deaths().len(), 1);
}
