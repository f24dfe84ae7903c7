//! A generation: a job's first ranks, and every process that descends from them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ulfm_core::environment::{Notice, Origin, RepairSummary, SpawnOrder};
use ulfm_core::id::{CommId, HostId, ProcId};

use super::accounting::ExitAccounting;
use super::context::Context;
use super::processes::{Process, ProcessTable, Stage};
use super::spawn_placement::{child_command, place_children};
use super::spawns::{Answer, Disposition, SpawnTable};
use super::stdin::StdinRoute;
use super::worlds::{ProcessSpec, StartingWorlds};
use crate::event::{Cause, Event, Label};
use crate::fault::Action;
use crate::protocol::{Exit, Order};
use crate::rank_protocol::FromRank;
use crate::verdict::Verdict;

/// How many reports of repairs may wait for the exit statuses of their dead.
const MAX_HELD_REPAIRS: usize = 1024;

/// The job's processes, from their start to the verdict. It knows a rank only by its daemon's
/// reports, and so assumes nothing about the rank's MPI.
#[derive(Default)]
pub struct Generation {
    table: ProcessTable,
    starting: StartingWorlds,
    spawns: SpawnTable,
    accounting: ExitAccounting,
    stdin: StdinRoute,
    /// With their times. Listeners hear of a repair after its deaths, which need an exit status.
    held_repairs: VecDeque<(Duration, RepairSummary)>,
    /// Whether the first ranks have all started.
    has_started: bool,
    has_printed: bool,
    /// Why the generation was cut short. The first reason stands.
    stopped: Option<Verdict>,
}

impl Generation {
    pub fn table(&self) -> &ProcessTable {
        &self.table
    }

    pub fn has_started(&self) -> bool {
        self.has_started
    }

    pub fn stopped(&self) -> Option<&Verdict> {
        self.stopped.as_ref()
    }

    pub fn stdin(&self) -> &StdinRoute {
        &self.stdin
    }

    pub fn stdin_mut(&mut self) -> &mut StdinRoute {
        &mut self.stdin
    }

    /// Starts the first ranks, and after them the spare ranks, each on its host in `placement`.
    pub fn start(&mut self, cx: &mut Context, placement: Vec<HostId>) {
        let (command, ranks) = (Arc::new(cx.config.settings.command.clone()), cx.config.ranks);
        let specs = placement.into_iter().enumerate().map(|(rank, host)| {
            let label = if rank < ranks { Label::Rank(rank) } else { Label::Spare(rank) };
            ProcessSpec { label, command: command.clone(), host }
        });
        self.start_world(cx, specs.collect(), None);
    }

    /// Kills every process. An earlier verdict stands.
    pub fn stop(&mut self, cx: &mut Context, verdict: Verdict) {
        if self.stopped.is_none() {
            self.stopped = Some(verdict);
            self.terminate_all(cx);
        }
    }

    /// Fixes the verdict, and leaves the processes for [`terminate_all`](Self::terminate_all).
    pub fn set_verdict(&mut self, verdict: Verdict) {
        self.stopped.get_or_insert(verdict);
    }

    pub fn terminate_all(&mut self, cx: &mut Context) {
        self.terminate(cx, &(0..self.table.next_id()));
    }

    pub fn finish(&mut self, cx: &mut Context) -> Verdict {
        let verdict = self.accounting.finish(cx);
        cx.events.extend(self.held_repairs.drain(..).map(|(at, it)| (at, Event::Repaired(it))));
        self.stopped.take().unwrap_or(verdict)
    }

    pub fn handle_started(&mut self, cx: &mut Context, host: HostId, world: &Range<u64>) {
        if self.starting.note_started(cx, host, world) {
            self.has_started = true;
            self.table.range_mut(world).for_each(|process| process.reach(Stage::Started));
            if let Some(answer) = self.spawns.note_started(world) {
                self.answer(cx, answer);
            }
        }
    }

    pub fn handle_start_failure(
        &mut self,
        cx: &mut Context,
        host: HostId,
        world: Range<u64>,
        mut cause: String,
    ) {
        if !self.starting.cancel(&world) {
            return;
        }
        if cx.config.hosts.len() > 1 {
            cause = format!("on {}: {cause}", cx.nodes.name(host));
        }
        if world.start == 0 {
            return self.stop(cx, Verdict::NotStarted(cause));
        }
        self.spawns.note_failed(&world, cause);
        self.abandon(cx, world);
    }

