//! Dup, split, create, merge and spawn, each as one agreement.
//!
//! A failure or a revoke interrupts the application's call, but not the agreement. If that still
//! succeeds, the interrupted member makes the communicator after all, to revoke and free it.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use ulfm_agree::{Message, Tally};

use super::Engine;
use super::context::Context;
use super::contribution::Proposal;
use super::transport::Transport;
use super::wire::{Channel, Control};
use crate::backend::{CallResult, Request, RevokeScope, SpawnRequest};
use crate::comm_state::Layout;
use crate::environment::{Notice, SpawnFailure, SpawnOrder, SpawnResult};
use crate::error::{ErrorKind, Result, error, invalid};
use crate::group::{Group, GroupExt};
use crate::id::{CommId, ProcId};
use crate::message::Match;
use crate::point::Operation;

/// An undecided creation that this process has begun.
pub(super) struct Creation {
    pub seq: u64,
    /// The identity of the communicator that it would give this process.
    pub id: CommId,
    pub reply: Option<usize>,
    recipe: Recipe,
    signature: u64,
}

enum Recipe {
    Dup,
    Split { color: Option<u32> },
    Create { group: Group },
    Merge,
    Spawn(SpawnStage),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SpawnStage {
    /// The root waits for every parent to begin, so that no child can reach one too early.
    Gathering,
    /// The root waits for the launcher.
    Ordered,
    Entered,
}

impl Creation {
    pub fn has_entered(&self) -> bool {
        !matches!(self.recipe, Recipe::Spawn(SpawnStage::Gathering | SpawnStage::Ordered))
    }

    pub fn operation(&self) -> Operation {
        self.recipe.operation()
    }
}

impl Recipe {
    fn operation(&self) -> Operation {
        match self {
            Self::Dup => Operation::Dup,
            Self::Split { .. } => Operation::Split,
            Self::Create { .. } => Operation::Create,
            Self::Merge => Operation::Merge,
            Self::Spawn(_) => Operation::Spawn,
        }
    }

    /// The members of the new communicator, if this process is one.
    fn layout(&self, context: &Context, decided: &Proposal) -> Result<Option<Layout>> {
        let Layout { members, .. } = context.layout();
        Ok(match self {
            Self::Dup => Some(context.layout().clone()),
            Self::Split { color } => color.map(|color| {
                let same_color = decided.colors.iter().filter(|entry| entry.1 == color);
                let mut order: Vec<(i64, usize)> =
                    same_color.map(|&(rank, _, key)| (key, rank as usize)).collect();
                order.sort_unstable();
                Layout::intra(members.select(order.into_iter().map(|(_, rank)| rank..rank + 1)))
            }),
            Self::Create { group } => {
                group.rank_of(context.process(context.me())).map(|_| Layout::intra(group.clone()))
            }
            Self::Merge => {
                let order = if decided.high == [true, false] { [1, 0] } else { [0, 1] };
                Some(Layout::intra(
                    members.select(order.map(|side| context.layout().sides()[side].clone())),
                ))
            }
            Self::Spawn(_) => match decided.spawned.clone().expect("the root has contributed") {
                Ok(children) => Some(Layout::inter(members, &Group::from_runs([children]))),
                Err(SpawnFailure { kind, message }) => return Err(error(kind, message)),
            },
        })
    }
}

impl<T: Transport> Engine<T> {
    pub(super) fn post_dup(&mut self, comm: CommId) -> Result<Request> {
        self.post_creation(comm, Recipe::Dup, (), Proposal::default())
    }

    pub(super) fn post_split(
        &mut self,
        comm: CommId,
        color: Option<u32>,
        key: i64,
    ) -> Result<Request> {
        let me = self.contexts.in_use(comm)?.tree.me();
        let colors = color.map(|color| (me, color, key)).into_iter().collect();
        self.post_creation(
            comm,
            Recipe::Split { color },
            (),
            Proposal { colors, ..Proposal::default() },
        )
    }

    pub(super) fn post_create(&mut self, comm: CommId, group: Group) -> Result<Request> {
        self.post_creation(
            comm,
            Recipe::Create { group: group.clone() },
            group,
            Proposal::default(),
        )
    }

    pub(super) fn post_merge(&mut self, comm: CommId, high: bool) -> Result<Request> {
        self.note_merge(comm);
        let mut proposal = Proposal::default();
        proposal.high[self.contexts.in_use(comm)?.side()] = high;
        self.post_creation(comm, Recipe::Merge, (), proposal)
    }

    /// The root follows this with a barrier, and then with [`Self::order_spawn`].
    pub(super) fn post_spawn(&mut self, comm: CommId, root: usize) -> Result<Request> {
        self.excused = None;
        let is_root = self.contexts.in_use(comm)?.me() == root;
        let stage = if is_root { SpawnStage::Gathering } else { SpawnStage::Entered };
        self.post_creation(comm, Recipe::Spawn(stage), root, Proposal::default())
    }

