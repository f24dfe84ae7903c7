//! The engine's state for one communicator.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use ulfm_agree::{RangeSet, Tree};

use super::contribution::{Proposal, Purpose, Vote};
use super::incoming::Queues;
use super::recipe::Creation;
use super::revoke::RevokeFlood;
use super::series::Series;
use crate::comm_state::{CommState, Layout};
use crate::group::GroupExt;
use crate::id::{CommId, ProcId};
use crate::nodes::Nodes;

/// What each protocol keeps for one communicator.
pub(super) struct Context {
    pub state: CommState,
    /// The tree of agreement and revoke. It leaves out the dead members, but not those that count
    /// as failed because they freed the communicator: they still vote.
    pub tree: Tree,
    pub flood: RevokeFlood,
    pub queues: Queues,
    /// The agreements of agree, shrink and closing.
    pub votes: Series<Vote, Purpose>,
    /// The agreements of dup, split, create, merge and spawn.
    pub creations: Series<Proposal, Creation>,
    /// Which members share a host, once the first collective has asked.
    pub nodes: Option<Option<Arc<Nodes>>>,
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
            flood: RevokeFlood::default(),
            queues: Queues::default(),
            votes: Series::new(),
            creations: Series::new(),
            nodes: None,
        };
        for id in already_dead.iter() {
            context.mark_dead(ProcId(id));
        }
        context
    }

    /// Records a death, and tells whether it is news about a member.
    pub fn mark_dead(&mut self, process: ProcId) -> bool {
        let Some(member) = self.member_of(process) else { return false };
        self.state.mark_failed(member);
        self.tree.mark_dead(member as u64)
    }

    /// The processes that are these members.
    pub fn processes(&self, members: &RangeSet) -> impl Iterator<Item = ProcId> {
        members.iter().map(|member| self.process(member as usize))
    }

    /// The members that are known here to be dead.
    pub fn dead(&self) -> impl Iterator<Item = ProcId> {
        self.processes(self.tree.dead())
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
