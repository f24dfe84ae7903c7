//! The requests of Open MPI's ranks, with its ULFM on. A process calls by its own number.

use ulfm_control::event::Label;
use ulfm_control::job::Process;
use ulfm_control::mode::Mpi;
use ulfm_control::pmi::{
    Calls, Fence, FenceKind, LookUp, Published, Refusal, Reply, Request, Spawn, SpawnDetails,
};

use super::*;

const PEER_ENDED: Reply = Reply::Failed(Refusal::PeerEnded);

fn ulfm() -> Settings {
    Settings { mpi: Mpi::Pmix { library: "libpmix".into(), ulfm: true }, ..Settings::default() }
}

impl Harness {
    /// Three ranks that have returned from `MPI_Init`.
    fn initialized() -> Self {
        let mut job = Self::three_ranks(ulfm());
        (0..3).for_each(|id| job.fence(id, FenceKind::Barrier));
        assert_eq!(job.replies().len(), 3);
        job
    }

    fn ask(&mut self, id: u64, request: Request) {
        self.report_from(self.host_of(id), Report::Request(id, request));
    }

    /// Each with its caller.
    fn replies(&mut self) -> Vec<(u64, Reply)> {
        let reply = |(host, order): (HostId, Order)| match order {
            Order::Reply(call, reply) => Some((call, reply)),
            Order::Replies(calls, reply) => {
                Some((*calls.iter().find(|it| it.1.contains(host as u64))?.0, reply))
            }
            _ => None,
        };
        let is_reply = |order: &Order| matches!(order, Order::Reply(..) | Order::Replies(..));
        self.take(|it| is_reply(it).then(|| it.clone())).into_iter().filter_map(reply).collect()
    }

    fn fence(&mut self, id: u64, kind: FenceKind) {
        self.ask(id, Request::Fence(Fence { kind, members: (0..3).collect() }, vec![id as u8]));
    }

    /// A root's step in a handshake. The first names the members of its group.
    fn publish(&mut self, id: u64, name: &str, members: &[u64]) {
        let members = members.iter().copied().collect();
        let value = Published { by: ProcId(id), value: vec![1], is_read_once: true, members };
        self.ask(id, Request::Publish(name.into(), value));
        assert_eq!(self.replies(), [(id, Reply::Done)]);
    }

    fn connect(&mut self, parents: &[u64], children: &[u64]) {
        for group in [parents, children] {
            self.publish(group[0], &format!("members of {group:?}"), group);
            self.publish(group[0], &format!("context of {group:?}"), &[]);
        }
    }

    fn look_up(&mut self, id: u64, name: &str, seconds: u64) {
        let (by, wait, owners) = (ProcId(id), Duration::from_secs(seconds), RangeSet::new());
        self.ask(id, Request::LookUp(LookUp { by, name: name.into(), wait, owners }));
    }

    /// Process 0 spawns a child for each of these host keys. Gives where they start.
    fn spawn(&mut self, keys: &[Option<&str>]) -> Vec<HostId> {
        let child =
            |key: &Option<&str>| ChildSpec { host: key.map(Into::into), ..Default::default() };
        let children = keys.iter().map(child).collect();
        self.ask(
            0,
            Request::Spawn(Spawn { by: ProcId(0), children, details: SpawnDetails::default() }),
        );
        assert_eq!(self.start_world(), []);
        self.answer_roll_calls();
        let hosts = self.start_world();
        let [(0, reply)] = &self.replies()[..] else { panic!("the spawn has no single answer") };
        assert_eq!(matches!(reply, Reply::Spawned(_)), !hosts.is_empty());
        hosts
    }

    fn observe(&mut self, id: u64) {
        self.notify(id, Notice::FailureObserved(RangeSet::new()));
    }
}

