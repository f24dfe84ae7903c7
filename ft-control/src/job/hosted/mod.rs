//! Serving the ranks of another MPI: fences, names and spawns, none of which waits for the dead.

mod fences;
mod names;
mod vacancies;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ulfm_core::RangeSet;
use ulfm_core::environment::ChildSpec;
use ulfm_core::id::{HostId, ProcId};

use self::fences::{Addresses, Fences};
use self::names::Names;
use self::vacancies::Vacancies;
use super::context::Context;
use super::processes::{Process, ProcessTable};
use super::spawn_placement::{child_command, place_children};
use super::worlds::ProcessSpec;
use crate::event::Label;
use crate::mode::Mpi;
use crate::pmi::{Call, MAX_WORLDS, Refusal, Reply, Request, Spawn, SpawnDetails, World};
use crate::protocol::Order;
use crate::tree::FANOUT;

/// Where a reply goes.
#[derive(Clone, Copy)]
pub struct Caller {
    pub host: HostId,
    pub call: Call,
}

impl Caller {
    pub fn reply(self, cx: &mut Context, reply: Reply) {
        cx.nodes.send(self.host, Order::Reply(self.call, reply));
    }

    /// A broadcast goes to every host of a tree, so a few among many get a reply each.
    fn reply_to_all(cx: &mut Context, callers: impl ExactSizeIterator<Item = Self>, reply: Reply) {
        if callers.len() <= FANOUT.min(cx.config.hosts.len() / 2) {
            return callers.for_each(|caller| caller.reply(cx, reply.clone()));
        }
        let mut calls = BTreeMap::<Call, RangeSet>::new();
        callers.for_each(|it| _ = calls.entry(it.call).or_default().insert(it.host as u64));
        cx.nodes.broadcast(Order::Replies(calls, reply));
    }
}

/// What became of a spawn that was tried.
pub enum Spawning {
    /// Start these processes, which replace those.
    Start(Vec<ProcessSpec>, RangeSet),
    /// A slot that it needs belongs to a process that is still dying.
    Deferred(Spawn),
    /// It has been answered with a failure, or nobody is left to answer.
    Dropped,
}

/// One generation's side of PMI.
#[derive(Default)]
pub struct Hosted {
    fences: Fences,
    addresses: Addresses,
    names: Names,
    vacancies: Vacancies,
    worlds: u32,
    /// The spawns that some host has yet to start, with their worlds' numbers.
    starting: Vec<(Range<u64>, Caller, u32)>,
    /// The children of the last spawn that replaced ranks.
    last_replacements: Range<u64>,
    application_spawns: u64,
}

impl Hosted {
    /// Until the first fence is over, no rank can have returned from `MPI_Init`.
    pub fn is_initializing(&self) -> bool {
        !self.fences.any_completed()
    }

    pub fn superseded(&self) -> &RangeSet {
        self.vacancies.superseded()
    }

    pub fn next_timeout(&self) -> Option<Duration> {
        self.names.next_timeout()
    }

    /// Gives the request back if it is a spawn, which needs a roll call first.
    pub fn handle_request(
        &mut self,
        cx: &mut Context,
        table: &ProcessTable,
        caller: Caller,
        request: Request,
    ) -> Option<Spawn> {
        match request {
            Request::Fence(fence, data) => self.fences.enter(table, caller, fence, data),
            Request::Commit(id, data) => self.addresses.commit(cx, id, data),
            Request::Fetch(id) => self.addresses.fetch(cx, table, caller, id),
            Request::Publish(name, value) => self.names.publish(cx, caller, name, value),
            Request::LookUp(look_up) => self.names.look_up(cx, caller, look_up),
            Request::Unpublish(name) => self.names.unpublish(cx, caller, &name),
            Request::Spawn(spawn) => return Some(spawn),
            // The generation holds the roll calls.
            Request::RollCall => {}
        }
        None
    }

    /// `process` has ended, or has been ordered killed. Call it once for each.
    pub fn note_end(&mut self, cx: &mut Context, process: &Process) {
        self.fences.note_end(process.id(), process.host());
        self.addresses.note_end(cx, process.id());
        self.names.note_end(process.id());
        if !process.has_finalized() {
            self.vacancies.note_loss(process);
        }
    }

    pub fn note_takeover(&mut self, rank: usize) {
        self.vacancies.note_takeover(rank);
    }

    /// Answers whatever need wait no longer. Gives the children that no parent will connect to.
    pub fn release(&mut self, cx: &mut Context, table: &ProcessTable) -> Vec<Range<u64>> {
        self.fences.release(cx);
        self.names.release(cx, table)
    }

