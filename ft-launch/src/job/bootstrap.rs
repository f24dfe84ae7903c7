//! Bringing the daemons up, and placing the first ranks on those that came.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use ulfm_core::id::HostId;
use ulfm_respawn::hostlist::HostEntry;
use ulfm_respawn::placement::{is_held_back, place};

use super::Job;
use super::nodes::{Node, Stage};
use super::starts::ProcessSpec;
use crate::greeting::Machine;
use crate::handshake::Key;
use crate::outcome::{EXIT_USAGE, Label};
use crate::protocol::{Address, Order, Settings};
use crate::record::Reason;

/// What is needed only until the first ranks are ordered started.
pub struct Bootstrap {
    pub hosts: Vec<HostEntry>,
    pub spare_nodes: usize,
    /// Each daemon gets these, with its own host filled in.
    pub settings: Settings,
    /// Held until the daemons are told to listen, in a job that uses TCP.
    pub key: Option<Key>,
    /// Whether the user has asked for one machine to play every host.
    pub is_rehearsal: bool,
}

impl Job {
    /// The daemon of `host` has greeted.
    pub fn handle_arrival(&mut self, host: HostId, machine: Machine, is_remote: bool) {
        let Some(bootstrap) = &self.bootstrap else { return };
        let mut settings = Settings { me: host, ..bootstrap.settings.clone() };
        settings.hosts = self.nodes.iter().map(Node::describe).collect();
        // The stream of the launcher's own child ends if the launcher does.
        settings.launcher_timeout.take_if(|_| !is_remote);
        self.nodes[host].machine = Some(machine);
        self.order(host, Order::Configure(Box::new(settings)));
    }

    pub(super) fn reach_stage(&mut self, host: HostId, stage: Stage) {
        self.nodes[host].stage = stage;
        self.continue_muster();
    }

    /// A host has failed before any rank started.
    pub(super) fn exclude_host(&mut self, host: HostId, cause: &str) {
        self.evict(host);
        let problem = format!("cannot use {}: {cause}", self.nodes[host].name);
        match self.placement() {
            Ok(_) => self.say(format!("warning: {problem}")),
            Err(_) if self.nodes.len() == 1 => self.stop(EXIT_USAGE, Reason::NotStarted, problem),
            Err(shortage) => {
                self.say(problem);
                self.stop(EXIT_USAGE, Reason::NotStarted, shortage);
            }
        }
        self.continue_muster();
    }

    fn placement(&self) -> Result<Vec<HostId>, String> {
        let bootstrap = self.bootstrap.as_ref().expect("no rank has started");
        let processes = self.ranks + bootstrap.settings.repair.spare_ranks;
        place(&bootstrap.hosts, processes, bootstrap.spare_nodes, |host| {
            !self.nodes[host].is_alive()
        })
        .map_err(|cause| cause.to_string())
    }

    fn continue_muster(&mut self) {
        let any_at = |stage| self.nodes.iter().any(|node| node.stage == stage);
        let (any_summoned, any_ready) = (any_at(Stage::Launching), any_at(Stage::Ready));
        let Some(bootstrap) = self.bootstrap.as_mut().filter(|_| !any_summoned) else { return };
        if let Some(key) = bootstrap.key.take().filter(|_| self.uses_tcp) {
            self.broadcast(&Order::Listen { key, loopback_only: self.is_on_one_machine() });
        } else if !(self.uses_tcp && any_ready) {
            self.start_first_ranks();
        }
    }

    fn is_on_one_machine(&self) -> bool {
        let mut machines = self.live_hosts().map(|host| &self.nodes[host].machine);
        machines.next().is_none_or(|first| machines.all(|other| other == first))
    }

    fn start_first_ranks(&mut self) {
        let placement = self.placement().expect("each loss of a host was checked");
        let bootstrap = self.bootstrap.take().expect("no rank has started");
        let on_one_machine = self.is_on_one_machine();
        if !on_one_machine {
            self.drop_false_spares(&placement);
        } else if !bootstrap.is_rehearsal && self.live_hosts().count() > 1 {
            self.say("warning: all the hosts are one machine".to_owned());
        }
        if self.uses_tcp {
            let addresses = self.nodes.iter().map(|node| node.address(on_one_machine));
            self.broadcast(&Order::Addresses(addresses.collect()));
        }
        for host in placement.chunk_by(|a, b| a == b).map(|ranks| ranks[0]) {
            if is_held_back(&bootstrap.hosts, bootstrap.spare_nodes, host) {
                self.say(format!("starting ranks on the spare {}", self.nodes[host].name));
            }
        }
        let command = Rc::new(bootstrap.settings.command);
        let label = |rank| if rank < self.ranks { Label::Rank(rank) } else { Label::Spare(rank) };
        let recruit =
            |(rank, host)| ProcessSpec { label: label(rank), command: command.clone(), host };
        self.start(placement.into_iter().enumerate().map(recruit).collect(), None);
    }

    /// A second name for a machine would be lost along with the first.
    fn drop_false_spares(&mut self, placement: &[HostId]) {
        let machine = |host: HostId| self.nodes[host].machine.clone();
        let mut working = placement.to_vec();
        working.dedup();
        let mut owners: HashMap<_, _> = working.iter().map(|&it| (machine(it), it)).collect();
        let spares = self.live_hosts().filter(|host| !working.contains(host));
        let owned = spares.map(|spare| (spare, *owners.entry(machine(spare)).or_insert(spare)));
        for (spare, owner) in owned.filter(|(spare, owner)| spare != owner).collect::<Vec<_>>() {
            let [name, owner] = [spare, owner].map(|host| &self.nodes[host].name);
            self.say(format!("warning: {name} is not a spare: it is the same machine as {owner}"));
            self.evict(spare);
        }
    }
}

impl Node {
    fn address(&self, on_one_machine: bool) -> Option<Address> {
        let (Stage::Listening(port), Some(machine)) = (self.stage, &self.machine) else {
            return None;
        };
        let names = if on_one_machine {
            vec![Ipv4Addr::LOCALHOST.to_string()]
        } else if is_loopback(&self.name) {
            vec![machine.name.clone()]
        } else {
            // The list may name it by an alias that only ssh or Slurm knows.
            vec![self.name.to_string(), machine.name.clone()]
        };
        Some(Address { names, port })
    }
}

/// Whether `name` means a different machine wherever it is used.
pub fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}
