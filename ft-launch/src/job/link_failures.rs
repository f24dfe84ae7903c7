//! Broken links between nodes, or between ranks, that both seem alive.
//!
//! Most often one end has died and the news is on its way. So nobody is condemned until the other
//! end has answered a roll call that was made after the complaint.

use std::collections::BTreeMap;
use std::time::Duration;

use ulfm_core::id::{HostId, ProcId};

use super::Job;
use super::nodes::Node;
use crate::outcome::Cause;
use crate::protocol::Order;

/// At most one dispute for each ordered pair of nodes, and one for each of ranks.
pub struct LinkFailures {
    /// How long a complaint then waits to be withdrawn, or for others that show who is at fault.
    hearing_time: Duration,
    /// By the node that complained, and the one that it cannot reach.
    links: BTreeMap<(HostId, HostId), Complaint>,
    /// By roll call: who complained, about whom, and the host that was called.
    connections: BTreeMap<u64, (ProcId, ProcId, HostId)>,
    roll_calls: u64,
}

struct Complaint {
    cause: String,
    state: State,
}

enum State {
    /// The roll call, and who has yet to answer it.
    Called(u64, Vec<HostId>),
    WaitsUntil(Duration),
}

impl LinkFailures {
    pub fn new(hearing_time: Duration) -> Self {
        Self { hearing_time, links: BTreeMap::new(), connections: BTreeMap::new(), roll_calls: 0 }
    }

    fn next_roll_call(&mut self) -> u64 {
        self.roll_calls += 1;
        self.roll_calls
    }

    pub fn withdraw(&mut self, from: HostId, about: HostId) {
        self.links.remove(&(from, about));
    }

    pub fn forget_host(&mut self, host: HostId) {
        self.links.retain(|&(from, about), _| from != host && about != host);
        self.connections.retain(|_, &mut (.., called)| called != host);
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.links.values().filter_map(Complaint::due).min()
    }
}

impl Complaint {
    fn due(&self) -> Option<Duration> {
        match self.state {
            State::WaitsUntil(time) => Some(time),
            State::Called(..) => None,
        }
    }
}

impl Job {
    pub(super) fn link_broke(&mut self, from: HostId, about: HostId, cause: String) {
        if self.nodes.get(about).is_some_and(Node::is_alive) {
            let number = self.link_failures.next_roll_call();
            let state = State::Called(number, vec![from, about]);
            self.link_failures.links.insert((from, about), Complaint { cause, state });
            [from, about].into_iter().for_each(|host| self.order(host, Order::Ping(number)));
        }
    }

    pub(super) fn connection_broke(&mut self, from: ProcId, peer: ProcId) {
        if let Some(host) =
            self.process_table.get(&peer).filter(|it| it.is_at_work()).map(|it| it.host)
        {
            let number = self.link_failures.next_roll_call();
            self.link_failures.connections.insert(number, (from, peer, host));
            self.order(host, Order::Ping(number));
        }
    }

    pub(super) fn answered_roll_call(&mut self, host: HostId, number: u64) {
        if let Some((from, peer, _)) = self.link_failures.connections.remove(&number) {
            return self.cut_off(from, peer);
        }
        let due = self.now.saturating_add(self.link_failures.hearing_time);
        for Complaint { state, .. } in self.link_failures.links.values_mut() {
            let State::Called(call, awaited) = state else { continue };
            awaited.retain(|&other| (*call, other) != (number, host));
            if awaited.is_empty() {
                *state = State::WaitsUntil(due);
            }
        }
    }

    /// Settles the dispute that is longest overdue, if any is.
    pub(super) fn settle_dispute(&mut self) {
        let waiting =
            self.link_failures.links.iter().filter_map(|(&ends, it)| Some((it.due()?, ends)));
        if let Some((_, (from, about))) = waiting.filter(|(due, _)| *due <= self.now).min() {
            let cause = self.link_failures.links[&(from, about)].cause.clone();
            self.evict_one(from, about, &cause);
        }
    }

    fn cut_off(&mut self, from: ProcId, peer: ProcId) {
        let stands = |id| {
            self.process_table.get(id).is_some_and(|it| it.is_at_work() && it.fenced.is_none())
        };
        if stands(&from) && stands(&peer) {
            self.process_table.entry(peer).and_modify(|it| it.fenced = Some(Cause::CutOff));
            self.order_for(peer, Order::Terminate(vec![peer]));
        }
    }

    /// The end with more broken links goes, then the one with fewer processes, then the accused.
    fn evict_one(&mut self, from: HostId, about: HostId, cause: &str) {
        let blame = |&host: &HostId| {
            let links = self.link_failures.links.keys().filter(|&&(a, b)| a == host || b == host);
            let blame = links.count() + self.nodes[host].evictions_caused;
            (blame, std::cmp::Reverse(self.residents(host).len()))
        };
        let (loser, winner) =
            if blame(&from) > blame(&about) { (from, about) } else { (about, from) };
        self.nodes[winner].evictions_caused += 1;
        let [from, about] = [from, about].map(|host| &self.nodes[host].name);
        self.lose_node(loser, format!("it was evicted, as {from} cannot reach {about} ({cause})"));
    }
}
