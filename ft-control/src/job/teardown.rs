//! Telling a failure from the program's own error, in a generation whose survivors are not notified.
//!
//! Either one ends the generation, but only a failure is worth a restart. Survivors often abort
//! because a peer has died, so an error counts only if a roll call then finds no failure.

use crate::event::{Cause, Death};
use crate::status::{SIGABRT, SIGPIPE};
use crate::verdict::Verdict;

/// What has gone wrong in a generation.
#[derive(Default)]
pub struct Teardown {
    /// At most one for each process.
    failures: Vec<Death>,
    first_error: Option<Verdict>,
}

impl Teardown {
    pub fn has_begun(&self) -> bool {
        !self.failures.is_empty() || self.first_error.is_some()
    }

    pub fn note_failure(&mut self, death: Death) {
        self.failures.push(death);
    }

    pub fn note_error(&mut self, verdict: Verdict) {
        self.first_error.get_or_insert(verdict);
    }

    pub fn take_failures(&mut self) -> Vec<Death> {
        if !self.failures.is_empty() {
            self.first_error = None;
        }
        std::mem::take(&mut self.failures)
    }

    pub fn take_error(&mut self) -> Option<Verdict> {
        self.first_error.take()
    }
}

/// Whether the program ended the process itself: by `exit`, a panic or `abort`. SIGPIPE counts too,
/// since it only follows from another process's end.
pub fn is_own_error(death: &Death) -> bool {
    matches!(
        death.cause,
        Cause::Exit(_) | Cause::Failed(_) | Cause::Panic | Cause::Signal(SIGABRT | SIGPIPE)
    )
}
