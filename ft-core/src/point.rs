//! The places in a program where a fault can be injected.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Declares an enum whose variants have names that users type and read.
macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            /// Every variant, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}

named! {
    /// A step of repair.
    #[non_exhaustive]
    Phase {
        /// Revoking the broken communicator and those derived from it.
        Revoke = "revoke",
        /// Agreeing on who is left.
        Shrink = "shrink",
        /// Choosing a host for each lost rank.
        Plan = "plan",
        /// Starting the replacements.
        Spawn = "spawn",
        /// Joining survivors and replacements, which waits for the replacements to start up.
        Merge = "merge",
        /// Giving everyone their old rank.
        Split = "split",
        /// Agreeing that all of this worked everywhere.
        Commit = "commit",
    }
}

named! {
    /// A call of the library. The variable-size and serde forms count as the plain one.
    #[allow(missing_docs)]
    Operation {
        Init = "init",
        Send = "send",
        Recv = "recv",
        Probe = "probe",
        Barrier = "barrier",
        Broadcast = "broadcast",
        Reduce = "reduce",
        Allreduce = "allreduce",
        Scan = "scan",
        Gather = "gather",
        Allgather = "allgather",
        Scatter = "scatter",
        Alltoall = "alltoall",
        Dup = "dup",
        Split = "split",
        Create = "create",
        Spawn = "spawn",
        Merge = "merge",
        Revoke = "revoke",
        Agree = "agree",
        Shrink = "shrink",
        Finalize = "finalize",
    }
}

named! {
    /// A stage of the resilient loop.
    Stage {
        /// A step of the application.
        Step = "step",
        /// Sending the copies of a new version.
        Save = "save",
        /// Agreeing on a new version whose copies are sent.
        Commit = "commit",
        /// Fetching lost copies after a repair.
        Restore = "restore",
        /// Producing the final output.
        Finish = "finish",
        /// The last agreement, once the output is printed.
        End = "end",
    }
}

/// A place that a process is about to enter. It displays as the name that `--fault` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Point {
    /// Such as `allreduce`.
    Operation(Operation),
    /// Such as `repair.merge`.
    Repair(Phase),
    /// Such as `loop.restore`.
    Loop(Stage),
}

impl Point {
    /// Every point.
    pub fn all() -> impl Iterator<Item = Self> {
        let operations = Operation::ALL.iter().copied().map(Self::Operation);
        let phases = Phase::ALL.iter().copied().map(Self::Repair);
        operations.chain(phases).chain(Stage::ALL.iter().copied().map(Self::Loop))
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operation(operation) => write!(f, "{operation}"),
            Self::Repair(phase) => write!(f, "repair.{phase}"),
            Self::Loop(stage) => write!(f, "loop.{stage}"),
        }
    }
}
