//! Each setting, outcome and failure of a simulation.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use ulfm::op::Sum;
use ulfm::sim::{self, FailureKind, Outcome, Simulation};
use ulfm::{Child, Comm, ErrorKind, Resilient, Result, Step};

const MS: Duration = Duration::from_millis(1);

/// Prints ten times the number of ranks.
async fn count(world: Comm) -> Result<()> {
    Resilient::new(world)
        .commit_every(3)
        .run(
            async |_| Ok((0, 0)),
            async |comm, (steps, total)| {
                *total += comm.allreduce_one(1u64, Sum).await?;
                *steps += 1;
                Ok(if *steps < 10 { Step::Again } else { Step::Done })
            },
            async |_, (_, total)| Ok(total.to_string()),
        )
        .await
}

fn dead_ranks(outcome: &Outcome) -> Vec<usize> {
    outcome.deaths().iter().filter_map(|death| death.rank()).collect()
}

#[test]
fn a_state_that_could_not_be_restored_is_refused_before_any_failure() {
    let program = async |world| {
        let init = async |_: &Comm| Ok(serde_json::json!({ "steps": 0 }));
        let run = Resilient::new(world).run(
            init,
            async |_, _| Ok(Step::Done),
            async |_, _| Ok("done".into()),
        );
        let error = run.await.unwrap_err();
        sim::println(format_args!("{:?}", error.kind()));
        assert!(error.to_string().contains("could not be restored"), "{error}");
        Result::<()>::Ok(())
    };
    assert_eq!(Simulation::new(2).run(program).unwrap().output(), "Codec\nCodec\n");
}

#[test]
fn the_loop_gets_on_though_failures_come_faster_than_its_commits_did() {
    // The commit interval settles during the quick steps, and is far too long for the slow ones.
    let step = async |comm: &Comm, steps: &mut u32| {
        sim::compute(if *steps < 3_000 { MS / 1000 } else { MS }).await;
        comm.barrier().await?;
        *steps += 1;
        Ok(if *steps < 4_000 { Step::Again } else { Step::Done })
    };
    let program = |world| {
        Resilient::new(world).run(async |_| Ok(0), step, async |_, steps| Ok(steps.to_string()))
    };
    let kills = (1..=100).map(|kill| format!("kill:rank=1@{}ms", kill * 60));
    let outcome =
        kills.fold(Simulation::new(3), |job, kill| job.fault(&kill)).run(program).unwrap();
    assert_eq!(outcome.output(), "4000\n");
    assert!((15..50).contains(&outcome.deaths().len()), "{} deaths", outcome.deaths().len());
}

#[test]
fn random_kills_do_not_change_a_resilient_programs_answer() {
    let deaths = Cell::new(0);
    let check = |outcome: &Outcome| {
        assert_eq!((outcome.status(), outcome.output()), (0, "50\n"), "{outcome:?}");
        deaths.set(deaths.get() + outcome.deaths().len());
    };
    Simulation::new(5).random_kills(2).explore(300, count, check).unwrap();
    assert!(deaths.get() > 450, "only {} deaths", deaths.get());
}

#[test]
fn named_faults_strike_whom_they_name() {
    let job = Simulation::new(4)
        .fault("kill:rank=2@allreduce#5")
        .fault("kill:process=4@repair.merge")
        .fault("kill:rank=1@1h");
    let check = |outcome: &Outcome| {
        assert_eq!((outcome.status(), outcome.output()), (0, "40\n"));
        let replacements: Vec<_> = outcome.deaths().iter().map(|it| it.was_replacement()).collect();
        assert_eq!((dead_ranks(outcome), replacements), (vec![2, 2], vec![false, true]));
        assert_eq!(outcome.unfired_faults(), ["kill:rank=1@1h"]);
    };
    job.explore(20, count, check).unwrap();
}

#[test]
fn a_dead_nodes_ranks_move_to_a_spare_unless_there_is_none() {
    let job = Simulation::new(4).host("a", 2).host("b", 2).fault("kill:node=b@loop.step#5");
    let outcome = job.clone().host("spare", 2).fault("fail:spawn#1").run(count).unwrap();
    assert_eq!((outcome.status(), outcome.output()), (0, "40\n"));
    assert!(outcome.unfired_faults().is_empty());
    assert!(outcome.deaths().iter().map(|death| death.host()).eq(["b", "b"]));

    let outcome = job.run(count).unwrap();
    assert_eq!((outcome.status(), outcome.output()), (1, ""));
    assert!(outcome.cause().unwrap().contains("no room"), "{outcome:?}");
}

