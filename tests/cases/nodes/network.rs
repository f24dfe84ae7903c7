//! Cut links, connections from outside the job, and pauses that must not count as failures.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::fd::BorrowedFd;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal};
use testkit::Mock;
use testkit::prelude::*;
use testkit::procfs::is_stopped;
use ulfm::{Comm, Result};

use super::stepped_job::{SteppedJob, rounds};

const TIMEOUT: Duration = Duration::from_secs(1);

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("scenario_12_a_node_that_is_cut_off_ends", 5, rounds).script(a_node_is_cut_off),
        Case::new("suspending_everything_gives_no_verdict", 4, rounds).script(all_are_suspended),
        Case::new("strangers_disturb_nothing", 4, rounds)
            .script(strangers_connect)
            .on("a:2,b:2,c:2"),
        case!(a_broken_connection_costs_one_of_its_ranks, 2).script(a_connection_breaks).on("a,b"),
    ]
}

/// Starts the case through `rsh`.
fn through(rsh: &Mock, launch: &Launch, hosts: &str) -> SteppedJob {
    let timeout = TIMEOUT.as_millis();
    let options = format!("--rsh {} --host {hosts} --heartbeat-timeout {timeout}ms", rsh.path());
    SteppedJob::start(launch.job(&format!("{options} -x ULFM_TEST_CASE")))
}

/// Only the launcher is cut off from `far`, so its ranks could still talk to the others.
fn a_node_is_cut_off(launch: &Launch) {
    // The launcher can neither signal that side nor end its input.
    let rsh = Mock::rsh(
        r#"if [ "$1" = far ]; then
            mkfifo "$D/in" "$D/out"; echo $$ >"$D/relay"
            setsid -f sh -c "$2" 0<>"$D/in" 1<>"$D/out"
            cat "$D/out" & echo $! >>"$D/relay"
            exec cat >"$D/in"
        fi"#,
    );
    let mut job = through(&rsh, launch, "near:3,far:2,spare:2");
    let far_side = [job.0.rank(3), job.0.rank(4), vec![job.0.daemon_of("far").unwrap()]].concat();
    for relay in rsh.read("relay").lines() {
        assert!(job.0.signal(Pid::from_raw(relay.parse().unwrap()).unwrap(), Signal::STOP));
    }
    job.await_message("node far is lost: its daemon has been silent for 1s");
    assert_eq!(job.round(), "near near near spare spare");
    job.await_message("the launcher has been silent for 5s");
    job.0.wait_until("the far side ends", |job| {
        !job.processes().iter().any(|it| far_side.contains(it))
    });
    assert_eq!(job.round(), "near near near spare spare");
    job.finish(1);
}

fn all_are_suspended(launch: &Launch) {
    let rsh = Mock::rsh("");
    let mut job = through(&rsh, launch, "a:2,b:2,c:2");
    let (launcher, everyone) = (job.0.launcher(), job.0.processes());
    let nodes: Vec<_> = everyone.iter().copied().filter(|&pid| pid != launcher).collect();
    let daemons = ["a", "b", "c"].map(|host| job.0.daemon_of(host).unwrap());
    // Ctrl-Z, a frozen machine, and Slurm, which gives notice and may leave the launcher running.
    for (warned, stopped) in [(&[launcher][..], &[][..]), (&[], &everyone), (&daemons, &nodes)] {
        warned.iter().for_each(|&pid| assert!(job.0.signal(pid, Signal::TSTP)));
        thread::sleep(TIMEOUT);
        stopped.iter().for_each(|&pid| assert!(job.0.signal(pid, Signal::STOP)));
        job.0.wait_until("the ranks are stopped", |job| job.rank(3).into_iter().all(is_stopped));
        thread::sleep(2 * TIMEOUT);
        let sleepers = if stopped.is_empty() { warned } else { stopped };
        sleepers.iter().for_each(|&pid| assert!(job.0.signal(pid, Signal::CONT)));
        assert_eq!(job.round(), "a a b b");
    }
    assert!(job.finish(0).deaths().is_empty());
}

