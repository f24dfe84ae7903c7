//! Deaths at awkward moments, and the repairs that follow.

use futures::future::{join, maybe_done};
use testkit::prelude::*;
use ulfm::ErrorKind::{ProcFailed, Revoked};
use ulfm::op::Sum;
use ulfm::{Comm, Phase, Result, repair};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(scenario_01_two_repairs_keep_the_size_and_the_ranks, 4).replaces([1, 0]),
        case!(scenario_05_a_repair_releases_the_other_rows, 6).replaces([0]),
        case!(scenario_09_all_finalize_without_a_repair, 4).variant("before").loses([2]),
        case!(scenario_16_a_death_before_init_is_repaired, 4).kill_at(2, "init").replaces([2]),
        case!(scenario_16_a_death_before_init_is_repaired, 4).variant("exec").replaces([0]).script(
            |launch| {
                let wrapper = "[ $ULFM_RANK = 0 ] && mkdir once 2>&- && kill -9 $$; exec \"$0\"";
                launch.judge_in_new_directory(launch.wrapped("", wrapper));
            },
        ),
        case!(scenario_17_a_replacements_copies_restore_the_others, 3)
            .replaces([2, 0, 1])
            .prints(summing_loop_result(3)),
    ];
    for victim in [0, 3] {
        // Nobody is told of a death in finalize, so the result cannot be trusted.
        let inside = case!(scenario_09_all_finalize_despite_a_death_inside_it, 4).variant(victim);
        cases.push(inside.kill_at(victim, "finalize").loses([victim]).status(1));
        for call in [Creation::Dup, Creation::Split, Creation::Shrink] {
            cases.push(
                case!(scenario_04_a_death_during_a_creation, 6, call, victim).loses([victim]),
            );
            cases.push(case!(scenario_04_a_revoke_during_a_creation, 6, call, victim));
        }
    }
    for (role, victim) in [("leader", 0), ("survivor", 3), ("replacement", 1)] {
        // A replacement exists from the spawn on.
        for phase in Phase::ALL.iter().filter(|&&phase| victim != 1 || phase >= Phase::Spawn) {
            let case = case!(scenario_06_a_second_death_during_repair, 4).variant(role);
            let case = case.variant(phase).kill_at(victim, format_args!("repair.{phase}"));
            cases.push(case.replaces([1, victim]));
        }
    }
    cases
}

async fn scenario_01_two_repairs_keep_the_size_and_the_ranks(mut comm: Comm) -> Result<()> {
    let rank = comm.rank();
    let still_to_die: &[usize] = match (comm.is_replacement(), rank) {
        (false, _) => &[1, 0],
        (true, 1) => &[0],
        (true, _) => &[],
    };
    for &victim in still_to_die {
        kill_rank(&comm, victim).await;
        assert!(comm.barrier().await.unwrap_err().is_failure());
        let (repaired, report) = repair(&comm).await?;
        assert_eq!(report.lost_ranks(), [victim]);
        comm = repaired;
    }
    assert_eq!((comm.rank(), comm.size()), (rank, 4));
    assert_eq!(comm.allreduce_one(rank, Sum).await?, 6);
    Ok(())
}

async fn scenario_04_a_death_during_a_creation(
    world: Comm,
    call: Creation,
    victim: usize,
) -> Result<()> {
    sync(&world).await;
    let mut creation = Box::pin(maybe_done(call.call(&world)));
    if world.rank() == victim {
        let _ = futures::poll!(&mut creation);
        die().await
    }
    creation.as_mut().await;
    let made = may_raise(ProcFailed, creation.as_mut().take_output().unwrap());
    assert!(made.is_some() || call != Creation::Shrink);
    if let Some(made) = made {
        assert_eq!(made.barrier().await.is_ok(), made.size() == 5);
    }
    raises_failure_of(victim, recv_unsent(&world, victim).await);
    assert_whole(&world.shrink().await?, 5).await
}

async fn scenario_04_a_revoke_during_a_creation(
    world: Comm,
    call: Creation,
    revoker: usize,
) -> Result<()> {
    for _ in 0..10 {
        let comm = world.dup().await?;
        let revoke = async {
            if comm.rank() == revoker {
                comm.revoke();
            }
        };
        let made = may_raise(Revoked, join(call.call(&comm), revoke).await.0);
        let everywhere = world.agree(made.is_some().into()).await? == 1;
        assert!(everywhere || call != Creation::Shrink);
        match made {
            Some(made) if everywhere => assert_whole(&made, 6).await?,
            Some(made) => drop(raises(Revoked, made.barrier().await)),
            None => {}
        }
    }
    Ok(())
}

async fn scenario_05_a_repair_releases_the_other_rows(mut world: Comm) -> Result<()> {
    let row_of = async |comm: &Comm| comm.split(Some(comm.rank() as u32 / 2), 0).await;
    if !world.is_replacement() {
        let row = row_of(&world).await?.unwrap();
        kill_rank(&world, 0).await;
        let outcome = recv_unsent(&row, 1 - row.rank()).await;
        raises(if world.rank() == 1 { ProcFailed } else { Revoked }, outcome);
        world = repair(&world).await?.0;
    }
    assert_whole(&row_of(&world).await?.unwrap(), 2).await
}

async fn scenario_06_a_second_death_during_repair(world: Comm) -> Result<()> {
    if world.rank() == 1 && !world.is_replacement() {
        die().await
    }
    repair_until_whole(world, 4).await.map(drop)
}

async fn scenario_09_all_finalize_without_a_repair(world: Comm) -> Result<()> {
    kill_and_detect(&world, 2).await;
    world.finalize().await;
    Ok(())
}

async fn scenario_09_all_finalize_despite_a_death_inside_it(world: Comm) -> Result<()> {
    sync(&world).await;
    world.finalize().await;
    Ok(())
}

async fn scenario_16_a_death_before_init_is_repaired(world: Comm) -> Result<()> {
    repair_until_whole(world, 4).await.map(drop)
}

async fn scenario_17_a_replacements_copies_restore_the_others(world: Comm) -> Result<()> {
    // Both old ranks die in the first step after the restore, before any new commit.
    summing_loop(world, async |at| {
        let is_due = if at.rank == 2 { at.steps == 3 } else { at.rolled_back };
        if at.is_original && is_due { die().await } else { Ok(()) }
    })
    .await
}
