//! A job with checkpoints in memory outlives its launcher, and its launcher's node.
//!
//! `TAKEOVER_RUNS=20` repeats each test on the test cluster, with the fault at another moment.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tempfile::{TempDir, tempdir};
use testkit::c::{compile, succeed, tool};
use testkit::cluster::{Cluster, HOSTS};
use testkit::paths::{source, ulfm_path};
use testkit::procfs::{has_entry, is_stopped};
use testkit::{Finished, Job, Reason, Running, assert_has, ulfm};
use ulfm_launch::record::{Record, Source, State};

use super::example::{EXPECTED, SHORT, melt};
use super::restored;
use crate::hosted::{Mpi, tuned};

/// The shortest leases that there are.
const OPTIONS: &str = "run --heartbeat-timeout 1s --output out -n 4 --map-by node";
const RESTART: &str = "--on-failure restart --checkpoint-interval 20ms";
const LOCAL: &str = "--launcher local --host a:2,b:2,c:2,d:2";
const BATCH_SCRIPT: &str =
    "#!/bin/sh\n#SBATCH --no-kill --nodes=5 --ntasks-per-node=2\nexec \"$@\"\n";
const DEADLINE: Duration = Duration::from_secs(150);

fn words(parts: &[&str]) -> Vec<String> {
    parts.iter().flat_map(|it| it.split_whitespace()).map(Into::into).collect()
}

/// Starts the example in a new directory. So many generations are too slow to finish.
fn start(job: Job, mpi: Option<Mpi>, paced: usize) -> (Running, TempDir) {
    let folder = tempdir().unwrap();
    let job = tuned(job).args(["-x", &format!("PACED={paced}")]).args([melt(mpi)]).args(SHORT);
    (job.current_dir(&folder).deadline(DEADLINE).start(), folder)
}

fn start_here(options: &str, mpi: Option<Mpi>, paced: usize) -> (Running, TempDir) {
    start(ulfm(words(&[OPTIONS, RESTART, LOCAL, options])), mpi, paced)
}

/// A new cluster, and `ulfm` on its head with an allocation of four other nodes.
fn in_salloc() -> (Cluster, Job) {
    let cluster = Cluster::up();
    cluster.order("slurm");
    let salloc = "salloc --quiet --no-kill --nodes 4 --ntasks-per-node 2";
    let job = cluster.on_head().args(words(&[salloc])).args([ulfm_path()]);
    (cluster, job)
}

/// Waits until the job has had so many takeovers, and has saved since.
#[track_caller]
fn await_saves(job: &mut Running, takeovers: usize) -> Record {
    let has_saved = |record: &Record| {
        let since = record.leaders.last().map_or(0.0, |it| it.time);
        record.leaders.len() == takeovers
            && record.saves.iter().filter(|it| it.time > since).count() >= 3
    };
    job.wait_until("the leader has saved", |job| {
        let record = job.record().ok();
        assert!(record.as_ref().is_none_or(|it| it.end.is_none()), "{record:#?}\n{}", job.stderr());
        record.is_some_and(|it| has_saved(&it))
    });
    job.record().unwrap()
}

#[track_caller]
fn signal_leader(job: &mut Running, takeovers: usize, signal: Signal) {
    let pid = Pid::from_raw(await_saves(job, takeovers).launcher().pid).unwrap();
    assert!(job.signal(pid, signal));
}

fn wait_for(job: &Running) -> Finished {
    job.ulfm(["wait", "last"]).deadline(DEADLINE).run()
}

fn successors_errors(job: &Finished) -> String {
    job.record()
        .leaders
        .last()
        .and_then(|it| fs::read_to_string(&it.errors).ok())
        .unwrap_or_default()
}

#[track_caller]
fn assert_survived(job: &Finished, folder: &TempDir, takeovers: usize) {
    let (record, errors) = (job.record(), successors_errors(job));
    assert_eq!(record.end.as_ref().map(|it| it.reason), Some(Reason::Finished), "{job}{errors}");
    assert_eq!(fs::read_to_string(folder.path().join("out")).unwrap(), *EXPECTED, "{job}{errors}");
    assert_eq!(record.leaders.len(), takeovers, "{job}{errors}");
    restored(job, Source::Memory);
}

