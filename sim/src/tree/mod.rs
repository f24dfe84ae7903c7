//! The control tree and takeover, with the production [`Root`], [`Relay`], [`Job`] and node agent.
//!
//! It is apart from `cluster`, whose heartbeats are not events. Here they are, since every lease hangs on
//! them, and so the ranks are only a model: a generation is done once all have run together for a while.
//!
//! [`Root`]: ulfm_control::tree::Root
//! [`Relay`]: ulfm_control::tree::Relay
//! [`Job`]: ulfm_control::job::Job

mod leader;
mod network;
mod node;
mod schedule;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;
use std::time::Duration;

use ulfm_control::tree::{Term, Times};

use self::leader::Leader;
use self::network::Network;
use self::node::Node;
use self::schedule::Fault;
pub use self::schedule::{TAKEOVER_PATHS, TreeCost, TreeFailure, check_takeover, measure_tree};
use crate::random::Random;

/// A host, or after the last one the login node.
type Place = usize;

/// A process, by its index among the nodes or the leaders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Actor {
    Relay(usize),
    Leader(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The next message arrives at this end of a link.
    Arrive(usize, network::End),
    Timeout(Actor),
    /// The generation with this first identity has done its work, if its ranks all live.
    Done(u64, Term),
    /// The kernel kills this node's daemon, unless that has read something since.
    Watchdog(usize),
    Fault(usize),
}

struct World {
    now: Duration,
    events: BinaryHeap<Reverse<(Duration, Event)>>,
    random: Random,
    times: Times,
    fanout: usize,
    hosts: usize,
    /// How long a generation must run.
    work: Duration,
    /// The least time that a candidate takes to start, as from a slow file system.
    candidate_delay: Duration,
    faults: Vec<Fault>,
    network: Network,
    is_crashed: Vec<bool>,
    /// A host may get a second relay, if the first was started by a parent that was then lost.
    nodes: Vec<Node>,
    leaders: Vec<Leader>,
    /// The generation that last started a rank, and how many it has started.
    latest: (Range<u64>, u64),
    /// A new leader may use identities again that no live host has heard of.
    latest_term: Term,
    has_done_work: bool,
    /// The status with which each leader has ended the job.
    statuses: Vec<u8>,
    paths: BTreeSet<&'static str>,
    violation: Option<String>,
}

impl World {
    fn at(&mut self, time: Duration, event: Event) {
        self.events.push(Reverse((time.max(self.now), event)));
    }

    fn violate(&mut self, text: String) {
        self.violation.get_or_insert(format!("{text}, at {:?}", self.now));
    }

    fn place_of(&self, actor: Actor) -> Place {
        match actor {
            Actor::Relay(node) => self.nodes[node].host,
            Actor::Leader(leader) => self.leaders[leader].place,
        }
    }

    /// When a process that is frozen runs again. `None` if it has ended.
    fn runs_at(&self, actor: Actor) -> Option<Duration> {
        match actor {
            Actor::Relay(node) => self.nodes[node].runs_at,
            Actor::Leader(leader) => self.leaders[leader].runs_at,
        }
    }

    /// Runs until nothing is left to happen, or until `limit`.
    fn run(&mut self, limit: Duration) {
        while self.violation.is_none()
            && self.events.peek().is_some_and(|next| next.0.0 <= limit)
            && let Some(Reverse((time, event))) = self.events.pop()
        {
            self.now = time;
            match event {
                Event::Arrive(link, end) => self.arrive(link, end),
                Event::Timeout(actor) => match (self.runs_at(actor), actor) {
                    (None, _) => {}
                    (Some(time), _) if time > self.now => self.at(time, event),
                    (_, Actor::Relay(node)) => self.tick_relay(node),
                    (_, Actor::Leader(leader)) => self.tick_leader(leader),
                },
                Event::Done(first, term) => self.finish_work(first, term),
                Event::Watchdog(node) => self.check_watchdog(node),
                Event::Fault(fault) => self.inject(self.faults[fault]),
            }
        }
    }
}