#[test]
fn every_fault_of_the_launcher_can_be_simulated() {
    let job = Simulation::new(4).host("a", 2).host("b", 2).host("spare", 2);
    for (fault, dead) in [("freeze:rank=1@loop.step#5", 1), ("freeze:node=any@loop.step#5", 2)] {
        let check = |outcome: &Outcome| {
            assert_eq!((outcome.status(), outcome.output()), (0, "40\n"));
            assert_eq!(outcome.deaths().len(), dead);
        };
        job.clone().fault(fault).explore(30, count, check).unwrap();
    }

    let program = async |world: Comm| -> Result<()> {
        sim::compute(35 * MS).await;
        world.shrink().await.map(drop)
    };
    let outcome = Simulation::new(5).fault("kill:rank=any@every=10ms").run(program).unwrap();
    assert!(outcome.deaths().iter().map(|it| it.time()).take(3).eq([10 * MS, 20 * MS, 30 * MS]));
}

#[test]
fn the_settings_of_repair_apply() {
    let new_host = |job: Simulation| {
        let program = async |world: Comm| -> Result<()> {
            if !world.is_replacement() && world.barrier().await.is_err() {
                sim::println(ulfm::repair(&world).await?.1.new_host(1).unwrap_or("nowhere"));
            }
            Ok(())
        };
        let outcome = job.run(program).unwrap();
        outcome.cause().unwrap_or(outcome.output()).trim().to_owned()
    };
    let job = || Simulation::new(2).host("a", 2).host("spare", 1).fault("kill:rank=1@init");
    assert_eq!(new_host(job()), "a");
    assert_eq!(new_host(job().policy("spare-node")), "spare");
    assert_eq!(new_host(job().policy("shrink")), "nowhere");
    assert!(new_host(job().max_repairs(0)).contains("--max-repairs 0"));
    assert_eq!(new_host(job().max_repairs(0).when_exhausted("shrink")), "nowhere");
}

#[test]
fn the_status_is_the_launchers() {
    let status = |program: fn(Comm)| {
        let program = async |world| -> Result<()> {
            program(world);
            Ok(())
        };
        Simulation::new(3).run(program).unwrap().status()
    };
    assert_eq!(status(drop), 0);
    assert_eq!(
        status(|world| if world.rank() == 1 {
            world.abort(7)
        }),
        7
    );
    assert_eq!(
        status(|world| if world.rank() == 1 {
            sim::crash()
        }),
        1
    );
    assert_eq!(status(|_| sim::crash()), 1);
}

#[test]
fn a_revoke_passes_through_ranks_that_compute() {
    let program = async |world: Comm| -> Result<()> {
        match world.rank() {
            0 => world.revoke(),
            29 => {
                let error = world.recv(0, 0, &mut [0u8]).await.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Revoked);
                assert!(sim::now() < 1000 * MS);
            }
            _ => sim::compute(2000 * MS).await,
        }
        Ok(())
    };
    let check = |outcome: &Outcome| assert!(outcome.elapsed() > 2000 * MS);
    Simulation::new(30).explore(20, program, check).unwrap();
}

#[test]
fn a_child_sees_its_arguments_and_variables() {
    let program = async |world: Comm| -> Result<()> {
        sim::println(format_args!("{:?} {:?}", sim::args(), sim::var("X")));
        if world.parent().is_none() {
            let missing = world.spawn(0, &[Child::new("/no/such/program")]).await;
            assert_eq!(missing.unwrap_err().kind(), ErrorKind::Spawn);
            world.spawn(0, &[Child::same_program().args(["b"]).env("X", "1")]).await?;
        }
        Ok(())
    };
    let outcome = Simulation::new(1).args(["a"]).run(program).unwrap();
    assert_eq!(outcome.output(), "[\"a\"] None\n[\"b\"] Some(\"1\")\n");
    assert!(!sim::is_active());
}

