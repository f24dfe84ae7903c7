//! A root and three relays, in the cases that the simulator does not make.

use ulfm_control::tree::{
    ChildEvent, Down, FANOUT, Hello, LinkAction, Plan, Reach, Relay, RelayAction, Root, Times, Up,
};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn plan() -> Plan {
    let hosts = ["a", "b", "c"].map(|name| Ok(Reach::Start(HostEntry::new(name, 1)))).into();
    Plan { times: Times::new(Some(SECOND), SECOND), fanout: FANOUT, hosts, candidacy: None }
}

pub struct Tree {
    now: Duration,
    root: Root,
    relays: Vec<Relay>,
    /// The hosts whose links pass nothing.
    cut: Vec<HostId>,
    /// What the relays have done on their hosts.
    done: Vec<(HostId, RelayAction)>,
    pub downs: Vec<Down>,
    pub ups: Vec<Up>,
}

impl Tree {
    /// One with takeover on, whose unit is a second.
    pub fn new() -> Self {
        let (now, times) = (Duration::ZERO, plan().times);
        let root = Root::new(now, plan());
        let relay = |port| Relay::new(now, Hello { machine: machine("m"), port }, times);
        let (cut, done, downs, ups) = Default::default();
        let mut tree =
            Self { now, root, relays: [1, 2, 3].map(relay).into(), cut, done, downs, ups };
        tree.run(SECOND);
        tree.root.publish(tree.now, vec![7]);
        tree.run(SECOND);
        tree
    }

    /// Makes one message of every kind but those that only an inner host gets.
    pub fn converse(&mut self) {
        self.root.transmit(Transmit::Order(0, Order::Ping(1)));
        self.relays[0].handle_report(Report::Pong(1));
        for is_pausing in [true, false] {
            self.relays[1].handle_pausing(self.now, is_pausing);
            self.root.set_suspended(self.now, is_pausing);
            self.pass_messages();
        }
        self.root.transmit(Transmit::Evict(2));
        self.relays[2].handle_daemon_loss(self.now, LossCause::Daemon("d".into()));
        self.root.end(self.now);
        self.run(SECOND);
    }

    fn run(&mut self, time: Duration) {
        for _ in 0..4 * time.as_secs() {
            self.now += SECOND / 4;
            let is_due = |time: Option<Duration>| time.is_some_and(|time| time <= self.now);
            if is_due(self.root.next_timeout()) {
                self.root.handle_timeout(self.now);
            }
            let due = self.relays.iter_mut().filter(|it| is_due(it.next_timeout()));
            due.for_each(|relay| relay.handle_timeout(self.now));
            self.pass_messages();
        }
    }

    fn pass_messages(&mut self) {
        loop {
            let of_relay = |(host, relay): (HostId, &mut Relay)| Some((host, relay.poll_action()?));
            if let Some(action) = self.root.poll_action() {
                let LinkAction::Send(host, down) = action else { continue };
                self.downs.push(down.clone());
                match down {
                    _ if self.cut.contains(&host) => {}
                    Down::Adopt(it) => assert!(self.relays[host].handle_adoption(self.now, it)),
                    down => self.relays[host].handle_down(self.now, down),
                }
            } else {
                match self.relays.iter_mut().enumerate().find_map(of_relay) {
                    Some((host, RelayAction::SendUp(up))) if !self.cut.contains(&host) => {
                        self.ups.push(up.clone());
                        self.root.handle_child(self.now, host, ChildEvent::Read(vec![up]));
                    }
                    Some(done) => self.done.push(done),
                    None => return,
                }
            }
        }
    }

    fn hosts_that_did(&self, action: RelayAction) -> Vec<HostId> {
        self.done.iter().filter(|it| it.1 == action).map(|it| it.0).collect()
    }
}

#[test]
fn only_a_leader_with_a_majority_ends_the_hosts() {
    for (cut, ended) in [(vec![2], vec![0, 1]), (vec![1, 2], vec![])] {
        let mut tree = Tree::new();
        tree.cut = cut;
        tree.root.end(tree.now);
        tree.run(6 * SECOND);
        assert_eq!(tree.hosts_that_did(RelayAction::HangUp), ended);
        assert_eq!(tree.root.is_deposed(tree.now), ended.is_empty());
    }
}

#[test]
fn only_a_leader_with_a_majority_resumes_the_ranks() {
    for (cut, resumed) in [(vec![2], vec![0, 1]), (vec![1, 2], vec![])] {
        let mut tree = Tree::new();
        tree.root.set_suspended(tree.now, true);
        tree.run(100 * SECOND);
        assert_eq!(tree.hosts_that_did(RelayAction::Suspend(true)), [0, 1, 2]);
        tree.cut = cut;
        tree.root.set_suspended(tree.now, false);
        tree.run(6 * SECOND);
        assert_eq!(tree.hosts_that_did(RelayAction::Suspend(false)), resumed);
    }
}

#[test]
fn a_candidate_that_loses_its_suspended_host_gives_up() {
    let mut tree = Tree::new();
    tree.cut = vec![0, 1, 2];
    tree.run(6 * SECOND);
    tree.relays.iter_mut().for_each(|relay| relay.handle_report(Report::Abandoned));
    tree.run(3 * SECOND);
    let candidacy = tree.done.drain(..).find_map(|done| match done {
        (0, RelayAction::Stand(term, snapshot)) => Some((term, snapshot)),
        _ => None,
    });
    tree.root = Root::new(tree.now, Plan { candidacy: Some(candidacy.unwrap()), ..plan() });
    tree.cut = vec![2];
    tree.pass_messages();
    tree.relays[0].handle_pausing(tree.now, true);
    tree.pass_messages();
    assert_eq!(tree.root.next_timeout(), None);
    assert!(!tree.root.is_deposed(tree.now));

    let cause = "its link has ended".into();
    tree.root.handle_child(tree.now, 0, ChildEvent::Lost { cause, may_pass: false });
    assert!(tree.root.is_deposed(tree.now));
}
