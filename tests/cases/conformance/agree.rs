//! Rules 28 to 36: agree.

use futures::future::try_join_all;
use testkit::prelude::*;
use ulfm::ErrorKind::ProcFailed;
use ulfm::{Comm, Result};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(rule_29_a_rank_that_died_first_is_left_out, 6, 0).loses([0]),
        case!(rule_29_a_rank_that_died_first_is_left_out, 6, 4).loses([4]),
        case!(rule_31_a_death_that_all_acknowledged_does_not_raise, 4).loses([1]),
        case!(rule_32_whoever_did_not_contribute_is_listed, 7).loses([0, 3, 6]),
        case!(rule_33_acknowledging_and_agreeing_converges, 8).loses([0, 2, 5]),
        case!(rule_34_agree_works_on_a_revoked_communicator, 4).loses([2]),
        case!(rule_35_each_group_gets_the_other_groups_flag, 2).spawns(3).loses_child(2),
        case!(rule_36_several_agreements_and_shrinks_can_be_in_flight, 5).loses([1]),
    ];
    for size in [1, 2, 3, 9] {
        cases.push(case!(rule_28_everyone_gets_the_and_of_the_flags, size).variant(size));
    }
    for victim in [0, 1, 7] {
        cases.push(case!(rule_30_it_raises_at_all_survivors_or_at_none, 8, victim).loses([victim]));
    }
    cases
}

/// A flag whose one clear bit shows that this rank contributed.
fn own_flag(comm: &Comm) -> u32 {
    !(1 << comm.rank())
}

async fn rule_28_everyone_gets_the_and_of_the_flags(world: Comm) -> Result<()> {
    assert_eq!(world.agree(own_flag(&world)).await?, u32::MAX << world.size());
    for flag in [0, u32::MAX] {
        assert_eq!(world.agree(flag).await?, flag);
    }
    Ok(())
}

async fn rule_29_a_rank_that_died_first_is_left_out(world: Comm, victim: usize) -> Result<()> {
    if world.rank() == victim {
        die().await
    }
    let error = raises(ProcFailed, world.agree(own_flag(&world)).await);
    assert_eq!(error.agreed_flag(), Some(u32::MAX << 6 | 1 << victim));
    Ok(())
}

async fn rule_30_it_raises_at_all_survivors_or_at_none(world: Comm, victim: usize) -> Result<()> {
    sync(&world).await;
    let agreements = [(); 8].map(|()| world.agree(own_flag(&world)));
    let mut outcomes = Vec::new();
    for agreement in agreements {
        outcomes.push(agreement.await);
        if world.rank() == victim {
            die().await
        }
    }
    for outcome in outcomes {
        assert!(outcome.is_err() || flag_of(&outcome) == u32::MAX << 8, "{outcome:?}");
        assert_uniform(&world, flag_of(&outcome)).await;
        assert_uniform(&world, outcome.is_ok().into()).await;
    }
    Ok(())
}

async fn rule_31_a_death_that_all_acknowledged_does_not_raise(world: Comm) -> Result<()> {
    kill_and_detect(&world, 1).await;
    for acknowledger in [3, 0, 2] {
        raises(ProcFailed, world.agree(0).await);
        if world.rank() == acknowledger {
            world.ack_failed(1);
        }
    }
    assert_eq!(world.agree(own_flag(&world)).await?, !0b1101);
    Ok(())
}

async fn rule_32_whoever_did_not_contribute_is_listed(world: Comm) -> Result<()> {
    if world.rank().is_multiple_of(3) {
        die().await
    }
    raises(ProcFailed, world.agree(0).await);
    assert!(world.get_failed().same_members(&world.group().include(&[0, 3, 6])?));
    Ok(())
}

async fn rule_33_acknowledging_and_agreeing_converges(world: Comm) -> Result<()> {
    // Rank 2 dies before the first round, rank 0 during it and rank 5 after it.
    match world.rank() {
        0 => drop(world.agree(0)),
        5 => sync(&world).await,
        _ => {}
    }
    if [0, 2, 5].contains(&world.rank()) {
        die().await
    }
    loop {
        world.ack_failed(usize::MAX);
        if may_raise(ProcFailed, world.agree(0).await).is_some() {
            break;
        }
    }
    let mut acknowledged = failed_ranks(&world)[..world.ack_failed(0)].to_vec();
    acknowledged.sort_unstable();
    assert_eq!(acknowledged, [0, 2, 5]);
    Ok(())
}

async fn rule_34_agree_works_on_a_revoked_communicator(world: Comm) -> Result<()> {
    let begun_before = world.agree(own_flag(&world));
    world.revoke();
    assert_eq!(begun_before.await?, !0b1111);
    assert_eq!(world.agree(own_flag(&world)).await?, !0b1111);
    kill_rank(&world, 2).await;
    let error = raises(ProcFailed, world.agree(own_flag(&world)).await);
    assert_eq!(error.agreed_flag(), Some(!0b1011));
    Ok(())
}

async fn rule_35_each_group_gets_the_other_groups_flag(world: Comm) -> Result<()> {
    let intercomm = spawn_intercomm(&world, 3).await?;
    let expected = if is_child(&world) { !0b11 } else { !0b111 };
    assert_eq!(intercomm.agree(own_flag(&world)).await?, expected);
    kill_rank(&intercomm, 2).await;
    let error = raises(ProcFailed, intercomm.agree(own_flag(&world)).await);
    assert_eq!(error.agreed_flag(), Some(!0b11));
    Ok(())
}

async fn rule_36_several_agreements_and_shrinks_can_be_in_flight(world: Comm) -> Result<()> {
    kill_and_detect(&world, 1).await;
    world.ack_failed(1);
    let start = |flag| (world.agree(flag), world.shrink());
    let (agreements, shrinks): (Vec<_>, Vec<_>) = (0..20).map(start).unzip();
    for (flag, agreement) in agreements.into_iter().enumerate().rev() {
        assert_eq!(agreement.await?, flag as u32);
    }
    for survivors in try_join_all(shrinks).await? {
        assert_whole(&survivors, 4).await?;
    }
    Ok(())
}
