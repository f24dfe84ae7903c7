//! The ways into the library: the version check, a job of one, and a user's own runtime.

use std::sync::Arc;

use testkit::prelude::*;
use ulfm::ErrorKind::Spawn;
use ulfm::{Comm, Result, repair};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_launcher_of_another_version_is_refused, 2).script(|launch| {
            let pose = "ULFM_CONTROL=999999,9.9.9,${ULFM_CONTROL#*,*,} exec \"$0\"";
            let job = launch.wrapped("", pose).run();
            job.assert_status(2).assert_says("version");
            assert_eq!(job.stdout, "");
        }),
        case!(a_bare_program_is_a_job_of_one, 1).prints(summing_loop_result(1)).only(Runner::Bare),
        case!(a_bare_program_aborts_with_its_code, 1).aborts(7).only(Runner::Bare),
        case!(spawned_tasks_share_a_communicator_and_see_its_failures, 3)
            .replaces([2])
            .only(Runner::Tokio),
    ]
}

async fn a_launcher_of_another_version_is_refused(_world: Comm) -> Result<()> {
    println!("joined");
    Ok(())
}

async fn a_bare_program_is_a_job_of_one(world: Comm) -> Result<()> {
    assert_eq!((world.rank(), world.size()), (0, 1));
    let data = pattern(0, LARGE);
    let sent = world.send(0, 0, &data);
    expect_pattern(&world, 0, 0, 0, LARGE).await;
    sent.await?;
    let error = raises(Spawn, spawn(&world, 1).await);
    assert!(error.to_string().contains("ulfm run"), "{error}");
    summing_loop(repair(&world).await?.0, async |_| Ok(())).await
}

async fn a_bare_program_aborts_with_its_code(world: Comm) -> Result<()> {
    world.abort(7)
}

async fn spawned_tasks_share_a_communicator_and_see_its_failures(world: Comm) -> Result<()> {
    const TASKS: u32 = 8;
    if world.is_replacement() {
        return assert_whole(&world, 3).await;
    }
    let (world, mut tasks) = (Arc::new(world), tokio::task::JoinSet::new());
    for tag in 0..TASKS {
        let (world, own) = (world.clone(), world.dup().await?);
        tasks.spawn(async move {
            let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
            for round in 0..20 {
                let (seed, len) = (tag as usize + round, [3, 20_000][round % 2]);
                let data = pattern(seed, len);
                let sent = world.send(next, tag, &data);
                expect_pattern(&world, previous, tag, seed, len).await;
                sent.await.unwrap();
                assert_whole(&own, 3).await.unwrap();
                assert_eq!(own.agree(tag).await, Ok(tag));
            }
        });
    }
    tasks.join_all().await;

    let mut waiters = tokio::task::JoinSet::new();
    for _ in 0..TASKS {
        let world = world.clone();
        waiters.spawn(async move { raises_failure_of(2, world.recv_vec::<u8>(2, 0).await) });
    }
    kill_rank(&world, 2).await;
    waiters.join_all().await;
    sync(&world).await;
    let (repaired, _) = tokio::spawn(async move { repair(&world).await }).await.unwrap()?;
    assert_whole(&repaired, 3).await
}
