//! Dup, split, create, merge and spawn, each as one agreement.
//!
//! A failure or a revoke interrupts the application's call, but not the agreement. If that still
//! succeeds, the interrupted member makes the communicator after all, to revoke and free it.

use super::common::Common;
use super::context::Context;
use super::recipe::{Creation, Recipe, Stage};
use super::series::{Decision, Undecided};
use super::transport::Transport;
use super::wire::Control;
use crate::backend::{CallResult, RevokeScope, SpawnRequest};
use crate::error::{ErrorKind, Result};
use crate::id::CommId;
use crate::launcher::{Notice, SpawnFailure, SpawnOrder, SpawnResult};
use crate::point::Operation;

/// Begins the next creation on `comm`.
pub(super) fn begin(
    comm: CommId,
    recipe: Recipe,
    reply: usize,
    common: &mut Common<impl Transport>,
) -> Result<()> {
    let Context { state, tree, creations, .. } = common.comms.in_use(comm)?;
    let seq = creations.begin()?;
    common.undecided += 1;
    let creation = Creation::new(recipe, seq, state);
    if creation.stage == Stage::Entered {
        creations.protocol.enter(tree, seq, creation.proposal(state, None));
    }
    let id = creation.id;
    creations.add(seq, creation, Some(reply));
    common.expect_comm(id);
    Ok(())
}

/// Takes the creations on `comm` up to their next decision.
pub(super) fn poll_decision(comm: CommId, common: &mut Common<impl Transport>) -> Option<Decision> {
    let context = common.comms.get_mut(comm)?;
    let (Undecided { purpose: creation, reply, .. }, tally) =
        context.creations.poll_decision(Control::Proposal, &context.state, &mut common.peers)?;
    common.undecided -= 1;
    let (id, operation) = (creation.id, creation.recipe.operation());
    let dead = context.processes(&tally.dead).collect();
    let revoke = (context.revoked() == Some(RevokeScope::WithDerived)).then_some(id);

    let layout = match tally.dead.iter().next() {
        Some(member) => Err(context.failure_of(member as usize)),
        None => creation.layout(context, &tally.value),
    };
    let made = match layout {
        Ok(Some(layout)) => Ok(Some(common.add_comm(id, layout, Some(comm)))),
        other => other.map(|_| None),
    };
    common.stop_expecting(id);
    if operation == Operation::Spawn && made.is_err() {
        // The spawn fails at every survivor, even if a parent adopted the children and died.
        common.reports.environment().notify(Notice::Discard(id));
    }
    let outcome = Some((operation, made.map(CallResult::Comm)));
    Some(Decision { reply, outcome, revoke, dead, reveals_dead: true, ..Decision::default() })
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
    let id = creation.id;
    match children {
        Err(failure) => Some((id, failure)),
        Ok(children) if children.is_empty() => {
            let message = "a spawn needs at least one child".to_owned();
            Some((id, SpawnFailure { kind: ErrorKind::InvalidArgument, message }))
        }
        Ok(children) => {
            creation.stage = Stage::Ordered;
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
        if let Some(spawn) = creations.find(|it| it.purpose.id == id) {
            spawn.purpose.stage = Stage::Entered;
            let (seq, proposal) = (spawn.seq, spawn.purpose.proposal(state, Some(result)));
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
    let doomed = abandoned.filter(|it| match it.purpose.stage {
        Stage::Gathering => true,
        Stage::Ordered => !context.tree.dead().is_empty(),
        Stage::Entered => false,
    });
    doomed.map(|it| it.purpose.id).collect()
}
