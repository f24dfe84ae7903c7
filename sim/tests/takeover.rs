//! The control tree and takeover. `ULFM_TEST_SEEDS=0..1000000` chooses other schedules.

use std::collections::BTreeMap;

use ulfm_sim::{TAKEOVER_PATHS, TreeCost, check_takeover, measure_tree};

#[test]
fn takeovers_are_safe_and_reach_every_rare_path() {
    let seeds = std::env::var("ULFM_TEST_SEEDS").unwrap_or("0..3000".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut reached = BTreeMap::from(TAKEOVER_PATHS.map(|path| (path, 0)));
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        check_takeover(seed).unwrap().iter().for_each(|path| *reached.get_mut(path).unwrap() += 1);
    }
    println!("{reached:#?}");
    assert!(reached.values().all(|&count| count > 0));
}

#[test]
fn a_host_whose_parent_is_started_again_has_only_one_relay_in_the_tree() {
    check_takeover(41930).unwrap();
}

#[test]
fn rival_candidates_cost_no_healthy_host() {
    check_takeover(1587).unwrap();
}

#[test]
fn a_candidate_that_crashes_with_some_hosts_costs_none_of_them() {
    check_takeover(135152).unwrap();
}

#[test]
fn a_candidate_that_starts_after_its_host_has_stood_again_is_elected() {
    check_takeover(1327).unwrap();
}

#[test]
fn a_tree_of_10000_hosts_has_few_links_and_its_bytes_grow_as_its_depth() {
    let [small, large] = [100, 10_000].map(|hosts| measure_tree(hosts).unwrap());
    println!("{small:?}\n{large:?}");
    // A relay also has links to its parent and its daemon.
    assert!(large.links + 2 <= 64);
    // The tree is twice as deep, and a host's number takes three bytes instead of one.
    let growth = |bytes: fn(TreeCost) -> u64| bytes(large) as f64 / bytes(small) as f64;
    assert!(growth(|it| it.launch_bytes) < 2.25 && growth(|it| it.failure_bytes) < 2.25);
    assert!(growth(|it| it.ending_bytes) < 2.25);
}
