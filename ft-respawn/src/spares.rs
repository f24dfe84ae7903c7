//! Spare ranks: processes that start with the job, wait idle, and take over lost ranks.
//!
//! The workers and the idle spares share a communicator, the pool. The spares wait in an agreement
//! on the pool, which the workers enter when they repair or finalize. For a repair, all members of
//! the pool then create the workers' next communicator, so no process is spawned.

use std::sync::{Arc, Mutex, PoisonError};

use ulfm_core::backend::CommInfo;
use ulfm_core::comm::CommExt;
use ulfm_core::environment::Notice;
use ulfm_core::group::GroupExt;
use ulfm_core::point::Phase;
use ulfm_core::process::Process;
use ulfm_core::{Comm, Error, Group, Result};

use crate::plan::RepairHistory;
use crate::report::PhaseTimer;

// The flags of the pool's agreement, which ANDs them. Each worker clears one of the two bits.
const SPARE_IS_IDLE: u32 = 0b11;
const WORKER_REPAIRS: u32 = 0b10;
const WORKER_FINALIZES: u32 = 0b01;

/// The workers and the idle spares.
pub(crate) struct Pool {
    comm: Comm,
    /// In the order of their ranks.
    workers: Group,
}

/// What [`Pool::assign_ranks`] gives one member of the pool.
pub(crate) enum Assignment {
    /// A rank in the workers' communicator, which has its full size.
    Worker(Comm),
    /// No rank: this spare is not needed yet.
    Idle,
    /// The spares have run out. A worker gets the communicator of the live workers.
    TooFewSpares(Option<Comm>),
}

/// A worker's pool between repairs. The process owns this, so this must not own the process.
struct StoredPool {
    comm: CommInfo,
    workers: Group,
}

impl Pool {
    /// The pool of the live members of `world`. Those that are not `workers` are the spares.
    pub async fn new(world: &Comm, workers: Group) -> Result<Self> {
        let comm = world.shrink().await?;
        comm.set_handler(None);
        Ok(Self { comm, workers })
    }

    /// A survivor's side of a takeover. Gives the repaired communicator, or `None` if there are not
    /// enough spares for all the lost ranks. The remaining spares then exit.
    pub async fn activate_spares(
        broken: &Comm,
        timer: &mut PhaseTimer<'_>,
    ) -> Result<Option<Comm>> {
        let Some(mut pool) = Self::take(broken.process(), broken.group()) else { return Ok(None) };
        if !pool.agree_on_takeover(WORKER_REPAIRS).await? {
            tolerate_spare_failures(broken.process(), pool.comm.group(), &pool.workers);
            return Ok(None);
        }
        pool.comm = pool.comm.shrink().await?;
        let Assignment::Worker(repaired) = pool.assign_ranks(timer).await? else { return Ok(None) };
        pool.store();
        Ok(Some(repaired))
    }

    /// A spare's side of the takeovers. Gives the workers' communicator once this spare has a rank
    /// in it, or `None` if it never will.
    pub async fn wait_as_spare(mut self) -> Result<Option<Comm>> {
        let process = self.comm.process().clone();
        while self.agree_on_takeover(SPARE_IS_IDLE).await? {
            self.comm = self.comm.shrink().await?;
            match self.assign_ranks(&mut PhaseTimer::disabled(&process)).await? {
                Assignment::Worker(repaired) => {
                    process.set_replacement(true);
                    self.store();
                    return Ok(Some(repaired));
                }
                Assignment::Idle => {}
                Assignment::TooFewSpares(_) => break,
            }
        }
        Ok(None)
    }

    /// Tells whether some workers are repairing and none has finalized.
    async fn agree_on_takeover(&self, flag: u32) -> Result<bool> {
        let agreed = self.comm.agree(flag).await;
        let agreed = agreed.or_else(|error: Error| error.agreed_flag().ok_or(error))?;
        if agreed == SPARE_IS_IDLE {
            self.comm.process().environment().note_no_worker_left();
        }
        Ok(agreed == WORKER_REPAIRS)
    }

