//! What a run that ended did.

use std::time::Duration;

use ulfm_control::verdict::Verdict;

use crate::cluster::{Cause, Cluster, Role};

/// How a simulated job ended, as `ulfm run` would have seen it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    seed: u64,
    verdict: Option<(i32, String)>,
    output: String,
    deaths: Vec<Death>,
    unfired: Vec<String>,
    elapsed: Duration,
}

/// A process that crashed. The children of an abandoned spawn, which the launcher ends, are not
/// counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Death {
    role: Role,
    rank: usize,
    host: String,
    time: Duration,
}

impl Outcome {
    pub(crate) fn of(seed: u64, cluster: &Cluster) -> Self {
        let mut crashed: Vec<_> = cluster
            .processes
            .iter()
            .filter_map(|process| {
                Some((process.end.filter(|end| end.cause == Cause::Crash)?, process))
            })
            .collect();
        crashed.sort_by_key(|(end, _)| end.order);
        let deaths = crashed.into_iter().map(|(end, process)| Death {
            role: process.role,
            rank: process.rank,
            host: cluster.launcher.job.hosts()[process.host].name.to_string(),
            time: Duration::from_nanos(end.time),
        });
        let unfired = cluster.injector.named().iter().filter(|(_, fired)| !fired);
        let failed = cluster.launcher.verdict.as_ref().filter(|verdict| verdict.status() != 0);
        let cause = |verdict: &Verdict| match verdict {
            Verdict::Aborted { error: Some(error), .. } => error.clone(),
            Verdict::Aborted { who, code, .. } => {
                format!("{} aborted the job with code {code}", who.label)
            }
            _ => verdict.to_string(),
        };
        Self {
            seed,
            verdict: failed.map(|verdict| (verdict.status().into(), cause(verdict))),
            output: cluster.launcher.output.clone(),
            deaths: deaths.collect(),
            unfired: unfired.map(|(fault, _)| fault.to_string()).collect(),
            elapsed: cluster.age(),
        }
    }

    /// The run's seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The job's exit status. It is not 0 if a rank returned an error or aborted with a code, if no
    /// rank was left, if a death went unnoticed, or if a crash loop was stopped.
    pub fn status(&self) -> i32 {
        self.verdict.as_ref().map_or(0, |(status, _)| *status)
    }

    /// Why the status is not 0.
    pub fn cause(&self) -> Option<&str> {
        self.verdict.as_ref().map(|(_, cause)| cause.as_str())
    }

    /// What the resilient loop and [`println`](crate::println) printed.
    pub fn output(&self) -> &str {
        &self.output
    }

    /// The crashes, in order.
    pub fn deaths(&self) -> &[Death] {
        &self.deaths
    }

    /// The faults given to [`Simulation::fault`](crate::Simulation::fault) that never fired.
    pub fn unfired_faults(&self) -> &[String] {
        &self.unfired
    }

    /// The virtual time that the job took.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

impl Death {
    /// The rank that it held or was started to take over. `None` for a child of the application.
    pub fn rank(&self) -> Option<usize> {
        matches!(self.role, Role::Original | Role::Replacement).then_some(self.rank)
    }

    /// Whether a repair had started it.
    pub fn was_replacement(&self) -> bool {
        self.role == Role::Replacement
    }

    /// The name of its host.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The virtual time of the crash.
    pub fn time(&self) -> Duration {
        self.time
    }
}
