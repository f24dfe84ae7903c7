//! Starting the children that ranks ask for, and ending those that nobody wants.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use ulfm_core::RangeSet;
use ulfm_core::environment::{ChildSpec, Origin, SpawnFailure, SpawnOrder};
use ulfm_core::error::ErrorKind;
use ulfm_core::group::GroupExt;
use ulfm_core::id::{CommId, HostId, ProcId};
use ulfm_runtime::segment::{MAX_PROCESSES, MAX_SERIALS};

use super::process_table::{Process, keys};
use super::starts::ProcessSpec;
use super::{Job, is_loopback};
use crate::outcome::Label;
use crate::program;
use crate::protocol::{Command, Order};

/// How far a parent may be ahead of the one that sends the order, in failed spawns.
const MAX_EARLY_WORDS: usize = 64;

/// What a parent says about a spawn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SpawnDisposition {
    Adopt,
    GiveUp,
    Discard,
}

/// Parents are not in step, so a word can come before the order that it is about.
pub type PendingDispositions = VecDeque<(CommId, SpawnDisposition)>;

/// A spawn that a parent's word could still matter to.
pub struct Spawn {
    children: Range<u64>,
    parents: RangeSet,
    /// Whether a parent or a child has died.
    saw_failure: bool,
    /// Who waits for the answer, until it is sent.
    requester: Option<ProcId>,
    /// The answer to send once no child is left.
    failure: Option<SpawnFailure>,
    /// The parents that may yet adopt the children. `None` once their fate is settled.
    undecided: Option<RangeSet>,
}

impl Job {
    pub(super) fn spawn(&mut self, requester: ProcId, order: SpawnOrder) {
        let Some(process) = self.process_table.get(&requester).filter(|it| it.is_alive()) else {
            return;
        };
        let (inherited, home) = (process.command.clone(), process.host);
        let hosts = match self.check_order(&order).and_then(|()| self.seat(&order, home)) {
            Ok(Some(hosts)) => hosts,
            Ok(None) => return self.deferred.push((requester, order)),
            Err(failure) => {
                return self.order(home, Order::Spawned(requester, order.id, Err(failure)));
            }
        };
        let SpawnOrder { id, parents, children, join_info } = order;
        self.application_spawns += u64::from(children.iter().any(|it| it.takes_rank.is_none()));
        let spawn = self.application_spawns;
        let processes = children.into_iter().zip(hosts).enumerate().map(|(rank, (child, host))| {
            let label = child.takes_rank.map_or(Label::Child { spawn, rank }, Label::Rank);
            ProcessSpec { label, command: child_command(&inherited, child), host }
        });
        let mut undecided = RangeSet::new();
        let identities = parents.identities();
        for parent in identities.ranges() {
            let present = self.process_table.range(keys(&parent));
            for (parent, _) in present.filter(|(_, it)| !it.has_said(id, SpawnDisposition::GiveUp))
            {
                undecided.insert(parent.0);
            }
        }
        // A replacement may hold its rank while word of its adoption dies with its parents' nodes.
        // So it is never taken for an orphan: if its repair fails, it says so itself.
        let (requester, undecided) = (Some(requester), join_info.is_none().then_some(undecided));
        let children = self.start(processes.collect(), Some(Origin { id, parents, join_info }));
        let (parents, saw_failure) = (identities, false);
        self.spawns.insert(
            id,
            Spawn { children, parents, saw_failure, requester, failure: None, undecided },
        );
        self.end_orphans();
    }

    fn check_order(&self, order: &SpawnOrder) -> Result<(), SpawnFailure> {
        let count = order.children.len() as u64;
        if count == 0 || self.spawns.contains_key(&order.id) {
            refuse(ErrorKind::InvalidArgument, "the spawn has no children, or was repeated".into())
        } else if self
            .process_table
            .values()
            .any(|process| process.has_said(order.id, SpawnDisposition::Discard))
        {
            refuse(ErrorKind::Spawn, "the spawn has been called off".into())
        } else if self.next_id + count > u64::from(MAX_SERIALS) {
            refuse(ErrorKind::NoRoom, format!("a job can start only {MAX_SERIALS} processes"))
        } else {
            Ok(())
        }
    }

    /// The host of each child: the one that it names, else `home`, else the first with a free slot.
    /// `None` if a slot that is needed belongs to a process that is still dying.
    fn seat(&self, order: &SpawnOrder, home: HostId) -> Result<Option<Vec<HostId>>, SpawnFailure> {
        let (mut taken, mut dying) = (vec![0; self.nodes.len()], vec![0; self.nodes.len()]);
        for process in self.process_table.values() {
            let stays = process.is_alive() || process.finalized;
            (if stays { &mut taken } else { &mut dying })[process.host] += 1;
        }
        // A repair has planned its own room. The children of its last attempt may still seem to
        // fill it, while word of their discard is on its way from another node.
        let is_planned = order.join_info.is_some();
        let room = |host: HostId| if is_planned { MAX_PROCESSES } else { self.nodes[host].slots };
        let mut hosts = Vec::new();
        for child in &order.children {
            let host = match &child.host {
                Some(name) => self.find_host(name, home)?,
                None => {
                    let mut choices = std::iter::once(home).chain(self.live_hosts());
                    choices.find(|&host| taken[host] < room(host)).unwrap_or(home)
                }
            };
            if taken[host] >= room(host) {
                let (count, name) = (order.children.len(), &self.nodes[host].name);
                let message = format!("no room for {count} more: {name} has {} slots", room(host));
                return refuse(ErrorKind::NoRoom, message);
            }
            taken[host] += 1;
            hosts.push(host);
        }
        let is_clear = |&host: &HostId| {
            dying[host] == 0 || taken[host] + dying[host] <= self.nodes[host].slots
        };
        Ok(hosts.iter().all(is_clear).then_some(hosts))
    }

