//! The engine's state for one communicator.

use std::ops::Range;
use std::sync::Arc;

use ulfm_agree::{Agreements, RangeSet, Rank, Tree};

use super::ballot::{Proposal, Vote};
use super::creation::Creation;
use super::matching::Matcher;
use super::receive::Body;
use super::voting::Voting;
use super::wakes::Parked;
use super::wire::Channel;
use crate::backend::{CommInfo, RevokeScope};
use crate::group::{Group, GroupExt};
use crate::id::{CommId, ProcId};
use crate::message::Match;
use crate::nodes::Nodes;

/// The members of a communicator. A *member* number counts through both groups of an
/// intercommunicator, the parents' first, and equals the rank on any other.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub members: Group,
    /// Where the second group of an intercommunicator starts.
    pub boundary: Option<usize>,
}

impl Layout {
    pub fn intra(members: Group) -> Self {
        Self { members, boundary: None }
    }

    pub fn inter(parents: &Group, children: Range<u64>) -> Self {
        Self {
            members: parents.union(&Group::from_runs([children])),
            boundary: Some(parents.size()),
        }
    }

    /// The members of the first or the second group.
    pub fn side(&self, side: usize) -> Range<usize> {
        let (size, boundary) = (self.members.size(), self.boundary.unwrap_or(self.members.size()));
        if side == 0 { 0..boundary } else { boundary..size }
    }
}

/// How far a communicator is from being forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    InUse,
    /// The application has let go of it, but other members may still need answers.
    Freed,
}

pub(super) struct Context {
    pub id: CommId,
    pub layout: Layout,
    /// Which group this process is in.
    pub side: usize,
    /// The members that sends and receives name, from rank 0.
    pub peers: Range<usize>,
    /// The nearest remembered communicator that this one was derived from.
    pub origin: Option<CommId>,
    pub life: Life,

    pub tree: Tree,
    /// The dead and the absent, in the order in which they became known.
    pub failed: Vec<u32>,
    /// The failed members that live, but had freed the communicator when the rest agreed on it.
    pub absent: RangeSet,
    /// How many of `failed` are acknowledged.
    pub acknowledged: usize,
    pub revoked: Option<RevokeScope>,
    /// The neighbours that are known to have, or to be about to get, the revoke.
    pub revoke_shared_with: Vec<Rank>,

    matchers: [Matcher<Body>; 2],
    pub probes: Vec<Parked>,
    pub collectives_begun: u32,
    /// Who shares a host, once the first collective has asked.
    pub nodes: Option<Option<Arc<Nodes>>>,

    pub votes: Agreements<Vote>,
    pub votings: Vec<Voting>,
    pub proposals: Agreements<Proposal>,
    pub creations: Vec<Creation>,
}

impl Context {
    pub fn new(
        id: CommId,
        layout: Layout,
        me: ProcId,
        origin: Option<CommId>,
        dead: &RangeSet,
        arity: u64,
    ) -> Self {
        let member = layout.members.rank_of(me).expect("a process is in its own communicators");
        let side = usize::from(!layout.side(0).contains(&member));
        let mut context = Self {
            id,
            side,
            peers: layout.side(if layout.boundary.is_some() { 1 - side } else { 0 }),
            origin,
            life: Life::InUse,
            tree: Tree::new(member as u64, layout.members.size() as u64, arity),
            layout,
            failed: Vec::new(),
            absent: RangeSet::new(),
            acknowledged: 0,
            revoked: None,
            revoke_shared_with: Vec::new(),
            matchers: Default::default(),
            probes: Vec::new(),
            collectives_begun: 0,
            nodes: None,
            votes: Agreements::default(),
            votings: Vec::new(),
            proposals: Agreements::default(),
            creations: Vec::new(),
        };
        let mut already_dead = context.layout.members.identities();
        already_dead.intersect_with(dead);
        for id in already_dead.iter() {
            context.mark_dead(ProcId(id));
        }
        context
    }

    pub fn info(&self) -> CommInfo {
        let Layout { members, boundary } = &self.layout;
        let own = self.layout.side(self.side);
        let rank = self.me() - own.start;
        let (local, remote) = match boundary {
            Some(_) => (members.select([own]), Some(members.select([self.peers.clone()]))),
            None => (members.clone(), None),
        };
        CommInfo { id: self.id, local, remote, rank }
    }

    /// This process's member number.
    pub fn me(&self) -> usize {
        self.tree.me() as usize
    }

    #[inline]
    pub fn process(&self, member: usize) -> ProcId {
        self.layout.members.member(member)
    }

    /// The member that a rank names. Collectives use member numbers throughout.
    #[inline]
    pub fn member(&self, channel: Channel, rank: usize) -> usize {
        if channel == Channel::User { self.peers.start + rank } else { rank }
    }

    #[inline]
    pub fn members(&self, channel: Channel, source: Match<usize>) -> Match<usize> {
        match source {
            Match::Any => Match::Any,
            Match::Exactly(rank) => Match::Exactly(self.member(channel, rank)),
        }
    }

    /// The rank by which the application names `member`, if it can.
    #[inline]
    pub fn rank(&self, member: usize) -> Option<usize> {
        self.peers.contains(&member).then(|| member - self.peers.start)
    }

    #[inline]
    pub fn matcher(&mut self, channel: Channel) -> &mut Matcher<Body> {
        &mut self.matchers[channel as usize]
    }

    #[inline]
    pub fn has_failed(&self, member: usize) -> bool {
        !self.failed.is_empty()
            && (self.tree.dead().contains(member as u64) || self.absent.contains(member as u64))
    }

    /// Records a death, and tells whether it is news about a member.
    pub fn mark_dead(&mut self, process: ProcId) -> bool {
        let Some(member) = self.layout.members.rank_of(process) else { return false };
        if !self.has_failed(member) {
            self.failed.push(member as u32);
        }
        self.tree.mark_dead(member as u64)
    }

    pub fn mark_absent(&mut self, member: usize) {
        if !self.has_failed(member) {
            self.failed.push(member as u32);
            self.absent.insert(member as u64);
        }
    }
}
