//! What a process needs from whatever started it, and what it reports back.

use std::ffi::OsString;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulfm_agree::RangeSet;

use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::id::{CommId, HostId, ProcId};
use crate::nodes::Nodes;
use crate::point::{Phase, Point};

/// Children per member in the tree of agreement and revoke. A wider tree has fewer levels, each of
/// which costs a wake-up, and a narrower one fewer messages at each member.
pub const ARITY: u64 = 8;

/// Everything outside a process, other than its peers.
pub trait Environment: Clock + Topology + FaultPoints + JobControl + Send + Sync {}

impl<T: Clock + Topology + FaultPoints + JobControl + Send + Sync> Environment for T {}

/// The time.
pub trait Clock {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;
}

/// The hosts, and which process runs on which.
pub trait Topology {
    /// The job's hosts, as far as this process knows.
    fn hosts(&self) -> Arc<[Host]>;

    /// Where `process` runs or ran.
    fn host_of(&self, process: ProcId) -> HostId;

    /// Which members of `group` share a host, if collectives are to mind that. Every member must
    /// get the same answer.
    fn nodes(&self, _group: &Group) -> Option<Nodes> {
        None
    }

    /// The [`ARITY`] to use. It is the same at every process.
    fn arity(&self) -> u64 {
        ARITY
    }
}

/// The fault injector.
pub trait FaultPoints {
    /// Whether [`reached`](Self::reached) needs calling at all. The answer never changes.
    fn watches_points(&self) -> bool;

    /// The process is about to enter `point`. An injected fault strikes here.
    fn reached(&self, point: Point);
}

/// The launcher.
pub trait JobControl {
    /// This process's repair enters a phase or, with `None`, is over.
    fn note_phase(&self, _phase: Option<Phase>) {}

    /// Tells the launcher something, in order and without waiting. It may not call the engine.
    fn notify(&self, notice: Notice);

    /// Puts `text` on the job's standard output, unless some process has called this before.
    /// Once it returns, this process's death cannot lose the text.
    fn print_once(&self, text: &str) -> Result<()>;

    /// Recovery is giving up with `error`, which may be why the job ends.
    fn note_recovery_failed(&self, _error: &Error) {}

    /// An idle spare has found every worker dead. A launcher of ours sees that for itself.
    fn note_no_worker_left(&self) {}

    /// Ends the whole job with `code` as its exit status.
    fn abort(&self, code: i32, reason: Option<String>) -> !;
}

/// A host of the job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// The name that spawn requests use.
    pub name: Arc<str>,
    /// How many processes it may run.
    pub slots: usize,
    /// Whether it has not been declared dead.
    pub alive: bool,
}

/// What a process tells the launcher.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// Start these children, all or none, and answer the sender with a [`SpawnResult`].
    /// An order from a process that has been declared dead is dropped.
    Spawn(SpawnOrder),
    /// The sender's spawn call succeeded: these children now outlive their parents.
    Adopt(CommId),
    /// The sender's spawn call failed. If no parent adopts the children, they are ended once each
    /// parent has given up or died. The spawn may be one that the launcher never heard of.
    GiveUp(CommId),
    /// End the children of this spawn, adopted or not: it failed at every surviving parent, or the
    /// repair that started them did.
    Discard(CommId),
    /// The sender, a child of the application, has begun to merge with its parents. Or, if `false`,
    /// it has gone on to send, receive or shrink.
    Merging(bool),
    /// The deaths of these processes were raised to the sender, or shrunk away by it.
    FailureObserved(RangeSet),
    /// The sender was a spare rank, and now holds this one.
    TookOver(usize),
    /// These spare ranks will never be needed, so their deaths do not fail the job.
    FailureTolerated(RangeSet),
    /// The resilient loop is in use, so that a lack of [`Notice::Progress`] means something.
    LoopStarted,
    /// The resilient loop has committed a new version, its first since a repair.
    Progress,
    /// A repair is complete. One survivor reports it.
    Repaired(RepairSummary),
    /// The sender has finalized.
    Finalized {
        /// The result was complete before any of these processes could have died unnoticed, so
        /// their deaths do not fail the job.
        excused: RangeSet,
    },
}

/// A request to start processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpawnOrder {
    /// The intercommunicator between parents and children. It also names the spawn.
    pub id: CommId,
    /// The processes that make the call.
    pub parents: Group,
    /// The children, in rank order.
    pub children: Vec<ChildSpec>,
    /// What a repair tells its replacements. `None` for a spawn by the application.
    pub join_info: Option<Vec<u8>>,
}

/// How to start one child. What is not given is as it was when the requester started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChildSpec {
    /// The program.
    pub program: Option<OsString>,
    /// The arguments. If not given, none for another program.
    pub args: Option<Vec<OsString>>,
    /// The working directory.
    pub directory: Option<OsString>,
    /// Variables to set on top of the requester's.
    pub env: Vec<(OsString, OsString)>,
    /// The host's name.
    pub host: Option<Arc<str>>,
    /// The rank that a replacement takes over.
    pub takes_rank: Option<usize>,
}

/// The children's identities, in rank order, or why there are none.
pub type SpawnResult = Result<Range<u64>, SpawnFailure>;

/// Why a spawn started no child.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SpawnFailure {
    /// `NoRoom`, `Spawn` or `InvalidArgument`.
    pub kind: ErrorKind,
    /// The cause, for a person.
    pub message: String,
}

/// What the launcher shows of a repair.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairSummary {
    /// Each lost rank, with the process that held it.
    pub lost: Vec<(usize, ProcId)>,
    /// Whether the job went on without them.
    pub shrank: bool,
    /// How many attempts it took.
    pub attempts: u32,
    /// The time in each phase at the reporter, over all attempts.
    pub phases: Vec<(Phase, Duration)>,
}

/// What a process knows when it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootstrapInfo {
    /// Its own identity.
    pub me: ProcId,
    /// The identities of the processes started with it, in rank order.
    pub world: Range<u64>,
    /// The spawn that started it, if one did.
    pub origin: Option<Origin>,
    /// The processes that had ended by then.
    pub dead: RangeSet,
}

/// The part of a [`SpawnOrder`] that its children are told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// See [`SpawnOrder::id`].
    pub id: CommId,
    /// See [`SpawnOrder::parents`].
    pub parents: Group,
    /// See [`SpawnOrder::join_info`].
    pub join_info: Option<Vec<u8>>,
}
