//! Orders of events that once broke a promise.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;

use ulfm_core::{Comm, Error, Result};
use ulfm_respawn::repair;
use ulfm_sim::{Outcome, Simulation, crash};
use ulfm_state::{Resilient, Step};

#[test]
fn a_root_that_dies_as_it_returns_from_shrink_has_the_survivors_group() {
    let sizes = RefCell::new(Vec::new());
    let program = async |world: Comm| -> Result<()> {
        let survivors = world.shrink().await?;
        sizes.borrow_mut().push(survivors.size());
        if world.rank() == 0 {
            crash();
        }
        Ok(())
    };
    Simulation::new(3).explore(100, program, |_| assert_eq!(sizes.take(), [3; 3])).unwrap();
}

#[test]
fn a_dead_roots_replacements_do_not_keep_the_slots_of_the_next_attempt() {
    let program = async |mut comm: Comm| -> Result<()> {
        while comm.agree(0).await.is_err() {
            comm = repair(&comm).await?.0;
        }
        Ok(())
    };
    let job = Simulation::new(3).host("full", 3).fault("kill:process=1@init");
    let job = job.fault("kill:process=0@repair.merge");
    job.explore(300, program, |outcome| {
        assert_eq!((outcome.cause(), outcome.deaths().len()), (None, 2))
    })
    .unwrap();
}

#[test]
fn a_replacement_outlives_the_node_that_had_yet_to_report_its_adoption() {
    let program = async |mut comm: Comm| -> Result<()> {
        while comm.agree(0).await.is_err() {
            comm = repair(&comm).await?.0;
            drop(comm.recv::<u8>(0, 0, &mut []));
        }
        Ok(())
    };
    // With three ranks the replacement is the root of the commit, and so has it before the rest.
    let job = Simulation::new(3).host("a", 1).host("b", 2).host("spare", 2);
    let job = job.fault("kill:process=0@init").fault("kill:node=b@recv");
    job.explore(500, program, |outcome| {
        assert_eq!((outcome.cause(), outcome.deaths().len()), (None, 3))
    })
    .unwrap();
}

#[test]
fn an_error_that_dies_with_its_rank_is_met_again() {
    let step = async |comm: &Comm, (): &mut ()| match comm.rank() {
        1 => Err(Error::other("bad input")),
        _ => Ok(Step::Done),
    };
    let program =
        |world| Resilient::new(world).run(async |_| Ok(()), step, async |_, ()| Ok("".into()));
    let job = Simulation::new(3).fault("kill:process=1@shrink");
    job.explore(100, program, |outcome| {
        assert_eq!((outcome.cause(), outcome.deaths().len()), (Some("at rank 1: bad input"), 1))
    })
    .unwrap();
}

/// A parent that hears of the death first discards the spawn, and the launcher then refuses it.
#[test]
fn a_spawn_that_a_death_calls_off_is_no_failure_to_start() {
    let (last_poll, all_fired) = (Cell::new(0), Cell::new(false));
    let program = async |world: Comm| -> Result<()> {
        if world.is_replacement() {
            return Ok(());
        }
        // Rank 3 dies after one of its polls, with all that it sent in that poll under way.
        let mut repairing = pin!(repair(&world));
        let mut polls = 0;
        poll_fn(|cx| {
            polls += 1;
            let polled = repairing.as_mut().poll(cx);
            if world.rank() == 3 && polls == last_poll.get() {
                crash();
            }
            polled
        })
        .await
        .map(drop)
    };
    let job = Simulation::new(4).host("a", 2).host("b", 2).fault("kill:process=1@init");
    let job = (1..=3).fold(job, |job, spawn| job.fault(&format!("fail:spawn#{spawn}")));
    let check = |outcome: &Outcome| {
        all_fired.set(
            all_fired.get() | (outcome.deaths().len() == 2 && outcome.unfired_faults().is_empty()),
        );
        assert!(!outcome.cause().is_some_and(|it| it.contains("from starting")), "{outcome:?}");
    };
    for poll in 2..8 {
        last_poll.set(poll);
        job.explore(200, program, check).unwrap();
    }
    assert!(all_fired.get());
}