    /// Tells every node of the world that these processes are about to form.
    pub fn add_world(
        &mut self,
        cx: &mut Context,
        table: &ProcessTable,
        specs: &[ProcessSpec],
        app_sizes: Vec<usize>,
        preput: Option<Vec<(String, String)>>,
    ) -> Range<u64> {
        self.worlds += 1;
        let ids = table.next_id()..table.next_id() + specs.len() as u64;
        let hosts = specs.iter().map(|spec| spec.host).collect();
        cx.nodes.broadcast(Order::World(World {
            number: self.worlds,
            ids: ids.clone(),
            hosts,
            app_sizes,
            preput,
        }));
        ids
    }

    /// [`add_world`](Self::add_world) for a spawn that our own library in `parent` has ordered. That
    /// names the ranks which the children take, and the parents then accept the children's connect.
    pub fn add_ordered_world(
        &mut self,
        cx: &mut Context,
        table: &ProcessTable,
        parent: ProcId,
        specs: &[ProcessSpec],
    ) {
        for spec in specs {
            if let Label::Rank(rank) = spec.label {
                self.vacancies.note_takeover(rank);
            }
        }
        let ids = self.add_world(cx, table, specs, vec![specs.len()], Some(Vec::new()));
        self.names.expect_spawn(parent, &ids);
    }

    pub fn has_room_for_a_world(&self) -> bool {
        self.worlds < MAX_WORLDS
    }

    pub fn spawn(
        &mut self,
        cx: &mut Context,
        table: &ProcessTable,
        caller: Caller,
        spawn: Spawn,
    ) -> Spawning {
        let Some(parent) = table.get(spawn.by).filter(|it| it.is_running()) else {
            return Spawning::Dropped;
        };
        self.supersede_last_attempt(table, spawn.children.len());
        let mut children = spawn.children.clone();
        let hosts = match self.place(cx, table, parent.host(), &mut children) {
            Ok(Some(hosts)) => hosts,
            Ok(None) => return Spawning::Deferred(spawn),
            Err(cause) => {
                cx.warn(format!("{} cannot spawn: {cause}", parent.who(&cx.nodes)));
                caller.reply(cx, Reply::Failed(Refusal::Impossible));
                return Spawning::Dropped;
            }
        };
        let replaced = self.vacancies.fill(cx, &children, &hosts);
        self.application_spawns += u64::from(children.iter().any(|it| it.takes_rank.is_none()));
        let spec = |(rank, (child, host)): (usize, (ChildSpec, HostId))| {
            let own = Label::Child { spawn: self.application_spawns, rank };
            let label = child.takes_rank.map_or(own, Label::Rank);
            ProcessSpec {
                label,
                command: child_command(parent.command(), child),
                host,
                continues: None,
            }
        };
        let specs: Vec<_> = children.into_iter().zip(hosts).enumerate().map(spec).collect();
        let SpawnDetails { app_sizes, preput } = spawn.details;
        let ids = self.add_world(cx, table, &specs, app_sizes, Some(preput));
        if matches!(cx.config.settings.mpi, Mpi::Pmix { .. }) {
            self.names.expect_spawn(spawn.by, &ids);
        }
        if !replaced.is_empty() {
            self.last_replacements = ids.clone();
        }
        self.starting.push((ids, caller, self.worlds));
        Spawning::Start(specs, replaced)
    }

    fn place(
        &self,
        cx: &Context,
        table: &ProcessTable,
        home: HostId,
        children: &mut [ChildSpec],
    ) -> Result<Option<Vec<HostId>>, String> {
        if children.is_empty() || !self.has_room_for_a_world() {
            return Err(format!("it has no children, or the job has had {MAX_WORLDS} worlds"));
        }
        for child in &mut *children {
            child.host = child.host.take().and_then(|name| cx.nodes.listed_name(name));
        }
        self.vacancies.assign(cx, table, children).map_err(|cause| cause.to_string())?;
        let is_repair = children.iter().all(|child| child.takes_rank.is_some());
        place_children(cx, table, children, is_repair, home).map_err(|failure| failure.message)
    }

    /// Parents that lose a peer after they have connected to its replacements may start over, and no
    /// call tells of that. It shows when they ask for the vacant ranks and for those once more.
    fn supersede_last_attempt(&mut self, table: &ProcessTable, wanted: usize) {
        let last = self.last_replacements.clone();
        let live = || table.range(&last).filter(|it| it.is_active());
        if wanted == self.vacancies.len() + live().count()
            && table.has_any_ended(&self.names.partners_of(&last))
        {
            live().for_each(|child| self.vacancies.supersede(child));
            self.last_replacements = 0..0;
        }
    }

    /// Answers the spawn of these children, if they have one.
    pub fn answer_spawn(&mut self, cx: &mut Context, children: &Range<u64>, has_started: bool) {
        if let Some(at) = self.starting.iter().position(|(ids, ..)| ids == children) {
            let (_, caller, world) = self.starting.swap_remove(at);
            let failure = Reply::Failed(Refusal::Impossible);
            caller.reply(cx, if has_started { Reply::Spawned(world) } else { failure });
        }
    }
}
