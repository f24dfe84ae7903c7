//! Spare ranks take over lost ranks in simulated jobs.

use ulfm::op::Sum;
use ulfm::sim::{Outcome, Simulation};
use ulfm::{Comm, Resilient, Result, Step};

const STEPS: u64 = 12;

/// Adds up the ranks' numbers in each step.
async fn count(world: Comm) -> Result<()> {
    let step = async |comm: &Comm, (steps, sum): &mut (u64, usize)| {
        *sum += comm.allreduce_one(comm.rank(), Sum).await?;
        *steps += 1;
        Ok(if *steps < STEPS { Step::Again } else { Step::Done })
    };
    let resilient = Resilient::new(world).copies(4).commit_every(2);
    resilient.run(async |_| Ok((0, 0)), step, async |_, state| Ok(state.1.to_string())).await
}

fn is_right(outcome: &Outcome) {
    assert_eq!((outcome.status(), outcome.output()), (0, "120\n"));
}

#[test]
fn any_four_deaths_are_survived_with_any_number_of_spares() {
    for spares in [1, 2, 4, 6] {
        Simulation::new(5)
            .spare_ranks(spares)
            .random_kills(4)
            .explore(300, count, is_right)
            .unwrap();
    }
}

#[test]
fn deaths_before_the_program_begins_are_made_good_unseen() {
    let program = async |world: Comm| {
        assert!(!world.is_replacement());
        count(world).await
    };
    for spares in [1, 2] {
        let job = Simulation::new(5).spare_ranks(spares);
        let job = job.fault("kill:process=0@init").fault("kill:process=3@init");
        let check = |outcome: &Outcome| {
            is_right(outcome);
            assert_eq!(outcome.deaths().len(), 2);
        };
        job.explore(50, program, check).unwrap();
    }
}

#[test]
fn an_idle_spare_does_not_vouch_for_a_death() {
    let job = Simulation::new(3).spare_ranks(1).fault("kill:rank=2@barrier");
    let dies_unseen = async |world: Comm| {
        if world.rank() == 2 {
            ulfm::sim::compute(std::time::Duration::from_secs(1)).await;
            world.barrier().await?;
        }
        Result::<()>::Ok(())
    };
    job.explore(50, dies_unseen, |outcome| assert_eq!(outcome.status(), 1)).unwrap();
}