#[test]
fn the_seed_decides_the_run() {
    let run = |seed| Simulation::new(6).random_kills(2).seed(seed).run(count).unwrap();
    for seed in 0..20 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed).elapsed(), run(seed + 1).elapsed());
    }
}

/// Passes a token along the ranks. One that sees a failure forgets to revoke.
async fn forgetful_chain(world: Comm) -> Result<()> {
    let rank = world.rank();
    for _ in 0..5 {
        if rank > 0 && world.recv(rank - 1, 0, &mut [0u8]).await.is_err() {
            break;
        }
        if rank + 1 < world.size() {
            let _ = world.send(rank + 1, 0, &[0u8]).await;
        }
    }
    Ok(())
}

#[test]
fn a_deadlock_is_reported_cut_down_and_can_be_replayed() {
    let job = Simulation::new(8);
    let noisy = job.clone().fault("kill:rank=7@init").fault("kill:rank=6@recv");
    let failure = noisy.fault("kill:rank=1@send#3").run(forgetful_chain).unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Deadlock);
    assert_eq!(failure.faults(), ["kill:rank=1@send#3"]);
    let report = failure.to_string();
    for part in [
        "p3 (rank 3) waits for: receive from member 2 with tag 0 on world",
        "p2 (rank 2) waits for: finalize",
        "(cut down from 3)",
        "replay: ULFM_SIM_SEED=0 cargo test api::a_deadlock_is_reported",
    ] {
        assert!(report.contains(part), "no `{part}` in {report}");
    }
    assert!(failure.trace().contains("p1 (rank 1) CRASHES"));

    let found = job.clone().random_kills(5).explore(100, forgetful_chain, |_| ()).unwrap_err();
    let [fault] = found.faults() else { panic!("one kill is enough: {found}") };
    let again = job.seed(found.seed()).fault(fault).run(forgetful_chain).unwrap_err();
    assert_eq!((again.message(), again.trace()), (found.message(), found.trace()));
}

#[test]
fn a_failed_assertion_fails_the_run() {
    let program = async |world: Comm| -> Result<()> {
        assert_ne!(world.rank(), 2, "not two");
        Ok(())
    };
    let failure = Simulation::new(3).run(program).unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Panic);
    assert!(failure.message().contains("not two"), "{failure}");

    let check = |outcome: &Outcome| assert!(outcome.deaths().is_empty());
    let failure = Simulation::new(3).random_kills(2).explore(50, count, check).unwrap_err();
    assert_eq!((failure.kind(), failure.faults().len()), (FailureKind::Check, 1));
}

#[test]
fn a_program_that_never_ends_fails_the_run() {
    let spins = async |world: Comm| -> Result<()> {
        while !world.is_revoked() {}
        Ok(())
    };
    let failure = Simulation::new(1).run(spins).unwrap_err();
    assert!(failure.message().contains("polls without awaiting"), "{failure}");

    let talks = async |world: Comm| -> Result<()> {
        loop {
            world.barrier().await?;
        }
    };
    let failure = Simulation::new(2).max_events(1000).run(talks).unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Endless);
}

#[test]
fn a_message_arrives_whole_and_in_order_until_its_sender_dies() {
    let counts = RefCell::new(std::collections::BTreeSet::new());
    let program = async |world: Comm| -> Result<()> {
        if world.rank() == 0 {
            for number in 0..4u8 {
                world.send(1, 0, &[number]).await?;
            }
            sim::crash();
        }
        let mut count = 0;
        while let Ok((message, _)) = world.recv_vec::<u8>(0, 0).await {
            assert_eq!(message, [count]);
            count += 1;
        }
        counts.borrow_mut().insert(count);
        Ok(())
    };
    Simulation::new(2).explore(300, program, |outcome| assert_eq!(outcome.status(), 0)).unwrap();
    assert!(counts.into_inner().into_iter().eq(0..=4), "every suffix is lost in some run");
}

#[test]
#[should_panic(expected = "no such target as that of `kill:rank=2@init#1`")]
fn a_fault_with_no_target_is_refused() {
    let _ = Simulation::new(2).fault("kill:rank=2@init").run(count);
}
