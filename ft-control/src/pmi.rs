//! What the ranks of another MPI ask of the job, whether they speak PMI-1 or PMIx.
//!
//! A node's server answers what it can by itself, and passes the rest to the launcher as a
//! [`Request`]. Joining, finalizing and aborting are the same `FromRank` messages as for our own
//! ranks.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulfm_core::RangeSet;
use ulfm_core::environment::ChildSpec;
use ulfm_core::id::{HostId, ProcId};

/// How many worlds a generation may have. Open MPI keeps a world's number in 16 bits.
pub const MAX_WORLDS: u32 = 0xfff0;

/// An `MPI_COMM_WORLD`. Every node is told of it before any of its processes starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct World {
    /// Counts the generation's worlds from 1.
    pub number: u32,
    /// The identities of its processes, in rank order.
    pub ids: Range<u64>,
    /// The host of each.
    #[serde(with = "crate::compact::placement")]
    pub hosts: Vec<HostId>,
    /// How many of them run each program, which gives each its `MPI_APPNUM`.
    pub app_sizes: Vec<usize>,
    /// See [`SpawnDetails::preput`]. Only a spawned world has it.
    pub preput: Option<Vec<(String, String)>>,
}

/// What the children of a spawn are told.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpawnDetails {
    /// How many children run each command, which gives each its `MPI_APPNUM`.
    pub app_sizes: Vec<usize>,
    /// The first entries of their PMI-1 key-value store.
    pub preput: Vec<(String, String)>,
}

/// A node's number for a request, by which the reply finds its way back.
pub type Call = u64;

/// Numbers a server's requests. Fences are counted apart, so that most nodes give a fence the same number, and the
/// list of its callers stays short.
#[derive(Default)]
pub struct Calls {
    first: Call,
    /// Of the other requests, and of the fences.
    counts: [u64; 2],
}

impl Calls {
    /// Its numbers are all above `first`.
    pub fn above(first: Call) -> Self {
        Self { first, counts: [0; 2] }
    }

    /// A number that no earlier request has had.
    pub fn number(&mut self, request: &Request) -> Call {
        let kind = usize::from(matches!(request, Request::Fence(..)));
        self.counts[kind] += 1;
        self.first + 2 * self.counts[kind] + kind as u64
    }
}

/// From a node's server to the launcher. Each but `Commit` gets one [`Reply`], unless its generation
/// ends first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// The node's members have all entered a fence, and bring this data. `Reply::Fenced` answers.
    Fence(Fence, #[serde(with = "serde_bytes")] Vec<u8>),
    /// A process's addresses, which must outlive its node.
    Commit(ProcId, #[serde(with = "serde_bytes")] Vec<u8>),
    /// Asks for what this process has committed, or will. `Reply::Committed` answers.
    Fetch(ProcId),
    /// Publishes a name.
    Publish(String, Published),
    /// Looks a name up. `Reply::Found` answers.
    LookUp(LookUp),
    /// Removes a name.
    Unpublish(String),
    /// Starts a world. `Reply::Spawned` answers.
    Spawn(Spawn),
    /// `Reply::Done` answers, once the launcher knows of every death and lost node up to now.
    RollCall,
}

/// What tells one kind of fence from the others that are under way.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fence {
    /// What it is for.
    pub kind: FenceKind,
    /// Who takes part.
    pub members: RangeSet,
}

/// The collective calls of PMI and PMIx.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FenceKind {
    /// A barrier, which goes on without the dead.
    Barrier,
    /// Two groups part, which goes on without the dead too.
    Disconnect,
    /// Two groups meet. It fails if a member is dead, since the others may then never come.
    Connect,
    /// The group with this name is made or freed. It fails likewise.
    Group(String),
}

/// The value of a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// Who published it.
    pub by: ProcId,
    /// The value, as the server has encoded it.
    #[serde(with = "serde_bytes")]
    pub value: Vec<u8>,
    /// Whether the first look-up removes it.
    pub is_read_once: bool,
    /// The processes that the value names. The root of a group that connects to another starts by
    /// publishing its members.
    pub members: RangeSet,
}

/// The look-up of a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LookUp {
    /// Who asks.
    pub by: ProcId,
    /// The name.
    pub name: String,
    /// How long to wait for the name to be published.
    pub wait: Duration,
    /// The processes that the name refers to, such as the owner of a port.
    pub owners: RangeSet,
}

/// A call of `MPI_Comm_spawn`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    /// The root of the parents.
    pub by: ProcId,
    /// The children, in rank order.
    pub children: Vec<ChildSpec>,
    /// What they are told.
    pub details: SpawnDetails,
}

/// The launcher's answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The name has been published or removed.
    Done,
    /// Every node has entered the fence.
    Fenced {
        /// The data of all nodes, one after the other.
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
        /// A number that no other fence of the generation has.
        serial: u64,
    },
    /// What the process committed.
    Committed(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The value of the name.
    Found(Published),
    /// The world with this number has started.
    Spawned(u32),
    /// The request has failed.
    Failed(Refusal),
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// Nobody has published the name.
    NotFound,
    /// The name has been published already.
    Exists,
    /// The name was not published in time.
    TimedOut,
    /// A process that the request depends on has ended.
    PeerEnded,
    /// The request is over a limit, or the children could not start. The user has been told why.
    Impossible,
}
