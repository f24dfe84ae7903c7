//! The demo on hosts made of network namespaces, started through real sshd and real Slurm.
//!
//! `NETWORK_RUNS=20` makes these the full campaign.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;
use tempfile::NamedTempFile;
use testkit::cluster::{Cluster, HOSTS};
use testkit::paths::{source, ulfm_path};
use testkit::{Finished, Job, Running, ulfm};

/// Two ranks on each of n1 to n3, and the spares n4 and n5.
const HOST_LIST: &str = "n1:2,n2:2,n3:2,n4:2,n5:2";

#[derive(Clone, Copy)]
enum Via {
    Ssh,
    Slurm,
}

static FAULT_FREE: LazyLock<Value> = LazyLock::new(|| {
    let job = ulfm("demo --json --min-time 0s --fault none".split(' ')).run();
    serde_json::from_str::<Value>(&job.assert_status(0).stdout).unwrap()["checksum"].clone()
});

struct Demo {
    job: Running,
    cluster: Cluster,
}

fn on_head(cluster: &Cluster) -> Job {
    cluster.on_head().deadline(Duration::from_secs(180))
}

impl Demo {
    /// Starts the demo on a new cluster. It is paced to outlast the faults that it will get.
    fn start(via: Via, options: &str) -> Self {
        let cluster = Cluster::up();
        let demo = [ulfm_path(), "demo", "--json", "--fault", "none", "--min-time", "4s"];
        let job = match via {
            Via::Ssh => on_head(&cluster).args(demo).args(["--rsh", &cluster.order("sshd")]),
            Via::Slurm => {
                cluster.order("slurm");
                let salloc = "salloc --quiet --no-kill --nodes 5 --ntasks-per-node 2";
                on_head(&cluster).args(salloc.split(' ')).args(demo)
            }
        };
        Self { job: job.args(options.split_whitespace()).start(), cluster }
    }

    fn with_two_spares(via: Via) -> Self {
        let hosts = if let Via::Ssh = via { format!("--host {HOST_LIST}") } else { String::new() };
        Self::start(via, &format!("{hosts} --spare-nodes 2"))
    }

    /// Waits until this many ranks have joined the job from each of `hosts`.
    #[track_caller]
    fn await_ranks(&mut self, hosts: &[&str], count: usize) {
        self.job.wait_for_record(&format!("{hosts:?} have {count} ranks each"), |record| {
            let joined = || record.processes.values().filter(|it| it.joined_at.is_some());
            hosts.iter().all(|&host| joined().filter(|it| it.start.host == host).count() >= count)
        });
    }

    /// Checks that the job got the right answer with this many deaths, and left nothing anywhere:
    /// a node that is cut off for good must end its own ranks.
    #[track_caller]
    fn assert_survives(mut self, deaths: u64) -> Finished {
        let is_ours = |words: &Vec<String>| words[0] == ulfm_path();
        self.job.wait_until("the job ends", Running::has_ended);
        self.job.wait_until("no host has a process of the job", |_| {
            HOSTS.iter().all(|host| !self.cluster.processes(host).iter().any(is_ours))
        });
        let job = self.job.wait();
        let result: Value = serde_json::from_str(&job.assert_status(0).stdout).unwrap();
        assert_eq!(
            (&result["checksum"], &result["deaths"]),
            (&*FAULT_FREE, &deaths.into()),
            "{job}"
        );
        job
    }
}

/// Each fault takes one working host, and its ranks must come back on the next spare.
fn survives(via: Via, faults: &[&str]) {
    let runs: u64 = std::env::var("NETWORK_RUNS").map_or(1, |runs| runs.parse().unwrap());
    for run in 0..runs {
        let mut demo = Demo::with_two_spares(via);
        demo.await_ranks(&["n1", "n2", "n3"], 2);
        let victims = (run as usize..).map(|at| ["n1", "n2", "n3"][at % 3]);
        for ((fault, victim), spare) in faults.iter().zip(victims).zip(["n4", "n5"]) {
            // Each run injects the fault at another moment of the solve.
            std::thread::sleep(Duration::from_millis((run * 379 + 500) % 800));
            demo.cluster.order(&format!("{fault} {victim}"));
            demo.await_ranks(&[spare], 2);
        }
        let job = demo.assert_survives(2 * faults.len() as u64);
        assert!(!job.stderr.contains("--no-kill"), "{job}");
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn over_ssh_a_node_crashes() {
    survives(Via::Ssh, &["crash"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn over_ssh_a_node_is_cut_off() {
    survives(Via::Ssh, &["cut"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn over_ssh_one_node_crashes_and_another_is_cut_off() {
    survives(Via::Ssh, &["crash", "cut"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn in_slurm_a_node_crashes() {
    survives(Via::Slurm, &["crash"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn in_slurm_a_node_is_cut_off() {
    survives(Via::Slurm, &["cut"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn in_slurm_one_node_crashes_and_another_is_cut_off() {
    survives(Via::Slurm, &["crash", "cut"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn scenario_12_only_the_launchers_side_of_a_healed_partition_goes_on() {
    let mut demo = Demo::start(Via::Ssh, "--host head:1,n1:2,n2:1,n3:1,n4:1,n5:1 --spare-nodes 2");
    demo.await_ranks(&["head", "n2", "n3"], 1);
    demo.cluster.order("cut n2 n3");
    demo.await_ranks(&["n4", "n5"], 1);
    demo.cluster.order("mend n2 n3");
    demo.assert_survives(2).assert_says("silent");
}

#[test]
#[ignore = "needs root and sshd"]
fn of_two_nodes_that_cannot_reach_each_other_one_is_evicted() {
    let mut demo = Demo::with_two_spares(Via::Ssh);
    demo.await_ranks(&["n1", "n2", "n3"], 2);
    demo.cluster.order("sever n1 n2");
    demo.await_ranks(&["n4"], 2);
    demo.assert_survives(2).assert_says("evicted");
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_allocation_without_no_kill_gets_a_warning() {
    let cluster = Cluster::up();
    cluster.order("slurm");
    let salloc = "salloc --quiet --nodes 2 --ntasks-per-node 1".split(' ');
    let job = on_head(&cluster).args(salloc).args([ulfm_path(), "run", "hostname"]).run();
    assert_eq!(job.assert_status(0).assert_says("--no-kill").sorted_lines(), ["n1", "n2"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_example_batch_script_survives_the_loss_of_a_node() {
    let (cluster, log) = (Cluster::up(), NamedTempFile::new().unwrap());
    cluster.order("slurm");
    let folder = Path::new(ulfm_path()).parent().unwrap().display();
    let job = on_head(&cluster).env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    let job = job.env("ULFM_FAULT", "kill:node=n2@loop.step#300");
    let script = source("examples/cluster/job.sbatch");
    let job = job
        .args(["sbatch", "--wait", "--output", log.path().to_str().unwrap()])
        .args([script])
        .run();
    let log = std::fs::read_to_string(log).unwrap();
    assert!(job.status.success() && !log.contains("warning"), "{job}{log}");
    assert_eq!(job.lost_nodes(), ["n2"], "{log}");
    assert!(log.contains("answers are identical"), "{log}");
}
