//! Runs a case in the simulator, where each seed gives another order of events.

use ulfm::sim::{self, Death, Outcome, Simulation};

use super::Case;
use super::processes::FINISHED;

/// A case gets fewer seeds the more ranks it has.
const RANK_RUNS: usize = 100;

pub fn check(case: &Case) {
    let job = case.faults.iter().fold(Simulation::new(case.ranks), |job, fault| job.fault(fault));
    let program = async |world| (case.program)(world).await.map(|()| sim::println(FINISHED));
    let check = |outcome: &Outcome| {
        let finishers = outcome.output().matches(FINISHED).count();
        let output = outcome.output().replace(&format!("{FINISHED}\n"), "");
        assert_eq!((outcome.status(), &output), (case.status, &case.output), "{outcome:?}");
        assert_eq!(outcome.unfired_faults(), [""; 0]);
        let dead = sorted(outcome.deaths().iter().map(Death::rank));
        assert_eq!(dead, sorted(case.deaths.iter().map(|who| who["rank ".len()..].parse().ok())));
        let allowed = case.finishers..=case.finishers + case.optional_finishers;
        assert!(allowed.contains(&finishers), "{finishers} reached the end, not {allowed:?}");
    };
    job.explore(RANK_RUNS.div_ceil(case.ranks) as u64, program, check).unwrap();
}

/// Ranks, with `None` for each child.
fn sorted(ranks: impl Iterator<Item = Option<usize>>) -> Vec<Option<usize>> {
    let mut ranks: Vec<_> = ranks.collect();
    ranks.sort_unstable();
    ranks
}
