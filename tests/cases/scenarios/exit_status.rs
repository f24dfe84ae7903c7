//! Each row of the table of exit statuses, and crash loops.

use std::future::pending;

use testkit::prelude::*;
use testkit::{Finished, Trial, tests, ulfm};
use ulfm::{Comm, Error, Result};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(status_0_if_a_death_was_raised, 3).loses([1]),
        case!(status_0_if_a_death_was_shrunk_away, 3).loses([1]),
        case!(status_is_the_code_of_an_exit_after_finalize, 3).script(|launch| {
            let job = ends(launch, 9, Reason::Error);
            assert_eq!(job.record().processes[&1].exit.as_ref().unwrap().code, Some(9), "{job}");
        }),
        case!(status_1_if_a_program_returns_an_error, 3).script(|launch| {
            let job = ends(launch, 1, Reason::Error);
            job.assert_says("the mesh is tangled");
            assert!(job.deaths().is_empty() && job.record().repairs.is_empty(), "{job}");
        }),
        case!(status_1_if_no_survivor_was_told, 3).loses([1]).status(1).script(|launch| {
            launch.judge(launch.job("")).assert_ended(1, Reason::NobodyTold);
        }),
        case!(an_exit_without_finalizing_is_a_failure, 3)
            .loses_by(Cause::Exit(0), 1)
            .only(Runner::Processes),
        case!(scenario_15_a_panic_is_a_failure, 2, true).loses_by(Cause::Panic, 1).script(
            |launch| {
                launch.judge(launch.job("")).assert_says("out of cheese");
            },
        ),
        case!(scenario_15_a_panic_is_a_failure, 2, false).script(|launch| {
            ends(launch, 1, Reason::Error).assert_says("rank 1 has failed");
        }),
        case!(scenario_20_every_rank_crashes, 3).loses([0, 1, 2]).status(1).script(|launch| {
            launch.judge(launch.job("")).assert_ended(1, Reason::NoRankLeft);
        }),
        case!(scenario_20_the_node_is_lost, 3).script(|launch| {
            let mut job = launch.job("").start();
            job.wait_for_lines(3);
            assert!(job.signal(job.daemon(), rustix::process::Signal::KILL));
            let job = job.wait();
            assert_eq!(job.assert_status(1).lost_nodes().len(), 1, "{job}");
        }),
        case!(a_crash_loop_is_stopped, 3).script(|launch| {
            let job = ends(launch, 1, Reason::CrashLoop);
            assert_eq!(job.deaths(), [Death::of_rank(1, Cause::Panic); 5], "{job}");
            assert_eq!(job.stdout, "");
        }),
        case!(crashes_with_progress_between_them_are_no_loop, 3).script(|launch| {
            let job = ends(launch, 0, Reason::Finished);
            assert_eq!(job.deaths(), [Death::of_rank(1, Cause::Panic); 7], "{job}");
            assert!(!job.record().repairs.is_empty(), "{job}");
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

pub fn tests() -> Vec<Trial> {
    tests![status_of_a_program_that_never_joins]
}

fn status_of_a_program_that_never_joins() {
    ulfm(["run", "-n", "2", "true"]).run().assert_status(0);
    ulfm(["run", "-n", "2", "sh", "-c", "exit $((ULFM_RANK * 5))"]).run().assert_status(5);
}

#[track_caller]
fn ends(launch: &Launch, status: u8, reason: Reason) -> Finished {
    let job = launch.job("").run();
    job.assert_ended(status, reason);
    job
}

async fn status_0_if_a_death_was_raised(world: Comm) -> Result<()> {
    kill_and_detect(&world, 1).await;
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
    summing_loop(world, async |at| match at.rank {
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
    raises_failure_of(1, world.barrier().await);
    Ok(())
}

async fn scenario_15_a_panic_is_a_failure(world: Comm, handled: bool) -> Result<()> {
    sync(&world).await;
    assert!(world.rank() != 1, "out of cheese");
    let outcome = recv_unsent(&world, 1).await;
    raises_failure_of(1, outcome.clone());
    if handled { Ok(()) } else { outcome.map(drop) }
}

async fn scenario_20_every_rank_crashes(world: Comm) -> Result<()> {
    // The survivors observe the first death, which must not excuse the later ones.
    kill_and_detect(&world, 0).await;
    die().await
}

async fn scenario_20_the_node_is_lost(_world: Comm) -> Result<()> {
    println!("running");
    pending().await
}

async fn a_crash_loop_is_stopped(world: Comm) -> Result<()> {
    summing_loop(world, async |at| {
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
        // A crash races with the commit of the step before, so a replacement resumes at the step
        // that crashed or one earlier. Either way it passes that step, and crashes two steps later.
        let is_due = own_steps > 2 && steps.is_multiple_of(2);
        assert!(comm.rank() != 1 || !is_due, "rank 1 crashes at every second step");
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
