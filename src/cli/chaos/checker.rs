//! The verdict on one run.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, value_parser};
use serde::Serialize;
use ulfm_launch::record::{Death, Entry, Process, Reason, Record};

use super::output::{difference, difference_after_restart};
use super::runner::{MAX_OUTPUT_BYTES, Run, Runner};
use crate::watch::{Abort, Ending};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Right,
    Refused,
    Wrong,
    Hung,
    Crashed,
}

impl Verdict {
    pub const ALL: [Self; 5] = [Self::Right, Self::Refused, Self::Wrong, Self::Hung, Self::Crashed];

    pub fn is_bad(self) -> bool {
        !matches!(self, Self::Right | Self::Refused)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Right => "right",
            Self::Refused => "refused",
            Self::Wrong => "wrong",
            Self::Hung => "hung",
            Self::Crashed => "crashed",
        }
    }
}

/// A verdict and, unless it is `Right`, the reason.
pub type Assessment = (Verdict, Option<String>);

// What makes a run right or refused. A doc comment would replace the command's own help.
#[derive(Args)]
pub struct Criteria {
    /// Judge each finished run by this shell command, which reads the run's standard output and
    /// exits with 0 if it is right [default: compare with the fault-free run's]
    #[arg(long, value_name = "COMMAND")]
    check: Option<OsString>,

    /// Ignore the order of the lines of output
    #[arg(long, conflicts_with = "check")]
    any_order: bool,

    /// An exit status by which the program refuses cleanly. May be repeated
    #[arg(long, value_name = "STATUS", value_parser = value_parser!(u8).range(1..))]
    refusal_status: Vec<u8>,
}

pub struct Checker {
    criteria: Criteria,
    expected: Vec<u8>,
    /// Whether the fault-free run lost a process too. Such deaths are then not counted as crashes.
    crashes_without_faults: bool,
}

impl Checker {
    pub fn new(criteria: Criteria, fault_free: &Run) -> Self {
        let crashes_without_faults = own_crash(&fault_free.record).is_some();
        Self { criteria, expected: fault_free.stdout.clone(), crashes_without_faults }
    }

    /// Whether no run can be found wrong: there is no `--check`, and no expected output.
    pub fn has_no_reference(&self) -> bool {
        self.criteria.check.is_none() && self.expected.is_empty()
    }

    /// `run` must be the last that `runner` made, and had `limit` to end in.
    pub fn check(&self, run: &Run, runner: &Runner, limit: Duration) -> Result<Assessment, Abort> {
        let because = |verdict, reason: String| Ok((verdict, Some(reason)));
        let status = match run.ending {
            Ending::Exited(status) => status,
            Ending::TimedOut(limit) => {
                return because(Verdict::Hung, format!("it had not ended after {limit:.1?}"));
            }
            Ending::TooMuchOutput => {
                let most = MAX_OUTPUT_BYTES >> 20;
                return because(Verdict::Wrong, format!("it printed more than {most} MiB"));
            }
        };
        let Some(end) = &run.record.end else {
            if status.code().is_some() {
                return Err(Abort::Error("a job's record has no end: is the disk full?".into()));
            }
            return because(Verdict::Crashed, format!("the launcher died of {status}"));
        };
        let message = end.message.clone().unwrap_or_else(|| end.reason.to_string());
        match (end.reason, own_crash(&run.record).filter(|_| !self.crashes_without_faults)) {
            (Reason::NotStarted | Reason::Interrupted, _) => Err(Abort::Error(message)),
            (Reason::Finished, crash) => match (self.output_error(run, runner, limit)?, crash) {
                (Some(error), _) => because(Verdict::Wrong, error),
                (None, Some(crash)) => because(Verdict::Crashed, crash.message.clone()),
                (None, None) => Ok((Verdict::Right, None)),
            },
            (_, Some(crash)) => because(Verdict::Crashed, crash.message.clone()),
            (
                Reason::StateLost
                | Reason::NoRoom
                | Reason::NotRestarted
                | Reason::NobodyTold
                | Reason::NoRankLeft,
                _,
            ) => because(Verdict::Refused, message),
            (Reason::Aborted | Reason::Error, _)
                if self.criteria.refusal_status.contains(&end.status) =>
            {
                because(Verdict::Refused, message)
            }
            _ => because(Verdict::Crashed, message),
        }
    }

    fn output_error(
        &self,
        run: &Run,
        runner: &Runner,
        limit: Duration,
    ) -> Result<Option<String>, Abort> {
        let Criteria { check, any_order, .. } = &self.criteria;
        if let Some(script) = check {
            return Ok(runner.run_check(script, limit)?.map(|how| format!("the check {how}")));
        }
        let Run { record, stdout, .. } = run;
        if record.restarts.is_empty() {
            return Ok(difference(&self.expected, stdout, *any_order));
        }
        let killed = record.processes.values().filter(|it| it.generation < record.generation());
        Ok(difference_after_restart(&self.expected, stdout, *any_order, killed.count()))
    }
}

/// The first death that no fault or lost node caused. A repair or a restart may have hidden it.
fn own_crash(record: &Record) -> Option<&Death> {
    // Where a failure ends its generation, survivors may abort or crash before they are killed.
    let is_ended_by_failure = |generation| {
        generation < record.generation()
            || record.job.on_failure.is_some()
            || record.end.as_ref().is_some_and(|end| end.reason == Reason::NotRestarted)
    };
    let follows_fault = |process: &Process, at: f64| {
        let restart = record.restarts.iter().find(|it| it.count == process.generation);
        let life = restart.map_or(0.0, |it| it.at)..=at;
        is_ended_by_failure(process.generation)
            && record.faults.iter().any(|fault| life.contains(&fault.at))
    };
    let is_explained = |death: &Entry<Death>| {
        // A process that was ordered started on a dying node has no start on record.
        death.cause == "node_lost"
            || record.processes.get(&death.process).is_some_and(|process| {
                record.lost_nodes.iter().any(|node| node.host == process.start.host)
                    || follows_fault(process, death.at)
            })
    };
    let mut deaths = record.deaths.iter();
    deaths.find(|death| !death.injected && !is_explained(death)).map(|death| &death.event)
}
