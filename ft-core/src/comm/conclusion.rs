//! The end of a program that deals with failures itself.

use std::fmt::Display;

use super::{Comm, CommExt};
use crate::error::{Error, ErrorKind, Result, error, failure, invalid};

// Every rank but 0 sets both bits, so they survive the agreement unless rank 0 clears them.
const ROOT_IS_MISSING: u32 = 1;
const NO_PRINT_FAILED: u32 = 2;

impl Comm {
    /// Prints rank 0's `result` as a line on standard output, and agrees that the job is complete.
    /// Every rank calls it, as its last communication. An empty `result` prints nothing.
    ///
    /// It raises where [`agree`](Self::agree) would, and if rank 0 is dead: at every survivor or at
    /// none. Repair or shrink, and call it again. However often that happens, a job prints one
    /// result, exactly once.
    ///
    /// Once it returns `Ok`, the death of a member no longer fails the job, unless the program goes
    /// on to communicate. So write any files before this call.
    pub async fn conclude(&self, result: &str) -> Result<()> {
        if self.remote_group().is_some() {
            return self.raise(Err(invalid("conclude does not work on an intercommunicator")));
        }
        let printed = self.print_result(result);
        let vote = match (self.rank(), &printed) {
            (0, Ok(())) => NO_PRINT_FAILED,
            (0, Err(_)) => 0,
            _ => NO_PRINT_FAILED | ROOT_IS_MISSING,
        };
        let error = match self.agree(vote).await? {
            NO_PRINT_FAILED => {
                self.backend().tolerate_deaths(self.group());
                return Ok(());
            }
            0 => printed.err().unwrap_or_else(|| Error::other("rank 0 could not print the result")),
            _ => failure(ErrorKind::ProcFailed, Some(0)),
        };
        self.raise(Err(error))
    }

    /// A [`StateLost`](ErrorKind::StateLost) error, for a program that protects its own data and
    /// has lost more than it can rebuild. If the job then ends with this error, its record says
    /// that state was lost, and `ulfm chaos` counts a clean refusal.
    #[must_use]
    pub fn state_lost(&self, cause: impl Display) -> Error {
        let error = error(ErrorKind::StateLost, cause);
        self.process.environment().note_recovery_failed(&error);
        error
    }
}
