//! Starting a world of processes, on however many hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use ulfm_core::environment::Origin;
use ulfm_core::id::{HostId, ProcId};

use super::Job;
use super::process_table::{Process, keys};
use crate::outcome::{EXIT_USAGE, Label};
use crate::protocol::{Batch, Command, Member, Order};
use crate::record::Reason;

/// A process to start.
pub struct ProcessSpec {
    pub label: Label,
    pub command: Rc<Command>,
    pub host: HostId,
}

/// A world that some host has not finished starting.
pub struct StartingWorld {
    ids: Range<u64>,
    hosts: Vec<HostId>,
    awaited: BTreeSet<HostId>,
}

impl Job {
    /// Orders these started as one world.
    pub(super) fn start(
        &mut self,
        recruits: Vec<ProcessSpec>,
        origin: Option<Origin>,
    ) -> Range<u64> {
        let count = recruits.len();
        let world = self.next_id..self.next_id + count as u64;
        self.next_id = world.end;
        if self.uses_tcp {
            let hosts = recruits.iter().map(|recruit| recruit.host).collect();
            self.broadcast(&Order::Place(ProcId(world.start), hosts));
        }
        let mut batches = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (id, ProcessSpec { label, command, host }) in world.clone().map(ProcId).zip(recruits) {
            let (commands, members) = batches.entry(host).or_default();
            if commands.last() != Some(&*command) {
                commands.push(Command::clone(&command));
            }
            let (rank, size, core) = match label {
                Label::Rank(rank) | Label::Spare(rank) => (rank, self.ranks, rank),
                Label::Child { rank, .. } => (rank, count, id.0 as usize),
            };
            let (reads_input, triggers) =
                (label == Label::Rank(0), self.injector.triggers(label, host));
            let index = commands.len() - 1;
            members.push(Member { id, command: index, rank, size, core, reads_input, triggers });
            self.process_table.insert(id, Process::new(label, command, host));
            if reads_input {
                self.move_input(host);
            }
        }
        let (hosts, awaited) = batches.keys().map(|&host| (host, host)).unzip();
        self.starting.push(StartingWorld { ids: world.clone(), hosts, awaited });
        for (host, (commands, members)) in batches {
            let batch = Batch { world: world.clone(), origin: origin.clone(), commands, members };
            self.order(host, Order::Start(batch));
        }
        world
    }

    pub(super) fn started(&mut self, host: HostId, ids: &Range<u64>) {
        let Some(at) = self.starting.iter().position(|world| world.ids == *ids) else { return };
        self.starting[at].awaited.remove(&host);
        if !self.starting[at].awaited.is_empty() {
            return;
        }
        let StartingWorld { hosts, .. } = self.starting.swap_remove(at);
        if hosts.len() > 1 {
            hosts.into_iter().for_each(|host| self.order(host, Order::Welcome(ids.clone())));
        }
        self.started_at.get_or_insert(self.clock);
        self.process_table.range_mut(keys(ids)).for_each(|(_, it)| it.started = true);
        self.answer_spawn(ids, None);
    }

    pub(super) fn start_failed(&mut self, host: HostId, ids: &Range<u64>, mut cause: String) {
        let Some(at) = self.starting.iter().position(|world| world.ids == *ids) else { return };
        self.starting.swap_remove(at);
        if self.nodes.len() > 1 {
            cause = format!("on {}: {cause}", self.nodes[host].name);
        }
        match ids.start {
            0 => self.stop(EXIT_USAGE, Reason::NotStarted, cause),
            _ => self.answer_spawn(ids, Some(cause)),
        }
    }

    /// What a lost host was starting is taken to have started and died.
    pub(super) fn stop_awaiting(&mut self, host: HostId) {
        let worlds: Vec<_> = self.starting.iter().map(|world| world.ids.clone()).collect();
        worlds.iter().for_each(|ids| self.started(host, ids));
    }
}
