//! Recovery onto a spare node, on hosts made of network namespaces and started through sshd.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use testkit::cluster::Cluster;
use ulfm::{Comm, Result};

use crate::job::now;
use crate::table::{Table, Target};

const RANKS: usize = 6;
const TIMEOUT_MS: f64 = 400.0;

pub fn node_rows(table: &mut Table) {
    if !rustix::process::geteuid().is_root() {
        return println!("the rows for node loss need root and sshd");
    }
    let times = |fault| (0..9).map(|_| recovery_time(fault)).collect();
    table.row("node crash to repaired on a spare (ms)", RANKS, times(crash), Target::Under(50.0));
    let name = format!("silent cut to repaired, timeout {TIMEOUT_MS} ms (ms)");
    table.row(&name, RANKS, times(cut), Target::Under(TIMEOUT_MS + 100.0));
}

/// Each fault gives the time just before it was injected.
fn crash(cluster: &Cluster) -> f64 {
    let pids = cluster.order("pids n2");
    let pids: Vec<_> = pids.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect();
    let started = now();
    // None may live to report another's death.
    for signal in [Signal::STOP, Signal::KILL] {
        pids.iter().for_each(|&pid| _ = kill_process(pid, signal));
    }
    started
}

fn cut(cluster: &Cluster) -> f64 {
    let started = now();
    cluster.order("cut n2");
    started
}

fn recovery_time(fault: fn(&Cluster) -> f64) -> f64 {
    let cluster = Cluster::up();
    let options =
        format!("--host n1:2,n2:2,n3:2,n4:2 --spare-nodes 1 --heartbeat-timeout {TIMEOUT_MS}ms");
    let mut command = cluster.command("exec head");
    command.args([env!("CARGO_BIN_EXE_ulfm"), "run", "--rsh", &cluster.order("sshd")]);
    command.args(options.split(' ')).arg(std::env::current_exe().expect("this program has a path"));
    let command = command.arg("await-loss").stdout(Stdio::piped()).stderr(Stdio::null());
    let mut job = command.spawn().expect("the job starts");

    let mut lines =
        BufReader::new(job.stdout.take().expect("it is piped")).lines().map_while(Result::ok);
    assert_eq!(lines.by_ref().take(RANKS).count(), RANKS, "the ranks did not start");
    let started = fault(&cluster);
    let ends: Vec<f64> = lines.map(|line| line.parse().expect("ranks print times")).collect();
    assert!(job.wait().is_ok_and(|status| status.success()) && ends.len() == RANKS);
    ends.into_iter().fold(0.0, f64::max) - started
}

/// Prints a line once all are waiting, and the time at which it has the repaired communicator.
pub async fn await_loss(mut comm: Comm) -> Result<()> {
    if !comm.is_replacement() {
        comm.agree(0).await?;
        println!("ready");
        let raised = comm.recv(ulfm::ANY_SOURCE, 0, &mut [0u8]).await;
        assert!(raised.is_err_and(|error| error.is_failure()));
        comm = ulfm::repair(&comm).await?.0;
    }
    let repaired_at = now();
    comm.barrier().await?;
    println!("{repaired_at}");
    Ok(())
}
