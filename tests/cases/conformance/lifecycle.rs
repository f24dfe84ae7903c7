//! Rules 47 to 50: start-up, freeing, finalize and abort.

use std::future::pending;

use testkit::prelude::*;
use ulfm::ErrorKind::Finalized;
use ulfm::{Comm, Result, repair};

pub fn cases() -> Vec<Case> {
    vec![
        case!(rule_47_a_death_during_start_up_is_an_ordinary_failure, 4)
            .kill_at(0, "init")
            .loses([0]),
        case!(rule_48_a_revoked_or_broken_communicator_can_be_freed, 4).loses([1]),
        case!(rule_49_finalize_needs_no_repair, 4).loses([0]),
        // Nobody is told of the second death, so the job's result cannot be trusted.
        case!(rule_49_finalize_needs_no_repair, 4)
            .variant("despite_a_death_during_it")
            .kill_at(3, "finalize")
            .loses([0, 3])
            .status(1),
        case!(rule_50_abort_ends_children_and_replacements_too, 3).replaces([1]).aborts(42),
    ]
}

async fn rule_47_a_death_during_start_up_is_an_ordinary_failure(world: Comm) -> Result<()> {
    assert_eq!(world.size(), 4);
    raises_failure_of(0, world.barrier().await);
    assert_whole(&world.shrink().await?, 3).await
}

async fn rule_48_a_revoked_or_broken_communicator_can_be_freed(world: Comm) -> Result<()> {
    let (revoked, broken) = (world.dup().await?, world.dup().await?);
    revoked.revoke();
    kill_and_detect(&broken, 1).await;
    // Freeing waits for nobody: rank 0 frees before the others may.
    let kept = (world.rank() != 0).then_some((revoked, broken));
    let survivors = world.shrink().await?;
    drop((kept, world));
    assert_whole(&survivors, 3).await
}

async fn rule_49_finalize_needs_no_repair(world: Comm) -> Result<()> {
    let other = world.dup().await?;
    kill_and_detect(&world, 0).await;
    // Rank 1 decides this and lives on, so the outcome cannot name a later death.
    sync(&world).await;
    world.finalize().await;
    raises(Finalized, other.barrier().await);
    raises(Finalized, recv_unsent(&other, 2).await);
    raises(Finalized, other.agree(0).await);
    Ok(())
}

async fn rule_50_abort_ends_children_and_replacements_too(mut world: Comm) -> Result<()> {
    let is_spawned = is_child(&world) && !world.is_replacement();
    if !is_spawned && !world.is_replacement() {
        kill_rank(&world, 1).await;
        world = repair(&world).await?.0;
    }
    let intercomm = spawn_intercomm(&world, 2).await?;
    sync(&intercomm).await;
    if is_spawned && world.rank() == 1 {
        world.abort(42);
    }
    pending().await
}
