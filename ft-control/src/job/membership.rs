//! Which nodes are in the job, and the orders that wait to be sent to them.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use ulfm_core::environment::Host;
use ulfm_core::id::HostId;

use super::announcements::Announcements;
use crate::protocol::Order;

/// Something for the launcher to send. The order of these matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transmit {
    /// Send this to a host's daemon.
    Order(HostId, Order),
    /// Send this to the daemon of each of these hosts.
    Broadcast(Vec<HostId>, Order),
    /// Fence a host: close its stream for good, and end whatever of the job can be reached there.
    Evict(HostId),
}

/// The job's nodes. A node that is evicted never comes back.
pub struct Membership {
    hosts: Arc<[Host]>,
    /// By their names in lower case.
    by_name: HashMap<String, HostId>,
    /// By what their machines call themselves, in lower case. `None` for the name of several.
    by_machine_name: HashMap<String, Option<HostId>>,
    /// Whether each daemon has been sent its settings, which must be its first order.
    is_configured: Vec<bool>,
    evictions: usize,
    /// They are never overtaken: they go out ahead of any later order.
    pub announcements: Announcements,
    /// The driver empties it in each of its turns.
    transmits: VecDeque<Transmit>,
}

impl Membership {
    pub fn new(hosts: Arc<[Host]>, announcements: Announcements) -> Self {
        Self {
            by_name: hosts.iter().map(|host| host.name.to_lowercase()).zip(0..).collect(),
            by_machine_name: HashMap::new(),
            is_configured: vec![false; hosts.len()],
            hosts,
            evictions: 0,
            announcements,
            transmits: VecDeque::new(),
        }
    }

    pub fn hosts(&self) -> &Arc<[Host]> {
        &self.hosts
    }

    pub fn name(&self, host: HostId) -> Arc<str> {
        self.hosts[host].name.clone()
    }

    pub fn find(&self, name: &str) -> Option<HostId> {
        self.by_name.get(&name.to_lowercase()).copied()
    }

    pub fn note_machine_name(&mut self, host: HostId, name: &str) {
        let entry = self.by_machine_name.entry(name.to_lowercase());
        entry.and_modify(|other| *other = None).or_insert(Some(host));
    }

    /// The list's name for the host that a rank of another MPI calls `name`. Such a rank knows only
    /// what its machine calls itself. `None` if that is what several hosts do.
    pub fn listed_name(&self, name: Arc<str>) -> Option<Arc<str>> {
        match self.by_machine_name.get(&name.to_lowercase()).filter(|_| self.find(&name).is_none())
        {
            Some(host) => host.map(|host| self.name(host)),
            None => Some(name),
        }
    }

    pub fn is_alive(&self, host: HostId) -> bool {
        self.hosts.get(host).is_some_and(|host| host.alive)
    }

    pub fn live(&self) -> impl Iterator<Item = HostId> {
        (0..self.hosts.len()).filter(|&host| self.is_alive(host))
    }

    pub fn evictions(&self) -> usize {
        self.evictions
    }

    /// An earlier leader has sent every daemon its settings.
    pub fn assume_configured(&mut self) {
        self.is_configured.fill(true);
    }

    /// Stops listening to a host for good, and tells the others.
    pub fn evict(&mut self, host: HostId) {
        self.evictions += 1;
        Arc::make_mut(&mut self.hosts)[host].alive = false;
        self.transmits.push_back(Transmit::Evict(host));
        self.broadcast(Order::HostLost(host));
    }

    /// An order for a lost host is dropped. So is one for a daemon that has no settings yet: it
    /// learns of lost hosts from those.
    pub fn send(&mut self, host: HostId, order: Order) {
        self.flush_announcements();
        self.is_configured[host] |= matches!(order, Order::Configure(_));
        if self.is_alive(host) && self.is_configured[host] {
            self.transmits.push_back(Transmit::Order(host, order));
        }
    }

    pub fn broadcast(&mut self, order: Order) {
        self.flush_announcements();
        self.push_broadcast(order);
    }

    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        if self.announcements.is_urgent() {
            self.flush_announcements();
        }
        self.transmits.pop_front()
    }

    pub fn flush_announcements(&mut self) {
        self.announcements.take().for_each(|order| self.push_broadcast(order));
    }

    fn push_broadcast(&mut self, order: Order) {
        let hosts = self.live().filter(|&host| self.is_configured[host]).collect();
        self.transmits.push_back(Transmit::Broadcast(hosts, order));
    }
}

/// Whether `name` means a different machine wherever it is used.
pub fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}
