//! What can be wrong with a run.

use std::fmt::Display;

/// Returns a violation of `rule` unless the condition holds.
macro_rules! demand {
    ($holds:expr, $rule:expr, $($details:tt)*) => {
        if !$holds {
            return Err($crate::violation::Violation::check($rule, format_args!($($details)*)));
        }
    };
}

pub(crate) type Checked<T = ()> = Result<T, Violation>;

/// The class of a [`Failure`](crate::Failure).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// Processes wait, and nothing is left to wake them.
    Deadlock,
    /// The run used up its events, or a process polled for ever without awaiting.
    Endless,
    /// A process panicked, as it does when an assertion fails.
    Panic,
    /// The job ended, and a check of it failed.
    Check,
}

/// What is wrong with one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Violation {
    pub kind: FailureKind,
    /// For a check, what it demands.
    pub rule: &'static str,
    pub details: String,
}

impl Violation {
    pub fn new(kind: FailureKind, details: impl Display) -> Self {
        let rule = match kind {
            FailureKind::Deadlock => "deadlock",
            FailureKind::Endless => "no end",
            FailureKind::Panic => "panic",
            FailureKind::Check => "check failed",
        };
        Self { kind, rule, details: details.to_string() }
    }

    pub fn check(rule: &'static str, details: impl Display) -> Self {
        Self { kind: FailureKind::Check, rule, details: details.to_string() }
    }
}
