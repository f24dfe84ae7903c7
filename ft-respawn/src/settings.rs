//! How the user wants repairs done, and the parser of those settings.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ulfm_core::process::Process;

/// How repairs are done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairSettings {
    /// Where lost ranks go.
    pub policy: Policy,
    /// What happens when there is no room for them, or no repair left.
    pub when_exhausted: WhenExhausted,
    /// How many repairs may start replacements.
    pub max_repairs: Option<u64>,
    /// How many of the job's first processes, counted from the last, wait to take over lost ranks.
    pub spare_ranks: usize,
}

/// Where a lost rank goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    /// Its own host if that lives, otherwise a spare, otherwise any free slot.
    #[default]
    SameNode,
    /// An unused spare. Its own host is suspect from then on, and gets no new rank.
    SpareNode,
    /// Nowhere: the job goes on smaller.
    Shrink,
}

/// What a repair does when it may not or cannot start replacements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WhenExhausted {
    /// It gives every survivor the same error.
    #[default]
    Fail,
    /// It gives the communicator of the survivors.
    Shrink,
}

impl RepairSettings {
    /// The settings of the job that `process` is in. They are the same at every process.
    pub fn of(process: &Process) -> Self {
        *process.extension::<Self>()
    }

    /// The runtime calls this once, before the program starts.
    pub fn install(self, process: &Process) {
        process.set_extension(self);
    }
}

/// A setting whose values users type as words, in any case.
pub trait Choice: Copy + PartialEq + 'static {
    /// Each value, with its word and what it means.
    const VALUES: &[(Self, &str, &str)];
}

impl Choice for Policy {
    const VALUES: &[(Self, &str, &str)] = &[
        (
            Self::SameNode,
            "same-node",
            "Its own host if that lives, otherwise a spare, otherwise any free slot",
        ),
        (Self::SpareNode, "spare-node", "An unused spare. Its own host gets no new rank"),
        (Self::Shrink, "shrink", "Nowhere: the job goes on smaller"),
    ];
}

impl Choice for WhenExhausted {
    const VALUES: &[(Self, &str, &str)] = &[
        (Self::Fail, "fail", "Give every survivor the same error"),
        (Self::Shrink, "shrink", "Go on with the survivors"),
    ];
}

/// A word that names no value of a [`Choice`]. It displays as the words that do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("one of {}", .0.join(", "))]
pub struct UnknownChoice(Vec<&'static str>);

macro_rules! parse_and_display {
    ($($choice:ty),*) => {$(
        impl FromStr for $choice {
            type Err = UnknownChoice;

            fn from_str(text: &str) -> Result<Self, UnknownChoice> {
                let found = Self::VALUES.iter().find(|it| it.1.eq_ignore_ascii_case(text));
                let words = || UnknownChoice(Self::VALUES.iter().map(|it| it.1).collect());
                found.map(|it| it.0).ok_or_else(words)
            }
        }

        impl fmt::Display for $choice {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(Self::VALUES.iter().find(|it| it.0 == *self).ok_or(fmt::Error)?.1)
            }
        }
    )*};
}

parse_and_display!(Policy, WhenExhausted);
