//! What became of a job.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ulfm_core::environment::RepairSummary;
use ulfm_core::id::ProcId;

use crate::fault::Fault;
use crate::record::Reason;

/// The status of a job that failed with no code of its own.
pub const EXIT_FAILURE: u8 = 1;

/// The status of a job that could not start.
pub const EXIT_USAGE: u8 = 2;

/// How many deaths, and how many repairs, an [`Outcome`] lists.
pub const HISTORY_LEN: usize = 1024;

/// The result of [`launch`](crate::launch). Its times count from the ranks' start.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The job's exit status.
    pub status: u8,
    /// The class of its end.
    pub reason: Reason,
    /// Why the job failed or was cut short. It has been printed.
    pub cause: Option<String>,
    /// How many processes were lost.
    pub death_count: u64,
    /// The latest `HISTORY_LEN` deaths.
    pub deaths: Vec<Death>,
    /// How many repairs were completed.
    pub repair_count: u64,
    /// The latest `HISTORY_LEN` repairs.
    pub repairs: Vec<Repair>,
    /// Each fault of the job, in the order given.
    pub faults: Vec<FaultRecord>,
    /// The ranks' standard output, if it was captured.
    pub stdout: Vec<u8>,
}

/// What users call a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// A rank that the job started with, or its replacement.
    Rank(usize),
    /// A spare rank that has not taken over, by its place among the first processes.
    Spare(usize),
    /// A process that the application spawned.
    Child {
        /// Which of the application's spawns, from 1.
        spawn: u64,
        /// Its rank among that spawn's children.
        rank: usize,
    },
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => write!(f, "rank {rank}"),
            Self::Spare(rank) => write!(f, "spare rank {rank}"),
            Self::Child { spawn, rank } => write!(f, "rank {rank} of spawn {spawn}"),
        }
    }
}

/// The loss of a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Death {
    /// Its identity.
    pub process: ProcId,
    /// Its rank.
    pub label: Label,
    /// Where it ran.
    pub host: Arc<str>,
    /// How it died.
    pub cause: Cause,
    /// Whether a fault was injected into it.
    pub injected: bool,
    /// Whether it had finalized.
    pub finalized: bool,
    /// When it was noticed or, for an injected kill, ordered.
    pub at: Duration,
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = if self.finalized { " after finalizing" } else { "" };
        write!(f, "{} on {} {}{note}", self.label, self.host, self.cause)
    }
}

/// The loss of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LostNode {
    /// Its name.
    pub host: Arc<str>,
    /// How the launcher knew.
    pub cause: String,
    /// How many processes it ran.
    pub processes: usize,
    /// When it was declared dead.
    pub at: Duration,
}

impl fmt::Display for LostNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let idle = if self.processes == 0 { "idle " } else { "" };
        write!(f, "{idle}node {} is lost: {}", self.host, self.cause)
    }
}

/// How a process died.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// By this signal.
    Signal(i32),
    /// It exited with this code, without finalizing.
    Exit(u8),
    /// It exited with this code, in a job that nobody joined.
    Failed(u8),
    /// Of a panic.
    Panic,
    /// It went silent, and was killed for that.
    Frozen,
    /// Its node was lost.
    NodeLost,
    /// A connection to it broke, and it was killed for that.
    CutOff,
    /// Its wrapper script took its status first.
    Unknown,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Signal(signal) => write!(f, "was killed by {}", SignalName(signal)),
            Self::Exit(code) => write!(f, "exited without finalizing (code {code})"),
            Self::Failed(code) => write!(f, "exited with code {code}"),
            Self::Panic => f.write_str("panicked"),
            Self::Frozen => f.write_str("was frozen, and has been killed"),
            Self::NodeLost => f.write_str("was lost with its node"),
            Self::CutOff => f.write_str("lost a connection, and has been killed"),
            Self::Unknown => f.write_str("ended without finalizing"),
        }
    }
}

/// A completed repair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repair {
    /// What its reporter said.
    pub summary: RepairSummary,
    /// When it was reported.
    pub at: Duration,
    /// The time since the first of its deaths, if it had any.
    pub since_death: Option<Duration>,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RepairSummary { lost, shrank, attempts, .. } = &self.summary;
        let verb = if *shrank { "shrank the job by" } else { "repaired" };
        if lost.is_empty() {
            write!(f, "repaired with no rank lost")?;
        } else {
            write!(f, "{verb} {}", name_ranks(lost.iter().map(|&(rank, _)| rank).collect()))?;
        }
        if let Some(time) = self.since_death {
            write!(f, " in {:.1} ms", time.as_secs_f64() * 1e3)?;
        }
        write!(f, " ({attempts} attempt{})", if *attempts == 1 { "" } else { "s" })
    }
}

/// Such as `rank 3`, or `ranks 1, 2, 160-191`.
pub fn name_ranks(mut ranks: Vec<usize>) -> String {
    ranks.sort_unstable();
    let runs = ranks.chunk_by(|&a, &b| b - a == 1).flat_map(|run| match run {
        [first, _, .., last] => vec![format!("{first}-{last}")],
        _ => run.iter().map(usize::to_string).collect(),
    });
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", runs.collect::<Vec<_>>().join(", "))
}

/// A fault, and how often it struck.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FaultRecord {
    /// The fault.
    pub fault: Fault,
    /// At most 1, except for `every=`.
    pub fired: u64,
}

/// The status by which a shell reports this signal.
pub(crate) fn signal_status(signal: i32) -> u8 {
    128 | signal as u8
}

/// Displays as `signal 9 (SIGKILL)`.
pub(crate) struct SignalName(pub i32);

impl fmt::Display for SignalName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        macro_rules! name {
            ($($name:ident)*) => {
                match self.0 {
                    $(libc::$name => concat!(" (", stringify!($name), ")"),)*
                    _ => "",
                }
            };
        }
        let name = name!(SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1
            SIGSEGV SIGUSR2 SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGSYS);
        write!(f, "signal {}{name}", self.0)
    }
}
