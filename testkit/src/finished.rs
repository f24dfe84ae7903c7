//! A job that has ended.

use std::fmt;
use std::process::ExitStatus;

use ulfm_launch::record::{Reason, Record};

use crate::death::Death;

/// A job that has ended. It displays as all that it printed, for the message of a failed check.
pub struct Finished {
    /// The status of the command.
    pub status: ExitStatus,
    /// Its standard output, with bytes that are not UTF-8 replaced.
    pub stdout: String,
    /// Its standard error, likewise.
    pub stderr: String,
    /// Its standard output as it was written.
    pub stdout_bytes: Vec<u8>,
    pub(crate) record: Result<Record, String>,
}

impl Finished {
    /// Checks the exit status.
    #[track_caller]
    pub fn assert_status(&self, status: i32) -> &Self {
        assert_eq!(self.status.code(), Some(status), "{self}");
        self
    }

    /// Checks the exit status, and that the record ends with that status and this reason.
    #[track_caller]
    pub fn assert_ended(&self, status: u8, reason: Reason) -> &Self {
        let end = self.record().end.as_ref().map(|end| (end.status, end.reason));
        assert_eq!(end, Some((status, reason)), "{self}");
        self.assert_status(status.into())
    }

    /// Checks that standard error has `text`. It is for tests whose subject is a message.
    #[track_caller]
    pub fn assert_says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "standard error lacks {text:?}\n{self}");
        self
    }

    /// The record of the one job that the command launched.
    #[track_caller]
    pub fn record(&self) -> &Record {
        self.record.as_ref().unwrap_or_else(|cause| panic!("{cause}\n{self}"))
    }

    /// How many injected faults fired, by the record.
    #[track_caller]
    pub fn faults_fired(&self) -> usize {
        self.record().faults.len()
    }

    /// The deaths in the record, in its order.
    #[track_caller]
    pub fn deaths(&self) -> Vec<Death> {
        Death::all_in(self.record())
    }

    /// The hosts that the record says were lost, in its order.
    #[track_caller]
    pub fn lost_nodes(&self) -> Vec<&str> {
        self.record().lost_nodes.iter().map(|loss| &*loss.host).collect()
    }

    /// The lines of standard output, sorted, since ranks print in any order.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

/// Checks that `text` contains `wanted`.
#[track_caller]
pub fn assert_has(text: impl fmt::Display, wanted: &str) {
    assert!(text.to_string().contains(wanted), "there is no {wanted:?} in\n{text}");
}
