//! Starting processes, and ending the children that nobody wants.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use ulfm_core::ErrorKind;
use ulfm_core::RangeSet;
use ulfm_core::environment::{
    BootstrapInfo, ChildSpec, Origin, SpawnFailure, SpawnOrder, SpawnResult,
};
use ulfm_core::group::GroupExt;
use ulfm_core::id::{CommId, HostId, ProcId};

use super::network::Arrival;
use super::{Cluster, Command, Event, Id, Process, Role, Setup};
use crate::paths::Path;
use crate::random::{Random, Stream};

/// An order, with who sent it.
pub(super) type Order = (Id, SpawnOrder);

/// What the launcher has heard of one spawn. Words can come before the order.
#[derive(Default)]
pub(super) struct Spawn {
    children: Range<Id>,
    /// The parents that may yet adopt the children, or none once their fate is settled.
    undecided: Vec<Id>,
    gave_up: BTreeSet<Id>,
    discarded: bool,
}

type SpawnJoinState = ((Role, usize), HostId, Arc<Command>);

impl Cluster {
    pub(super) fn start_job(&mut self, setup: &Setup) {
        let slots = setup.hosts.iter().enumerate();
        let slots = slots.flat_map(|(id, host)| std::iter::repeat_n(id, host.slots));
        let ranks = (0..setup.ranks + setup.settings.spare_ranks).zip(slots);
        let role = |rank| if rank < setup.ranks { Role::Original } else { Role::Spare };
        let ranks = ranks.map(|(rank, host)| ((role(rank), rank), host, setup.command.clone()));
        self.start(ranks.collect(), None);
    }

    /// An idle spare rank does not count: by the time that a repair spawns, it has been sent away.
    fn slot_holders(&self, host: HostId) -> impl Iterator<Item = &Process> {
        let occupants = self.launcher.occupants[host].iter().map(|&id| &self.processes[id]);
        occupants.filter(|it| it.role != Role::Spare)
    }

    fn start(&mut self, newcomers: Vec<SpawnJoinState>, origin: Option<Origin>) -> Range<Id> {
        let ids = self.processes.len()..self.processes.len() + newcomers.len();
        let streams = Random::new(self.seed, Stream::Process);
        for (id, (label, host, command)) in ids.clone().zip(newcomers) {
            let bootstrap = BootstrapInfo {
                me: ProcId(id as u64),
                world: ids.start as u64..ids.end as u64,
                origin: origin.clone(),
                dead: self.launcher.gone.clone(),
            };
            let random = streams.fork(id as u64);
            let mut process = Process::new(label, host, command, bootstrap, &self.timing, random);
            process.port.caught_up = self.launcher.deaths.len();
            let delay = if origin.is_some() { self.timing.start } else { self.timing.frame };
            self.queue.push(self.now + process.draw(delay), Event::Resume(id));
            if origin.is_some() {
                trace!(self, "the launcher starts p{id}, {process}, on host {host}");
            }
            self.launcher.occupants[host].insert(id);
            self.processes.push(process);
        }
        ids
    }

    pub(super) fn order_spawn(&mut self, requester: Id, order: SpawnOrder) {
        self.launcher.orders += 1;
        if self.injector.fails_spawn(self.launcher.orders) {
            let failure = refusal(ErrorKind::Spawn, "an injected fault kept a child from starting");
            return self.answer(requester, order.id, Err(failure));
        }
        self.try_spawn((requester, order));
    }

    pub(super) fn retry_deferred(&mut self) {
        std::mem::take(&mut self.launcher.deferred).into_iter().for_each(|it| self.try_spawn(it));
    }

    fn try_spawn(&mut self, (requester, order): Order) {
        if self.processes[requester].standing.gone {
            return;
        }
        let hosts = match self.place(requester, &order) {
            Ok(Some(hosts)) => hosts,
            Ok(None) => return self.launcher.deferred.push((requester, order)),
            Err(failure) => return self.answer(requester, order.id, Err(failure)),
        };
        let SpawnOrder { id, parents, children, join_info } = order;
        let inherited = &self.processes[requester].command;
        let newcomers = children.into_iter().zip(hosts).enumerate().map(|(rank, (child, host))| {
            let label = child.takes_rank.map_or((Role::Child, rank), |it| (Role::Replacement, it));
            (label, host, command(inherited, child))
        });
        let adopters = if join_info.is_some() { RangeSet::new() } else { parents.identities() };
        let undecided = adopters.iter().map(|parent| parent as Id).collect();
        let children = self.start(newcomers.collect(), Some(Origin { id, parents, join_info }));
        let depth = self.processes[requester].port.depth;
        self.processes[children.clone()].iter_mut().for_each(|child| child.port.depth = depth + 1);
        self.answer(requester, id, Ok(children.start as u64..children.end as u64));
        let spawn = self.launcher.spawns.entry(id).or_default();
        (spawn.children, spawn.undecided) = (children, undecided);
        self.end_orphans();
    }

