//! Rules 37 to 41: shrink.

use testkit::prelude::*;
use ulfm::{Comm, Result};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(rule_37_shrink_works_on_a_revoked_and_broken_communicator, 4).loses([0]),
        case!(rule_39_a_death_raised_at_one_member_is_omitted, 5).loses([3]),
        case!(rule_40_survivors_keep_their_order, 6).loses([1, 4]),
        case!(rule_40_an_intercommunicator_yields_an_intercommunicator, 3)
            .spawns(2)
            .loses([0])
            .loses_child(0),
        case!(rule_41_the_result_may_hold_a_rank_that_has_since_died, 3).loses([2]),
    ];
    for victim in [0, 1, 6] {
        cases.push(case!(rule_38_the_group_is_the_same_everywhere, 7, victim).loses([victim]));
    }
    cases
}

async fn rule_37_shrink_works_on_a_revoked_and_broken_communicator(world: Comm) -> Result<()> {
    world.revoke();
    kill_rank(&world, 0).await;
    let survivors = world.shrink().await?;
    assert!(!survivors.is_revoked() && survivors.get_failed().is_empty());
    assert_whole(&survivors, 3).await
}

async fn rule_38_the_group_is_the_same_everywhere(world: Comm, victim: usize) -> Result<()> {
    sync(&world).await;
    let shrinks = [(); 4].map(|()| world.shrink());
    if world.rank() == victim {
        die().await
    }
    for shrink in shrinks {
        let members = old_ranks(&shrink.await?, &world).iter().map(|rank| 1 << rank).sum::<u32>();
        assert_eq!(members | 1 << victim, 0b111_1111);
        assert_uniform(&world, members).await;
    }
    Ok(())
}

async fn rule_39_a_death_raised_at_one_member_is_omitted(world: Comm) -> Result<()> {
    // The victim contributes before it dies, so only rank 4's knowledge can leave it out.
    let watch = world.dup().await?;
    let early = (world.rank() != 4).then(|| world.shrink());
    kill_rank(&watch, 3).await;
    let survivors = match early {
        Some(shrink) => shrink.await?,
        None => {
            raises_failure_of(3, recv_unsent(&world, 3).await);
            world.shrink().await?
        }
    };
    assert_eq!(old_ranks(&survivors, &world), [0, 1, 2, 4]);
    Ok(())
}

async fn rule_40_survivors_keep_their_order(world: Comm) -> Result<()> {
    let reversed = world.split(Some(0), -(world.rank() as i64)).await?.unwrap();
    kill_rank(&world, 1).await;
    kill_rank(&world, 4).await;
    let survivors = reversed.shrink().await?;
    let order = old_ranks(&survivors, &world);
    assert_eq!((order[survivors.rank()], order), (world.rank(), vec![5, 3, 2, 0]));
    assert_whole(&survivors, 4).await
}

async fn rule_40_an_intercommunicator_yields_an_intercommunicator(world: Comm) -> Result<()> {
    let intercomm = spawn_intercomm(&world, 2).await?;
    kill_rank(&intercomm, 0).await;
    let survivors = intercomm.shrink().await?;
    assert_eq!(*survivors.group(), intercomm.group().exclude(&[0])?);
    assert_eq!(survivors.remote_group(), Some(&intercomm.remote_group().unwrap().exclude(&[0])?));
    assert_whole(&survivors.merge(is_child(&world)).await?, 3).await
}

async fn rule_41_the_result_may_hold_a_rank_that_has_since_died(world: Comm) -> Result<()> {
    let first = world.shrink().await?;
    if world.rank() == 2 {
        die().await
    }
    assert_eq!(first.size(), 3);
    raises_failure_of(2, first.barrier().await);
    assert_whole(&first.shrink().await?, 2).await
}
