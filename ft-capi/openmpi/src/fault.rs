//! Open MPI's error classes, and the error of a call on its way to the handler.

use std::ffi::c_int;
use std::fmt::Display;

use ulfm_core::{Error, ErrorKind};

pub type Result<T, E = MpiError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(pub c_int);

impl Class {
    pub const BUFFER: Self = Self(1);
    pub const COUNT: Self = Self(2);
    pub const COMM: Self = Self(5);
    pub const ARG: Self = Self(13);
    pub const TRUNCATE: Self = Self(15);
    pub const OTHER: Self = Self(16);
    const SPAWN: Self = Self(50);
    const PROC_FAILED: Self = Self(75);
    const REVOKED: Self = Self(77);

    pub fn is_failure(self) -> bool {
        [Self::PROC_FAILED, Self::REVOKED].contains(&self)
    }
}

pub struct MpiError {
    pub class: Class,
    pub message: String,
}

pub fn fail<T>(class: Class, message: impl Display) -> Result<T> {
    Err(MpiError { class, message: message.to_string() })
}

pub fn ensure(holds: bool, class: Class, message: impl Display) -> Result<()> {
    if holds { Ok(()) } else { fail(class, message) }
}

impl From<Error> for MpiError {
    fn from(error: Error) -> Self {
        let class = match error.kind() {
            ErrorKind::ProcFailed | ErrorKind::ProcFailedPending => Class::PROC_FAILED,
            ErrorKind::Revoked => Class::REVOKED,
            ErrorKind::Truncated => Class::TRUNCATE,
            ErrorKind::InvalidArgument => Class::ARG,
            ErrorKind::NoRoom | ErrorKind::Spawn => Class::SPAWN,
            _ => Class::OTHER,
        };
        Self { class, message: error.to_string() }
    }
}
