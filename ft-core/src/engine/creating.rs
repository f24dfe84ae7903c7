//! Dup, split, create, merge and spawn, each as one agreement.
//!
//! A failure or a revoke interrupts the application's call, but not the agreement. If that still
//! succeeds, the interrupted member makes the communicator after all, to revoke and free it.

use super::common::Common;
use super::context::Context;
use super::creation::{Creation, Recipe, Stage};
use super::replies::Replies;
use super::series::{Decision, Undecided};
use super::transport::Transport;
use super::wire::Control;
use crate::backend::{CallResult, RevokeScope, SpawnRequest};
use crate::error::{ErrorKind, Result};
use crate::id::CommId;
use crate::launcher::{Notice, SpawnFailure, SpawnOrder, SpawnResult};
use crate::point::Operation;

/// Runs the `creations` of every communicator.
#[derive(Default)]
pub(super) struct Creating {
    /// How many creations are undecided, on all communicators together.
    undecided: usize,
}

impl Creating {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.undecided == 0
    }

    /// Begins the next creation on `comm`, and gives the key of its reply.
    pub fn begin<T>(
        &mut self,
        comm: CommId,
        recipe: Recipe,
        replies: &mut Replies,
        common: &mut Common<T>,
    ) -> Result<usize> {
        let Context { state, tree, creations, .. } = common.comms.in_use(comm)?;
        let seq = creations.begin()?;
        self.undecided += 1;
        let mut creation = Creation::new(recipe, seq, state);
        let (id, key) = (creation.id(), replies.add(comm, creation.operation()));
        if creation.has_entered() {
            creations.protocol.enter(tree, seq, creation.enter(state, None));
        }
        creations.add(seq, creation, Some(key));
        common.comms.expect(id);
        Ok(key)
    }

    /// Takes the creations on `comm` up to their next decision.
    pub fn poll_decision(
        &mut self,
        comm: CommId,
        replies: &mut Replies,
        common: &mut Common<impl Transport>,
    ) -> Option<Decision> {
        let context = common.comms.get_mut(comm)?;
        let (Undecided { purpose: creation, reply, .. }, tally) = context.creations.poll_decision(
            Control::Proposal,
            &context.state,
            &mut common.peers,
        )?;
        self.undecided -= 1;
        let (id, operation) = (creation.id(), creation.operation());
        let dead: Vec<_> = context.processes(&tally.dead).collect();
        let revoke = (context.revoked() == Some(RevokeScope::WithDerived)).then_some(id);

        let layout = match tally.dead.iter().next() {
            Some(member) => Err(context.failure_of(member as usize)),
            None => creation.layout(context, &tally.value),
        };
        let outcome = match layout {
            Ok(Some(layout)) => {
                Ok(Some(common.comms.add(id, layout, Some(comm), &mut common.peers)))
            }
            Ok(None) => Ok(None),
            Err(error) => Err(error),
        };
        common.comms.stop_expecting(id, &mut common.peers);
        if operation == Operation::Spawn && outcome.is_err() {
            // The spawn fails at every survivor, even if a parent adopted the children and died.
            common.reports.environment().notify(Notice::Discard(id));
        }
        replies.reveal(reply, &dead);
        let unwanted = replies.answer(reply, operation, outcome.map(CallResult::Comm), common);
        Some(Decision { revoke, unwanted, dead, ..Decision::default() })
    }

    /// Drops the undecided creations of a communicator that is being forgotten.
    pub fn forget(&mut self, context: &Context, common: &mut Common<impl Transport>) {
        self.undecided -= context.creations.undecided().len();
        for creation in context.creations.undecided() {
            common.comms.stop_expecting(creation.purpose.id(), &mut common.peers);
        }
    }
}

/// The root of the spawn with this reply asks the launcher for the children. If the request is
/// invalid, this gives the spawn and the failure to contribute in place of an answer.
pub(super) fn order_spawn<T>(
    comm: CommId,
    reply: usize,
    SpawnRequest { children, join_info }: SpawnRequest,
    common: &mut Common<T>,
) -> Option<(CommId, SpawnFailure)> {
    let Context { state, creations, .. } = common.comms.get_mut(comm)?;
    let creation = &mut creations.find(|it| it.reply == Some(reply))?.purpose;
    let id = creation.id();
    match children {
        Err(failure) => Some((id, failure)),
        Ok(children) if children.is_empty() => {
            let message = "a spawn needs at least one child".to_owned();
            Some((id, SpawnFailure { kind: ErrorKind::InvalidArgument, message }))
        }
        Ok(children) => {
            creation.mark_ordered();
            let order =
                SpawnOrder { id, parents: state.layout().members.clone(), children, join_info };
            common.reports.report_observed();
            common.reports.environment().notify(Notice::Spawn(order));
            None
        }
    }
}

/// The root of the spawn `id` contributes its result. Gives the communicator of the parents.
pub(super) fn enter_spawn<T>(
    id: CommId,
    result: SpawnResult,
    common: &mut Common<T>,
) -> Option<CommId> {
    for Context { state, tree, creations, .. } in common.comms.iter_mut() {
        if let Some(spawn) = creations.find(|it| it.purpose.id() == id) {
            let (seq, proposal) = (spawn.seq, spawn.purpose.enter(state, Some(result)));
            creations.protocol.enter(tree, seq, proposal);
            return Some(state.id());
        }
    }
    None
}

/// The spawns whose root stopped waiting before it asked the launcher, or after a death. The
/// launcher's answer cannot save those, and their children hold slots that a repair needs.
pub(super) fn doomed_spawns(context: &Context) -> Vec<CommId> {
    let abandoned = context.creations.undecided().iter().filter(|it| it.reply.is_none());
    let doomed = abandoned.filter(|it| match it.purpose.stage() {
        Stage::Gathering => true,
        Stage::Ordered => !context.tree.dead().is_empty(),
        Stage::Entered => false,
    });
    doomed.map(|it| it.purpose.id()).collect()
}