fn survives_two_killed_leaders(mpi: Option<Mpi>) {
    let (mut job, folder) = start_here("", mpi, 2);
    (0..2).for_each(|takeovers| signal_leader(&mut job, takeovers, Signal::KILL));
    wait_for(&job).assert_status(0).assert_says("has taken the job over");
    assert_has(succeed(job.ulfm(["ps", "last"])).stdout, "Takeover   by ");
    let job = job.wait_for_all();
    assert_survived(&job, &folder, 2);
    assert!(job.lost_nodes().is_empty() && job.record().generation() == 2, "{job}");
}

#[test]
fn the_launcher_and_then_its_successor_are_killed() {
    survives_two_killed_leaders(None);
}

#[test]
#[ignore = "needs MPICH"]
fn the_same_with_mpich() {
    survives_two_killed_leaders(Some(Mpi::Mpich));
}

#[test]
fn a_frozen_launcher_is_deposed_and_still_gives_the_status() {
    let (mut job, folder) = start_here("--checkpoint-dir saved", None, 1);
    signal_leader(&mut job, 0, Signal::STOP);
    job.wait_until("a host has taken over", |job| !job.record().unwrap().leaders.is_empty());
    assert!(job.signal(job.launcher(), Signal::CONT));
    assert_survived(job.wait_for_all().assert_status(0), &folder, 1);
}

#[test]
fn ulfm_kill_reaches_a_leader_that_is_yet_to_be_elected() {
    let (mut job, _folder) = start_here("", None, 2);
    signal_leader(&mut job, 0, Signal::KILL);
    job.wait_until("it is dead", |job| job.record().unwrap().state() == State::TakingOver);
    succeed(job.ulfm(["kill", "last"]));
    wait_for(&job).assert_status(143);
    assert_eq!(job.wait_for_all().record().leaders.len(), 1);
}

#[test]
fn a_minority_ends_itself() {
    let (mut job, _folder) = start_here("", None, 1);
    await_saves(&mut job, 0);
    for pid in [job.launcher(), job.relay_of("a"), job.relay_of("b")] {
        assert!(job.signal(pid, Signal::KILL));
    }
    wait_for(&job).assert_status(1).assert_says("no majority");
    assert!(job.wait_for_all().record().leaders.is_empty());
}

#[test]
fn a_leader_that_is_left_with_a_minority_saves_to_disk() {
    let options = "--launcher local --host a:4,b:4,c:4 --spare-nodes 2 --checkpoint-dir saved";
    let job = ulfm(words(&[OPTIONS, "--on-failure restart --checkpoint-interval 1h", options]));
    let (mut job, _folder) = start(job, None, 1);
    job.wait_for_record("it runs", |record| !record.restores.is_empty());
    let before = job.record().unwrap().write_count();
    for pid in [job.relay_of("b"), job.relay_of("c")] {
        assert!(job.signal(pid, Signal::KILL));
    }
    job.wait_until("it stands down", |job| job.stderr().contains("has lost the majority"));
    let record = job.record().unwrap();
    assert!(record.write_count() > before && record.end.is_none(), "{record:#?}");
    assert_eq!(record.writes.last().unwrap().step, record.saves.last().unwrap().step);
}

#[test]
fn a_job_that_is_suspended_for_longer_than_its_leases_loses_nothing() {
    let (mut job, _folder) = start_here("", None, 1);
    signal_leader(&mut job, 0, Signal::TSTP);
    job.wait_until("it is stopped", |job| is_stopped(job.launcher()) && is_stopped(job.rank(3)[0]));
    std::thread::sleep(Duration::from_secs(10));
    let saves = job.record().unwrap().saves.len();
    assert!(job.signal(job.launcher(), Signal::CONT));
    job.wait_for_record("it goes on", |record| record.saves.len() > saves + 2);
    assert!(job.signal(job.launcher(), Signal::INT));
    let job = job.wait();
    assert!(job.assert_status(130).deaths().is_empty() && job.record().leaders.is_empty(), "{job}");
}

#[test]
#[ignore = "needs root and Slurm"]
fn slurm_may_suspend_every_host_but_not_the_launcher() {
    let (cluster, job) = in_salloc();
    let (mut job, _folder) = start(job.args(words(&[OPTIONS, RESTART])), None, 1);
    await_saves(&mut job, 0);
    cluster.order("exec head scontrol suspend 1");
    job.wait_until("it is stopped", |job| is_stopped(job.daemon_of("n1").unwrap()));
    std::thread::sleep(Duration::from_secs(6));
    let saves = job.record().unwrap().saves.len();
    cluster.order("exec head scontrol resume 1");
    job.wait_for_record("it goes on", |record| record.saves.len() > saves + 2);
    succeed(job.ulfm(["kill", "last"]));
    let job = job.wait_for_all();
    assert!(job.lost_nodes().is_empty() && job.record().leaders.is_empty(), "{job}");
}

