//! A coordinator hands out tasks, which count the primes in a range, to whichever worker is free.
//!
//!     ulfm run -n 4 --fault kill:rank=2@recv#5,kill:rank=0@recv#40 task_farm [LIMIT]
//!
//! A worker's death stops nobody: the coordinator acknowledges it, and hands that task out again.
//! Only the coordinator's death needs a repair. Workers remember their own results, so the next
//! coordinator goes on from there.

use std::collections::BTreeMap;
use std::process::ExitCode;

use ulfm::op::Min;
use ulfm::{ANY_SOURCE, Comm, Error, ErrorKind, Result, Tag};

const TASKS: usize = 64;
const COORDINATOR: usize = 0;

const TASK: Tag = 0;
const RESULT: Tag = 1;

/// Stands for a result that this rank does not have.
const UNKNOWN: u64 = u64::MAX;

/// How many primes there are in this task's part of `0..limit`.
fn solve(task: usize, limit: u32) -> u64 {
    let start = |task: usize| (u64::from(limit) * task as u64 / TASKS as u64) as u32;
    let is_prime = |&n: &u32| n >= 2 && (2..=n.isqrt()).all(|divisor| n % divisor != 0);
    (start(task)..start(task + 1)).filter(is_prime).count() as u64
}

/// Gives `None` if a worker's death got in the way. The next look at the dead deals with that.
fn unless_dead<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::ProcFailed => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn coordinate(comm: &Comm, limit: u32, results: &mut [u64]) -> Result<()> {
    let mut waiting: Vec<usize> = (0..TASKS).filter(|&task| results[task] == UNKNOWN).collect();
    let mut idle: Vec<usize> = (1..comm.size()).collect();
    let mut task_of = BTreeMap::new();
    loop {
        // A wildcard receive raises until every death is acknowledged. Acknowledge only those that
        // are dealt with here, so that a later one still interrupts it.
        let dead = comm.get_failed();
        comm.ack_failed(dead.size());
        for worker in dead.ranks_in(comm.group()) {
            idle.retain(|&other| other != worker);
            waiting.extend(task_of.remove(&worker));
        }

        while let (Some(&worker), Some(&task)) = (idle.last(), waiting.last()) {
            idle.pop();
            waiting.pop();
            task_of.insert(worker, task);
            unless_dead(comm.send_value(worker, TASK, &Some(task)).await)?;
        }
        if task_of.is_empty() {
            break;
        }

        // A result can arrive after its sender was given up. Then it does not count.
        if let Some((count, status)) = unless_dead(comm.recv_value(ANY_SOURCE, RESULT).await)?
            && let Some(task) = task_of.remove(&status.source())
        {
            results[task] = count;
            idle.push(status.source());
        }
    }

    // Tasks are left only if no worker is.
    for task in waiting {
        results[task] = solve(task, limit);
    }
    for worker in idle {
        unless_dead(comm.send_value(worker, TASK, &None::<usize>).await)?;
    }
    Ok(())
}

async fn work(comm: &Comm, limit: u32, results: &mut [u64]) -> Result<()> {
    while let (Some(task), _) = comm.recv_value::<Option<usize>>(COORDINATOR, TASK).await? {
        results[task] = solve(task, limit);
        comm.send_value(COORDINATOR, RESULT, &results[task]).await?;
    }
    Ok(())
}

/// Goes on to the end from whatever the ranks know between them.
async fn farm(comm: &Comm, limit: u32, results: &mut Vec<u64>) -> Result<()> {
    // A failed collective leaves its buffer in any state, so it gets a copy.
    let mut known = results.clone();
    comm.allreduce(&mut known, Min).await?;
    *results = known;

    if comm.rank() != COORDINATOR {
        work(comm, limit, results).await?;
        return comm.conclude("").await;
    }
    coordinate(comm, limit, results).await?;
    let primes: u64 = results.iter().sum();
    comm.conclude(&format!("there are {primes} primes below {limit}")).await
}

/// The life of one process, original or replacement.
pub async fn program(mut comm: Comm, limit: u32) -> Result<()> {
    let mut results = vec![UNKNOWN; TASKS];
    loop {
        match farm(&comm, limit, &mut results).await {
            Err(error) if error.is_failure() => (comm, _) = ulfm::repair(&comm).await?,
            ended => return ended,
        }
    }
}

fn main() -> ExitCode {
    let limit = std::env::args().nth(1).map_or(Ok(500_000), |limit| limit.parse());
    let usage = |cause| Error::other(format!("usage: task_farm [LIMIT]: {cause}"));
    ulfm::run(async |world| program(world, limit.map_err(usage)?).await)
}
