//! Broken links between nodes, or between ranks, that both seem alive.
//!
//! Most often one end has died and the news is on its way. So nobody is condemned until the other
//! end has answered a roll call that was made after the complaint.

use std::collections::BTreeMap;
use std::time::Duration;

use ulfm_core::id::{HostId, ProcId};

use super::Job;
use crate::outcome::Cause;
use crate::protocol::Order;

/// At most one dispute for each ordered pair of nodes, and one for each of ranks.
pub struct Disputes {
    /// How long a complaint waits for others, which show which end is at fault.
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

#[derive(PartialEq, Eq)]
enum State {
    WaitsUntil(Duration),
    /// The roll call, and who has yet to answer it.
    Called(u64, Vec<HostId>),
}

impl Disputes {
    pub fn new(hearing_time: Duration) -> Self {
        Self { hearing_time, links: BTreeMap::new(), connections: BTreeMap::new(), roll_calls: 0 }
    }

    pub fn complain(&mut self, from: HostId, about: HostId, cause: String, now: Duration) {
        let state = State::WaitsUntil(now.saturating_add(self.hearing_time));
        self.links.insert((from, about), Complaint { cause, state });
    }

    pub fn withdraw(&mut self, from: HostId, about: HostId) {
        self.links.remove(&(from, about));
    }

    pub fn forget_host(&mut self, host: HostId) {
        self.links.retain(|&(from, about), _| from != host && about != host);
        self.connections.retain(|_, &mut (.., called)| called != host);
    }

    pub fn next_due(&self) -> Option<Duration> {
        let due = |complaint: &Complaint| match complaint.state {
            State::WaitsUntil(time) => Some(time),
            State::Called(..) => None,
        };
        self.links.values().filter_map(due).min()
    }
}

impl Job {
    pub(super) fn call_due_disputes(&mut self) {
        let mut calls = Vec::new();
        for (&(from, about), complaint) in &mut self.disputes.links {
            if matches!(complaint.state, State::WaitsUntil(time) if time <= self.now) {
                self.disputes.roll_calls += 1;
                complaint.state = State::Called(self.disputes.roll_calls, vec![from, about]);
                calls.extend([from, about].map(|host| (host, self.disputes.roll_calls)));
            }
        }
        calls.into_iter().for_each(|(host, number)| self.order(host, Order::RollCall(number)));
    }

    pub(super) fn connection_broke(&mut self, from: ProcId, peer: ProcId) {
        if let Some(host) = self.roster.get(&peer).filter(|it| it.is_at_work()).map(|it| it.host) {
            self.disputes.roll_calls += 1;
            self.disputes.connections.insert(self.disputes.roll_calls, (from, peer, host));
            self.order(host, Order::RollCall(self.disputes.roll_calls));
        }
    }

    pub(super) fn answered_roll_call(&mut self, host: HostId, number: u64) {
        if let Some((from, peer, _)) = self.disputes.connections.remove(&number) {
            return self.cut_off(from, peer);
        }
        let upheld = self.disputes.links.iter_mut().find_map(|(&ends, complaint)| {
            let State::Called(call, awaited) = &mut complaint.state else { return None };
            awaited.retain(|&other| (*call, other) != (number, host));
            awaited.is_empty().then(|| (ends, complaint.cause.clone()))
        });
        if let Some(((from, about), cause)) = upheld {
            self.evict_one(from, about, &cause);
        }
    }

    fn cut_off(&mut self, from: ProcId, peer: ProcId) {
        let stands =
            |id| self.roster.get(id).is_some_and(|it| it.is_at_work() && it.condemned.is_none());
        if stands(&from) && stands(&peer) {
            self.roster.entry(peer).and_modify(|it| it.condemned = Some(Cause::CutOff));
            self.order_for(peer, Order::Dismiss(vec![peer]));
        }
    }

    /// The end with more broken links goes, then the one with fewer processes, then the accused.
    fn evict_one(&mut self, from: HostId, about: HostId, cause: &str) {
        let blame = |&host: &HostId| {
            let links = self.disputes.links.keys().filter(|&&(a, b)| a == host || b == host);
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
