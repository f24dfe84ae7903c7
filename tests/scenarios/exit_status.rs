//! Each row of the table of exit statuses, and crash loops.

use std::future::pending;

use ulfm::{Comm, Error, Result};

use crate::harness::*;
use crate::support::{Finished, ulfm};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(status_0_if_a_death_was_raised, 3).loses([1]),
        case!(status_0_if_a_death_was_shrunk_away, 3).loses([1]),
        case!(status_is_the_code_of_an_exit_after_finalize, 3).script(|launch| {
            ends(launch, 9, "exited with code 9");
        }),
        case!(status_1_if_a_program_returns_an_error, 3).script(|launch| {
            let job = ends(launch, 1, "the mesh is tangled");
            assert!(deaths(&job).is_empty() && !job.stderr.contains("repaired"), "{job}");
        }),
        case!(status_1_if_no_survivor_was_told, 3).script(|launch| {
            assert_eq!(finishers(&ends(launch, 1, "no survivor was told")), 2);
        }),
        case!(an_exit_without_finalizing_is_a_failure, 3).script(|launch| {
            let job = launch.job("").run();
            let death = "rank 1 exited without finalizing (code 0)";
            assert_eq!(deaths(job.assert_status(0)), [death], "{job}");
            assert_eq!(finishers(&job), 2, "{job}");
        }),
        case!(scenario_15_a_panic_is_a_failure, 2, true).script(|launch| {
            let job = ends(launch, 0, "out of cheese");
            assert_eq!((deaths(&job), finishers(&job)), (vec!["rank 1 panicked".into()], 1));
        }),
        case!(scenario_15_a_panic_is_a_failure, 2, false).script(|launch| {
            ends(launch, 1, "rank 1 has failed");
        }),
        case!(scenario_20_every_rank_crashes, 3).script(|launch| {
            assert_eq!(deaths(&ends(launch, 1, "no rank is left")).len(), 3);
        }),
        case!(scenario_20_the_node_is_lost, 3).script(|launch| {
            let mut job = launch.job("").start();
            job.wait_for_lines(3);
            assert!(job.signal(job.daemon(), rustix::process::Signal::KILL));
            job.wait().assert_status(1).assert_says("daemon");
        }),
        case!(a_crash_loop_is_stopped, 3).script(|launch| {
            let job = ends(launch, 1, "crash loop");
            assert_eq!(deaths(&job), ["rank 1 panicked"; 5], "{job}");
            assert_eq!(job.stdout, "");
        }),
        case!(crashes_with_progress_between_them_are_no_loop, 3).script(|launch| {
            let job = ends(launch, 0, "repaired");
            assert_eq!(deaths(&job), ["rank 1 panicked"; 7], "{job}");
        }),
        case!(status_2_for_bad_usage_before_anything_starts, 2).script(|launch| {
            for options in ["--fault kill:rank=2@1s", "--fault kill:rank=0@nowhere", "--what"] {
                assert_eq!(launch.job(options).run().assert_status(2).stdout, "");
            }
        }),
    ];
    for (code, status) in [(0, 0), (3, 3), (256, 1), (-1, 255)] {
        cases.push(case!(status_is_the_code_of_an_abort, 3, code).aborts(status));
    }
    cases
}

pub fn status_of_a_program_that_never_joins() {
    ulfm(["run", "-n", "2", "true"]).run().assert_status(0);
    ulfm(["run", "-n", "2", "sh", "-c", "exit $((ULFM_RANK * 5))"]).run().assert_status(5);
}

#[track_caller]
fn ends(launch: &Launch, status: i32, cause: &str) -> Finished {
    let job = launch.job("").run();
    job.assert_status(status).assert_says(cause);
    job
}

async fn status_0_if_a_death_was_raised(world: Comm) -> Result<()> {
    lose(&world, 1).await;
    Ok(())
}

async fn status_0_if_a_death_was_shrunk_away(world: Comm) -> Result<()> {
    if world.rank() == 1 {
        die().await
    }
    assert_whole(&world.shrink().await?, 2).await
}

async fn status_is_the_code_of_an_abort(world: Comm, code: i32) -> Result<()> {
    if world.rank() == 2 {
        world.abort(code);
    }
    pending().await
}

async fn status_is_the_code_of_an_exit_after_finalize(world: Comm) -> Result<()> {
    let rank = world.rank();
    world.finalize().await;
    std::process::exit(if rank == 1 { 9 } else { 0 })
}

async fn status_1_if_a_program_returns_an_error(world: Comm) -> Result<()> {
    tally(world, async |at| match at.rank {
        1 => Err(Error::other("the mesh is tangled")),
        _ => Ok(()),
    })
    .await
}

async fn status_1_if_no_survivor_was_told(world: Comm) -> Result<()> {
    if world.rank() == 1 { die().await } else { Ok(()) }
}

async fn an_exit_without_finalizing_is_a_failure(world: Comm) -> Result<()> {
    if world.rank() == 1 {
        std::process::exit(0);
    }
    blames(1, world.barrier().await);
    Ok(())
}

async fn scenario_15_a_panic_is_a_failure(world: Comm, handled: bool) -> Result<()> {
    sync(&world).await;
    assert!(world.rank() != 1, "out of cheese");
    let outcome = silence(&world, 1).await;
    blames(1, outcome.clone());
    if handled { Ok(()) } else { outcome.map(drop) }
}

async fn scenario_20_every_rank_crashes(world: Comm) -> Result<()> {
    // The first death is raised, which must not make up for the rest.
    lose(&world, 0).await;
    die().await
}

async fn scenario_20_the_node_is_lost(_world: Comm) -> Result<()> {
    println!("running");
    pending().await
}

async fn a_crash_loop_is_stopped(world: Comm) -> Result<()> {
    tally(world, async |at| {
        assert!(at.rank != 1 || at.steps < 3, "a bug that every replacement has");
        Ok(())
    })
    .await
}

async fn crashes_with_progress_between_them_are_no_loop(world: Comm) -> Result<()> {
    let mut own_steps = 0;
    let step = async |comm: &Comm, steps: &mut u32| {
        comm.barrier().await?;
        own_steps += 1;
        assert!(comm.rank() != 1 || own_steps <= 2, "each holder of rank 1 lasts two steps");
        *steps += 1;
        Ok(if *steps < 16 { ulfm::Step::Again } else { ulfm::Step::Done })
    };
    let resilient = ulfm::Resilient::new(world).commit_every(1);
    resilient.run(async |_| Ok(0), step, async |_, _| Ok(String::new())).await
}

async fn status_2_for_bad_usage_before_anything_starts(_world: Comm) -> Result<()> {
    println!("started");
    Ok(())
}
