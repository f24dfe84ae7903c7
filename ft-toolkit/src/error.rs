//! Errors in MPI's terms. Each MPI numbers the classes in its own way.

use std::ffi::c_int;
use std::fmt::Display;

use ulfm_core::ErrorKind;

/// The result of the toolkit's and a binding's functions.
pub type Result<T> = std::result::Result<T, Error>;

/// An error class, named as in `MPI_ERR_*`.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Class {
    Buffer,
    Count,
    Comm,
    Arg,
    Truncate,
    Other,
    Spawn,
    ProcFailed,
    ProcFailedPending,
    Revoked,
    /// A code that the binding's own MPI has returned.
    Native(c_int),
}

/// Why a call failed.
#[allow(missing_docs)]
pub struct Error {
    pub class: Class,
    pub message: String,
}

/// An error of `class`.
pub fn fail<T>(class: Class, message: impl Display) -> Result<T> {
    Err(Error { class, message: message.to_string() })
}

/// An error of `class`, unless the condition `holds`.
pub fn ensure(holds: bool, class: Class, message: impl Display) -> Result<()> {
    if holds { Ok(()) } else { fail(class, message) }
}

impl From<ulfm_core::Error> for Error {
    fn from(error: ulfm_core::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::ProcFailed => Class::ProcFailed,
            ErrorKind::ProcFailedPending => Class::ProcFailedPending,
            ErrorKind::Revoked => Class::Revoked,
            ErrorKind::Truncated => Class::Truncate,
            ErrorKind::InvalidArgument => Class::Arg,
            ErrorKind::NoRoom | ErrorKind::Spawn => Class::Spawn,
            _ => Class::Other,
        };
        Self { class, message: error.to_string() }
    }
}
