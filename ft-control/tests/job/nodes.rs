use ulfm_core::error::ErrorKind;

use super::*;

impl Harness {
    /// Three ranks that have joined, each on the host of its number, and a spare.
    fn cluster(faults: &str) -> Self {
        let mut harness = Self::bootstrapped(spec(3, faults), &["w", "x", "y", "z"]);
        (0..3).for_each(|host| harness.report_from(host, Report::Started(0..3)));
        (0..3).for_each(|id| harness.join(id));
        harness.addressed.clear();
        harness
    }

    fn take_orders_for(&mut self, host: HostId) -> Vec<Order> {
        self.addressed.extract_if(.., |(to, _)| *to == host).map(|(_, order)| order).collect()
    }

    fn answer_pings(&mut self, hosts: &[HostId]) {
        for (host, order) in std::mem::take(&mut self.addressed) {
            if let (Order::Ping(number), true) = (order, hosts.contains(&host)) {
                self.report_from(host, Report::Pong(number));
            }
        }
    }

    fn complain(&mut self, from: HostId, about: HostId) {
        self.report_from(from, Report::Unreachable(about, "no answer".into()));
    }

    fn lost_nodes(&self) -> Vec<&str> {
        let lost = self.events.iter().filter_map(|(_, event)| match event {
            Event::NodeLost(lost) => Some(&*lost.host),
            _ => None,
        });
        lost.collect()
    }
}

fn replacement_on(host: &str, rank: usize) -> ChildSpec {
    ChildSpec { host: Some(host.into()), ..replacement(rank) }
}

#[test]
fn only_hosts_on_several_machines_listen_beyond_loopback() {
    for (machines, expected) in [(["x", "x"], true), (["x", "y"], false)] {
        let job = Harness::bootstrapped(spec(2, ""), &machines);
        let listens = |order: &Order| matches!(order, Order::Listen { loopback_only, .. } if *loopback_only == expected);
        assert_eq!(job.orders.iter().filter(|order| listens(order)).count(), 2);
    }
}

#[test]
fn a_second_name_for_a_machine_is_not_a_spare() {
    let job = Harness::bootstrapped(spec(2, ""), &["x", "y", "x", "z"]);
    assert_eq!(job.messages(), ["warning: n2 is not a spare: it is the same machine as n0"]);
    assert!(job.job.hosts().iter().map(|host| host.alive).eq([true, true, false, true]));
}

#[test]
fn a_lost_host_is_announced_before_its_processes_and_never_heard_again() {
    let mut job = Harness::cluster("");
    job.lose(1);
    assert_eq!(job.take_orders_for(3), [Order::HostLost(1), Order::Ended(vec![ProcId(1)])]);
    assert_eq!(job.take_orders_for(1), []);
    job.addressed.clear();
    job.complain(1, 0);
    job.report_from(1, Report::Ended(ProcId(0)));
    assert_eq!((job.next_timeout(), job.addressed), (None, vec![]));
}

#[test]
fn a_spawn_is_answered_even_if_a_host_dies_while_starting_it() {
    let mut job = Harness::cluster("");
    (1..3).for_each(|id| job.exit(id, KILLED));
    job.request(7, 0..1, vec![replacement_on("n2", 1), replacement_on("n3", 2)]);
    job.report_from(2, Report::Started(3..5));
    assert!(!job.take_orders_for(2).contains(&Order::Welcome(3..5)));
    job.lose(3);
    assert!(job.take_orders_for(2).contains(&Order::Welcome(3..5)));
    assert!(job.take_orders_for(0).contains(&Order::Spawned(ProcId(0), CommId(7), Ok(3..5))));

    job.request(8, 0..1, vec![replacement_on("n3", 2)]);
    let [Order::Spawned(_, _, Err(failure))] = &job.take_orders_for(0)[..] else { panic!() };
    assert_eq!(failure.kind, ErrorKind::Spawn);
}

#[test]
fn a_broken_link_evicts_one_end_once_both_have_answered() {
    let mut job = Harness::cluster("");
    job.complain(0, 1);
    job.complain(1, 0);
    job.answer_pings(&[0, 1]);
    job.advance_to(LINK_TIMEOUT_MILLIS - 1);
    assert!(job.lost_nodes().is_empty());
    job.advance_to(LINK_TIMEOUT_MILLIS);
    assert_eq!(job.lost_nodes(), ["n1"]);
}