    /// A process is dead or dying: every node is to tell its ranks.
    pub fn handle_end(&mut self, cx: &mut Context, id: ProcId) {
        let Some(process) = self.table.get_mut(id) else { return };
        if !process.end(cx.now) {
            return;
        }
        cx.nodes.announce(id);
        if !process.has_finalized() && self.spawns.note_death(id) {
            self.accounting.tolerate(id.0..id.0 + 1);
        }
        self.abandon_orphans(cx);
    }

    /// Nothing is left of a process, so its slot is free.
    pub fn handle_exit(&mut self, cx: &mut Context, id: ProcId, exit: Exit) {
        let Some(process) = self.table.remove(id) else { return };
        if let Some(verdict) = self.accounting.handle_exit(cx, &process, exit) {
            self.stop(cx, verdict);
        }
        cx.emit(Event::Exited { process: id, exit, terminated: process.was_terminated() });
        self.release_repairs(cx);
        // A parent that discards a spawn accounts for the children that have died already.
        let has_unaccounted = |ids: &Range<u64>| self.accounting.has_unaccounted_death(ids);
        for answer in self.spawns.note_exit(id, &self.table, has_unaccounted) {
            self.answer(cx, answer);
        }
        for (requester, order) in self.spawns.take_deferred() {
            self.spawn(cx, requester, order);
        }
    }

    /// Every process of an evicted host counts as dead, whether or not it still runs.
    pub fn handle_node_loss(&mut self, cx: &mut Context, host: HostId) {
        let lost: Vec<_> = self.table.on_host(host).map(Process::id).collect();
        lost.iter().for_each(|&id| self.handle_end(cx, id));
        // What the host was starting is taken to have started and died.
        for world in self.starting.ids() {
            self.handle_started(cx, host, &world);
        }
        for id in lost {
            self.note_cause(id, Cause::NodeLost);
            self.handle_exit(cx, id, Exit::Unknown);
        }
    }

    /// Frames between two live ranks may be lost, so one of them must die: the peer.
    pub fn fence_peer(&mut self, cx: &mut Context, from: ProcId, peer: ProcId) {
        let lives = |id| self.table.get(id).filter(|it| it.is_active() && !it.is_cut_off());
        if let (Some(_), Some(host)) = (lives(from), lives(peer).map(Process::host)) {
            self.note_cause(peer, Cause::CutOff);
            cx.nodes.send(host, Order::Terminate(vec![peer]));
        }
    }

    pub fn note_cause(&mut self, id: ProcId, cause: Cause) {
        if let Some(process) = self.table.get_mut(id) {
            process.note_cause(cause);
        }
    }

    pub fn note_injection(&mut self, id: ProcId, action: Action, at: Duration) {
        if self.table.get(id).is_some() {
            self.accounting.note_injection(id, action, at);
        }
    }

    pub fn handle_message(&mut self, cx: &mut Context, id: ProcId, message: FromRank) {
        let Some(process) = self.table.get_mut(id) else { return };
        match message {
            FromRank::Hello { .. } => {
                process.reach(Stage::Joined);
                cx.emit(Event::Joined(id));
                if self.accounting.note_join(cx) && cx.config.hosts.len() > 1 {
                    cx.nodes.broadcast(Order::Joined);
                }
            }
            FromRank::Notice(notice) => self.handle_notice(cx, id, notice),
            FromRank::PrintOnce { text } => {
                let text = if self.has_printed { String::new() } else { text };
                self.has_printed = true;
                cx.emit(Event::Print(process.host(), id, text));
            }
            FromRank::Visits(visits) => cx.emit(Event::Visits(id, visits)),
            FromRank::Panicked => process.note_cause(Cause::Panic),
            FromRank::RecoveryFailed(kind, text) => {
                self.accounting.note_failed_recovery(kind, text)
            }
            FromRank::Abort { code, reason } => {
                let verdict = self.accounting.abort(process.who(&cx.nodes), code, reason);
                self.stop(cx, verdict);
            }
            // These are for the daemon, the job as a whole, or the fault injector.
            FromRank::Dial(_)
            | FromRank::LinkBroken(_)
            | FromRank::Waits(_)
            | FromRank::Reached(_) => {}
        }
    }