#[test]
fn a_barrier_goes_on_without_the_dead_and_a_connect_fails() {
    let fenced = Reply::Fenced { data: vec![0, 1], serial: 2 };
    for (kind, reply) in [(FenceKind::Barrier, fenced), (FenceKind::Connect, PEER_ENDED)] {
        for dies_first in [false, true] {
            let mut job = Harness::initialized();
            if dies_first {
                job.lose(2);
            }
            (0..2).for_each(|id| job.fence(id, kind.clone()));
            if !dies_first {
                assert_eq!(job.replies(), []);
                job.exit(2, KILLED);
            }
            assert_eq!(job.replies(), [(0, reply.clone()), (1, reply.clone())]);
        }
    }
}

#[test]
fn addresses_outlive_their_node_and_no_fetch_waits_for_the_dead() {
    let mut job = Harness::initialized();
    job.ask(1, Request::Commit(ProcId(1), vec![7]));
    job.ask(0, Request::Fetch(ProcId(2)));
    assert_eq!(job.replies(), []);
    (1..3).for_each(|host| job.lose(host));
    job.ask(0, Request::Fetch(ProcId(1)));
    let replies = [Reply::Failed(Refusal::NotFound), Reply::Committed(vec![7])];
    assert_eq!(job.replies(), replies.map(|reply| (0, reply)));
}

#[test]
fn a_look_up_waits_for_its_name_its_deadline_or_a_partners_death() {
    let mut job = Harness::initialized();
    job.look_up(2, "port", 0);
    assert_eq!(job.replies(), [(2, Reply::Failed(Refusal::NotFound))]);

    job.look_up(2, "port", 5);
    assert_eq!((job.replies(), job.job.next_timeout()), (vec![], Some(Duration::from_secs(5))));
    job.advance_to(5000);
    assert_eq!(job.replies(), [(2, Reply::Failed(Refusal::TimedOut))]);

    job.look_up(2, "port", 5);
    let (value, members) = (vec![9], RangeSet::new());
    let port = Published { by: ProcId(1), value, is_read_once: false, members };
    job.ask(1, Request::Publish("port".into(), port.clone()));
    assert_eq!(job.replies(), [(1, Reply::Done), (2, Reply::Found(port))]);

    job.publish(0, "ours", &[0, 1]);
    job.look_up(0, "theirs", 600);
    assert_eq!(job.replies(), []);
    job.exit(1, KILLED);
    assert_eq!((job.replies(), job.job.next_timeout()), (vec![(0, PEER_ENDED)], None));
}

#[test]
fn the_planner_places_a_replacement_unless_it_has_a_host_key() {
    for (loses_node, key, hosts) in [
        (false, None, vec![1]),
        (true, None, vec![3]),
        (true, Some("n4"), vec![4]),
        (true, Some("n1"), vec![]),
    ] {
        let mut job = Harness::initialized();
        if loses_node {
            job.lose(1);
        } else {
            job.exit(1, KILLED);
        }
        assert_eq!(job.spawn(&[key]), hosts);
    }
}

#[test]
fn the_ranks_of_a_lost_node_share_a_spare_though_they_are_spawned_one_at_a_time() {
    let hosts = ["a", "b", "c", "d"].map(|name| HostEntry::new(name, 2));
    let mut job = Harness::new(
        &Spec { settings: Settings { is_local: true, ..ulfm() }, ..spec(4, "") },
        &hosts,
    );
    (0..4).for_each(|host| job.job.handle_arrival(host, machine("here"), false));
    for report in [Report::Ready, Report::Listening(80)] {
        (0..4).for_each(|host| job.report_from(host, report.clone()));
    }
    assert_eq!(job.start_world(), [0, 0, 1, 1]);
    [0, 2].into_iter().for_each(|id| job.fence(id, FenceKind::Barrier));
    assert_eq!(job.replies().len(), 2);
    job.lose(1);
    assert_eq!(job.spawn(&[None]), [2]);
    job.connect(&[0, 1], &[4]);
    assert_eq!(job.spawn(&[None]), [2]);
}