#[test]
fn a_complaint_about_a_silent_node_or_one_that_is_withdrawn_evicts_nobody() {
    let mut job = Harness::cluster("");
    job.complain(0, 1);
    job.complain(0, 2);
    job.answer_pings(&[0, 2]);
    job.report_from(0, Report::Reachable(2));
    job.advance_to(10 * LINK_TIMEOUT_MILLIS);
    assert!(job.lost_nodes().is_empty());
}

#[test]
fn a_node_that_reaches_nobody_goes_even_if_it_complained_first() {
    let mut job = Harness::cluster("");
    job.complain(0, 1);
    job.answer_pings(&[0, 1]);
    job.advance_to(1);
    job.complain(2, 0);
    job.advance_to(LINK_TIMEOUT_MILLIS);
    assert_eq!((job.lost_nodes(), job.next_timeout()), (vec!["n0"], None));
}

#[test]
fn a_broken_connection_that_both_ends_report_kills_one() {
    let mut job = Harness::cluster("");
    job.send(0, FromRank::LinkBroken(ProcId(1)));
    job.send(1, FromRank::LinkBroken(ProcId(0)));
    job.answer_pings(&[0, 1]);
    assert_eq!(job.addressed, [(1, Order::Terminate(vec![ProcId(1)]))]);
    job.exit(1, KILLED);
    assert_eq!(job.messages(), ["rank 1 on n1 lost a connection, and has been killed"]);
}

#[test]
fn a_peer_that_has_panicked_and_not_died_is_killed_for_a_broken_connection() {
    let mut job = Harness::cluster("");
    job.send(1, FromRank::Panicked);
    job.send(0, FromRank::LinkBroken(ProcId(1)));
    job.answer_pings(&[1]);
    assert_eq!(job.addressed, [(1, Order::Terminate(vec![ProcId(1)]))]);
}

#[test]
fn an_injection_that_was_lost_with_its_node_is_still_to_fire() {
    let mut job = Harness::cluster("kill:rank=1@5ms");
    job.advance_to(5);
    job.lose(1);
    job.request(7, 0..1, vec![replacement_on("n3", 1)]);
    job.report_from(3, Report::Started(3..4));
    assert!(matches!(job.take_orders_for(3).last(), Some(Order::Inject(_))));
}

#[test]
fn the_end_of_input_follows_rank_0_to_its_new_host() {
    let mut job = Harness::cluster("");
    job.job.handle_input(Vec::new());
    job.lose(0);
    job.request(7, 1..3, vec![replacement_on("n3", 0)]);
    assert!(job.take_orders_for(3).contains(&Order::Input(Vec::new())));
}

#[test]
fn children_that_crash_spawn_after_spawn_are_a_crash_loop() {
    let mut job = Harness::joined(1, "");
    for child in 1..=5 {
        assert!(job.job.stopped().is_none());
        job.request(child, 0..1, vec![ChildSpec::default()]);
        job.report(Report::Started(child..child + 1));
        job.exit(child, CRASHED);
    }
    assert!(job.job.stopped().unwrap().to_string().starts_with("crash loop: rank 0 of spawn 5"));
}

#[test]
fn the_end_of_a_finalized_rank_is_told_late_and_only_if_some_rank_may_wait_for_it() {
    for is_awaited in [false, true] {
        let mut job = Harness::of_many_hosts(Settings::default());
        (u64::from(is_awaited)..MANY).for_each(|id| job.finalize(id, &[]));
        (1..MANY).rev().for_each(|id| job.exit(id, Exit::Code(0)));
        assert_eq!(job.addressed, []);
        job.job.handle_timeout(job.next_timeout().unwrap());
        assert_eq!(job.take_transmitted_lengths(), if is_awaited { vec![5] } else { vec![] });
        assert_eq!(job.next_timeout(), None);
    }
}

#[test]
fn a_death_is_told_at_once_and_overtakes_no_end() {
    let mut job = Harness::of_many_hosts(Settings::default());
    job.succeed(5);
    job.exit(2, KILLED);
    assert_eq!(job.take_orders_for(0), [Order::Ended(vec![ProcId(5), ProcId(2)])]);
}

#[test]
fn departures_are_told_together_and_before_a_link_counts_as_broken() {
    let heartbeat_timeout = Some(Duration::from_millis(160));
    let mut job = Harness::of_many_hosts(Settings { heartbeat_timeout, ..Settings::default() });
    for id in [3, 1, 2] {
        job.report_from(id as HostId, Report::Departed(vec![ProcId(id)]));
    }
    job.advance_to(10);
    assert_eq!(job.take_orders_for(0), [Order::Departed([1, 2, 3].map(ProcId).into())]);
}
