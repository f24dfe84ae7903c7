//! The repair procedure. [`attempt`] has its seven steps.

use ulfm_core::backend::SpawnRequest;
use ulfm_core::comm::{CommExt, Handler};
use ulfm_core::environment::Notice;
use ulfm_core::error::invalid;
use ulfm_core::group::GroupExt;
use ulfm_core::point::Phase;
use ulfm_core::{Comm, Group, RangeSet, Result, codec};

use crate::history::RepairHistory;
use crate::report::{PhaseTimer, Report};
use crate::spares::Pool;
use crate::state::{JoinInfo, ROOT, RepairState, hosts_of};

/// Replaces the dead members of `broken`, and gives a communicator of the same size in which every
/// survivor has its old rank. It has `broken`'s error handler.
///
/// Every survivor calls it, whenever it likes: the first to do so revokes `broken` and all that was
/// derived from it, which releases the rest. A replacement starts at the top of `main`, gets the
/// repaired communicator as its world, and can tell from [`Comm::is_replacement`].
///
/// With `--spare-ranks`, idle spares take over the lost ranks, and nothing is spawned until they run
/// out. They serve a communicator that has the group of the program's world, or of its last repair.
///
/// Deaths during the repair are repaired too. The call fails only if replacements cannot be started
/// ([`NoRoom`](ulfm_core::ErrorKind::NoRoom), which covers `--max-repairs`, or
/// [`Spawn`](ulfm_core::ErrorKind::Spawn)). Every survivor then gets the same error, and can go on
/// with [`Comm::shrink`].
///
/// Under `--policy shrink`, and under `--when-exhausted shrink` in place of `NoRoom`, it gives the
/// smaller communicator of the survivors, and [`Report::shrank`] says so.
pub async fn repair(broken: &Comm) -> Result<(Comm, Report)> {
    if broken.remote_group().is_some() {
        return Err(invalid("repair does not work on an intercommunicator"));
    }
    let suspended = SuspendedHandler::new(broken);
    let mut timer = PhaseTimer::new(broken.process());
    let mut state = RepairState::new(broken);
    let (repaired, lost) = retry_repair(&mut state, &mut timer).await?;

    repaired.set_handler(suspended.handler.clone());
    let report = Report::new(broken, &repaired, &lost, state.attempts(), timer.stop());
    // The lowest surviving rank reports for all.
    if lost.first_gap() == broken.rank() as u64 {
        broken.process().environment().notify(Notice::Repaired(report.summary()));
    }
    Ok((repaired, report))
}

/// Makes attempts until one succeeds, or the survivors agree to give up.
pub(crate) async fn retry_repair(
    state: &mut RepairState<'_>,
    timer: &mut PhaseTimer<'_>,
) -> Result<(Comm, RangeSet)> {
    loop {
        let error = match attempt(state, timer).await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        if let Err(error) = state.after_failure(error).await {
            state.broken().process().environment().note_recovery_failed(&error);
            return Err(error);
        }
    }
}

/// One attempt, at a survivor. Gives the repaired communicator and the ranks that were lost.
async fn attempt(
    state: &mut RepairState<'_>,
    timer: &mut PhaseTimer<'_>,
) -> Result<(Comm, RangeSet)> {
    let broken = state.broken();

    // 1. Revoke: interrupt the survivors' pending calls, so that all of them come here.
    if state.needs_revoke() {
        timer.enter(Phase::Revoke);
        broken.revoke_with_derived();
    }

    // 2. Shrink: agree on who survives. Idle spares, or the policy, may end the repair here.
    timer.enter(Phase::Shrink);
    let survivors = broken.shrink().await?;
    let lost = state.note_losses(&survivors);
    if lost.is_empty() {
        return Ok((survivors, lost));
    } else if let Some(repaired) = Pool::activate_spares(broken, timer).await? {
        let lost = state.note_losses(&repaired);
        return Ok((repaired, lost));
    } else if state.shrinks() {
        return Ok((survivors, lost));
    }

    // 3. Plan: the root chooses a host for each lost rank.
    timer.enter(Phase::Plan);
    let request = state.plan_spawn(&survivors, &lost);

    // 4. Spawn: start the replacements, which take the remaining steps in `join_repair`.
    let intercomm = spawn(&survivors, request, timer).await?;

    let repaired = discard_replacements_on_error(&intercomm, async {
        // 5. Merge: make one communicator of the survivors and, after them, the replacements.
        let merged = merge(&intercomm, Role::Survivor, timer).await?;
        // 6. Split: reorder, so that each replacement has the rank that it replaces.
        let repaired = split(&merged, &lost, timer).await?;
        // 7. Commit: agree that every member has come this far.
        commit(repaired, &lost, timer).await
    });
    Ok((repaired.await?, lost))
}

