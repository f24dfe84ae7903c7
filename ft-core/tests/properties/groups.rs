//! A group against a plain list of identities.

use proptest::prelude::*;
use ulfm_core::group::GroupExt;
use ulfm_core::id::ProcId;
use ulfm_core::{ErrorKind, Group, codec};

const IDENTITIES: u64 = 30;

/// Distinct identities, with runs of consecutive ones as repairs leave them.
fn list() -> impl Strategy<Value = Vec<u64>> {
    prop::collection::vec((0..IDENTITIES, 1..8u64), 0..8).prop_map(|runs| {
        let mut list = Vec::new();
        for id in runs.into_iter().flat_map(|(first, len)| first..IDENTITIES.min(first + len)) {
            if !list.contains(&id) {
                list.push(id);
            }
        }
        list
    })
}

fn group(list: impl IntoIterator<Item = u64>) -> Group {
    Group::from_runs(list.into_iter().map(|id| id..id + 1))
}

fn position(list: &[u64], id: u64) -> Option<usize> {
    list.iter().position(|&other| other == id)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn ranks_are_positions(list in list()) {
        let group = group(list.clone());
        prop_assert_eq!((group.size(), group.is_empty()), (list.len(), list.is_empty()));
        prop_assert!((0..list.len()).all(|rank| group.member(rank) == ProcId(list[rank])));
        for id in 0..=IDENTITIES {
            prop_assert_eq!(group.rank_of(ProcId(id)), position(&list, id));
            prop_assert_eq!(group.identities().contains(id), list.contains(&id));
        }
    }

    #[test]
    fn the_algebra_keeps_the_first_groups_order(a in list(), b in list()) {
        let (ours, theirs) = (group(a.clone()), group(b.clone()));
        let (both, only_a): (Vec<u64>, Vec<u64>) = a.iter().partition(|id| b.contains(id));
        let only_b = Vec::from_iter(b.iter().copied().filter(|id| !a.contains(id)));

        prop_assert_eq!(ours == theirs, a == b);
        prop_assert_eq!(ours.same_members(&theirs), only_a.is_empty() && only_b.is_empty());
        prop_assert!(ours.same_members(&group(a.iter().copied().rev())));
        prop_assert_eq!(ours.intersection(&theirs), group(both));
        prop_assert_eq!(ours.difference(&theirs), group(only_a));
        prop_assert_eq!(ours.union(&theirs), group(a.iter().copied().chain(only_b)));

        let translated = |rank: usize| position(&b, *a.get(rank)?);
        prop_assert!((0..=a.len()).all(|rank| ours.translate(rank, &theirs) == translated(rank)));
        prop_assert_eq!(ours.ranks_in(&theirs), Vec::from_iter((0..a.len()).filter_map(translated)));
    }

    #[test]
    fn include_and_exclude_take_distinct_ranks_in_range(
        list in list(),
        ranks in prop::collection::vec(0..14usize, 0..6),
    ) {
        let whole = group(list.clone());
        let results = [whole.include(&ranks), whole.exclude(&ranks)];
        let valid = ranks.iter().enumerate().all(|(at, r)| *r < list.len() && !ranks[..at].contains(r));
        let expected = if valid {
            let others = (0..list.len()).filter(|rank| !ranks.contains(rank));
            [Ok(group(ranks.iter().map(|&r| list[r]))), Ok(group(others.map(|r| list[r])))]
        } else {
            [Err(ErrorKind::InvalidArgument), Err(ErrorKind::InvalidArgument)]
        };
        prop_assert_eq!(results.map(|result| result.map_err(|error| error.kind())), expected);
    }

    #[test]
    fn select_joins_slices(list in list(), cuts in [0..IDENTITIES as usize, 0..IDENTITIES as usize]) {
        let [a, b] = cuts.map(|cut| cut % (list.len() + 1));
        let slices = [a.max(b)..list.len(), 0..a.min(b), a.min(b)..a.max(b)];
        let expected = group(slices.clone().into_iter().flatten().map(|rank| list[rank]));
        prop_assert_eq!(group(list).select(slices), expected);
    }

    #[test]
    fn only_a_list_with_no_repeat_decodes(
        runs in prop::collection::vec((0..IDENTITIES, 0..6u64), 0..6),
    ) {
        let runs = Vec::from_iter(runs.into_iter().map(|(first, len)| first..first + len));
        let list = Vec::from_iter(runs.iter().cloned().flatten());
        let distinct = list.iter().enumerate().all(|(at, id)| !list[..at].contains(id));
        let decoded = codec::decode::<Group>(&codec::encode(&runs)?).ok();
        prop_assert_eq!(&decoded, &distinct.then(|| group(list)));
        if let Some(group) = decoded {
            prop_assert_eq!(codec::decode::<Group>(&codec::encode(&group)?)?, group);
        }
    }
}
