//! The backend's state for one communicator.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ulfm_core::backend::{CommInfo, RevokeScope};
use ulfm_core::engine::matching::Matcher;
use ulfm_core::engine::wire::Channel;
use ulfm_core::error::error;
use ulfm_core::group::GroupExt;
use ulfm_core::id::CommId;
use ulfm_core::message::Match;
use ulfm_core::nodes::Nodes;
use ulfm_core::{ErrorKind, Group, RangeSet, Result};

use super::messages::Body;
use super::votes::{Ballot, Vote};
use crate::mpi::{Handle, Transfer};

pub type Contexts = FxHashMap<CommId, Box<Context>>;

/// The context of a communicator that the application still holds.
#[inline]
pub fn in_use(contexts: &mut Contexts, comm: CommId) -> Result<&mut Context> {
    match contexts.get_mut(&comm) {
        Some(context) if !context.is_freed => Ok(context),
        _ => Err(error(ErrorKind::Finalized, "this process has finalized")),
    }
}

/// The members of a communicator. A *member* number is a rank to Open MPI. It counts through both
/// groups of an intercommunicator, the parents' first.
#[derive(Clone, Debug)]
pub struct Layout {
    pub members: Group,
    /// Where the second group of an intercommunicator starts.
    pub boundary: Option<usize>,
}

impl Layout {
    pub fn intra(members: Group) -> Self {
        Self { members, boundary: None }
    }

    /// The members of the first and of the second group.
    pub fn sides(&self) -> [Range<usize>; 2] {
        let boundary = self.boundary.unwrap_or(self.members.size());
        [0..boundary, boundary..self.members.size()]
    }

    /// The layout of these members, in this order.
    pub fn of(&self, members: &[usize]) -> Self {
        let first_side = |boundary| members.iter().filter(|&&member| member < boundary).count();
        Self {
            members: self.members.select(members.iter().map(|&member| member..member + 1)),
            boundary: self.boundary.map(first_side),
        }
    }
}

pub struct Context {
    pub id: CommId,
    pub handle: Handle,
    pub layout: Layout,
    pub me: usize,
    /// Which group this process is in.
    pub side: usize,
    /// The members that sends and receives name, from rank 0.
    pub peers: Range<usize>,
    /// The nearest remembered communicator that this one was derived from.
    pub origin: Option<CommId>,
    /// The application has let go of it, but other members may still need its votes.
    pub is_freed: bool,

    /// The dead, in Open MPI's order.
    pub dead: Vec<usize>,
    /// The dead, and those that had freed the communicator when the rest agreed on it.
    pub failed: Vec<usize>,
    failed_set: RangeSet,
    /// How many of `failed` are acknowledged.
    pub acknowledged: usize,
    pub revoked: Option<RevokeScope>,
    /// A second communicator of the same members, whose revoke means [`RevokeScope::WithDerived`].
    pub revoke_proxy: Option<Handle>,

    /// The receive that takes every frame.
    pub intake: Transfer,
    pub matchers: [Matcher<Body>; 2],
    /// Whether a probe has found nothing since the last frame came.
    pub is_probed: bool,
    pub bodies_sent: u32,
    pub collectives_begun: u32,
    pub nodes: Option<Arc<Nodes>>,

    /// The calls that wait for a vote. The first is the one being voted on.
    pub ballots: VecDeque<Ballot>,
    pub vote: Option<Vote>,
    pub votes_held: u64,
}

impl Context {
    pub fn new(id: CommId, handle: Handle, layout: Layout, me: usize) -> Self {
        let sides = layout.sides();
        let side = usize::from(sides[1].contains(&me));
        Self {
            id,
            handle,
            me,
            side,
            peers: sides[if layout.boundary.is_some() { 1 - side } else { 0 }].clone(),
            layout,
            origin: None,
            is_freed: false,
            dead: Vec::new(),
            failed: Vec::new(),
            failed_set: RangeSet::new(),
            acknowledged: 0,
            revoked: None,
            revoke_proxy: None,
            intake: Transfer::default(),
            matchers: Default::default(),
            is_probed: false,
            bodies_sent: 0,
            collectives_begun: 0,
            nodes: None,
            ballots: VecDeque::new(),
            vote: None,
            votes_held: 0,
        }
    }

    pub fn info(&self) -> CommInfo {
        let (Layout { members, boundary }, own) = (&self.layout, &self.layout.sides()[self.side]);
        CommInfo {
            id: self.id,
            local: members.select([own.clone()]),
            remote: boundary.map(|_| members.select([self.peers.clone()])),
            rank: self.me - own.start,
        }
    }

    pub fn size(&self) -> usize {
        self.layout.members.size()
    }

    /// The member that a rank names. Collectives use member numbers throughout.
    #[inline]
    pub fn member(&self, channel: Channel, rank: usize) -> usize {
        rank + if channel == Channel::User { self.peers.start } else { 0 }
    }

    #[inline]
    pub fn source(&self, channel: Channel, from: Match<usize>) -> Match<usize> {
        if let Match::Exactly(rank) = from { self.member(channel, rank).into() } else { from }
    }

    /// The rank by which the application names `member`, if it can.
    #[inline]
    pub fn rank(&self, member: usize) -> Option<usize> {
        member.checked_sub(self.peers.start).filter(|&rank| rank < self.peers.len())
    }

    #[inline]
    pub fn has_failed(&self, member: usize) -> bool {
        !self.failed.is_empty() && self.failed_set.contains(member as u64)
    }

    pub fn mark_failed(&mut self, member: usize) {
        if self.failed_set.insert(member as u64) {
            self.failed.push(member);
        }
    }

    /// How many of `dead`, from the first, are not to make an agreement raise.
    pub fn dead_acknowledged(&self) -> usize {
        let known = &self.failed[..self.acknowledged];
        if self.is_freed {
            return usize::MAX;
        }
        self.dead.iter().take_while(|member| known.contains(member)).count()
    }

    pub fn failed_group(&self) -> Group {
        self.layout.of(&self.failed).members
    }

    #[inline]
    pub fn is_healthy(&self) -> bool {
        self.revoked.is_none() && self.failed.is_empty()
    }

    /// Whether anything waits for a frame.
    pub fn is_listening(&self) -> bool {
        self.is_probed || self.matchers.iter().any(Matcher::has_receives)
    }
}
