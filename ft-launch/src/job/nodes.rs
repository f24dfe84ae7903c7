//! What the launcher knows of each node, and what follows when one is lost.

use std::sync::Arc;

use ulfm_core::environment::Host;
use ulfm_core::id::{HostId, ProcId};
use ulfm_runtime::segment::MAX_PROCESSES;

use super::{Effect, Job};
use crate::greeting::Machine;
use crate::outcome::{Cause, EXIT_FAILURE, LostNode};
use crate::protocol::{Exit, Order};
use crate::record::Reason;

/// How far a node has come. Each stage follows the one before, and any can be followed by `Lost`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Launching,
    Ready,
    Listening(u16),
    Lost,
}

pub struct Node {
    pub name: Arc<str>,
    pub slots: usize,
    pub stage: Stage,
    /// Known once its daemon has greeted.
    pub machine: Option<Machine>,
    /// Whether a fault has been sent its way.
    pub targeted: bool,
    /// How many nodes have been evicted for a broken link to this one.
    pub evictions_caused: usize,
}

impl Node {
    pub fn new(name: &str, slots: usize) -> Self {
        Self {
            name: name.into(),
            slots: slots.min(MAX_PROCESSES),
            stage: Stage::Launching,
            machine: None,
            targeted: false,
            evictions_caused: 0,
        }
    }

    pub fn is_alive(&self) -> bool {
        self.stage != Stage::Lost
    }

    pub fn describe(&self) -> Host {
        Host { name: self.name.clone(), slots: self.slots, alive: self.is_alive() }
    }
}

impl Job {
    pub(super) fn live_hosts(&self) -> impl Iterator<Item = HostId> {
        (0..self.nodes.len()).filter(|&host| self.nodes[host].is_alive())
    }

    /// The processes of a host that have not exited.
    pub(super) fn residents(&self, host: HostId) -> Vec<ProcId> {
        self.process_table.iter().filter(|(_, it)| it.host == host).map(|(&id, _)| id).collect()
    }

    /// Stops listening to a host for good, and tells the others.
    pub(super) fn evict(&mut self, host: HostId) {
        self.nodes[host].stage = Stage::Lost;
        self.effects.push_back(Effect::Evict(host));
        self.broadcast(&Order::HostLost(host));
    }

    /// Declares a working node or a spare dead, with all its processes.
    pub(super) fn lose_node(&mut self, host: HostId, cause: String) {
        self.evict(host);
        let residents = self.residents(host);
        let name = self.nodes[host].name.clone();
        let lost = LostNode { host: name, cause, processes: residents.len(), at: self.now };
        self.say(lost.to_string());
        self.record_lost_node(&lost);

        residents.iter().for_each(|&id| self.gone(id));
        self.injector.forget_host(host, &self.process_table);
        self.link_failures.forget_host(host);
        self.stop_awaiting(host);
        for id in residents {
            self.process_table.entry(id).and_modify(|it| it.fenced = Some(Cause::NodeLost));
            self.exited(id, Exit::Unknown);
        }
        if self.live_hosts().next().is_none() {
            self.stop(
                EXIT_FAILURE,
                Reason::NoRankLeft,
                "the job is lost: no node is left".to_owned(),
            );
        }
    }

    pub(super) fn order(&mut self, host: HostId, order: Order) {
        self.spread_deaths();
        // One that has not greeted learns of lost hosts from its settings.
        if self.nodes[host].is_alive() && self.nodes[host].machine.is_some() {
            self.effects.push_back(Effect::Order(host, order));
        }
    }

    /// Sends an order to the host of a process, unless that has exited.
    pub(super) fn order_for(&mut self, process: ProcId, order: Order) {
        if let Some(host) = self.process_table.get(&process).map(|it| it.host) {
            self.order(host, order);
        }
    }

    pub(super) fn broadcast(&mut self, order: &Order) {
        (0..self.nodes.len()).for_each(|host| self.order(host, order.clone()));
    }

    /// Deaths are saved up until there is something else to send, or nothing else to do.
    pub(super) fn spread_deaths(&mut self) {
        let ended = std::mem::take(&mut self.unspread);
        if !ended.is_empty() && self.nodes.len() > 1 {
            self.broadcast(&Order::Ended(ended));
        }
    }
}