    /// Each child's host, or `None` if it needs the slot of a process that is on its way out.
    fn place(
        &mut self,
        requester: Id,
        order: &SpawnOrder,
    ) -> Result<Option<Vec<HostId>>, SpawnFailure> {
        if self.launcher.spawns.get(&order.id).is_some_and(|spawn| spawn.discarded) {
            return Err(refusal(ErrorKind::Spawn, "the spawn has been called off"));
        }
        let mut placed = Vec::new();
        let mut added: BTreeMap<HostId, usize> = BTreeMap::new();
        for child in &order.children {
            if let Some(program) = &child.program {
                let message = format!("the simulator has no program `{}`", program.display());
                return Err(refusal(ErrorKind::Spawn, message));
            }
            let hosts = self.launcher.hosts();
            let has_room = |host: &HostId| {
                let staying = self.slot_holders(*host).filter(|it| !it.standing.dismissed);
                staying.count() + added.get(host).unwrap_or(&0) < hosts[*host].slots
            };
            let host = match &child.host {
                Some(name) => {
                    hosts.iter().position(|host| host.name == *name).ok_or_else(|| {
                        refusal(ErrorKind::Spawn, format!("the job has no host `{name}`"))
                    })?
                }
                None => {
                    let own = self.processes[requester].host;
                    let mut live = (0..hosts.len()).filter(|&host| hosts[host].alive);
                    Some(own).filter(has_room).or_else(|| live.find(has_room)).unwrap_or(own)
                }
            };
            let name = hosts[host].name.clone();
            if !self.launcher.host_is_up[host] {
                self.declare_host_gone(host);
                return Err(refusal(ErrorKind::Spawn, format!("host `{name}` is dead")));
            }
            if !has_room(&host) {
                return Err(refusal(ErrorKind::NoRoom, format!("host `{name}` is full")));
            }
            *added.entry(host).or_default() += 1;
            placed.push(host);
        }
        let fits = added.iter().all(|(&host, added)| {
            self.slot_holders(host).count() + added <= self.launcher.hosts()[host].slots
        });
        Ok(fits.then_some(placed))
    }

    fn answer(&mut self, requester: Id, spawn: CommId, result: SpawnResult) {
        if result.is_err() {
            self.count(Path::RefusedSpawn);
        }
        let time = self.now + self.timing.start.draw(&mut self.launcher.random);
        self.queue.push(time, Event::Arrive(requester, Arrival::Spawned(spawn, Box::new(result))));
    }

    pub(super) fn adopt(&mut self, parent: Id, spawn: CommId) {
        trace!(self, "the launcher hears that p{parent} adopts spawn {spawn:?}");
        self.launcher.spawns.entry(spawn).or_default().undecided = Vec::new();
    }

    pub(super) fn give_up(&mut self, parent: Id, spawn: CommId) {
        trace!(self, "the launcher hears that p{parent} gives up spawn {spawn:?}");
        self.launcher.spawns.entry(spawn).or_default().gave_up.insert(parent);
        self.end_orphans();
    }

    pub(super) fn discard(&mut self, id: Id, spawn: CommId) {
        trace!(self, "the launcher hears that p{id} discards spawn {spawn:?}");
        let spawn = self.launcher.spawns.entry(spawn).or_default();
        if !std::mem::replace(&mut spawn.discarded, true) {
            spawn.undecided = Vec::new();
            let children = spawn.children.clone();
            self.dismiss(children);
        }
    }

    /// Ends the children that no parent is left to adopt.
    pub(super) fn end_orphans(&mut self) {
        let mut orphans = Vec::new();
        for spawn in self.launcher.spawns.values_mut().filter(|it| !it.undecided.is_empty()) {
            while let Some(&parent) = spawn.undecided.last() {
                let standing = &self.processes[parent].standing;
                if !(standing.gone || standing.finalized || spawn.gave_up.contains(&parent)) {
                    break;
                }
                spawn.undecided.pop();
            }
            if spawn.undecided.is_empty() {
                orphans.push(spawn.children.clone());
            }
        }
        orphans.into_iter().for_each(|children| self.dismiss(children));
    }

    fn dismiss(&mut self, children: Range<Id>) {
        self.launcher.excused.insert_range(children.start as u64..children.end as u64);
        for id in children {
            if !std::mem::replace(&mut self.processes[id].standing.dismissed, true) {
                let delay = self.timing.launcher.draw(&mut self.launcher.random);
                self.queue.push(self.now + delay, Event::Dismiss(id));
                self.count(Path::DismissedChild);
            }
        }
    }
}

fn refusal(kind: ErrorKind, message: impl Into<String>) -> SpawnFailure {
    SpawnFailure { kind, message: message.into() }
}

fn command(inherited: &Arc<Command>, child: ChildSpec) -> Arc<Command> {
    let args = child.args.unwrap_or_else(|| inherited.args.clone());
    Arc::new(Command { args, env: inherited.env.iter().cloned().chain(child.env).collect() })
}