/// The number and the target of each descriptor of a process.
fn descriptors(process: &str) -> Vec<(i32, String)> {
    let entries = fs::read_dir(format!("/proc/{process}/fd")).unwrap().flatten();
    let describe = |entry: fs::DirEntry| {
        let target = fs::read_link(entry.path()).ok()?.display().to_string();
        Some((entry.file_name().to_str()?.parse().ok()?, target))
    };
    entries.filter_map(describe).collect()
}

/// The ports on which a process listens, which must all be on loopback.
fn ports(process: Pid) -> Vec<u16> {
    const LISTENING: &str = "0A";
    let own = descriptors(&process.as_raw_pid().to_string());
    let tables =
        ["tcp", "tcp6"].map(|it| fs::read_to_string(format!("/proc/net/{it}")).unwrap_or_default());
    let rows =
        tables.iter().flat_map(|it| it.lines()).map(|it| Vec::from_iter(it.split_whitespace()));
    let is_own = |inode| own.iter().any(|(_, target)| *target == format!("socket:[{inode}]"));
    let port = |row: Vec<&str>| {
        let (address, port) = row[1].split_once(':').unwrap();
        assert_eq!(address, format!("{:08X}", u32::from_ne_bytes(Ipv4Addr::LOCALHOST.octets())));
        u16::from_str_radix(port, 16).unwrap()
    };
    let mut ports: Vec<_> =
        rows.filter(|row| row[3] == LISTENING && is_own(row[9].to_owned())).map(port).collect();
    ports.dedup();
    ports
}

fn strangers_connect(launch: &Launch) {
    let mut job = SteppedJob::start(launch.job("").env("RUST_LOG", "trace"));
    let ports: Vec<_> = job.0.processes().into_iter().flat_map(ports).collect();
    assert_eq!(ports.len(), 3, "only the daemons listen");
    let call = |port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    for (&port, len) in ports.iter().flat_map(|port| [0, 7, 80, 1 << 20].map(|len| (port, len))) {
        let (mut stranger, mut answer) = (call(port), Vec::new());
        stranger.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        // The daemon may hang up at any point.
        let _ = stranger.write_all(&pattern(len, len)).and(stranger.shutdown(Shutdown::Write));
        let _ = stranger.read_to_end(&mut answer);
        assert!(answer.is_empty(), "a stranger was answered");
    }
    // More idle connections than a daemon keeps, while the repair needs new ones.
    let _silent: Vec<_> = ports.iter().flat_map(|&port| [port; 200].map(call)).collect();
    job.crash(&["b"]);
    assert_eq!(job.round(), "a a c c");
    let job = job.finish(1);
    assert!(job.stderr.contains("Listening(") && !job.stderr.contains("Key(["), "{job}");
}

async fn a_broken_connection_costs_one_of_its_ranks(world: Comm) -> Result<()> {
    if !world.is_replacement() {
        sync(&world).await;
        if world.rank() == 0 {
            await_signal(&world, 1).await?;
            for (fd, _) in descriptors("self").iter().filter(|it| it.1.starts_with("socket:")) {
                // SAFETY: the number is not -1, and the runtime closes a socket only once it
                // breaks.
                let socket = unsafe { BorrowedFd::borrow_raw(*fd) };
                if rustix::net::sockopt::tcp_nodelay(socket).is_ok() {
                    let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
                }
            }
        } else {
            signal(&world, 0).await?;
        }
        raises_failure_of(1 - world.rank(), recv_unsent(&world, 1 - world.rank()).await);
    }
    repair_until_whole(world, 2).await.map(drop)
}

fn a_connection_breaks(launch: &Launch) {
    let job = launch.job("").run();
    let causes: Vec<_> = job.assert_status(0).deaths().iter().map(|death| death.cause).collect();
    assert_eq!((causes, finishers(&job)), (vec![Cause::CutOff], 2), "{job}");
}
