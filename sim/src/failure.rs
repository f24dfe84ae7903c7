//! A run that went wrong, cut down to the faults that it needs.

use std::fmt::{self, Display};

use crate::executor::Run;
use crate::injection::Injection;
use crate::setup::{Chaos, Setup};
use crate::trace::Trace;
use crate::violation::{FailureKind, Violation};

/// How many of the last events a report shows.
const EVENTS_SHOWN: usize = 60;
/// How many events may be spent on reruns, so that a large failure is still reported soon.
const RERUN_BUDGET: u64 = 20_000_000;
/// Up to this many faults, every subset is tried.
const EXHAUSTIVE_LIMIT: usize = 8;

/// A run that went wrong. It displays, with `{}` or `{:?}`, as a report: the cause, the seed, the
/// fewest faults that still make it fail, how to replay it, and its last events.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure(Box<Report>);

#[derive(Clone, PartialEq, Eq)]
struct Report {
    violation: Violation,
    seed: u64,
    faults: Vec<String>,
    faults_at_first: usize,
    replay: String,
    /// `None` if the same run did not fail twice.
    trace: Option<Trace>,
}

impl Failure {
    /// The failure of `run`, if it has one. `rerun` must run and check as the first run did.
    pub(crate) fn of(
        run: Run,
        setup: &Setup,
        rerun: impl Fn(&Setup) -> Run,
        replay: impl FnOnce() -> String,
    ) -> Option<Self> {
        let violation = run.violation?;
        let (faults, events): (Vec<Injection>, u64) = {
            let cluster = run.cluster.lock();
            (
                cluster.injector.faults.iter().map(|(fault, _)| fault.clone()).collect(),
                cluster.events,
            )
        };
        drop(run.cluster);
        let with = |faults: &[Injection], traced| {
            let chaos = Chaos::default();
            let run = rerun(&Setup { faults: faults.to_vec(), chaos, traced, ..setup.clone() });
            let trace = run.cluster.lock().trace.take();
            run.violation.filter(|again| again.rule == violation.rule).map(|again| (again, trace))
        };
        let mut reruns = 0..RERUN_BUDGET / events.max(1);
        let fewest =
            cut_down(&faults, |some| reruns.next().is_some() && with(some, false).is_some());
        let (violation, trace) = with(&fewest, true).unwrap_or((violation.clone(), None));
        Some(Self(Box::new(Report {
            violation,
            seed: setup.seed,
            faults: fewest.iter().map(Injection::to_string).collect(),
            faults_at_first: faults.len(),
            replay: replay(),
            trace,
        })))
    }

    /// The failure's class.
    pub fn kind(&self) -> FailureKind {
        self.0.violation.kind
    }

    /// What went wrong. For a deadlock, it says what each process waits for.
    pub fn message(&self) -> String {
        format!("{}: {}", self.0.violation.rule, self.0.violation.details)
    }

    /// The run's seed.
    pub fn seed(&self) -> u64 {
        self.0.seed
    }

    /// The fewest faults that were found to fail in the same way. Give them to
    /// [`Simulation::fault`](crate::Simulation::fault), with the seed and no random kill, to get
    /// this run again.
    pub fn faults(&self) -> &[String] {
        &self.0.faults
    }

    /// The last 10,000 events of the run with those faults, a line each.
    pub fn trace(&self) -> String {
        self.0.trace.as_ref().map_or_else(String::new, |trace| trace.tail(usize::MAX))
    }
}

/// The fewest of `faults` that `fail`.
fn cut_down(faults: &[Injection], mut fail: impl FnMut(&[Injection]) -> bool) -> Vec<Injection> {
    let mut kept = faults.to_vec();
    // A fault that was needed may no longer be once another has gone.
    while let Some(fewer) = (0..kept.len())
        .rev()
        .map(|at| [&kept[..at], &kept[at + 1..]].concat())
        .find(|fewer| fail(fewer))
    {
        kept = fewer;
    }
    if kept.len() > EXHAUSTIVE_LIMIT {
        return kept;
    }
    let mut subsets: Vec<u32> = (0..(1 << kept.len()) - 1).collect();
    subsets.sort_by_key(|subset| subset.count_ones());
    let members = |subset: u32| {
        let chosen = kept.iter().enumerate().filter(|(at, _)| subset >> at & 1 == 1);
        chosen.map(|(_, fault)| fault.clone()).collect::<Vec<_>>()
    };
    subsets.into_iter().map(members).find(|fewer| fail(fewer)).unwrap_or(kept)
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { seed, faults, faults_at_first, replay, trace, .. } = &*self.0;
        writeln!(f, "{}\nseed:   {seed}", self.message())?;
        let list = if faults.is_empty() { "none".to_owned() } else { faults.join(" ") };
        writeln!(f, "faults: {list} (cut down from {faults_at_first})\nreplay: {replay}")?;
        match trace {
            Some(trace) => write!(f, "trace:\n{}", trace.tail(EVENTS_SHOWN)),
            None => writeln!(
                f,
                "The same run did not fail again: does the program keep state between runs, \
                 or read a real clock or random source?"
            ),
        }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
