//! The launcher: what it knows of hosts and deaths, and the exit status that it would give.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ulfm_core::RangeSet;
use ulfm_core::environment::{Host, Notice};
use ulfm_core::id::{CommId, HostId};

use super::spawns::{Order, Spawn};
use super::{Cause, Cluster, Event, Id, Role, Setup};
use crate::paths::Path;
use crate::random::{Random, Stream};
use crate::timing::Nanos;

/// What passes between the launcher and one process.
#[derive(Default)]
pub(super) struct Standing {
    /// When the launcher will have heard all that it has said.
    heard_until: Nanos,
    /// Which of the launcher's host lists it has.
    view: usize,
    pub finalized: bool,
    pub dismissed: bool,
    pub gone: bool,
}

pub(crate) struct Launcher {
    pub random: Random,
    pub output: String,
    /// The code and the cause, if a process has aborted the job.
    pub abort: Option<(i32, String)>,
    /// The host list after each loss of a host that it has learned of.
    views: Vec<Arc<[Host]>>,
    /// The truth, which it learns later.
    pub host_is_up: Vec<bool>,
    /// For each host, the processes that are not yet known to be gone.
    pub(super) occupants: Vec<BTreeSet<Id>>,
    /// In a large job, the deaths in the order announced.
    pub(super) deaths: Vec<Id>,
    pub(super) gone: RangeSet,
    gone_count: usize,
    pub(super) spawns: BTreeMap<CommId, Spawn>,
    pub(super) orders: u64,
    /// Orders that wait for dying processes to give up their slots.
    pub(super) deferred: Vec<Order>,
    has_printed: bool,
    told: RangeSet,
    pub(super) excused: RangeSet,
}

impl Launcher {
    pub(super) fn new(setup: &Setup) -> Self {
        Self {
            random: Random::new(setup.seed, Stream::Launcher),
            output: String::new(),
            abort: None,
            views: vec![setup.hosts.clone()],
            host_is_up: vec![true; setup.hosts.len()],
            occupants: vec![BTreeSet::new(); setup.hosts.len()],
            deaths: Vec::new(),
            gone: RangeSet::new(),
            gone_count: 0,
            spawns: BTreeMap::new(),
            orders: 0,
            deferred: Vec::new(),
            has_printed: false,
            told: RangeSet::new(),
            excused: RangeSet::new(),
        }
    }

    pub fn hosts(&self) -> &[Host] {
        &self.views[self.views.len() - 1]
    }

    pub(super) fn is_done(&self, processes: usize) -> bool {
        self.abort.is_some() || self.gone_count == processes
    }

    pub(super) fn update_view(&self, standing: &mut Standing) {
        standing.view = self.views.len() - 1;
    }

    pub(super) fn print_once(&mut self, text: &str) {
        if !std::mem::replace(&mut self.has_printed, true) {
            self.output.push_str(text);
        }
    }
}

impl Cluster {
    /// The host list as process `id` has it, which may be out of date.
    pub(super) fn hosts_seen_by(&mut self, id: Id) -> Arc<[Host]> {
        let process = &mut self.processes[id];
        if process.random.one_in(2) {
            self.launcher.update_view(&mut process.standing);
        }
        self.launcher.views[process.standing.view].clone()
    }

    /// Each process's words reach the launcher in order, and its end after them.
    pub(super) fn tell_launcher(&mut self, id: Id, event: Event) {
        let process = &mut self.processes[id];
        let time =
            (self.now + process.draw(self.timing.launcher)).max(process.standing.heard_until);
        process.standing.heard_until = time;
        self.queue.push(time, event);
    }

    pub(super) fn hear(&mut self, id: Id, notice: Notice) {
        // What had not left a host dies with it.
        if !self.launcher.host_is_up[self.processes[id].host] {
            return;
        }
        match notice {
            Notice::Spawn(order) => self.order_spawn(id, order),
            Notice::Adopt(spawn) => self.adopt(id, spawn),
            Notice::GiveUp(spawn) => self.give_up(id, spawn),
            Notice::Discard(spawn) => self.discard(id, spawn),
            Notice::FailureObserved(_) if self.processes[id].role == Role::Spare => {}
            Notice::FailureTolerated(idle) => self.launcher.excused.union_with(&idle),
            Notice::FailureObserved(dead) => self.launcher.told.union_with(&dead),
            Notice::Finalized { excused } => {
                self.processes[id].standing.finalized = true;
                self.launcher.excused.union_with(&excused);
                self.end_orphans();
            }
            Notice::Merging(_)
            | Notice::LoopStarted
            | Notice::Progress
            | Notice::Repaired(_)
            | Notice::TookOver(_) => {}
        }
    }

    pub(super) fn declare_gone(&mut self, id: Id) {
        let host = self.processes[id].host;
        self.processes[id].standing.gone = true;
        self.launcher.gone_count += 1;
        if self.small || self.processes[id].has_died() {
            self.launcher.gone.insert(id as u64);
        }
        self.launcher.occupants[host].remove(&id);
        self.announce(id);
        self.end_orphans();
        self.retry_deferred();
    }

    /// Tells whether the host was up.
    pub(crate) fn crash_host(&mut self, name: &str) -> bool {
        let host = self.launcher.hosts().iter().position(|host| *host.name == *name);
        let Some(host) = host.filter(|&host| self.launcher.host_is_up[host]) else { return false };
        trace!(self, "host {name} CRASHES");
        self.count(Path::NodeDeath);
        self.launcher.host_is_up[host] = false;
        let delay = self.timing.launcher.draw(&mut self.launcher.random);
        self.queue.push(self.now + delay, Event::HostGone(host));
        for id in self.launcher.occupants[host].clone() {
            self.crash(id);
        }
        true
    }

    pub(super) fn declare_host_gone(&mut self, host: HostId) {
        if self.launcher.hosts()[host].alive {
            let mut hosts = self.launcher.hosts().to_vec();
            hosts[host].alive = false;
            self.launcher.views.push(hosts.into());
        }
    }

    pub(crate) fn abort(&mut self, id: Id, code: i32, reason: Option<String>) {
        let who = &self.processes[id];
        let cause = reason.unwrap_or_else(|| format!("{who} aborted the job with code {code}"));
        trace!(self, "p{id} aborts: {cause}");
        self.launcher.abort.get_or_insert((code, cause));
    }

    /// The job's exit status and its cause, unless that is 0.
    pub(crate) fn verdict(&self) -> Option<(i32, String)> {
        let Launcher { abort, told, excused, .. } = &self.launcher;
        if abort.is_some() {
            return abort.clone().filter(|(code, _)| *code != 0);
        }
        let mut workers = self.processes.iter().filter(|it| it.role != Role::Spare);
        if !workers.any(|it| it.standing.finalized && !it.standing.dismissed) {
            return Some((1, "no rank is left: every one ended without finalizing".to_owned()));
        }
        let (_, unnoticed) = self.processes.iter().enumerate().find(|&(id, process)| {
            process.end.is_some_and(|end| end.cause == Cause::Crash)
                && !told.contains(id as u64)
                && !excused.contains(id as u64)
        })?;
        Some((
            1,
            format!("the result cannot be trusted: {unnoticed} died, and no survivor was told"),
        ))
    }

    /// A replacement that never got a rank, and that the launcher was never asked to end.
    pub(crate) fn stray_replacement(&self) -> Option<Id> {
        self.processes.iter().position(|process| {
            process.role == Role::Replacement
                && !process.joined
                && process.standing.finalized
                && !process.standing.dismissed
        })
    }
}
