//! What one dup, split, create, merge or spawn is to make.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;

use super::contribution::Proposal;
use crate::comm_state::{CommState, Layout};
use crate::error::{Result, error, invalid};
use crate::group::{Group, GroupExt};
use crate::id::CommId;
use crate::launcher::{SpawnFailure, SpawnResult};
use crate::point::Operation;

/// A call that makes a communicator, with this member's arguments.
pub(super) enum Recipe {
    Dup,
    Split { color: Option<u32>, key: i64 },
    Create { group: Group },
    Merge { high: bool },
    Spawn { root: usize },
}

/// Whether this process has contributed. Only the root of a spawn does not at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The root waits for every parent to begin, so that no child can reach one too early.
    Gathering,
    /// The root waits for the launcher's answer.
    Ordered,
    Entered,
}

/// An undecided creation.
pub(super) struct Creation {
    /// The identity of the communicator that the creation would give this process.
    pub id: CommId,
    pub recipe: Recipe,
    pub stage: Stage,
}

impl Creation {
    /// The creation numbered `seq` on the communicator of `state`.
    pub fn new(recipe: Recipe, seq: u64, state: &CommState) -> Self {
        let color = if let Recipe::Split { color, .. } = recipe { color } else { None };
        let stage = match recipe {
            Recipe::Spawn { root } if root == state.me() => Stage::Gathering,
            _ => Stage::Entered,
        };
        Self { id: state.id().created(recipe.operation(), seq, color), recipe, stage }
    }

    /// This member's contribution. The root of a spawn adds the launcher's answer.
    pub fn proposal(&self, state: &CommState, spawned: Option<SpawnResult>) -> Proposal {
        let signature = Some(self.recipe.signature());
        let mut proposal = Proposal { signature, spawned, ..Proposal::default() };
        match self.recipe {
            Recipe::Split { color: Some(color), key } => {
                proposal.colors.push((state.me() as u64, color, key));
            }
            Recipe::Merge { high } => proposal.high[state.side()] = high,
            _ => {}
        }
        proposal
    }

    /// The members of the new communicator, if this process is one, when nobody has died.
    pub fn layout(&self, state: &CommState, decided: &Proposal) -> Result<Option<Layout>> {
        if decided.signature.is_none() {
            let operation = self.recipe.operation();
            return Err(invalid(format_args!(
                "other ranks made a different call than this {operation}, or gave it other arguments"
            )));
        }
        let layout = state.layout();
        Ok(match &self.recipe {
            Recipe::Dup => Some(layout.clone()),
            Recipe::Split { color, .. } => color.map(|color| {
                let same_color = decided.colors.iter().filter(|entry| entry.1 == color);
                let mut order: Vec<(i64, usize)> =
                    same_color.map(|&(rank, _, key)| (key, rank as usize)).collect();
                order.sort_unstable();
                let ranks = order.into_iter().map(|(_, rank)| rank..rank + 1);
                Layout::intra(layout.members.select(ranks))
            }),
            Recipe::Create { group } => {
                group.rank_of(state.process(state.me())).map(|_| Layout::intra(group.clone()))
            }
            Recipe::Merge { .. } => {
                let mut sides = layout.sides();
                if decided.high == [true, false] {
                    sides.reverse();
                }
                Some(Layout::intra(layout.members.select(sides)))
            }
            Recipe::Spawn { .. } => match decided.spawned.clone().expect("the root contributed") {
                Ok(children) => Some(Layout::inter(&layout.members, &Group::from_runs([children]))),
                Err(SpawnFailure { kind, message }) => return Err(error(kind, message)),
            },
        })
    }
}

impl Recipe {
    pub fn operation(&self) -> Operation {
        match self {
            Self::Dup => Operation::Dup,
            Self::Split { .. } => Operation::Split,
            Self::Create { .. } => Operation::Create,
            Self::Merge { .. } => Operation::Merge,
            Self::Spawn { .. } => Operation::Spawn,
        }
    }

    /// A digest of the call, and of the arguments that must be the same at every member.
    fn signature(&self) -> u64 {
        let mut hasher = FxHasher::default();
        self.operation().hash(&mut hasher);
        match self {
            Self::Create { group } => group.hash(&mut hasher),
            Self::Spawn { root } => root.hash(&mut hasher),
            Self::Dup | Self::Split { .. } | Self::Merge { .. } => {}
        }
        hasher.finish()
    }
}
