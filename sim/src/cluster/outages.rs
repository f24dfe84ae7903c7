//! Cut links. The control plane must end each by fencing one side, unless the link comes back.

use ulfm_control::protocol::Report;
use ulfm_control::rank_protocol::FromRank;
use ulfm_core::id::{HostId, ProcId};

use super::network::Arrival;
use super::node::{Health, Upward};
use super::{Cluster, Event};
use crate::id::Id;
use crate::injection::Outage;
use crate::paths::Path;

/// Each list has an entry for each injected outage at most, except for the frames.
#[derive(Default)]
pub(crate) struct Outages {
    /// All that have begun.
    pub begun: Vec<Outage>,
    /// Those that hold up frames now.
    active: Vec<Outage>,
    /// As TCP does, a link that comes back delivers these, in order.
    held_frames: Vec<(Id, Arrival)>,
    /// The daemons that have reported a host as unreachable, each with that host.
    complaints: Vec<(HostId, HostId)>,
}

impl Cluster {
    /// Tells whether there was anything to cut.
    pub(crate) fn begin_outage(&mut self, outage: Outage) -> bool {
        let runs = |id: Id| self.processes.get(id).is_some_and(|it| it.is_alive() && it.joined);
        match outage {
            Outage::Launcher(host) | Outage::Node(host)
                if self.nodes[host].health == Health::Up =>
            {
                self.cut_off(host);
                if let Outage::Node(_) = outage {
                    let other = self.launcher.random.index(self.nodes.len());
                    self.schedule_complaint(other, host);
                    let last = self.nodes[host].residents.last().copied();
                    if let Some(id) = last.filter(|&id| self.is_hosted() && self.acts(id)) {
                        self.alarm_peers(id);
                    }
                }
            }
            Outage::Link(one, other, lasts) => {
                self.schedule_complaint(one, other);
                if self.launcher.random.one_in(2) {
                    self.schedule_complaint(other, one);
                }
                if let Some(lasts) = lasts {
                    self.queue.push(self.now + lasts, Event::OutageEnds(outage));
                }
            }
            Outage::Connection(one, other) if runs(one) && runs(other) => {
                for (from, peer) in [(one, other), (other, one)] {
                    let time = self.now + self.processes[from].draw(self.timing.news);
                    self.queue.push(time, Event::ConnectionFails(from, peer));
                }
            }
            _ => return false,
        }
        trace!(self, "the network CUTS {outage:?}");
        self.outages.begun.push(outage);
        self.outages.active.push(outage);
        true
    }

    pub(super) fn end_outage(&mut self, outage: Outage) {
        trace!(self, "the network restores {outage:?}");
        self.outages.active.retain(|&other| other != outage);
        for (from, to) in std::mem::take(&mut self.outages.complaints) {
            if self.outages.active.iter().any(|it| it.parts_hosts(from, to)) {
                self.outages.complaints.push((from, to));
            } else {
                self.count(Path::WithdrawnComplaint);
                self.send_upward(from, Upward::Report(Report::Reachable(to)));
            }
        }
        for (to, frame) in std::mem::take(&mut self.outages.held_frames) {
            self.arrive(to, frame);
        }
    }

    /// Gives the frame back, unless an outage holds it up.
    pub(super) fn pass_outages(&mut self, to: Id, arrival: Arrival) -> Option<Arrival> {
        let Arrival::Frame { from, .. } = arrival else { return Some(arrival) };
        let holds = |outage: &Outage| {
            outage.parts_processes(from, to)
                || outage.parts_hosts(self.processes[from].host, self.processes[to].host)
        };
        if !self.outages.active.iter().any(holds) {
            return Some(arrival);
        }
        self.outages.held_frames.push((to, arrival));
        None
    }

    fn schedule_complaint(&mut self, from: HostId, to: HostId) {
        let delay = self.launcher.random.below(self.timing.heartbeat_timeout);
        self.queue.push(self.now + delay, Event::ProbeFails(from, to));
    }

    pub(super) fn fail_probe(&mut self, from: HostId, to: HostId) {
        if self.outages.active.iter().any(|outage| outage.parts_hosts(from, to)) {
            self.outages.complaints.push((from, to));
            self.send_upward(from, Upward::Report(Report::Unreachable(to, "no answer".to_owned())));
        }
    }

    pub(super) fn fail_connection(&mut self, from: Id, peer: Id) {
        if self.processes[from].is_alive() {
            self.tell_daemon(from, FromRank::LinkBroken(ProcId(peer as u64)));
        }
    }
}
