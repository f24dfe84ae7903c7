//! A set of integers, stored as ranges.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A set of `u64` whose size in memory follows the number of gaps, not the number of members.
///
/// Sets of ranks and of identities are mostly contiguous, so they stay small in a large or a
/// long-lived job. `u64::MAX` cannot be a member.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<(u64, u64)>")]
pub struct RangeSet(
    /// Half-open, ascending, not empty and not touching.
    Vec<(u64, u64)>,
);

impl RangeSet {
    /// The empty set.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Whether the set has no member.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of members.
    pub fn len(&self) -> u64 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    /// Whether `value` is a member.
    #[inline]
    pub fn contains(&self, value: u64) -> bool {
        let at = self.0.partition_point(|&(_, end)| end <= value);
        self.0.get(at).is_some_and(|&(start, _)| start <= value)
    }

    /// The lowest integer that is not a member.
    pub fn first_gap(&self) -> u64 {
        match self.0.first() {
            Some(&(0, end)) => end,
            _ => 0,
        }
    }

    /// Adds `value`, and tells whether it is new.
    pub fn insert(&mut self, value: u64) -> bool {
        let new = !self.contains(value);
        if new {
            self.insert_range(value..value + 1);
        }
        new
    }

    /// Adds every value of `range`.
    pub fn insert_range(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let first = self.0.partition_point(|&(_, end)| end < range.start);
        let past = self.0.partition_point(|&(start, _)| start <= range.end);
        if first == past {
            self.0.insert(first, (range.start, range.end));
        } else {
            let (start, end) = (self.0[first].0, self.0[past - 1].1);
            self.0[first] = (start.min(range.start), end.max(range.end));
            self.0.drain(first + 1..past);
        }
    }

    /// Adds every member of `other`.
    pub fn union_with(&mut self, other: &Self) {
        if self.is_empty() {
            self.0.clone_from(&other.0);
        } else if self != other {
            other.ranges().for_each(|range| self.insert_range(range));
        }
    }

    /// Keeps only the members that `other` has too.
    pub fn intersect_with(&mut self, other: &Self) {
        if self != other {
            *self = self.ranges().flat_map(|range| other.within(range)).collect();
        }
    }

    /// The members that `other` lacks.
    pub fn difference(&self, other: &Self) -> Self {
        self.ranges().flat_map(|range| other.gaps(range)).collect()
    }

    /// The members, ascending.
    pub fn iter(&self) -> impl Iterator<Item = u64> + '_ {
        self.ranges().flatten()
    }

    /// The members, as ascending ranges.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.0.iter().map(|&(start, end)| start..end)
    }

    /// The parts of `range` that are in the set.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let first = self.0.partition_point(|&(_, end)| end <= range.start);
        self.0[first..]
            .iter()
            .map(move |&(start, end)| start.max(range.start)..end.min(range.end))
            .take_while(|part| !part.is_empty())
    }

    /// The parts of `range` that are not in the set. For a set of failed ranks, the survivors.
    pub fn gaps(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let (mut next, end) = (range.start, range.end);
        self.within(range)
            .chain(std::iter::once(end..end))
            .map(move |member| std::mem::replace(&mut next, member.end)..member.start)
            .filter(|gap| !gap.is_empty())
    }
}

impl TryFrom<Vec<(u64, u64)>> for RangeSet {
    type Error = &'static str;

    fn try_from(ranges: Vec<(u64, u64)>) -> Result<Self, Self::Error> {
        let ordered = ranges.iter().all(|(start, end)| start < end)
            && ranges.windows(2).all(|pair| pair[0].1 < pair[1].0);
        ordered.then_some(Self(ranges)).ok_or("the ranges of a set are out of order")
    }
}

impl FromIterator<Range<u64>> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut set = Self::new();
        ranges.into_iter().for_each(|range| set.insert_range(range));
        set
    }
}

impl FromIterator<u64> for RangeSet {
    fn from_iter<I: IntoIterator<Item = u64>>(values: I) -> Self {
        values.into_iter().map(|value| value..value + 1).collect()
    }
}

impl fmt::Debug for RangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut set = f.debug_set();
        for range in self.ranges() {
            match range.end - range.start {
                1 => set.entry(&range.start),
                _ => set.entry(&range),
            };
        }
        set.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn members() -> impl Strategy<Value = Vec<u64>> {
        prop::collection::vec(0..40u64, 0..40)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn behaves_like_a_plain_set(a in members(), b in members()) {
            let set = |values: &mut dyn Iterator<Item = &u64>| values.copied().collect::<RangeSet>();
            let (ours, theirs) = (set(&mut a.iter()), set(&mut b.iter()));
            let (a, b) = (BTreeSet::from_iter(a), BTreeSet::from_iter(b));

            prop_assert!(ours.iter().eq(a.iter().copied()));
            prop_assert_eq!(ours.len(), a.len() as u64);
            prop_assert_eq!(Some(ours.first_gap()), (0..).find(|v| !a.contains(v)));
            prop_assert!((0..41).all(|v| ours.contains(v) == a.contains(&v)));
            prop_assert!(ours.gaps(5..30).flatten().eq((5..30).filter(|v| !a.contains(v))));
            prop_assert_eq!(ours.difference(&theirs), set(&mut a.difference(&b)));
            prop_assert!(RangeSet::try_from(ours.0.clone()).is_ok());

            let (mut union, mut common) = (ours.clone(), ours);
            union.union_with(&theirs);
            common.intersect_with(&theirs);
            prop_assert_eq!(union, set(&mut a.union(&b)));
            prop_assert_eq!(common, set(&mut a.intersection(&b)));
        }

        #[test]
        fn ranges_that_overlap_touch_or_are_empty_give_one_form(
            ranges in prop::collection::vec((0..60u64, 0..12u64), 0..10),
            (start, len) in (0..70u64, 0..40u64),
        ) {
            let ranges = ranges.into_iter().map(|(start, len)| start..start + len);
            let plain = BTreeSet::from_iter(ranges.clone().flatten());
            let (mut set, window) = (RangeSet::from_iter(ranges), start..start + len);

            prop_assert_eq!(&set, &RangeSet::from_iter(plain.iter().copied()));
            let (inside, outside): (Vec<_>, Vec<_>) = window.clone().partition(|v| plain.contains(v));
            prop_assert!(set.within(window.clone()).flatten().eq(inside));
            prop_assert!(set.gaps(window).flatten().eq(outside));
            prop_assert_eq!(set.insert(start), !plain.contains(&start));
        }
    }

    #[test]
    fn refuses_ranges_out_of_order() {
        for ranges in [vec![(3, 3)], vec![(4, 6), (0, 2)], vec![(0, 2), (2, 4)]] {
            assert!(RangeSet::try_from(ranges).is_err());
        }
    }
}
