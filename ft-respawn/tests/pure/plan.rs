use proptest::collection::vec;
use proptest::prelude::*;
use ulfm_core::environment::Host;
use ulfm_core::id::HostId;
use ulfm_respawn::plan::{Decision, NoRoom, RepairHistory, decide};
use ulfm_respawn::settings::{Policy, RepairSettings};

#[derive(Clone, Debug, Default)]
struct Case {
    settings: RepairSettings,
    hosts: Vec<Host>,
    suspects: Vec<HostId>,
    used: Vec<HostId>,
    survivors: Vec<HostId>,
    lost: Vec<HostId>,
}

impl Case {
    /// Hosts with these slots, of which 0 means dead.
    fn new(policy: Policy, slots: &[usize], survivors: &[HostId], lost: &[HostId]) -> Self {
        let host = |&slots| Host {
            name: "n".into(),
            slots: if slots > 0 { slots } else { 9 },
            alive: slots > 0,
        };
        Self {
            settings: RepairSettings { policy, ..RepairSettings::default() },
            hosts: slots.iter().map(host).collect(),
            survivors: survivors.to_vec(),
            lost: lost.to_vec(),
            ..Self::default()
        }
    }

    fn plan(&self) -> Result<Vec<HostId>, NoRoom> {
        let mut history = RepairHistory::default();
        self.suspects.iter().for_each(|&host| history.note_losses([host]));
        self.used.iter().for_each(|&host| history.note_repair([host]));
        let survivors = self.survivors.iter().copied();
        match decide(self.settings, &history, &self.hosts, survivors, &self.lost) {
            Decision::Replace(new_hosts) => Ok(new_hosts),
            Decision::Shrink(cause) | Decision::Fail(cause) => Err(cause),
        }
    }

    fn has_lost(&self, host: HostId) -> bool {
        self.suspects.contains(&host) || self.lost.contains(&host)
    }

    /// How many new ranks `host` may be given.
    fn room(&self, host: HostId) -> usize {
        let shunned = self.settings.policy == Policy::SpareNode && self.has_lost(host);
        let Host { slots, alive, .. } = self.hosts[host];
        if alive && !shunned { slots - count(&self.survivors, host) } else { 0 }
    }

    fn is_spare(&self, host: HostId) -> bool {
        !(self.has_lost(host) || self.used.contains(&host) || self.survivors.contains(&host))
    }
}

fn count(hosts: &[HostId], host: HostId) -> usize {
    hosts.iter().filter(|&&it| it == host).count()
}

fn cases(policies: &'static [Policy]) -> impl Strategy<Value = Case> {
    let rarely = || prop::bool::weighted(0.2);
    let ranks = prop_oneof![Just((0, 0)), (0..3usize, 0..4usize)];
    let hosts = vec((1..6usize, ranks, rarely(), rarely(), rarely()), 1..10);
    (prop::sample::select(policies), hosts).prop_map(|(policy, hosts)| {
        let mut case = Case::new(policy, &[], &[], &[]);
        for (id, (slots, (surviving, lost), dead, suspect, used)) in hosts.into_iter().enumerate() {
            case.hosts.push(Host { name: "n".into(), slots, alive: !dead });
            let surviving = surviving.min(slots);
            case.survivors.extend(vec![id; surviving]);
            case.lost.extend(vec![id; lost.min(slots - surviving)]);
            case.suspects.extend(suspect.then_some(id));
            case.used.extend(used.then_some(id));
        }
        case
    })
}

const REPLACING: &[Policy] = &[Policy::SameNode, Policy::SpareNode];

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_rank_goes_to_a_dead_suspect_or_full_host(case in cases(REPLACING)) {
        let new_hosts = case.plan().unwrap_or_default();
        for host in 0..case.hosts.len() {
            prop_assert!(count(&new_hosts, host) <= case.room(host));
        }
    }

    #[test]
    fn there_is_no_room_only_when_the_slots_are_too_few(case in cases(REPLACING)) {
        let room: usize = (0..case.hosts.len()).map(|host| case.room(host)).sum();
        let lost = case.lost.len();
        let expected = if room < lost { Err(NoRoom::TooFewSlots(room)) } else { Ok(lost) };
        prop_assert_eq!(case.plan().map(|new_hosts| new_hosts.len()), expected);
    }

    #[test]
    fn the_order_of_learning_does_not_change_the_plan(
        (case, survivors, suspects, used) in cases(REPLACING).prop_flat_map(|case| {
            let shuffled = |hosts: &Vec<HostId>| Just(hosts.clone()).prop_shuffle();
            (Just(case.clone()), shuffled(&case.survivors), shuffled(&case.suspects), shuffled(&case.used))
        }),
    ) {
        prop_assert_eq!(case.plan(), Case { survivors, suspects, used, ..case }.plan());
    }

    #[test]
    fn under_same_node_a_rank_returns_to_a_live_host(case in cases(&[Policy::SameNode])) {
        for (&old, new) in case.lost.iter().zip(case.plan().unwrap_or_default()) {
            prop_assert_eq!(new == old, case.hosts[old].alive);
        }
    }

    #[test]
    fn each_hosts_ranks_get_a_spare_of_their_own_if_that_can_be(case in cases(&[Policy::SpareNode])) {
        let ids = 0..case.hosts.len();
        let descending = |mut sizes: Vec<usize>| { sizes.sort_by(|a, b| b.cmp(a)); sizes };
        let needs = descending(ids.clone().map(|host| count(&case.lost, host)).collect());
        let offers = descending(ids.map(|it| if case.is_spare(it) { case.room(it) } else { 0 }).collect());
        if needs.iter().zip(&offers).all(|(need, offer)| need <= offer) {
            let moves: Vec<_> = case.lost.iter().zip(case.plan().unwrap()).collect();
            for (from, to) in &moves {
                prop_assert!(case.is_spare(*to));
                prop_assert!(moves.iter().all(|other| (other.0 == *from) == (other.1 == *to)));
            }
        }
    }

    #[test]
    fn under_shrink_nobody_is_replaced(case in cases(&[Policy::Shrink])) {
        prop_assert_eq!(case.plan(), Err(NoRoom::ByPolicy));
    }
}

#[test]
fn a_dead_spare_is_skipped_and_a_live_one_comes_before_a_free_slot() {
    for &policy in REPLACING {
        assert_eq!(Case::new(policy, &[4, 0, 0, 2, 2], &[0], &[1, 1]).plan(), Ok(vec![3, 3]));
    }
}

#[test]
fn a_move_does_not_take_the_slot_of_a_rank_that_can_stay() {
    assert_eq!(Case::new(Policy::SameNode, &[0, 2, 2], &[1, 2], &[0, 1]).plan(), Ok(vec![2, 1]));
}

#[test]
fn with_no_spare_large_enough_ranks_stay_together_elsewhere_or_else_split() {
    let case = |slots| Case::new(Policy::SpareNode, slots, &[0], &[1, 1]).plan();
    assert_eq!(case(&[3, 2, 1]), Ok(vec![0, 0]));
    assert_eq!(case(&[2, 2, 1]), Ok(vec![2, 0]));
}

#[test]
fn the_limit_on_repairs_counts_those_made() {
    let mut case = Case::new(Policy::SameNode, &[2], &[0], &[0]);
    case.settings.max_repairs = Some(1);
    assert_eq!(case.plan(), Ok(vec![0]));
    case.used.push(0);
    assert_eq!(case.plan(), Err(NoRoom::NoRepairLeft(1)));
}
