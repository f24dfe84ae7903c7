//! The work of the resilient loop on one communicator: from a start or a repair, to the end or the
//! next failure.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures::future::{Either, select, try_join};
use serde::{Deserialize, Serialize};
use ulfm_core::comm::CommExt;
use ulfm_core::environment::Notice;
use ulfm_core::op::{Max, Min};
use ulfm_core::point::{Point, Stage};
use ulfm_core::{Comm, Error, Result, codec};

use crate::application::{Application, Step};
use crate::flags::Flags;
use crate::interval::{CheckpointInterval, Timing};
use crate::placement::ReplicaPlacement;
use crate::saved::Saved;
use crate::store::{Inventory, Store};

/// What a version holds for one rank, apart from its constant.
#[derive(Serialize, Deserialize)]
struct Snapshot<S> {
    state: S,
    done: bool,
    /// The next commit is after two to this power steps, unless the user has set a number.
    log2_steps: u32,
}

/// The part of a rank's data that the committed version lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unsaved {
    Nothing,
    State,
    Everything,
}

type Data<A> = (<A as Application>::Constant, Snapshot<<A as Application>::State>, Unsaved);

/// Why a rank stopped working on a communicator.
pub(crate) enum EpochExit {
    /// The rank has an error that the others may not know of. They will wait for it in an agreement.
    Raised(Error),
    /// An agreement has shown that some rank has died or has an error.
    Agreed(Flags),
}

impl From<Error> for EpochExit {
    fn from(error: Error) -> Self {
        Self::Raised(error)
    }
}

/// The loop's work between two repairs. Every rank enters the same sequence of agreements on `comm`:
/// one for each commit and one at the end. A rank that has an error enters the next one from
/// `check_recoverable` instead.
pub(crate) struct Epoch<'a> {
    /// The loop's own communicator. The application gets a duplicate.
    pub comm: &'a Comm,
    pub placement: ReplicaPlacement,
    pub commit_every: Option<u64>,
    /// When the repair before this epoch ended, if there was one.
    pub repaired_at: Option<Duration>,
}

