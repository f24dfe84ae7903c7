//! The engine's state for one communicator.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use ulfm_agree::{Agreements, RangeSet, Rank, Tree};

use super::contribution::{Proposal, Vote};
use super::creation::Creation;
use super::matching::Matcher;
use super::receive::Body;
use super::voting::Voting;
use super::wakes::Parked;
use super::wire::Channel;
use crate::comm_state::{CommState, Layout};
use crate::group::GroupExt;
use crate::id::{CommId, ProcId};
use crate::nodes::Nodes;

pub(super) struct Context {
    state: CommState,
    pub tree: Tree,
    /// The neighbours that are known to have, or to be about to get, the revoke.
    pub revoke_shared_with: Vec<Rank>,

    matchers: [Matcher<Body>; 2],
    pub probes: Vec<Parked>,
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
        let mut already_dead = layout.members.identities();
        already_dead.intersect_with(dead);
        let mut context = Self {
            tree: Tree::new(member as u64, layout.members.size() as u64, arity),
            state: CommState::new(id, layout, member, origin),
            revoke_shared_with: Vec::new(),
            matchers: Default::default(),
            probes: Vec::new(),
            nodes: None,
            votes: Agreements::default(),
            votings: Vec::new(),
            proposals: Agreements::default(),
            creations: Vec::new(),
        };
        for id in already_dead.iter() {
            context.mark_dead(ProcId(id));
        }
        context
    }

    #[inline]
    pub fn matcher(&mut self, channel: Channel) -> &mut Matcher<Body> {
        &mut self.matchers[channel as usize]
    }

    /// Records a death, and tells whether it is news about a member.
    pub fn mark_dead(&mut self, process: ProcId) -> bool {
        let Some(member) = self.layout().members.rank_of(process) else { return false };
        self.mark_failed(member);
        self.tree.mark_dead(member as u64)
    }
}

impl Deref for Context {
    type Target = CommState;

    #[inline]
    fn deref(&self) -> &CommState {
        &self.state
    }
}

impl DerefMut for Context {
    #[inline]
    fn deref_mut(&mut self) -> &mut CommState {
        &mut self.state
    }
}
