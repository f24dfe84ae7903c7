//! Ordered sets of processes, and their algebra.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use ulfm_agree::RangeSet;

use crate::error::{Result, check_rank, invalid};
use crate::id::ProcId;

/// An ordered set of processes. A member's position is its rank.
///
/// Groups are local values: making one sends no message. Two are equal when they have the same
/// members in the same order.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Group(Arc<Members>);

/// Members are kept as runs of consecutive identities, so that a group's memory and the time of
/// its operations follow the number of repairs that it has seen, not its size.
#[derive(Default, PartialEq, Eq, Hash)]
struct Members {
    runs: Vec<Run>,
    /// Indices into `runs`, by ascending identity.
    by_identity: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Run {
    first: u64,
    rank: u32,
    len: u32,
}

impl Run {
    fn identities(self) -> Range<u64> {
        self.first..self.first + u64::from(self.len)
    }
}

impl Group {
    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.runs.last().map_or(0, |run| (run.rank + run.len) as usize)
    }

    /// Whether the group has no member.
    pub fn is_empty(&self) -> bool {
        self.0.runs.is_empty()
    }

    /// The rank in `other` of this group's member `rank`, if both have it.
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        (rank < self.size()).then(|| other.rank_of(self.member(rank)))?
    }

    /// The ranks in `other` of the members that both have, in this group's order.
    pub fn ranks_in(&self, other: &Self) -> Vec<usize> {
        self.runs().flatten().filter_map(|id| other.rank_of(ProcId(id))).collect()
    }

    /// The members with these ranks, in the order given. A rank may be named once.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        self.distinct(ranks)?;
        Ok(self.select(ranks.iter().map(|&rank| rank..rank + 1)))
    }

    /// The members other than these. A rank may be named once.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        Ok(self.without(&self.distinct(ranks)?))
    }

    /// This group's members, followed by those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        Self::from_runs(self.runs().chain(other.difference(self).runs()))
    }

    /// The members that `other` has too, in this group's order.
    pub fn intersection(&self, other: &Self) -> Self {
        let theirs = other.identities();
        Self::from_runs(self.runs().flat_map(|run| theirs.within(run)))
    }

    /// The members that `other` lacks, in this group's order.
    pub fn difference(&self, other: &Self) -> Self {
        let theirs = other.identities();
        Self::from_runs(self.runs().flat_map(|run| theirs.gaps(run)))
    }

    /// Whether both have the same members, in any order.
    pub fn same_members(&self, other: &Self) -> bool {
        self.identities() == other.identities()
    }

    fn distinct(&self, ranks: &[usize]) -> Result<RangeSet> {
        let mut set = RangeSet::new();
        for &rank in ranks {
            check_rank(rank, self.size())?;
            if !set.insert(rank as u64) {
                return Err(invalid(format_args!("rank {rank} is named twice")));
            }
        }
        Ok(set)
    }

    fn without(&self, ranks: &RangeSet) -> Self {
        let kept = ranks.gaps(0..self.size() as u64);
        self.select(kept.map(|ranks| ranks.start as usize..ranks.end as usize))
    }

    fn run_at(&self, rank: usize) -> usize {
        self.0.runs.partition_point(|run| (run.rank + run.len) as usize <= rank)
    }

    fn runs(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.0.runs.iter().map(|run| run.identities())
    }
}

/// What ulfm's own crates do with a group. Users never see an identity.
pub trait GroupExt {
    /// The group of these identities, in this order. They must be distinct.
    fn from_runs(runs: impl IntoIterator<Item = Range<u64>>) -> Self;
    /// The member with this rank. Panics if there is none.
    fn member(&self, rank: usize) -> ProcId;
    /// The rank of `process`, if it is a member.
    fn rank_of(&self, process: ProcId) -> Option<usize>;
    /// The members' identities.
    fn identities(&self) -> RangeSet;
    /// The members with these ranks, in this order. They must be distinct and in range.
    fn select(&self, ranks: impl IntoIterator<Item = Range<usize>>) -> Self;
}

#[doc(hidden)]
impl GroupExt for Group {
    fn from_runs(identities: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        let mut rank = 0;
        for ids in identities.into_iter().filter(|ids| !ids.is_empty()) {
            let len = (ids.end - ids.start) as u32;
            match runs.last_mut() {
                Some(last) if last.identities().end == ids.start => last.len += len,
                _ => runs.push(Run { first: ids.start, rank, len }),
            }
            rank += len;
        }
        runs.shrink_to_fit();
        let mut by_identity: Vec<u32> = (0..runs.len() as u32).collect();
        by_identity.sort_unstable_by_key(|&index| runs[index as usize].first);
        Self(Arc::new(Members { runs, by_identity }))
    }

    #[inline]
    fn member(&self, rank: usize) -> ProcId {
        let run = self.0.runs[self.run_at(rank)];
        ProcId(run.first + (rank as u64 - u64::from(run.rank)))
    }

    #[inline]
    fn rank_of(&self, ProcId(id): ProcId) -> Option<usize> {
        let Members { runs, by_identity } = &*self.0;
        let past = by_identity.partition_point(|&index| runs[index as usize].first <= id);
        let run = runs[by_identity[past.checked_sub(1)?] as usize];
        run.identities().contains(&id).then(|| run.rank as usize + (id - run.first) as usize)
    }

    fn identities(&self) -> RangeSet {
        self.0.by_identity.iter().map(|&index| self.0.runs[index as usize].identities()).collect()
    }

    fn select(&self, ranks: impl IntoIterator<Item = Range<usize>>) -> Self {
        Self::from_runs(ranks.into_iter().flat_map(|ranks| {
            let (start, end) = (ranks.start as u64, ranks.end as u64);
            let runs = self.0.runs[self.run_at(ranks.start)..].iter();
            runs.take_while(move |run| u64::from(run.rank) < end).map(move |run| {
                let rank = u64::from(run.rank);
                let len = u64::from(run.len).min(end - rank);
                run.first + start.saturating_sub(rank)..run.first + len
            })
        }))
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.runs()).finish()
    }
}

/// A group can be sent to another process of the same job.
impl Serialize for Group {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.runs())
    }
}

impl<'de> Deserialize<'de> for Group {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let runs = Vec::<Range<u64>>::deserialize(deserializer)?;
        let size: u128 = runs.iter().map(|run| u128::from(run.end.saturating_sub(run.start))).sum();
        let group = (size <= u128::from(u32::MAX)).then(|| Self::from_runs(runs));
        group
            .filter(|group| u128::from(group.identities().len()) == size)
            .ok_or_else(|| serde::de::Error::custom("a group is too large or has a member twice"))
    }
}