    fn find_host(&self, name: &str, home: HostId) -> Result<HostId, SpawnFailure> {
        let listed = self.hosts_by_name.get(&name.to_lowercase()).copied();
        match listed.or(is_loopback(name).then_some(home)) {
            Some(host) if self.nodes[host].is_alive() => Ok(host),
            Some(_) => refuse(ErrorKind::Spawn, format!("the host `{name}` has been lost")),
            None => refuse(ErrorKind::Spawn, format!("the job has no host `{name}`")),
        }
    }

    /// Answers the spawn that these children belong to. A failure is held until they are gone.
    pub(super) fn answer_spawn(&mut self, children: &Range<u64>, failure: Option<String>) {
        let found = self.spawns.iter_mut().find(|(_, spawn)| spawn.children == *children);
        let Some((&id, spawn)) = found else { return };
        if let Some(message) = failure {
            spawn.failure = Some(SpawnFailure { kind: ErrorKind::Spawn, message });
            self.abandon(id);
        } else if let Some(requester) = spawn.requester.take() {
            self.order_for(requester, Order::Spawned(requester, id, Ok(children.clone())));
        }
    }

    pub(super) fn hear(&mut self, parent: ProcId, id: CommId, word: SpawnDisposition) {
        match (self.spawns.get_mut(&id), word) {
            (Some(spawn), SpawnDisposition::Adopt) => spawn.undecided = None,
            (Some(_), SpawnDisposition::Discard) => self.abandon(id),
            (Some(spawn), SpawnDisposition::GiveUp) => {
                if let Some(undecided) = &mut spawn.undecided {
                    *undecided = undecided.difference(&RangeSet::from_iter([parent.0]));
                }
                self.end_orphans();
            }
            (None, SpawnDisposition::Adopt) => {}
            (None, _) => {
                let Some(Process { early_words, .. }) = self.process_table.get_mut(&parent) else {
                    return;
                };
                early_words.truncate(MAX_EARLY_WORDS - 1);
                early_words.push_front((id, word));
            }
        }
    }

    /// Ends the children that no parent is left to adopt.
    pub(super) fn end_orphans(&mut self) {
        let has_worker = |ids| self.process_table.range(keys(&ids)).any(|(_, it)| it.is_at_work());
        let orphaned = self.spawns.iter().filter(|(_, spawn)| {
            spawn.undecided.as_ref().is_some_and(|parents| !parents.ranges().any(has_worker))
        });
        for id in orphaned.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.abandon(id);
        }
    }

    /// Notes a death in the spawns that it concerns. A child that was still `merging` after an
    /// earlier one is taken for abandoned: its parents start over, and need never hear of it again.
    pub(super) fn upset_spawns(&mut self, dead: ProcId, merging: bool) {
        let mut is_abandoned = false;
        for spawn in self.spawns.values_mut() {
            let is_child = spawn.children.contains(&dead.0);
            is_abandoned |= is_child && merging && spawn.saw_failure;
            spawn.saw_failure |= is_child || spawn.parents.contains(dead.0);
        }
        if is_abandoned {
            self.excuse(&(dead.0..dead.0 + 1));
        }
    }

    fn abandon(&mut self, id: CommId) {
        let Some(spawn) = self.spawns.get_mut(&id) else { return };
        spawn.undecided = None;
        let children = spawn.children.clone();
        self.excuse(&children);
        self.dismiss(&children);
    }

    /// Call when a process has exited: it may have been a spawn's last child, or freed a slot.
    pub(super) fn settle_spawns(&mut self) {
        let mut answers = Vec::new();
        self.spawns.retain(|&id, spawn| {
            let children = keys(&spawn.children);
            if self.process_table.range(children.clone()).next().is_some() {
                return true;
            }
            if let Some(failure) = spawn.failure.take() {
                answers.extend(
                    spawn.requester.take().map(|to| (to, Order::Spawned(to, id, Err(failure)))),
                );
            }
            spawn.requester.is_some() || self.ledger.unaccounted.range(children).next().is_some()
        });
        answers.into_iter().for_each(|(to, answer)| self.order_for(to, answer));
        for (requester, order) in std::mem::take(&mut self.deferred) {
            self.spawn(requester, order);
        }
    }
}

impl Process {
    fn has_said(&self, id: CommId, word: SpawnDisposition) -> bool {
        self.early_words.contains(&(id, word))
    }
}

fn refuse<T>(kind: ErrorKind, message: String) -> Result<T, SpawnFailure> {
    Err(SpawnFailure { kind, message })
}

/// Relative paths start from the requester's directory.
fn child_command(inherited: &Rc<Command>, child: ChildSpec) -> Rc<Command> {
    let ChildSpec { program, args, directory, env, .. } = child;
    if program.is_none() && args.is_none() && directory.is_none() && env.is_empty() {
        return inherited.clone();
    }
    let absolute = |path| Path::new(&inherited.directory).join(path).into_os_string();
    let mut command = Command::clone(inherited);
    if let Some(program) = program {
        command.program = if program::is_path(&program) { absolute(program) } else { program };
        command.args.clear();
    }
    command.args = args.unwrap_or(command.args);
    command.directory = directory.map_or(command.directory, absolute);
    command.env.extend(env);
    Rc::new(command)
}
