//! What a runner saw of a job, and the one check of that against a case.

use std::fmt::Debug;

use ulfm_launch::Label;

use crate::case::Case;
use crate::death::Death;
use crate::finished::Finished;

/// What a runner saw of one job.
pub struct Observed {
    /// The exit status. `None` where it means nothing, as for plain MPI programs under `mpirun`.
    pub status: Option<i32>,
    /// Standard output, less the lines with which processes say that they reached the end.
    pub output: String,
    /// Who died.
    pub deaths: Deaths,
    /// How many injected faults fired.
    pub faults_fired: usize,
    /// How many processes reached the end of the case.
    pub finishers: usize,
    /// All that the job said, for the message of a failed check.
    pub log: String,
}

/// The deaths in a job, in as much detail as its runner has.
pub enum Deaths {
    /// From the record.
    Recorded(Vec<Death>),
    /// From the simulator: each victim's rank, or `None` for a spawned child.
    Ranks(Vec<Option<usize>>),
    /// From the victims' own last lines, under `mpirun`.
    Count(usize),
    /// There is no record, and the victims say nothing.
    Unknown,
}

impl Observed {
    /// A job under `ulfm run`, by its record.
    #[track_caller]
    pub fn from_record(job: &Finished) -> Self {
        let end = job.record().end.as_ref();
        let end = end.unwrap_or_else(|| panic!("the record has no end\n{job}"));
        job.assert_status(end.status.into());
        let deaths = Deaths::Recorded(job.deaths());
        Self { deaths, faults_fired: job.faults_fired(), ..Self::without_record(job) }
    }

    /// A job that has no record, by its status and output alone.
    #[track_caller]
    pub fn without_record(job: &Finished) -> Self {
        let status = job.status.code().unwrap_or_else(|| panic!("a signal ended the job\n{job}"));
        Self {
            status: Some(status),
            output: job.stdout.clone(),
            deaths: Deaths::Unknown,
            faults_fired: 0,
            finishers: 0,
            log: job.to_string(),
        }
    }
}

impl Case {
    /// Checks all that the case expects.
    #[track_caller]
    pub fn judge(&self, observed: &Observed) {
        let Observed { status, output, deaths, faults_fired, finishers, log } = observed;
        let context = format!("of {}\n{log}", self.name);
        if let Some(status) = *status {
            assert_eq!(status, self.status, "the status {context}");
        }
        match deaths {
            Deaths::Recorded(deaths) => {
                assert_eq!(unordered(deaths), unordered(&self.deaths), "the deaths {context}");
            }
            Deaths::Ranks(ranks) => {
                let expected = self.deaths.iter().map(|death| match death.who {
                    Label::Rank(rank) => Some(rank),
                    _ => None,
                });
                assert_eq!(unordered(ranks), unordered(expected), "the deaths {context}");
            }
            Deaths::Count(count) => assert_eq!(*count, self.deaths.len(), "the deaths {context}"),
            Deaths::Unknown => {}
        }
        assert_eq!(*faults_fired, self.faults.len(), "the fired faults {context}");
        assert_eq!(*output, self.output, "the output {context}");
        let allowed = self.finishers..=self.finishers + self.optional_finishers;
        assert!(
            allowed.contains(finishers),
            "{finishers}, not {allowed:?}, reached the end {context}"
        );
    }
}

/// A form in which two lists are equal if they have the same items in any order.
fn unordered(items: impl IntoIterator<Item = impl Debug>) -> Vec<String> {
    let mut items: Vec<_> = items.into_iter().map(|item| format!("{item:?}")).collect();
    items.sort_unstable();
    items
}
