//! What members contribute to the two series of agreements that each communicator runs.

use serde::{Deserialize, Serialize};
use ulfm_agree::{Contribution, RangeSet, Rank};

use crate::launcher::SpawnResult;

/// What a member casts a [`Vote`] for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Agree {
        flag: u32,
    },
    Shrink,
    /// The first agreement on the result of a shrink.
    Confirm,
    /// The member has freed the communicator.
    Close,
}

/// A contribution to an agree, a shrink or a closing. These share one series, so that a member who
/// has moved on to another of them still answers those who have not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Vote {
    /// The union of [`Self::AGREE`], [`Self::SHRINK`] and [`Self::CLOSE`] over the contributors.
    pub calls: u8,
    /// The AND of the flags: the first group's in the low half, and the second's in the high.
    pub flags: u64,
    /// The failures that all have acknowledged. `None`, which is not the empty set, if all
    /// the contributors are closing.
    pub acknowledged: Option<RangeSet>,
    /// The live members that have freed the communicator.
    pub absent: RangeSet,
    /// The fewest creations that any contributor has begun.
    pub creations_begun: u64,
    /// The fewest creations that any contributor has seen decided.
    pub creations_settled: u64,
}

#[allow(missing_docs)]
impl Vote {
    pub const AGREE: u8 = 1;
    pub const SHRINK: u8 = 2;
    pub const CLOSE: u8 = 4;
}

impl Contribution for Vote {
    fn absorb(&mut self, other: &Self) {
        self.calls |= other.calls;
        self.flags &= other.flags;
        match (&mut self.acknowledged, &other.acknowledged) {
            (Some(ours), Some(theirs)) => ours.intersect_with(theirs),
            (ours @ None, theirs) => ours.clone_from(theirs),
            (Some(_), None) => {}
        }
        self.absent.union_with(&other.absent);
        self.creations_begun = self.creations_begun.min(other.creations_begun);
        self.creations_settled = self.creations_settled.min(other.creations_settled);
    }
}

/// A contribution to a dup, a split, a create, a merge or a spawn.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Proposal {
    /// A digest of the call and of the arguments that must match. `None` if they differ.
    pub signature: Option<u64>,
    /// For a merge, whether each group has a member that passed `high`.
    pub high: [bool; 2],
    /// For a split, the color and key of each rank that has a color, by ascending rank.
    pub colors: Vec<(Rank, u32, i64)>,
    /// For a spawn, what the launcher told the root.
    pub spawned: Option<SpawnResult>,
}

impl Contribution for Proposal {
    fn absorb(&mut self, other: &Self) {
        if self.signature != other.signature {
            self.signature = None;
        }
        self.high = [0, 1].map(|side| self.high[side] | other.high[side]);
        self.colors.extend(&other.colors);
        self.colors.sort();
        self.colors.dedup();
        if self.spawned.is_none() {
            self.spawned.clone_from(&other.spawned);
        }
    }
}