    /// Gives each dead worker's rank to an idle spare. The pool must have just been shrunk.
    pub async fn assign_ranks(&mut self, timer: &mut PhaseTimer<'_>) -> Result<Assignment> {
        loop {
            timer.enter(Phase::Plan);
            let filled = fill_vacancies(&self.workers, self.comm.group());
            let members =
                filled.clone().unwrap_or_else(|| self.workers.intersection(self.comm.group()));

            timer.enter(Phase::Split);
            let created = self.comm.create(&members).await;

            // No member may use the new communicator, and so revoke it, before all have created it.
            timer.enter(Phase::Commit);
            match (self.comm.agree(created.is_ok().into()).await, created) {
                (Ok(1), created) => return Ok(self.apply_assignment(filled, created?)),
                // Without a death, another attempt would fail in the same way.
                (Err(error), _) | (Ok(_), Err(error)) if !error.is_failure() => return Err(error),
                _ => {}
            }
            timer.enter(Phase::Shrink);
            self.comm = self.comm.shrink().await?;
        }
    }

    fn apply_assignment(&mut self, filled: Option<Group>, comm: Option<Comm>) -> Assignment {
        let process = self.comm.process();
        let environment = process.environment();
        let Some(workers) = filled else {
            if self.workers.intersection(self.comm.group()).is_empty() {
                environment.note_no_worker_left();
            }
            tolerate_spare_failures(process, self.comm.group(), &self.workers);
            return Assignment::TooFewSpares(comm);
        };
        let lost = self.workers.difference(&workers);
        let hosts = (0..lost.size()).map(|index| environment.host_of(lost.member(index)));
        RepairHistory::with(process, |history| history.note_losses(hosts));

        let former = std::mem::replace(&mut self.workers, workers);
        let Some(comm) = comm else { return Assignment::Idle };
        if former.member(comm.rank()) != comm.group().member(comm.rank()) {
            environment.notify(Notice::TookOver(comm.rank()));
        }
        Assignment::Worker(comm)
    }

    /// Keeps a worker's pool until its next repair or its finalize, unless no spare is left.
    pub fn store(self) {
        if self.comm.size() > self.workers.size() {
            let process = self.comm.process().clone();
            let stored = StoredPool { comm: self.comm.detach(), workers: self.workers };
            process.set_extension(Mutex::new(Some(stored)));
            process.set_finalize_hook(release_spares);
        }
    }

    /// The stored pool, if there is one and these are its workers.
    fn take(process: &Arc<Process>, workers: &Group) -> Option<Self> {
        let stored = StoredPool::take_if(process, |stored| stored.workers == *workers)?;
        Some(Self { comm: Comm::attach(process.clone(), stored.comm), workers: stored.workers })
    }
}

impl StoredPool {
    fn take_if(process: &Process, wanted: impl FnOnce(&mut Self) -> bool) -> Option<Self> {
        let stored = process.extension::<Mutex<Option<Self>>>();
        stored.lock().unwrap_or_else(PoisonError::into_inner).take_if(wanted)
    }
}

/// Lets the idle spares exit, when a worker finalizes.
fn release_spares(process: &Process) {
    if let Some(StoredPool { comm, workers }) = StoredPool::take_if(process, |_| true) {
        tolerate_spare_failures(process, &comm.local, &workers);
        process.backend().agree_unobserved(comm.id, WORKER_FINALIZES);
    }
}

/// Tells the launcher that the job's result does not depend on the idle spares.
fn tolerate_spare_failures(process: &Process, pool: &Group, workers: &Group) {
    process.environment().notify(Notice::FailureTolerated(pool.difference(workers).identities()));
}

/// `workers`, with an idle member of `live` in the place of each dead one, if there are enough.
fn fill_vacancies(workers: &Group, live: &Group) -> Option<Group> {
    let (size, idle) = (workers.size(), live.difference(workers));
    let vacant = workers.difference(live).ranks_in(workers);
    // With no worker left, no process knows how far the job had come.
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
