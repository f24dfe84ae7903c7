//! The members of a communicator.

use std::ops::Range;

use ulfm_agree::RangeSet;

use crate::group::{Group, GroupExt};

/// The members of a communicator. A *member* number counts through both groups of an
/// intercommunicator, the parents' first, and equals the rank on any other communicator.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Both groups, by member number.
    pub members: Group,
    /// Where the second group of an intercommunicator starts.
    pub boundary: Option<usize>,
}

impl Layout {
    /// The layout of an intracommunicator.
    pub fn intra(members: Group) -> Self {
        Self { members, boundary: None }
    }

    /// The layout of an intercommunicator.
    pub fn inter(first: &Group, second: &Group) -> Self {
        Self { members: first.union(second), boundary: Some(first.size()) }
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

    /// The layout of the members that are not in `failed`.
    pub fn without(&self, failed: &RangeSet) -> Self {
        let survivors = |end: usize| {
            failed.gaps(0..end as u64).map(|members| members.start as usize..members.end as usize)
        };
        Self {
            members: self.members.select(survivors(self.members.size())),
            boundary: self.boundary.map(|boundary| survivors(boundary).map(|run| run.len()).sum()),
        }
    }
}