    fn handle_notice(&mut self, cx: &mut Context, id: ProcId, notice: Notice) {
        let Some(process) = self.table.get_mut(id) else { return };
        match notice {
            Notice::Spawn(order) => self.spawn(cx, id, order),
            Notice::Adopt(spawn) => self.dispose(cx, id, spawn, Disposition::Adopt),
            Notice::GiveUp(spawn) => self.dispose(cx, id, spawn, Disposition::GiveUp),
            Notice::Discard(spawn) => self.dispose(cx, id, spawn, Disposition::Discard),
            Notice::Merging(is_merging) => self.spawns.set_merging(id, is_merging),
            // An idle spare hears of every death, but runs no program that could act on one.
            Notice::FailureObserved(_) if matches!(process.label(), Label::Spare(_)) => {}
            Notice::FailureObserved(dead) => self.accounting.observe(&dead),
            Notice::FailureTolerated(ids) => {
                ids.ranges().for_each(|it| self.accounting.tolerate(it))
            }
            Notice::TookOver(rank) => {
                process.take_over(rank);
                self.accounting.stop_tolerating(id);
                cx.emit(Event::TookOver(id, rank));
            }
            Notice::LoopStarted => self.accounting.crash_loop().expect_progress(),
            Notice::Progress => self.accounting.crash_loop().note_progress(),
            Notice::Repaired(summary) => {
                self.held_repairs.push_back((cx.now, summary));
                self.release_repairs(cx);
            }
            Notice::Finalized { tolerated } => {
                process.reach(Stage::Finalized);
                tolerated.ranges().for_each(|ids| self.accounting.tolerate(ids));
                self.abandon_orphans(cx);
            }
        }
    }

    fn release_repairs(&mut self, cx: &mut Context) {
        while let Some((at, summary)) = self.held_repairs.pop_front() {
            let awaits_status = |&(_, id): &(usize, ProcId)| {
                self.table.get(id).is_some_and(|it| it.ended_at().is_some() && !it.has_finalized())
            };
            if self.held_repairs.len() < MAX_HELD_REPAIRS && summary.lost.iter().any(awaits_status)
            {
                return self.held_repairs.push_front((at, summary));
            }
            self.accounting.note_repair();
            cx.events.push_back((at, Event::Repaired(summary)));
        }
    }

    fn spawn(&mut self, cx: &mut Context, requester: ProcId, order: SpawnOrder) {
        let Some(process) = self.table.get(requester).filter(|it| it.is_running()) else { return };
        let (inherited, home) = (process.command().clone(), process.host());
        let placed =
            self.spawns.check(&order).and_then(|()| place_children(cx, &self.table, &order, home));
        let hosts = match placed {
            Ok(Some(hosts)) => hosts,
            Ok(None) => return self.spawns.defer(requester, order),
            Err(failure) => {
                return self
                    .answer(cx, Answer { requester, spawn: order.id, result: Err(failure) });
            }
        };
        let first = self.table.next_id();
        let spawn = self.spawns.add(requester, &order, first..first + hosts.len() as u64);
        let SpawnOrder { id, parents, children, join_info } = order;
        let specs = children.into_iter().zip(hosts).enumerate().map(|(rank, (child, host))| {
            let label = child.takes_rank.map_or(Label::Child { spawn, rank }, Label::Rank);
            ProcessSpec { label, command: child_command(&inherited, child), host }
        });
        self.start_world(cx, specs.collect(), Some(Origin { id, parents, join_info }));
        self.abandon_orphans(cx);
    }

    fn start_world(&mut self, cx: &mut Context, specs: Vec<ProcessSpec>, origin: Option<Origin>) {
        if let Some(reader) = specs.iter().find(|spec| spec.label == Label::Rank(0)) {
            self.stdin.move_to(&mut cx.nodes, reader.host);
        }
        self.starting.start(cx, &mut self.table, specs, origin);
    }

    fn answer(&self, cx: &mut Context, Answer { requester, spawn, result }: Answer) {
        if let Some(process) = self.table.get(requester) {
            cx.nodes.send(process.host(), Order::Spawned(requester, spawn, result));
        }
    }

    fn dispose(&mut self, cx: &mut Context, parent: ProcId, spawn: CommId, said: Disposition) {
        if let Some(children) = self.spawns.dispose(parent, spawn, said) {
            self.abandon(cx, children);
        }
        self.abandon_orphans(cx);
    }

    fn abandon_orphans(&mut self, cx: &mut Context) {
        for children in self.spawns.take_orphans(&self.table) {
            self.abandon(cx, children);
        }
    }

    /// Kills children that nobody wants. Those that have died already do not fail the job.
    fn abandon(&mut self, cx: &mut Context, children: Range<u64>) {
        self.terminate(cx, &children);
        self.accounting.tolerate(children);
    }

    fn terminate(&mut self, cx: &mut Context, ids: &Range<u64>) {
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for process in self.table.range_mut(ids) {
            if process.terminate() {
                by_host.entry(process.host()).or_default().push(process.id());
            }
        }
        by_host.into_iter().for_each(|(host, ids)| cx.nodes.send(host, Order::Terminate(ids)));
    }
}