    /// `common` is the arguments that must be the same at every member.
    fn post_creation(
        &mut self,
        comm: CommId,
        recipe: Recipe,
        common: impl Hash,
        proposal: Proposal,
    ) -> Result<Request> {
        self.check_interruption(comm, Channel::Collective, Match::Any)?;
        let seq = self.begin(comm, |context| &mut context.proposals)?;
        let operation = recipe.operation();
        let color = if let Recipe::Split { color } = recipe { color } else { None };
        let id = comm.created(operation, seq, color);
        self.early_frames.insert(id, Vec::new());

        let mut hasher = FxHasher::default();
        (operation, common).hash(&mut hasher);
        let (key, signature) = (self.new_reply(comm, operation), hasher.finish());
        let creation = Creation { seq, id, reply: Some(key), recipe, signature };
        let context = self.contexts.get_mut(comm).expect("it has just begun an agreement");
        if creation.has_entered() {
            context.proposals.enter(
                &context.tree,
                seq,
                Proposal { signature: Some(signature), ..proposal },
            );
        }
        context.creations.push(creation);
        self.drain_proposals(comm);
        Ok(Request(key as u64))
    }

    pub(super) fn order_spawn(&mut self, comm: CommId, request: Request, order: SpawnRequest) {
        let Some(context) = self.contexts.get_mut(comm) else { return };
        let (reply, parents) = (Some(request.0 as usize), context.layout().members.clone());
        let Some(creation) = context.creations.iter_mut().find(|creation| creation.reply == reply)
        else {
            return;
        };
        let id = creation.id;
        match order.children {
            Ok(children) if children.is_empty() => {
                let message = "a spawn needs at least one child".to_owned();
                self.handle_spawned(
                    id,
                    Err(SpawnFailure { kind: ErrorKind::InvalidArgument, message }),
                );
            }
            Ok(children) => {
                creation.recipe = Recipe::Spawn(SpawnStage::Ordered);
                self.report_told();
                self.environment.notify(Notice::Spawn(SpawnOrder {
                    id,
                    parents,
                    children,
                    join_info: order.join_info,
                }));
            }
            Err(cause) => self.handle_spawned(id, Err(cause)),
        }
    }

    /// Fails the spawns whose root stopped waiting before it asked the launcher, or after a death.
    /// The launcher's answer cannot save those, and their children hold slots that a repair needs.
    pub(super) fn cancel_doomed_spawns(&mut self, comm: CommId) {
        let Some(context) = self.contexts.get(comm) else { return };
        let is_doomed = |creation: &&Creation| match creation.recipe {
            Recipe::Spawn(SpawnStage::Gathering) => true,
            Recipe::Spawn(SpawnStage::Ordered) => !context.tree.dead().is_empty(),
            _ => false,
        };
        let abandoned = context.creations.iter().filter(|creation| creation.reply.is_none());
        let doomed: Vec<CommId> = abandoned.filter(is_doomed).map(|creation| creation.id).collect();
        for id in doomed {
            // It was interrupted by a death, which the decision will name, or by a revoke.
            let message = "the communicator is revoked".to_owned();
            self.handle_spawned(id, Err(SpawnFailure { kind: ErrorKind::Revoked, message }));
        }
    }

    /// Contributes the result of the spawn `id`, whose root this process is.
    pub(super) fn handle_spawned(&mut self, id: CommId, result: SpawnResult) {
        let found = self.contexts.iter_mut().find_map(|context| {
            let at = context.creations.iter().position(|creation| creation.id == id)?;
            Some((context, at))
        });
        let Some((context, at)) = found else { return };
        let creation = &mut context.creations[at];
        creation.recipe = Recipe::Spawn(SpawnStage::Entered);
        let proposal = Proposal {
            signature: Some(creation.signature),
            spawned: Some(result),
            ..Proposal::default()
        };
        context.proposals.enter(&context.tree, creation.seq, proposal);
        let comm = context.id();
        self.drain_proposals(comm);
        self.drain_votes(comm);
    }

    pub(super) fn handle_proposal(
        &mut self,
        from: ProcId,
        comm: CommId,
        message: Message<Proposal>,
    ) {
        if let Some((context, sender)) = self.addressee(from, comm, &message) {
            context.proposals.handle_message(&context.tree, sender, message);
            self.drain_proposals(comm);
        }
    }

    pub(super) fn drain_proposals(&mut self, comm: CommId) {
        while let Some((seq, tally)) =
            self.next_decision(comm, |context| &mut context.proposals, Control::Proposal)
        {
            self.creation_decided(comm, seq, &tally);
        }
    }

    fn creation_decided(&mut self, comm: CommId, seq: u64, tally: &Tally<Proposal>) {
        let dead = self.dead_in(comm, tally);
        let context = self.contexts.get_mut(comm).expect("it has just decided");
        let at = context.creations.iter().position(|creation| creation.seq == seq);
        let creation = context.creations.remove(at.expect("a decision needs every proposal"));
        let (id, operation) = (creation.id, creation.operation());
        let doomed = context.revoked() == Some(RevokeScope::WithDerived);

        let layout = match (tally.dead.iter().next(), tally.value.signature) {
            (Some(member), _) => Err(context.failure_of(member as usize)),
            (None, None) => Err(invalid(format_args!(
                "other ranks made a different call than this {operation}, or gave it other arguments"
            ))),
            (None, Some(_)) => creation.recipe.layout(context, &tally.value),
        };
        let info =
            layout.map(|layout| layout.map(|layout| self.add_context(id, layout, Some(comm))));
        self.stop_expecting(id);
        if doomed {
            self.revoke(id, RevokeScope::WithDerived);
        }
        if operation == Operation::Spawn && info.is_err() {
            // It fails at every survivor, even if a parent adopted the children and then died.
            self.environment.notify(Notice::Discard(id));
        }
        self.answer(creation.reply, operation, info.map(CallResult::Comm), dead.clone());
        self.handle_deaths(dead);
    }
}