/// Slurm takes minutes to mark a dead node down, and only then decides whether the step goes on.
#[test]
#[ignore = "needs root and Slurm"]
fn a_step_goes_on_when_slurm_marks_a_node_down() {
    let (cluster, job) = in_salloc();
    let job = job.args(words(&[OPTIONS, RESTART, "--spare-nodes 1"]));
    let (mut job, _folder) = start(job.env("SLURM_EXTERNAL_LAUNCHER", "1"), None, 2);
    await_saves(&mut job, 0);
    cluster.order("crash n2");
    cluster.order("exec head scontrol update nodename=n2 state=down reason=crashed");
    job.wait_for_record("it is restored", |record| record.restores.len() == 2);
    succeed(job.ulfm(["kill", "last"]));
    let job = job.wait_for_all();
    assert_eq!(job.assert_status(143).lost_nodes(), ["n2"], "{job}");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_batch_script_outlives_its_killed_launcher_and_gets_the_status() {
    let (cluster, script) = (Cluster::up(), tempfile::NamedTempFile::new().unwrap());
    cluster.order("slurm");
    fs::write(&script, BATCH_SCRIPT).unwrap();
    let job =
        cluster.on_head().args(["sbatch", "--wait"]).args([script.path()]).args([ulfm_path()]);
    let (mut job, folder) = start(job.args(words(&[OPTIONS, RESTART])), None, 1);
    signal_leader(&mut job, 0, Signal::KILL);
    assert_survived(job.wait_for_all().assert_status(0), &folder, 1);
}

#[test]
fn a_program_that_repairs_in_place_is_restarted_where_its_ranks_have_moved() {
    let program = compile(
        tool("ulfm-mpicc").args(["-O1"]),
        "takeover-heat",
        vec![source("examples/c/heat.c")],
    );
    let expected = succeed(ulfm(["run", "-n", "4"]).args([&program])).stdout;
    let options = "--takeover on --launcher local --host a,b,c,d,s --spare-nodes 1 --heartbeat-timeout 1s -n 4";
    // A rank stops, so that the job cannot finish under this launcher.
    let faults = "--fault kill:node=b@loop.commit#2,freeze:rank=0@loop.commit#5 --output out";
    let folder = tempdir().unwrap();
    let mut job =
        ulfm(words(&["run", options, faults])).args([program]).current_dir(&folder).start();
    job.wait_for_record("a rank is frozen", |record| record.faults.len() == 2);
    assert!(job.signal(job.launcher(), Signal::KILL));
    wait_for(&job).assert_status(0);
    let job = job.wait_for_all();
    restored(&job, Source::Memory);
    assert_has(fs::read_to_string(folder.path().join("out")).unwrap(), &expected);
}

#[test]
fn input_that_has_ended_is_read_again_and_output_goes_to_a_file_of_its_own() {
    let (folder, script) = (
        tempdir().unwrap(),
        "read x; echo \"$ULFM_RESTART_COUNT $x\"; [ $ULFM_RESTART_COUNT = 1 ] || exec sleep 1000",
    );
    fs::write(folder.path().join("in"), "text\n").unwrap();
    let job = ulfm(words(&["run -n 1 --heartbeat-timeout 1s --on-failure restart", LOCAL])).args([
        "sh",
        "-c",
        &format!("cat | ({script})"),
    ]);
    let mut job =
        job.stdin(fs::File::open(folder.path().join("in")).unwrap()).current_dir(&folder).start();
    job.wait_for_lines(1);
    job.wait_until("the input has ended", |job| {
        job.rank(0).iter().all(|&it| !has_entry(it, "cmdline", "cat"))
    });
    assert!(job.signal(job.launcher(), Signal::KILL));
    wait_for(&job).assert_status(0);
    let job = job.wait_for_all();
    let moved = folder.path().join(format!("ulfm-{}.out", job.record().job.id));
    assert_eq!((&*job.stdout, &*fs::read_to_string(moved).unwrap()), ("0 text\n", "1 text\n"));
}

#[test]
fn what_cannot_be_taken_over_is_refused() {
    for (options, cause) in [
        ("--takeover on --host a,b", "three hosts"),
        ("--takeover on --host a,b,c --heartbeat-timeout off", "heartbeat timeout"),
        ("--takeover on --host a,b,c --spare-ranks 1", "spare ranks"),
        ("--output tag,timestamp", "--tag-output"),
        ("--output /nonexistent/out", "cannot write the output"),
    ] {
        ulfm(words(&["run --launcher local -n 1", options, "true"]))
            .run()
            .assert_status(2)
            .assert_says(cause);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Via {
    Ssh,
    Slurm,
}

/// The launcher runs on n1. Each fault hits the node of the leader at that time.
fn survives_on_a_cluster(via: Via, faults: &[&str], mpi: Option<Mpi>) {
    let runs: u64 = std::env::var("TAKEOVER_RUNS").map_or(1, |runs| runs.parse().unwrap());
    for run in 0..runs {
        let (cluster, options) = (Cluster::up(), words(&[OPTIONS, RESTART, "--spare-nodes 1"]));
        let script = tempfile::NamedTempFile::new().unwrap();
        let job = match via {
            Via::Ssh => {
                let (rsh, job) =
                    (cluster.order("sshd"), cluster.on("n1").args([ulfm_path()]).args(options));
                job.args(["--rsh", &rsh, "--host", "n1:2,n2:2,n3:2,n4:2,n5:2"])
            }
            Via::Slurm => {
                cluster.order("slurm");
                fs::write(&script, BATCH_SCRIPT).unwrap();
                cluster
                    .on("head")
                    .args(["sbatch", "--wait"])
                    .args([script.path()])
                    .args([ulfm_path()])
                    .args(options)
            }
        };
        let (mut job, folder) = start(job, mpi, faults.len());
        let mut lost = Vec::new();
        for (takeovers, fault) in faults.iter().enumerate() {
            lost.push(await_saves(&mut job, takeovers).launcher().host.clone());
            std::thread::sleep(Duration::from_millis(run * 379 % 800));
            cluster.order(&format!("{fault} {}", lost[takeovers]));
        }
        wait_for(&job).assert_status(0);
        // Slurm cannot end what runs on a node that is cut off, and its relay stands for election for a while.
        let reachable = HOSTS.iter().filter(|&&host| !lost.iter().any(|it| it == host));
        let is_ours = |words: &Vec<String>| words[0] == ulfm_path();
        job.wait_until("the other hosts have no process of the job", |_| {
            reachable.clone().all(|host| !cluster.processes(host).iter().any(is_ours))
        });
        let program = melt(mpi);
        assert!(
            lost.iter()
                .flat_map(|host| cluster.processes(host))
                .all(|it| it[0] != program.to_str().unwrap())
        );
        if via == Via::Slurm {
            job.wait_until("the allocation is released", |_| {
                cluster.order("exec head squeue -h -t running").is_empty()
            });
        } else if faults == ["cut"] {
            job.wait_until("the deposed launcher has given the status", Running::has_ended);
            assert!(job.child.wait().unwrap().success(), "{}", job.stderr());
        }
        drop(cluster);
        let job = job.wait_for_all();
        assert_survived(&job, &folder, faults.len());
        assert_eq!(job.lost_nodes(), lost, "{job}{}", successors_errors(&job));
    }
}

macro_rules! on_a_cluster {
    ($($module:ident: $via:ident, $mpi:expr, $needs:literal;)*) => {$(
        mod $module {
            use super::*;

            #[test]
            #[ignore = $needs]
            fn the_launchers_node_crashes() {
                survives_on_a_cluster(Via::$via, &["crash"], $mpi);
            }

            #[test]
            #[ignore = $needs]
            fn the_launchers_node_is_cut_off() {
                survives_on_a_cluster(Via::$via, &["cut"], $mpi);
            }

            #[test]
            #[ignore = $needs]
            fn the_new_leaders_node_crashes_too() {
                survives_on_a_cluster(Via::$via, &["crash", "crash"], $mpi);
            }
        }
    )*};
}

on_a_cluster! {
    over_ssh: Ssh, None, "needs root and sshd";
    over_ssh_with_open_mpi: Ssh, Some(Mpi::OpenMpi5), "needs root, sshd and Open MPI";
    in_slurm: Slurm, None, "needs root and Slurm";
    in_slurm_with_open_mpi: Slurm, Some(Mpi::OpenMpi5), "needs root, Slurm and Open MPI";
}
