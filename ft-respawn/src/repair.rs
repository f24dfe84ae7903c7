//! The repair procedure, for survivors and for replacements.

use ulfm_core::comm::{CommExt, Handler};
use ulfm_core::environment::Notice;
use ulfm_core::error::invalid;
use ulfm_core::group::GroupExt;
use ulfm_core::point::Phase;
use ulfm_core::{Comm, Group, RangeSet, Result, codec};

use crate::report::{Report, Stopwatch};
use crate::spares::activate_spares;
use crate::state::{JoinInfo, RepairState, hosts_of};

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
    let muted = Muted::new(broken);
    let mut stopwatch = Stopwatch::new(broken.process());
    let mut state = RepairState::new(broken);

    stopwatch.enter(Phase::Revoke);
    broken.revoke_with_derived();
    let (repaired, lost) = retry_repair(&mut state, &mut stopwatch).await?;

    repaired.set_handler(muted.handler.clone());
    let report = Report::new(broken, &repaired, &lost, state.attempts, stopwatch.stop());
    if lost.first_gap() == broken.rank() as u64 {
        broken.process().environment().notify(Notice::Repaired(report.summary()));
    }
    Ok((repaired, report))
}

/// Makes attempts until one succeeds. Gives the repaired communicator and the ranks that were lost.
pub(crate) async fn retry_repair(
    state: &mut RepairState<'_>,
    stopwatch: &mut Stopwatch<'_>,
) -> Result<(Comm, RangeSet)> {
    let environment = state.broken.process().environment();
    loop {
        let error = match attempt(state, stopwatch).await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        state
            .after_failure(error)
            .await
            .inspect_err(|error| environment.note_recovery_failed(error))?;
    }
}

/// Steps 2 to 4.
async fn attempt(
    state: &mut RepairState<'_>,
    stopwatch: &mut Stopwatch<'_>,
) -> Result<(Comm, RangeSet)> {
    let broken = state.broken;
    stopwatch.enter(Phase::Shrink);
    let survivors = broken.shrink().await?;
    let lost = state.note_losses(&survivors);
    if lost.is_empty() {
        return Ok((survivors, lost));
    } else if let Some(repaired) = activate_spares(broken, stopwatch).await? {
        let lost = state.note_losses(&repaired);
        return Ok((repaired, lost));
    } else if state.shrinks {
        return Ok((survivors, lost));
    }

    stopwatch.enter(Phase::Plan);
    let request = (survivors.rank() == 0).then(|| state.request(&survivors, lost.clone()));

    stopwatch.enter(Phase::Spawn);
    let bridge = survivors.spawn_request(0, request).await;
    // A dead root may have left children in the slots that the next attempt needs. Its successor's
    // word reaches the launcher before its own order, whoever else is slow.
    let discard = Notice::Discard(survivors.id().first_spawn());
    let bridge = bridge.inspect_err(|error| {
        if error.is_failure() {
            broken.process().environment().notify(discard);
        }
    })?;

    Ok((merge_and_reorder(&bridge, Role::Survivor, &lost, stopwatch).await?, lost))
}

#[derive(PartialEq, Eq)]
enum Role {
    Survivor,
    Replacement,
}

/// Steps 5 to 7, which survivors and replacements take together.
async fn merge_and_reorder(
    bridge: &Comm,
    role: Role,
    lost: &RangeSet,
    stopwatch: &mut Stopwatch<'_>,
) -> Result<Comm> {
    let steps = async {
        stopwatch.enter(Phase::Merge);
        let merged = bridge.merge(role == Role::Replacement).await?;

        // Everyone knows everyone's key, so the split need not gather them.
        stopwatch.enter(Phase::Split);
        let repaired =
            merged.create(&old_order(merged.group(), lost)).await?.expect("all are in it");

        // A member that failed above is missing from this agreement, which then raises at the rest.
        stopwatch.enter(Phase::Commit);
        repaired.agree(0).await?;
        let new_hosts = hosts_of(&repaired, lost.iter());
        repaired.process().repair_history().note_repair(new_hosts);
        Ok(repaired)
    };
    steps.await.inspect_err(|_| bridge.process().environment().notify(Notice::Discard(bridge.id())))
}

/// A replacement's side of the repair that started it. On an error the attempt has failed, and the
/// launcher is about to end this process.
pub(crate) async fn take_over(bridge: &Comm, join_info: &[u8]) -> Result<Comm> {
    let mut stopwatch = Stopwatch::new(bridge.process());
    stopwatch.enter(Phase::Spawn);
    let JoinInfo { lost, history, has_begun } = codec::decode(join_info)?;
    *bridge.process().repair_history() = history;
    bridge.process().set_replacement(has_begun);
    merge_and_reorder(bridge, Role::Replacement, &lost, &mut stopwatch).await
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
struct Muted<'a> {
    comm: &'a Comm,
    handler: Option<Handler>,
}

impl<'a> Muted<'a> {
    fn new(comm: &'a Comm) -> Self {
        let handler = comm.handler();
        comm.set_handler(None);
        Self { comm, handler }
    }
}

impl Drop for Muted<'_> {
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