/// Steps 5 to 7, at a replacement. On an error the attempt has failed, and the launcher is about to
/// end this process.
pub(crate) async fn join_repair(intercomm: &Comm, join_info: &[u8]) -> Result<Comm> {
    let process = intercomm.process();
    let timer = &mut PhaseTimer::new(process);
    timer.enter(Phase::Spawn);
    let JoinInfo { lost, history, has_begun } = codec::decode(join_info)?;
    RepairHistory::with(process, |own| *own = history);
    process.set_replacement(has_begun);

    let repaired = discard_replacements_on_error(intercomm, async {
        let merged = merge(intercomm, Role::Replacement, timer).await?;
        let repaired = split(&merged, &lost, timer).await?;
        commit(repaired, &lost, timer).await
    });
    repaired.await
}

#[derive(PartialEq, Eq)]
enum Role {
    Survivor,
    Replacement,
}

/// Gives the intercommunicator between the survivors and the replacements.
async fn spawn(
    survivors: &Comm,
    request: Option<SpawnRequest>,
    timer: &mut PhaseTimer<'_>,
) -> Result<Comm> {
    timer.enter(Phase::Spawn);
    let spawned = survivors.spawn_request(ROOT, request).await;
    // A dead root may have left children in the slots that the next attempt needs. Every survivor
    // discards them, so the launcher gets the next root's discard before that root's spawn order.
    if spawned.as_ref().is_err_and(|error| error.is_failure()) {
        survivors.process().environment().notify(Notice::Discard(survivors.id().first_spawn()));
    }
    spawned
}

async fn merge(intercomm: &Comm, role: Role, timer: &mut PhaseTimer<'_>) -> Result<Comm> {
    timer.enter(Phase::Merge);
    intercomm.merge(role == Role::Replacement).await
}

/// Every member can compute the new order, so this is a `create`, which gathers no keys.
async fn split(merged: &Comm, lost: &RangeSet, timer: &mut PhaseTimer<'_>) -> Result<Comm> {
    timer.enter(Phase::Split);
    let repaired = merged.create(&old_order(merged.group(), lost)).await?;
    Ok(repaired.expect("the new order has every member"))
}

/// A member whose merge or split failed is missing from the agreement, which then raises at the rest.
async fn commit(repaired: Comm, lost: &RangeSet, timer: &mut PhaseTimer<'_>) -> Result<Comm> {
    timer.enter(Phase::Commit);
    repaired.agree(0).await?;
    let new_hosts = hosts_of(&repaired, lost.iter());
    RepairHistory::with(repaired.process(), |history| history.note_repair(new_hosts));
    Ok(repaired)
}

/// Runs `steps`. If they fail, has the launcher end the replacements in `intercomm`.
async fn discard_replacements_on_error(
    intercomm: &Comm,
    steps: impl Future<Output = Result<Comm>>,
) -> Result<Comm> {
    let result = steps.await;
    if result.is_err() {
        intercomm.process().environment().notify(Notice::Discard(intercomm.id()));
    }
    result
}

/// Puts the replacements, which come last in `merged`, in the places of the `lost` ranks.
fn old_order(merged: &Group, lost: &RangeSet) -> Group {
    let survivors = merged.size() - lost.len() as usize;
    let (mut next_survivor, mut replaced) = (0, 0);
    let mut order = Vec::new();
    for ranks in lost.ranges() {
        let (start, len) = (ranks.start as usize, (ranks.end - ranks.start) as usize);
        order.push(next_survivor..start - replaced);
        order.push(survivors + replaced..survivors + replaced + len);
        next_survivor = start - replaced;
        replaced += len;
    }
    order.push(next_survivor..survivors);
    merged.select(order)
}

/// Keeps a communicator's handler from running for the errors that a repair deals with itself.
struct SuspendedHandler<'a> {
    comm: &'a Comm,
    handler: Option<Handler>,
}

impl<'a> SuspendedHandler<'a> {
    fn new(comm: &'a Comm) -> Self {
        let handler = comm.handler();
        comm.set_handler(None);
        Self { comm, handler }
    }
}

impl Drop for SuspendedHandler<'_> {
    fn drop(&mut self) {
        self.comm.set_handler(self.handler.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_replacement_takes_its_lost_rank() {
        const SIZE: u64 = 7;
        for pattern in 1..(1u32 << SIZE) - 1 {
            let (lost, kept): (Vec<u64>, Vec<u64>) = (0..SIZE).partition(|r| pattern >> r & 1 == 1);
            // Each process's identity is the rank that it should end up with.
            let merged = Group::from_runs(kept.iter().chain(&lost).map(|&id| id..id + 1));
            let repaired = old_order(&merged, &lost.into_iter().collect());
            assert_eq!(repaired, Group::from_runs(std::iter::once(0..SIZE)));
        }
    }
}
