//! Spare ranks: processes that start with the job, wait idle, and take over lost ranks.
//!
//! The spares wait in an agreement on the pool, which the workers enter to repair or to finish.
//! All of the pool then make the workers' next communicator, so no process is spawned.

use ulfm_core::comm::CommExt;
use ulfm_core::environment::Notice;
use ulfm_core::error::invalid;
use ulfm_core::group::GroupExt;
use ulfm_core::point::Phase;
use ulfm_core::pool::{Pool, vote};
use ulfm_core::{Comm, Error, Group, Result};

use crate::repair::retry_repair;
use crate::report::Stopwatch;
use crate::state::RepairState;

/// Sets the last `spares` members of `world` aside, and gives the communicator of the rest. A spare
/// waits in here until it takes over a rank, and gets `None` if it never does.
pub(crate) async fn set_aside(world: &Comm, spares: usize) -> Result<Option<Comm>> {
    let size = world.size();
    if spares >= size {
        return Err(invalid(format_args!(
            "{spares} spare ranks leave none of the job's {size} processes to do the work"
        )));
    }
    let workers = world.group().select(std::iter::once(0..size - spares));
    let mut pool = Pool { comm: world.shrink().await?, workers };
    pool.comm.set_handler(None);

    // Nothing has been computed, so whoever stands in for an early death is no replacement.
    let mut stopwatch = Stopwatch::stopped(world.process());
    let comm = match assign_ranks(&mut pool, &mut stopwatch).await? {
        Assignment::Worker(comm) => Some(keep(pool, comm)),
        Assignment::Idle => wait(pool).await?,
        Assignment::TooFew(None) => None,
        Assignment::TooFew(Some(survivors)) => {
            let mut state = RepairState::before_the_program(&survivors, &pool.workers);
            Some(retry_repair(&mut state, &mut stopwatch).await?.0)
        }
    };
    Ok(comm.inspect(|comm| comm.set_handler(world.handler())))
}

/// A survivor's side of a takeover. `None` if there are not enough spares for all the lost ranks,
/// in which case those that are left exit.
pub(crate) async fn activate_spares(
    broken: &Comm,
    stopwatch: &mut Stopwatch<'_>,
) -> Result<Option<Comm>> {
    let Some(mut pool) = broken.process().take_pool(broken.group()) else { return Ok(None) };
    if !is_called(&pool, vote::NEEDED).await? {
        pool.excuse_spares();
        return Ok(None);
    }
    pool.comm = pool.comm.shrink().await?;
    Ok(match assign_ranks(&mut pool, stopwatch).await? {
        Assignment::Worker(repaired) => Some(keep(pool, repaired)),
        Assignment::Idle | Assignment::TooFew(_) => None,
    })
}

/// A spare's side of the takeovers, up to its own.
async fn wait(mut pool: Pool) -> Result<Option<Comm>> {
    let process = pool.comm.process().clone();
    while is_called(&pool, vote::IDLE).await? {
        pool.comm = pool.comm.shrink().await?;
        match assign_ranks(&mut pool, &mut Stopwatch::stopped(&process)).await? {
            Assignment::Worker(repaired) => {
                process.set_replacement(true);
                return Ok(Some(keep(pool, repaired)));
            }
            Assignment::Idle => {}
            Assignment::TooFew(_) => break,
        }
    }
    Ok(None)
}

/// Whether some workers are repairing, and none has finished.
async fn is_called(pool: &Pool, vote: u32) -> Result<bool> {
    let agreed = pool.comm.agree(vote).await;
    let agreed = agreed.or_else(|error: Error| error.agreed_flag().ok_or(error))?;
    if agreed == vote::IDLE {
        pool.comm.process().environment().note_no_worker_left();
    }
    Ok(agreed == vote::NEEDED)
}

/// Keeps the pool for as long as it has a spare.
fn keep(pool: Pool, comm: Comm) -> Comm {
    if pool.comm.size() > pool.workers.size() {
        comm.process().park_pool(pool);
    }
    comm
}

/// What a takeover gives one member of the pool.
enum Assignment {
    /// The workers' whole communicator.
    Worker(Comm),
    Idle,
    /// The spares have run out. A worker gets the communicator of those that live.
    TooFew(Option<Comm>),
}

/// Gives each dead worker's rank to an idle spare. `pool.comm` has just been shrunk.
async fn assign_ranks(pool: &mut Pool, stopwatch: &mut Stopwatch<'_>) -> Result<Assignment> {
    loop {
        stopwatch.enter(Phase::Plan);
        let filled = fill(&pool.workers, pool.comm.group());
        let members =
            filled.clone().unwrap_or_else(|| pool.workers.intersection(pool.comm.group()));

        stopwatch.enter(Phase::Split);
        let made = pool.comm.create(&members).await;

        // Nobody may use the new communicator, and so revoke it, before all have made it.
        stopwatch.enter(Phase::Commit);
        match pool.comm.agree(made.is_ok().into()).await {
            Ok(1) => return Ok(take_assignment(pool, filled, made?)),
            Err(error) if !error.is_failure() => return Err(error),
            // With nobody dead, another attempt would fail in the same way.
            Ok(_) => {
                _ = made.or_else(|error| if error.is_failure() { Ok(None) } else { Err(error) })?
            }
            Err(_) => {}
        }
        stopwatch.enter(Phase::Shrink);
        pool.comm = pool.comm.shrink().await?;
    }
}

fn take_assignment(pool: &mut Pool, filled: Option<Group>, comm: Option<Comm>) -> Assignment {
    let Some(workers) = filled else {
        if pool.workers.intersection(pool.comm.group()).is_empty() {
            pool.comm.process().environment().note_no_worker_left();
        }
        pool.excuse_spares();
        return Assignment::TooFew(comm);
    };
    let process = pool.comm.process();
    let (environment, lost) = (process.environment(), pool.workers.difference(&workers));
    let hosts = (0..lost.size()).map(|index| environment.host_of(lost.member(index)));
    process.repair_history().note_losses(hosts);

    let former = std::mem::replace(&mut pool.workers, workers);
    let Some(comm) = comm else { return Assignment::Idle };
    if former.member(comm.rank()) != comm.group().member(comm.rank()) {
        environment.notify(Notice::TookOver(comm.rank()));
    }
    Assignment::Worker(comm)
}

/// `workers`, with an idle member of `live` in the place of each dead one, if there are enough.
fn fill(workers: &Group, live: &Group) -> Option<Group> {
    let (size, idle) = (workers.size(), live.difference(workers));
    let vacant = workers.difference(live).ranks_in(workers);
    // With no worker left, nobody knows how far the job had come.
    if vacant.len() > idle.size() || vacant.len() == size {
        return None;
    }
    let (mut order, mut next) = (Vec::new(), 0);
    for (spare, rank) in vacant.into_iter().enumerate() {
        order.extend([next..rank, size + spare..size + spare + 1]);
        next = rank + 1;
    }
    order.push(next..size);
    Some(workers.union(&idle).select(order))
}
