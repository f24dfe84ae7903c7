//! Single calls: repair, messages, agreement and reductions.

use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};
use rustix::time::ClockId;
use ulfm::op::{Max, Sum};
use ulfm::{Comm, Error, Result};

use crate::job::{millis, now, repeat, run};
use crate::table::{Table, Target};

/// Samples that a job takes, after one that warms up.
const BATCHES: usize = 11;

pub fn repair_rows(table: &mut Table) {
    for ranks in [4, 16, 64, 256, 640] {
        let target = if ranks == 4 { Target::Under(15.0) } else { Target::None };
        let job = run(ranks, "", "repair");
        table.row("kill to repaired (ms)", ranks, job.spans(), target);
        let memory = job.samples("memory");
        table.row("private and shared memory per rank (KiB)", ranks, memory, Target::None);
    }
}

pub fn message_rows(table: &mut Table) {
    const PINNED: &str = "--bind-to core";
    let mut row = |name, ranks, options, part, target| {
        table.row(name, ranks, repeat(ranks, options, part), target);
    };
    row("one way 8 B, pinned (µs)", 2, PINNED, "ping-pong 8", Target::Under(1.0));
    row("one way 1 MiB, pinned (µs)", 2, PINNED, "ping-pong 1048576", Target::None);
    row("agree, pinned (µs)", 2, PINNED, "agree", Target::None);
    for ranks in [4, 16, 64] {
        row("agree (µs)", ranks, "", "agree", Target::None);
        row("allreduce 8 B (µs)", ranks, "", "allreduce 8", Target::None);
    }
    row("allreduce 8 MiB (µs)", 4, "", "allreduce 8388608", Target::None);
    row("CPU of a blocked rank (%)", 2, "", "blocked", Target::Under(0.1));
}

/// A field of this process's `/proc/self/status`, in KiB.
pub fn own_memory(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").map_err(Error::other)?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let value = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
    value.ok_or_else(|| Error::other(format!("the kernel does not report {field}")))
}

pub fn kill_self() -> Result<()> {
    kill_process(getpid(), Signal::KILL).map_err(Error::other)
}

/// From a rank's SIGKILL until the last rank, the replacement included, has the repaired
/// communicator. Each round has another victim, and the others are blocked when it dies.
pub async fn repair(mut comm: Comm) -> Result<()> {
    let mut repaired_at = comm.is_replacement().then(now);
    let mut round = 0;
    loop {
        round = comm.allreduce_one(round, Max).await?;
        if let Some(at) = repaired_at {
            println!("to {round} {at}");
        }
        // The victim must know that nobody is still in a collective that its death would fail.
        comm.agree(0).await?;
        if round == BATCHES {
            println!("memory {}", own_memory("RssAnon")? + own_memory("RssShmem")?);
            return Ok(());
        }
        round += 1;
        let victim = round * 7 % comm.size();
        if comm.rank() == victim {
            std::thread::sleep(Duration::from_millis(20));
            println!("from {round} {}", now());
            kill_self()?;
        }
        let raised = comm.recv(victim, 0, &mut [0u8]).await;
        assert!(raised.is_err_and(|error| error.is_failure()));
        comm = ulfm::repair(&comm).await?.0;
        repaired_at = Some(now());
    }
}

pub async fn agree(comm: &Comm) -> Result<()> {
    time(comm, 4000 / comm.size(), 1, async || comm.agree(1).await.map(drop)).await
}

pub async fn allreduce(comm: &Comm, bytes: usize) -> Result<()> {
    let mut data = vec![0.0; bytes / size_of::<f64>()];
    let repeats = if bytes <= 1024 { 4000 / comm.size() } else { 3 };
    time(comm, repeats, 1, async || comm.allreduce(&mut data, Sum).await).await
}

pub async fn ping_pong(comm: &Comm, bytes: usize) -> Result<()> {
    let trips = if bytes <= 1024 { 2000 } else { 20 };
    let mut buffer = vec![1u8; bytes];
    time(comm, trips, 2, async || round_trip(comm, &mut buffer).await).await
}

/// Sends `buffer` from rank 0 to rank 1 and back.
pub async fn round_trip(comm: &Comm, buffer: &mut [u8]) -> Result<()> {
    if comm.rank() == 0 {
        comm.send(1, 0, buffer).await?;
    }
    comm.recv(1 - comm.rank(), 0, buffer).await?;
    if comm.rank() == 1 {
        comm.send(0, 0, buffer).await?;
    }
    Ok(())
}

/// Prints the microseconds of one of the `legs` that make up `operation`.
async fn time(
    comm: &Comm,
    repeats: usize,
    legs: usize,
    mut operation: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    for batch in 0..=BATCHES {
        comm.barrier().await?;
        let started = Instant::now();
        for _ in 0..repeats {
            operation().await?;
        }
        if comm.rank() == 0 && batch > 0 {
            println!("value {}", started.elapsed().as_secs_f64() * 1e6 / (repeats * legs) as f64);
        }
    }
    Ok(())
}

/// The share of a core that rank 0, with all its threads, uses while it waits two seconds.
pub async fn blocked(comm: &Comm) -> Result<()> {
    comm.barrier().await?;
    if comm.rank() == 1 {
        std::thread::sleep(Duration::from_secs(2));
        return comm.send(0, 0, &[0u8]).await;
    }
    let (wall, cpu) = (now(), millis(ClockId::ProcessCPUTime));
    comm.recv(1, 0, &mut [0u8]).await?;
    let used = millis(ClockId::ProcessCPUTime) - cpu;
    println!("value {}", 100.0 * used / (now() - wall));
    Ok(())
}
