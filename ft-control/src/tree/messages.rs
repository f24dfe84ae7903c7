//! What a parent and its child say to each other.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulfm_core::RangeSet;
use ulfm_core::id::HostId;
use ulfm_respawn::hostlist::HostEntry;

use crate::event::LossCause;
use crate::protocol::{Address, Machine, Order, Report};

/// One leader's time in office. The launcher's is the default. Of two candidates with the same number,
/// the earlier host's is the higher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    /// One more than the highest that the candidate has seen.
    pub number: u32,
    /// The candidate's host.
    pub host: Reverse<HostId>,
}

/// What a new leader needs of the job. Every relay keeps the latest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Its leader's term, and its place in that leader's log.
    pub version: (Term, u64),
    /// The hosts that are known to be lost.
    pub lost: RangeSet,
    /// The rest, which only a leader reads.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// How a parent gets a link to a child.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    /// It starts the host's relay, and uses its standard input and output.
    Start(HostEntry),
    /// It connects to a relay that runs.
    Dial(Address),
}

/// The first message on a link. A child that takes the new parent answers with [`Up::Adopted`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adoption {
    /// The root's term.
    pub term: Term,
    /// Counts the adoptions that the root has ordered, so that a late one cannot undo a later.
    pub epoch: u64,
    /// The child.
    pub host: HostId,
    /// The epoch in which the child's relay was started. It tells that relay from any earlier one.
    pub started: u64,
    /// Whether the parent is the root, which never takes a child back.
    pub is_by_root: bool,
    /// The version of the root's snapshot, if it has one.
    pub snapshot: Option<(Term, u64)>,
}

/// From a parent to its child.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Down {
    /// See [`Adoption`].
    Adopt(Adoption),
    /// The child may act on orders until this time of its own clock.
    Grant(Duration),
    /// Something from the root.
    Routed(Routed),
}

impl Down {
    /// Whether it goes to a whole subtree.
    pub fn is_for_all(&self) -> bool {
        matches!(self, Self::Routed(Routed { spreads: true, .. }))
    }
}

/// A message on its way from the root.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routed {
    /// The hosts that it has yet to pass, the last of them first.
    pub(super) path: Vec<HostId>,
    /// Whether it is also for all hosts below the end of the path.
    pub(super) spreads: bool,
    pub(super) body: Arc<Body>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Body {
    /// Adopt this child, unless that is under way or done.
    Attach(Adoption, Reach),
    /// A link on the way has been replaced, so send again the reports that are not stable.
    Resend,
    /// An entry of the root's log, with its number. A host skips those that it has had.
    Entry(u64, Entry),
    /// The root's heartbeat, which a host acknowledges in its [`Status`].
    Round {
        number: u64,
        /// Every live host has acknowledged this round, so the root has what they sent before it.
        stable: u64,
        /// Whether a host that sees it promises to follow no other leader for a while.
        is_binding: bool,
    },
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Entry {
    /// For the daemon. The relay fills in what its settings say of the host.
    Order(Order),
    /// Close the link to the child of this epoch.
    Drop(HostId, u64),
    /// The job has evicted the host, so end the daemon.
    Dismiss,
    Snapshot(Snapshot),
    /// Whether the job is suspended, and no timeout runs.
    Suspended(bool),
    /// The job is over.
    End,
}

/// From a child to its parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Up {
    /// The child has taken this parent.
    Adopted,
    /// The child's heartbeat.
    Status(Status),
    /// Something for the root.
    Item(Item),
}

/// The state of a subtree, combined on the way up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// So many hosts have seen this round, or a later one.
    pub(super) hosts: usize,
    pub(super) round: u64,
    /// The child's clock, from which its next grant counts.
    pub(super) sent_at: Duration,
}

/// A host's message to the root, which takes those of one host in order and once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub(super) host: HostId,
    /// See [`Adoption::started`].
    pub(super) started: u64,
    pub(super) number: u64,
    pub(super) news: Arc<News>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum News {
    /// The first in each term, with the host's snapshot if that is later than the root's.
    Hello(Hello, Option<Snapshot>),
    Report(Report),
    Lost(Loss),
    /// Whether a scheduler is suspending the host. It does the same to all.
    Pausing(bool),
    /// The host's daemon has ended, and so have its ranks.
    Gone(LossCause),
    /// The host refuses its adoption, since it has joined a higher term. This alone has no number.
    HigherTerm,
}

/// A child that could not be reached, or no longer can.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Loss {
    pub host: HostId,
    pub epoch: u64,
    pub cause: LossCause,
}

/// Where a relay is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// Its machine.
    pub machine: Machine,
    /// The port on which a new parent can connect.
    pub port: u16,
}
