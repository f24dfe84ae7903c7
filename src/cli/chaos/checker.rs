//! The verdict on one run.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, value_parser};
use serde::Serialize;
use ulfm_launch::record::{Death, Reason, Record};

use super::runner::{MAX_OUTPUT_BYTES, Run, Runner};
use super::watch::{Abort, Ending};

/// How much of a line that differs is shown.
const EXCERPT_BYTES: usize = 160;

/// The least time that `--check` gets.
const CHECK_LIMIT: Duration = Duration::from_secs(600);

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
            (Reason::StateLost | Reason::NoRoom | Reason::NobodyTold | Reason::NoRankLeft, _) => {
                because(Verdict::Refused, message)
            }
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
        let Some(script) = &self.criteria.check else {
            return Ok(difference(&self.expected, &run.stdout, self.criteria.any_order));
        };
        match runner.run_check(script, limit.max(CHECK_LIMIT))? {
            (Ending::Exited(status), _) if status.success() => Ok(None),
            (Ending::Exited(status), message) => {
                let message = message.map(|line| format!(": {line}")).unwrap_or_default();
                Ok(Some(format!("the check failed ({status}){message}")))
            }
            _ => Err(Abort::Error("the --check command does not end".into())),
        }
    }
}

/// The first death that no fault or lost node caused. A repair may have hidden it.
fn own_crash(record: &Record) -> Option<&Death> {
    let is_on_lost_node = |death: &Death| {
        let host = record.processes.get(&death.process).map(|process| &process.start.host);
        record.lost_nodes.iter().any(|node| Some(&node.host) == host)
    };
    let mut deaths = record.deaths.iter().map(|death| &death.event);
    deaths.find(|death| !death.injected && !is_on_lost_node(death))
}

/// How `actual` differs, if it does.
fn difference(expected: &[u8], actual: &[u8], any_order: bool) -> Option<String> {
    if expected == actual {
        return None;
    }
    let in_order = [expected, actual].map(|it| Vec::from_iter(it.split_inclusive(|&b| b == b'\n')));
    let mut sorted = in_order.clone();
    sorted.iter_mut().for_each(|lines| lines.sort_unstable());
    if sorted[0] == sorted[1] {
        return (!any_order)
            .then(|| "it printed the lines in another order (see --any-order)".into());
    }
    let ([expected, actual], kind) =
        if any_order { (sorted, "sorted line") } else { (in_order, "line") };
    let at = std::iter::zip(&expected, &actual).take_while(|(a, b)| a == b).count();
    let (expected, actual) = (expected.get(at), actual.get(at));
    let alike = expected.zip(actual).map_or(0, |(expected, actual)| {
        std::iter::zip(*expected, *actual).take_while(|(a, b)| a == b).count()
    });
    let excerpt = |line: Option<&&[u8]>| {
        let Some(line) = line else { return "nothing".to_owned() };
        let start = if alike < EXCERPT_BYTES { 0 } else { alike - EXCERPT_BYTES / 2 };
        let end = line.len().min(start + EXCERPT_BYTES);
        let cut = |is_cut| if is_cut { "..." } else { "" };
        let text = String::from_utf8_lossy(&line[start..end]);
        format!("{}{text:?}{}", cut(start > 0), cut(end < line.len()))
    };
    Some(format!("{kind} {} is {}, but should be {}", at + 1, excerpt(actual), excerpt(expected)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_names_the_first_line_that_differs() {
        let of = |actual: &str, any_order| difference(b"a\nb\n", actual.as_bytes(), any_order);
        assert_eq!(of("a\nb\n", false), None);
        assert_eq!(of("b\na\n", true), None);
        assert!(of("b\na\n", false).unwrap().contains("another order"));
        assert_eq!(of("a\n", false).unwrap(), r#"line 2 is nothing, but should be "b\n""#);
        assert_eq!(of("a\nb", false).unwrap(), r#"line 2 is "b", but should be "b\n""#);
        assert_eq!(
            of("b\na\nb\n", true).unwrap(),
            r#"sorted line 3 is "b\n", but should be nothing"#
        );
    }

    #[test]
    fn a_long_line_is_shown_where_it_differs() {
        let line = |middle| format!("{0}{middle}{0}", "-".repeat(10_000));
        let shown = difference(line("old").as_bytes(), line("new").as_bytes(), false).unwrap();
        assert!(shown.contains("-new-") && shown.contains("-old-") && shown.len() < 500, "{shown}");
    }
}
