//! The error type, with ULFM's three classes.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The result of a `ulfm` call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A process's death kept the operation from completing.
    ProcFailed,
    /// A possible sender for a wildcard receive died. The receive is still posted.
    ProcFailedPending,
    /// The communicator is revoked.
    Revoked,
    /// A message does not fit the buffer or the element type that it was received with.
    Truncated,
    /// The call was wrong: a rank out of range, members that made different calls, and the like.
    InvalidArgument,
    /// A value could not be serialized or deserialized.
    Codec,
    /// No host has room for the processes asked for.
    NoRoom,
    /// A process could not be started.
    Spawn,
    /// Every copy of some rank's state is gone.
    StateLost,
    /// This process has finalized.
    Finalized,
    /// An error of the application or of the operating system.
    Other,
}

/// Why a call failed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Details {
    kind: ErrorKind,
    rank: Option<usize>,
    flag: Option<u32>,
    message: String,
}

impl Error {
    /// Wraps an error of the application, so that a step can return it.
    pub fn other(cause: impl fmt::Display) -> Self {
        error(ErrorKind::Other, cause)
    }

    /// The error's class.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether this is one of ULFM's three classes, which a repair cures.
    pub fn is_failure(&self) -> bool {
        use ErrorKind::{ProcFailed, ProcFailedPending, Revoked};
        matches!(self.0.kind, ProcFailed | ProcFailedPending | Revoked)
    }

    /// The dead peer of a send or a receive. Where the call had no single peer, one of the dead.
    /// On an intercommunicator it is a rank of the remote group.
    pub fn failed_rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// The flag that an agreement decided although it raised this error.
    pub fn agreed_flag(&self) -> Option<u32> {
        self.0.flag
    }
}

/// An error of any class. Users get only [`Error::other`], so that the classes keep their meaning.
#[cold]
pub fn error(kind: ErrorKind, message: impl fmt::Display) -> Error {
    Error(Box::new(Details { kind, rank: None, flag: None, message: message.to_string() }))
}

/// A `ProcFailed` or `ProcFailedPending` error about `rank`.
#[cold]
pub fn failure(kind: ErrorKind, rank: Option<usize>) -> Error {
    let who = rank.map_or("a process".to_owned(), |rank| format!("rank {rank}"));
    let note = if kind == ErrorKind::ProcFailedPending { "; the receive is pending" } else { "" };
    let mut error = error(kind, format_args!("{who} has failed{note}"));
    error.0.rank = rank;
    error
}

/// Adds an agreement's flag to its error.
pub fn with_flag(mut error: Error, flag: u32) -> Error {
    error.0.flag = Some(flag);
    error
}

/// An `InvalidArgument` error.
pub fn invalid(message: impl fmt::Display) -> Error {
    error(ErrorKind::InvalidArgument, message)
}

/// A `Revoked` error.
pub fn revoked() -> Error {
    error(ErrorKind::Revoked, "the communicator is revoked")
}

/// Checks that `rank` is one of `size`.
#[inline]
pub(crate) fn check_rank(rank: usize, size: usize) -> Result<()> {
    if rank < size {
        return Ok(());
    }
    Err(invalid(format_args!("there is no rank {rank} in a group of {size}")))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::other(cause)
    }
}
