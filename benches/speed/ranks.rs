//! What the ranks do in each row.

use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};
use rustix::time::{ClockId, clock_gettime};
use ulfm::op::Max;
use ulfm::{Comm, Error, Result};

/// Samples that a job takes, after one that warms up.
const BATCHES: usize = 11;

pub async fn play(world: Comm, part: &str) -> Result<()> {
    match part {
        "repair" => repair(world).await,
        "ping-small" => ping_pong(&world, 8, 2000).await,
        "ping-large" => ping_pong(&world, 1 << 20, 20).await,
        "agree" => {
            time(&world, 4000 / world.size(), 1, async || world.agree(1).await.map(drop)).await
        }
        "blocked" => blocked(&world).await,
        _ => Err(Error::other(format!("there is no part {part:?}"))),
    }
}

/// A clock that all the processes of a machine share, or one process's own, in milliseconds.
fn millis(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

/// From a rank's SIGKILL until the last rank, the replacement included, has the repaired
/// communicator. Each round has another victim, and the others are blocked when it dies.
async fn repair(mut comm: Comm) -> Result<()> {
    let mut repaired_at = comm.is_replacement().then(|| millis(ClockId::Monotonic));
    let mut round = 0;
    loop {
        round = comm.allreduce_one(round, Max).await?;
        if let Some(at) = repaired_at {
            println!("to {round} {at}");
        }
        // The victim must know that nobody is still in a collective that its death would fail.
        comm.agree(0).await?;
        if round == BATCHES {
            return Ok(());
        }
        round += 1;
        let victim = round * 7 % comm.size();
        if comm.rank() == victim {
            std::thread::sleep(Duration::from_millis(20));
            println!("from {round} {}", millis(ClockId::Monotonic));
            kill_process(getpid(), Signal::KILL).map_err(Error::other)?;
        }
        let raised = comm.recv(victim, 0, &mut [0u8]).await;
        assert!(raised.is_err_and(|error| error.is_failure()));
        comm = ulfm::repair(&comm).await?.0;
        repaired_at = Some(millis(ClockId::Monotonic));
    }
}

async fn ping_pong(comm: &Comm, bytes: usize, trips: usize) -> Result<()> {
    let (mut buffer, peer) = (vec![1u8; bytes], 1 - comm.rank());
    time(comm, trips, 2, async || {
        if comm.rank() == 0 {
            comm.send(peer, 0, &buffer).await?;
        }
        comm.recv(peer, 0, &mut buffer).await?;
        if comm.rank() == 1 {
            comm.send(peer, 0, &buffer).await?;
        }
        Ok(())
    })
    .await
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
async fn blocked(comm: &Comm) -> Result<()> {
    comm.barrier().await?;
    if comm.rank() == 1 {
        std::thread::sleep(Duration::from_secs(2));
        return comm.send(0, 0, &[0u8]).await;
    }
    let (wall, cpu) = (millis(ClockId::Monotonic), millis(ClockId::ProcessCPUTime));
    comm.recv(1, 0, &mut [0u8]).await?;
    let used = millis(ClockId::ProcessCPUTime) - cpu;
    println!("value {}", 100.0 * used / (millis(ClockId::Monotonic) - wall));
    Ok(())
}
