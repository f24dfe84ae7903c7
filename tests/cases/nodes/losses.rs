//! Ranks and whole nodes die.

use std::time::Duration;

use testkit::prelude::*;
use ulfm::ErrorKind::{NoRoom, ProcFailed, Revoked};
use ulfm::op::Sum;
use ulfm::{Comm, Phase, Result, repair};

use super::stepped_job::{SteppedJob, placement, rounds};

const WITH_SPARES: &str = "a:2,b:2,c:2,s1:2,s2:2 --spare-nodes 2";

pub fn cases() -> Vec<Case> {
    let stepped =
        |name: &str, ranks, script, hosts| Case::new(name, ranks, rounds).script(script).on(hosts);
    let summing = |name: &str| {
        let case = Case::new(name, 6, |world| summing_loop(world, async |_| Ok(())));
        case.on(WITH_SPARES).prints(summing_loop_result(6))
    };
    let mut cases = vec![
        case!(scenario_02_a_rank_that_never_spoke_dies, 6).on("a:3,b:3").loses([4]),
        case!(scenario_03_a_revoke_releases_every_collective, 8).on("a:4,b:4"),
        case!(scenario_07_a_replacement_takes_the_freed_slot, 2).on("a,b").replaces([1]),
        Case { finishers: 2, ..case!(scenario_08_no_slot_is_left, 4) }
            .on("a:2,b:2")
            .loses_node("kill:node=b@barrier", [2, 3]),
        case!(scenario_09_the_rest_finalize_without_a_repair, 4).on("a:2,b:2").loses([3]),
        case!(scenario_09_all_finalize_despite_a_death_inside_it, 4)
            .on("a:2,b:2")
            .kill_at(2, "finalize")
            .loses([2])
            .status(1),
        stepped("scenario_10_two_nodes_vanish_in_turn", 6, two_nodes_vanish, WITH_SPARES),
        stepped("scenario_11_an_idle_spare_dies_first", 6, an_idle_spare_dies, WITH_SPARES),
        stepped("eight_of_64_hosts_are_lost_at_once", 256, eight_hosts_are_lost, "n[0-71]:4"),
        summing("the_node_of_rank_0_crashes").loses_node("kill:node=a@loop.step#4", [0, 1]),
        summing("a_node_crashes_before_init").loses_node("kill:node=c@init", [4, 5]),
        summing("a_node_freezes").loses_node("freeze:node=b@loop.step#4", [2, 3]),
        summing("a_node_crashes_and_another_freezes")
            .loses_node("kill:node=b@loop.step#3", [2, 3])
            .loses_node("freeze:node=c@loop.step#8", [4, 5]),
    ];
    for phase in [Phase::Spawn, Phase::Merge, Phase::Commit] {
        let case = summing("the_spare_dies_during_the_repair").variant(phase);
        let case = case.loses_node("kill:node=b@loop.step#4", [2, 3]);
        cases.push(case.loses_node(&format!("kill:node=s1@repair.{phase}"), [2, 3]));
    }
    cases
}

async fn scenario_02_a_rank_that_never_spoke_dies(world: Comm) -> Result<()> {
    if world.rank() == 4 {
        die().await
    }
    let error = raises(ProcFailed, world.agree(!(1 << world.rank())).await);
    assert_eq!(error.agreed_flag(), Some(!0b10_1111));
    Ok(())
}

async fn scenario_03_a_revoke_releases_every_collective(world: Comm) -> Result<()> {
    // Both lengths, since they take different algorithms. Each call needs the eighth rank.
    for (call, len) in (0..5).flat_map(|call| [(call, 1), (call, 20_000)]) {
        let comm = world.dup().await?;
        sync(&world).await;
        if comm.rank() == 7 {
            comm.revoke();
            continue;
        }
        let (mut one, mut all) = (vec![0_u64; len], vec![0; 8 * len]);
        let result = match call {
            0 => comm.barrier().await,
            1 => comm.broadcast(7, &mut one).await,
            2 => comm.allreduce(&mut one, Sum).await,
            3 => comm.allgather(&one, &mut all).await,
            _ => comm.alltoall(&all.clone(), &mut all).await,
        };
        raises(Revoked, result);
    }
    Ok(())
}

async fn scenario_07_a_replacement_takes_the_freed_slot(mut world: Comm) -> Result<()> {
    if !world.is_replacement() {
        kill_and_detect(&world, 1).await;
        world = repair(&world).await?.0;
    }
    assert_eq!(placement(&world)?, "a b");
    assert_whole(&world, 2).await
}

async fn scenario_08_no_slot_is_left(world: Comm) -> Result<()> {
    assert!(world.barrier().await.unwrap_err().is_failure());
    let message = raises(NoRoom, repair(&world).await).to_string();
    assert!(message.contains("the usable hosts have 0 free slots"), "{message}");
    assert_whole(&world.shrink().await?, 2).await
}

async fn scenario_09_the_rest_finalize_without_a_repair(world: Comm) -> Result<()> {
    kill_and_detect(&world, 3).await;
    Ok(())
}

async fn scenario_09_all_finalize_despite_a_death_inside_it(world: Comm) -> Result<()> {
    sync(&world).await;
    world.finalize().await;
    Ok(())
}

fn two_nodes_vanish(launch: &Launch) {
    let mut job = SteppedJob::start(launch.job(""));
    job.crash(&["b"]);
    assert_eq!(job.round(), "a a s1 s1 c c");
    job.crash(&["c"]);
    assert_eq!(job.round(), "a a s1 s1 s2 s2");
    assert_eq!(job.finish(2).deaths().len(), 4);
}

fn an_idle_spare_dies(launch: &Launch) {
    let mut job = SteppedJob::start(launch.job(""));
    job.crash(&["s1"]);
    assert_eq!(job.round(), "a a b b c c");
    job.crash(&["b"]);
    assert_eq!(job.round(), "a a s2 s2 c c");
    let job = job.finish(2);
    assert_eq!(job.deaths().len(), 2, "the spare ran no process\n{job}");
    assert_eq!(Vec::from_iter(job.record().repairs.iter().map(|it| it.attempts)), [1], "{job}");
}

fn eight_hosts_are_lost(launch: &Launch) {
    let mut job = SteppedJob::start(launch.job("").deadline(Duration::from_secs(300)));
    let victims: Vec<_> = (0..8).map(|at| format!("n{}", 8 * at + 3)).collect();
    job.crash(&victims);
    let host = |it| if it % 8 == 3 { 64 + it / 8 } else { it };
    let expected: Vec<_> = (0..256).map(|rank| format!("n{}", host(rank / 4))).collect();
    assert_eq!(job.round(), expected.join(" "));
    assert_eq!(job.finish(8).deaths().len(), 32);
}