impl Epoch<'_> {
    /// Takes the computation from the last committed version to its end. It sets `progressed` once
    /// it has committed new work.
    pub async fn run<A: Application>(
        &self,
        app: &mut A,
        store: &mut Store,
        interval: &mut CheckpointInterval,
        progressed: &mut bool,
    ) -> Result<(), EpochExit> {
        let work = self.comm.dup().await?;
        self.unless_revoked(app.rebuild(&work)).await?;
        let (constant, mut snapshot, mut unsaved) = self.load(app, &work, store).await?;
        if self.repaired_at.is_some() {
            // An interval longer than the time between failures would never reach its commit, so
            // each failure without progress cuts the interval to a quarter.
            interval.failures_without_progress =
                self.comm.allreduce_one(interval.failures_without_progress, Max).await?;
            snapshot.log2_steps =
                snapshot.log2_steps.saturating_sub(2 * interval.failures_without_progress);
        }

        let mut flags = Flags::OK.with_if(true, Flags::IDLE).with_log2_steps(0);
        loop {
            let (started, log2_steps, idle) = (self.now(), snapshot.log2_steps, snapshot.done);
            if unsaved != Unsaved::Nothing {
                self.reached(Stage::Save);
                let constant = (unsaved == Unsaved::Everything).then_some(&constant);
                store.draft(self.comm.rank(), constant, &snapshot)?;
                if constant.is_some() && self.repaired_at.is_none() {
                    store.check_draft::<A::Constant, Snapshot<A::State>>(self.comm.rank())?;
                }
            }
            let mut committing = self.now() - started;

            // The rank sends its replicas and agrees on the commit while it takes the next steps.
            let (stepped, agreed);
            {
                let own_flags = flags.with_if(snapshot.done, Flags::DONE);
                let commit = async {
                    match unsaved {
                        Unsaved::Nothing => Ok(None),
                        _ => self.commit(store, own_flags, progressed).await.map(Some),
                    }
                };
                let steps = async {
                    Ok((self.take_steps(app, &work, &constant, &mut snapshot).await, self.now()))
                };
                (agreed, stepped) = try_join(self.timed(&mut committing, commit), steps).await?;
            }
            stepped.0?;
            if agreed.is_some_and(|agreed| agreed.contains(Flags::DONE)) {
                break;
            }

            let timing = Timing {
                log2_steps,
                work: (stepped.1 - started).saturating_sub(committing),
                commit: committing + (self.now() - stepped.1),
                time_since_failure: self.repaired_at.map(|at| self.now() - at),
            };
            tracing::debug!(rank = self.comm.rank(), ?timing);
            // Only a commit of the state alone is typical, so only its timing adapts the interval.
            let wanted = match unsaved {
                _ if snapshot.done => 0,
                Unsaved::State => interval.next_log2_steps(timing),
                Unsaved::Nothing | Unsaved::Everything => log2_steps,
            };
            flags = Flags::OK.with_if(idle, Flags::IDLE).with_log2_steps(wanted);
            snapshot.log2_steps = agreed.map_or(log2_steps, Flags::log2_steps);
            unsaved = Unsaved::State;
        }

        self.reached(Stage::Finish);
        let result = self.unless_revoked(app.finish(&work, &constant, &snapshot.state)).await?;
        self.comm.print_result(&result)?;
        self.reached(Stage::End);
        self.agree_on_success(Flags::OK).await.map(drop)
    }

    /// This rank's data: new, restored or redistributed.
    async fn load<A: Application>(
        &self,
        app: &mut A,
        work: &Comm,
        store: &mut Store,
    ) -> Result<Data<A>> {
        let mut inventory = None;
        if self.repaired_at.is_some() {
            self.reached(Stage::Restore);
            inventory = store.take_inventory(self.comm, &self.placement).await?;
        }
        let ((constant, state), done) = match inventory {
            None => (self.unless_revoked(app.init(work)).await?, false),
            Some(inventory) if inventory.size() == self.comm.size() => {
                store.restore(self.comm, &self.placement, &inventory).await?;
                let (constant, snapshot) = store.get(self.comm.rank());
                return Ok((codec::decode(constant)?, codec::decode(snapshot)?, Unsaved::Nothing));
            }
            Some(inventory) => {
                let (saved, all_done) = self.load_saved::<A>(store, inventory).await?;
                (self.unless_revoked(app.redistribute(work, &saved)).await?, all_done)
            }
        };
        Ok((constant, Snapshot { state, done, log2_steps: 0 }, Unsaved::Everything))
    }

    /// The committed version of a larger job, and whether all its ranks were done.
    async fn load_saved<A: Application>(
        &self,
        store: &Store,
        inventory: Inventory,
    ) -> Result<(Saved<'_, A::Constant, A::State>, bool)> {
        let (mut served, mut all_done) = (Vec::new(), true);
        for owner in
            (0..inventory.size()).filter(|&owner| inventory.source(owner) == self.comm.rank())
        {
            let (constant, snapshot) = store.get(owner);
            let Snapshot { state, done, .. } = codec::decode(snapshot)?;
            served.push((owner, codec::decode(constant)?, state));
            all_done &= done;
        }
        let all_done = self.comm.allreduce_one(u8::from(all_done), Min).await? == 1;
        Ok((Saved { comm: self.comm, inventory, served }, all_done))
    }

    /// Takes the steps up to the next commit.
    async fn take_steps<A: Application>(
        &self,
        app: &mut A,
        work: &Comm,
        constant: &A::Constant,
        snapshot: &mut Snapshot<A::State>,
    ) -> Result<()> {
        let steps = async {
            for _ in 0..self.commit_every.unwrap_or(1 << snapshot.log2_steps) {
                if snapshot.done {
                    break;
                }
                self.reached(Stage::Step);
                snapshot.done = app.step(work, constant, &mut snapshot.state).await? == Step::Done;
                // If the steps never wait, the concurrent commit would otherwise never be polled.
                yield_now().await;
            }
            Ok(())
        };
        let result = self.unless_revoked(steps).await;
        // The caller still waits for the concurrent commit. After a failure, other ranks may be
        // blocked in their steps, so this rank revokes now rather than when that commit ends.
        if result.as_ref().is_err_and(Error::is_failure) {
            self.comm.revoke_with_derived();
        }
        result
    }

    /// Replicates the draft and commits it. The previous version stays until all ranks have agreed.
    async fn commit(
        &self,
        store: &mut Store,
        flags: Flags,
        progressed: &mut bool,
    ) -> Result<Flags, EpochExit> {
        store.share(self.comm, &self.placement).await?;
        self.reached(Stage::Commit);
        let agreed = self.agree_on_success(flags).await?;
        store.commit(self.comm.size());
        if !agreed.contains(Flags::IDLE) && !*progressed {
            *progressed = true;
            if self.repaired_at.is_some() && self.comm.rank() == 0 {
                self.comm.process().environment().notify(Notice::Progress);
            }
        }
        Ok(agreed)
    }

    /// Agrees on `flags`, and leaves the epoch unless every rank has set [`Flags::OK`].
    async fn agree_on_success(&self, flags: Flags) -> Result<Flags, EpochExit> {
        let flags = flags.agree(self.comm).await?;
        if flags.contains(Flags::OK) { Ok(flags) } else { Err(EpochExit::Agreed(flags)) }
    }

    /// Runs `call` until it ends or the loop's communicator is revoked. The application may be
    /// waiting in an agreement for a rank that has left the epoch, and no revoke interrupts that.
    async fn unless_revoked<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        match select(pin!(call), self.comm.revoked()).await {
            Either::Left((result, _)) => result,
            Either::Right((error, _)) => Err(error),
        }
    }

    /// Adds the time spent in polling `future` to `total`.
    async fn timed<T>(&self, total: &mut Duration, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let started = self.now();
            let poll = future.as_mut().poll(cx);
            *total += self.now() - started;
            poll
        })
        .await
    }

    fn now(&self) -> Duration {
        self.comm.process().environment().now()
    }

    fn reached(&self, stage: Stage) {
        self.comm.process().reached(Point::Loop(stage));
    }
}

async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