#[test]
fn children_are_ended_if_a_parent_dies_before_they_connect() {
    let mut job = Harness::initialized();
    job.exit(1, KILLED);
    job.spawn(&[None]);
    job.publish(0, "parents", &[0, 2]);
    assert_eq!(job.obey_terminations(), []);
    job.exit(2, KILLED);
    assert_eq!(job.obey_terminations(), [3]);
    assert_eq!(job.spawn(&[None, None]), [1, 2]);
    job.connect(&[0], &[4, 5]);
    [0, 4, 5].into_iter().for_each(|id| job.succeed(id));
    assert_eq!(job.obey_terminations(), []);
    assert_eq!(job.finish(), Verdict::Finished);
}

#[test]
fn children_that_a_second_attempt_supersedes_are_ended_after_the_rest() {
    let mut job = Harness::initialized();
    job.exit(1, KILLED);
    job.spawn(&[None]);
    job.connect(&[0, 2], &[3]);
    job.exit(2, KILLED);
    assert_eq!(job.spawn(&[None, None]), [1, 2]);
    job.connect(&[0], &[4, 5]);
    [0, 4].into_iter().for_each(|id| job.succeed(id));
    assert_eq!(job.obey_terminations(), []);
    job.succeed(5);
    assert_eq!(job.obey_terminations(), [3]);
    assert_eq!(job.finish(), Verdict::Finished);
}

#[test]
fn word_of_a_failure_accounts_for_the_deaths_that_its_roll_call_finds() {
    for (observes, dies_later, status) in [(false, false, 1), (true, false, 0), (true, true, 1)] {
        let mut job = Harness::initialized();
        if observes {
            job.observe(0);
        }
        job.exit(2, KILLED);
        job.answer_roll_calls();
        if dies_later {
            job.exit(1, KILLED);
        } else {
            job.succeed(1);
        }
        job.succeed(0);
        assert_eq!(job.status(), status);
    }
}

#[test]
fn survivors_that_speak_during_a_roll_call_share_the_next() {
    let mut job = Harness::initialized();
    (0..9).for_each(|nth| job.observe(nth % 3));
    assert_eq!([(); 3].map(|()| job.answer_roll_calls()), [3, 3, 0]);
}

#[test]
fn a_death_before_the_first_fence_is_over_restarts_the_job_with_its_spare_ranks() {
    for spare_ranks in [0, 1] {
        let mut settings = ulfm();
        settings.repair.spare_ranks = spare_ranks;
        let mut job = Harness::three_ranks(settings);
        [0, 2].into_iter().for_each(|id| job.fence(id, FenceKind::Barrier));
        job.exit(1, KILLED);
        assert_eq!((job.replies(), job.restart()), (vec![], vec![0, 1, 2]));
        let is_spare = |it: &&Process| matches!(it.label(), Label::Spare(_));
        assert_eq!(job.job.processes().iter().filter(is_spare).count(), spare_ranks);
        (3..6).for_each(|id| job.succeed(id));
        assert_eq!(job.finish(), Verdict::Finished);
    }
}

#[test]
fn that_restart_waits_for_no_lease_if_there_is_none() {
    let mut job = Harness::three_ranks(ulfm());
    job.lose(1);
    assert_eq!(job.restart(), [0, 3, 2]);
}

#[test]
fn a_fence_of_many_hosts_has_one_short_answer_and_one_of_two_concerns_no_other() {
    let mut job = Harness::of_many_hosts(ulfm());
    for (members, transmits) in [(0..MANY, 1), (3..5, 2)] {
        for host in members.clone() {
            let fence = Fence { kind: FenceKind::Barrier, members: members.clone().collect() };
            let (mut calls, request) = (Calls::default(), Request::Fence(fence, Vec::new()));
            (0..host).for_each(|_| _ = calls.number(&Request::RollCall));
            let report = Report::Request(calls.number(&request), request);
            job.job.handle_report(job.now, host as HostId, report);
        }
        let sent = job.take_transmitted_lengths();
        assert!(sent.len() == transmits && sent.iter().all(|&len| len < 16), "{sent:?}");
    }
}
