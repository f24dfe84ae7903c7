//! Each MPI under each kind of failure, on hosts made of network namespaces.
//!
//! Runs take turns between C and Fortran, and every fifth is under Slurm and not ssh.
//! `RESTART_RUNS=50` makes these the full campaign.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use testkit::cluster::{Cluster, HOSTS};
use testkit::paths::ulfm_path;
use testkit::{Reason, Running};

use super::{Mpi, tuned};

pub const C: &str = "tests/commands/hosted/solver.c";
const FORTRAN: &str = "tests/commands/hosted/solver.f90";
const RANKS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Failure {
    KilledRank,
    FrozenRank,
    CrashedNode,
    CutOffNode,
    /// A rank is killed, and then one of the next generation as soon as it has started.
    DuringRestart,
}

/// The solver's result, worked out with no MPI.
fn fault_free_sum() -> usize {
    let step = |values: [usize; RANKS], step| {
        std::array::from_fn(|rank| {
            (31 * values[rank] + values[(rank + RANKS - 1) % RANKS] + step) % 1_000_003
        })
    };
    (0..12).fold(std::array::from_fn(|rank| rank + 1), step).iter().sum()
}

/// The hosts share their process ids, so the test can signal a rank itself.
fn signal_process(job: &mut Running, process: usize, signal: Signal) {
    let process = process as u64;
    job.wait_for_record("the victim has started", |record| record.processes.contains_key(&process));
    let pid = Pid::from_raw(job.record().unwrap().processes[&process].start.pid).unwrap();
    assert!(job.signal(pid, signal), "the fault did not fire\n{}", job.stderr());
}

fn survives_once(mpi: Mpi, failure: Failure, run: usize) {
    let (cluster, folder) = (Cluster::up(), tempfile::tempdir().unwrap());
    let job = tuned(cluster.on_head()).current_dir(&folder).deadline(Duration::from_secs(180));
    let job = if run % 5 == 4 {
        cluster.order("slurm");
        job.args("salloc --quiet --no-kill --nodes 3 --ntasks-per-node 2".split(' '))
            .args([ulfm_path(), "run"])
    } else {
        job.args([ulfm_path(), "run", "--host", "n1:2,n2:2,n3:2", "--rsh", &cluster.order("sshd")])
    };
    let job = job.args("--on-failure restart --spare-nodes 1 --heartbeat-timeout 1s".split(' '));
    let mut job = job.args([mpi.build([C, FORTRAN][run % 2])]).start();
    job.wait_until("the first restart file is written", |job| {
        assert!(!job.has_ended(), "{}", job.stderr());
        folder.path().join("restart").exists()
    });

    let (rank, mut hosts) = (run / 2 % RANKS, ["n1", "n1", "n2", "n2"]);
    let host = hosts[rank];
    match failure {
        Failure::KilledRank | Failure::DuringRestart => {
            signal_process(&mut job, rank, Signal::KILL)
        }
        Failure::FrozenRank => signal_process(&mut job, rank, Signal::STOP),
        Failure::CrashedNode | Failure::CutOffNode => {
            let verb = if failure == Failure::CrashedNode { "crash" } else { "cut" };
            cluster.order(&format!("{verb} {host}"));
            hosts = hosts.map(|it| if it == host { "n3" } else { it });
        }
    }
    let restarts = if failure == Failure::DuringRestart { 2 } else { 1 };
    if failure == Failure::DuringRestart {
        job.wait_for_record("the job restarts", |record| !record.restarts.is_empty());
        // Each run hits another moment of `MPI_Init`.
        std::thread::sleep(Duration::from_millis(run as u64 * 37 % 300));
        signal_process(&mut job, RANKS + run % RANKS, Signal::KILL);
    }
    job.wait_for_record("the job has restarted", |record| record.restarts.len() >= restarts);
    if !hosts.contains(&host) {
        let program = mpi.build([C, FORTRAN][run % 2]);
        let is_rank = |words: &Vec<String>| *words[0] == *program.as_os_str();
        assert!(
            !cluster.processes(host).iter().any(is_rank),
            "a lost rank runs beside its successor"
        );
    }
    fs::write(folder.path().join("go"), "").unwrap();

    job.wait_until("the job ends", Running::has_ended);
    let is_ours = |words: &Vec<String>| words[0].ends_with("ulfm");
    job.wait_until("no host has a process of the job", |_| {
        HOSTS.iter().all(|host| !cluster.processes(host).iter().any(is_ours))
    });
    let job = job.wait();
    let context = format!("{mpi:?}, {failure:?}, run {run}: {job}");
    let end = format!("from step 4\nsum {}\n", fault_free_sum());
    assert!(job.assert_ended(0, Reason::Finished).stdout.ends_with(&end), "{context}");
    assert_eq!(job.record().restarts.len(), restarts, "{context}");
    let last = job.record().processes.values().skip(restarts * RANKS).map(|it| &*it.start.host);
    assert!(last.eq(hosts), "{context}");
    // A crash leaves nobody on its node to clean up.
    for host in HOSTS.into_iter().filter(|&it| it != host || failure != Failure::CrashedNode) {
        assert_eq!(
            cluster.order(&format!("exec {host} ls -A /dev/shm")),
            "",
            "on {host}, {context}"
        );
    }
}

/// The short form starts at a run that differs between tests, so that it covers both languages and
/// both launchers.
fn survives(mpi: Mpi, failure: Failure) {
    let runs: usize = std::env::var("RESTART_RUNS").map_or(1, |runs| runs.parse().unwrap());
    let first = 2 * mpi as usize + failure as usize;
    (first..first + runs).for_each(|run| survives_once(mpi, failure, run));
}

macro_rules! campaigns {
    ($($module:ident: $mpi:ident),*) => {$(
        mod $module {
            campaigns!(@$mpi, a_killed_rank: KilledRank, a_frozen_rank: FrozenRank, a_crashed_node: CrashedNode,
                a_cut_off_node: CutOffNode, a_failure_during_the_restart: DuringRestart);
        }
    )*};
    (@$mpi:ident, $($test:ident: $failure:ident),*) => {$(
        #[test]
        #[ignore = "needs root, sshd, Slurm, gfortran and this MPI"]
        fn $test() {
            super::survives(super::Mpi::$mpi, super::Failure::$failure);
        }
    )*};
}

campaigns!(open_mpi_5: OpenMpi5, open_mpi_4: OpenMpi4, mpich: Mpich);
