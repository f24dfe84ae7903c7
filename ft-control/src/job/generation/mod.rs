//! A generation: the ranks of one start or restart, and every process that descends from them.
//!
//! This file has their life cycle. `messages` handles what they say, `spawning` their spawns, and
//! `succession` the later programs of their scripts.

mod messages;
mod spawning;
mod succession;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use ulfm_core::RangeSet;
use ulfm_core::environment::{Origin, RepairSummary};
use ulfm_core::id::{HostId, ProcId};
use ulfm_respawn::plan::RepairHistory;

use self::succession::Succession;
use super::accounting::ExitAccounting;
use super::context::Context;
use super::hosted::{Caller, Hosted};
use super::ports::{Ports, Ranks};
use super::processes::{Process, ProcessTable, Stage};
use super::programs::Programs;
use super::restart::FailedGeneration;
use super::roll_call::RollCalls;
use super::spawns::SpawnTable;
use super::teardown::{Teardown, is_own_error};
use super::worlds::{ProcessSpec, StartingWorlds};
use crate::event::{Cause, Death, Event, Label};
use crate::fault::Action;
use crate::pmi::{Reply, Spawn};
use crate::protocol::{Exit, Order};
use crate::status::SIGTERM;
use crate::verdict::{Obstacle, Verdict};

/// How many reports of repairs may wait for the exit statuses of their dead.
const MAX_HELD_REPAIRS: usize = 1024;

/// The processes, from their start to a verdict or a restart.
#[derive(Default)]
pub struct Generation {
    table: ProcessTable,
    starting: StartingWorlds,
    spawns: SpawnTable,
    ports: Ports,
    programs: Programs,
    succession: Succession,
    accounting: ExitAccounting,
    teardown: Teardown,
    roll_calls: RollCalls<AfterRollCall>,
    /// `None` if the ranks use our own runtime.
    hosted: Option<Hosted>,
    /// The spawns of another MPI that wait for a slot. A process has one at a time.
    deferred: Vec<(Caller, Spawn)>,
    /// The processes that have ended without finalizing.
    lost: RangeSet,
    /// The hosts that have lost a process, and those that have got a replacement.
    history: RepairHistory,
    first_id: u64,
    /// Where each rank started, and after them each spare rank.
    placement: Vec<HostId>,
    /// The hosts that have had a process.
    used_hosts: BTreeSet<HostId>,
    began_at: Duration,
    /// Whether the program has reported progress.
    progressed: bool,
    /// The failure that ended the generation before this one.
    predecessor_death: Option<Death>,
    /// With their times. Listeners hear of a repair after its deaths, which need an exit status.
    held_repairs: VecDeque<(Duration, RepairSummary)>,
    /// Whether the first ranks have all started.
    has_started: bool,
    /// Whether the processes have been told to end. None is then started, or killed for another's end.
    is_in_grace: bool,
    /// Why the generation was cut short. The first reason stands.
    stopped: Option<Verdict>,
}

/// What waits until the launcher knows of every earlier death.
#[derive(Default)]
struct AfterRollCall {
    /// The program has failed. Killing its ranks any sooner would hide a failure that was the cause.
    terminate: bool,
    /// A rank of another MPI has been told of a failure, and cannot say whose. That accounts for
    /// every death up to then.
    observe: bool,
    /// The planner must know which ranks are vacant and which hosts are lost. A process has one
    /// spawn at a time.
    spawns: Vec<(Caller, Spawn)>,
    /// So must the planner of our own library, inside a rank of another MPI, which waits for this.
    callers: Vec<Caller>,
}

impl Generation {
    /// The generation that follows this one, which `death` has ended. No identity is used again.
    pub fn successor(&self, death: Death) -> Self {
        let first_id = self.table.next_id();
        let (table, predecessor_death) = (ProcessTable::starting_at(first_id), Some(death));
        Self { table, first_id, predecessor_death, ..Self::default() }
    }

    /// The generation with these identities, which the daemons have ended for lack of a leader.
    pub fn abandoned(ids: Range<u64>) -> Self {
        Self { table: ProcessTable::starting_at(ids.end), first_id: ids.start, ..Self::default() }
    }

    /// Where each rank is now, which repairs change, and the ranks that have no process.
    pub fn current_placement(&self, cx: &Context) -> (Vec<HostId>, BTreeSet<usize>) {
        let (mut placement, mut vacant) = (self.placement.clone(), BTreeSet::new());
        if cx.config.settings.notifies() {
            vacant.extend(0..placement.len());
            for process in self.table.iter().filter(|it| it.is_running()) {
                if let Label::Rank(rank) = process.label()
                    && let Some(host) = placement.get_mut(rank)
                {
                    *host = process.host();
                    vacant.remove(&rank);
                }
            }
        }
        (placement, vacant)
    }

    /// The identities that it has given out.
    pub fn ids(&self) -> Range<u64> {
        self.first_id..self.table.next_id()
    }

    pub fn used_hosts(&self) -> &BTreeSet<HostId> {
        &self.used_hosts
    }

    pub fn next_timeout(&self) -> Option<Duration> {
        let due = self.hosted.as_ref().map_or(self.succession.next_timeout(), Hosted::next_timeout);
        due.filter(|_| !self.is_ending())
    }

    pub fn table(&self) -> &ProcessTable {
        &self.table
    }

    pub fn has_started(&self) -> bool {
        self.has_started
    }

    pub fn stopped(&self) -> Option<&Verdict> {
        self.stopped.as_ref()
    }

    /// Starts the first ranks, and after them the spare ranks, each on its host in `placement`.
    pub fn start(&mut self, cx: &mut Context, placement: Vec<HostId>) {
        let programs = Programs::of_world(&cx.config, placement.len());
        let commands =
            programs.iter().flat_map(|(ranks, command)| std::iter::repeat_n(command, *ranks));
        let ranks = placement.len() - cx.config.settings.repair.spare_ranks;
        (self.placement, self.began_at) = (placement.clone(), cx.now);
        let spec = |(rank, (host, command))| {
            let label = if rank < ranks { Label::Rank(rank) } else { Label::Spare(rank) };
            ProcessSpec { label, command, host, continues: None }
        };
        let specs: Vec<_> =
            placement.into_iter().zip(commands.cloned()).enumerate().map(spec).collect();
        if cx.config.settings.mpi.is_hosted() {
            let sizes = programs.iter().map(|(ranks, _)| *ranks).collect();
            self.hosted.insert(Hosted::default()).add_world(cx, &self.table, &specs, sizes, None);
        }
        self.start_world(cx, specs, None, &RangeSet::new());
    }

    /// Whether a death is for the survivors to deal with. If not, it ends the generation.
    fn notifies(&self, cx: &Context) -> bool {
        cx.config.settings.notifies()
            && !self.hosted.as_ref().is_some_and(Hosted::is_initializing)
            && !self.teardown.has_begun()
    }

    pub fn has_anyone_joined(&self) -> bool {
        self.accounting.has_anyone_joined()
    }

    pub fn note_save(&mut self, step: u64) {
        self.accounting.crash_loop().note_save(step);
    }

    pub fn history(&self) -> &RepairHistory {
        &self.history
    }

    /// Tells whether there is anything left to give a grace time to. An error of the program's may
    /// have been its answer to the same signal, so it is forgotten.
    pub fn begin_grace(&mut self) -> bool {
        self.is_in_grace =
            self.stopped.is_none() && !self.teardown.has_failure() && !self.table.is_empty();
        if self.is_in_grace {
            self.teardown = Teardown::default();
        }
        self.is_in_grace
    }

    pub fn is_ending(&self) -> bool {
        self.stopped.is_some() || self.teardown.has_begun()
    }

    /// Does whatever the last input has made possible.
    pub fn advance(&mut self, cx: &mut Context) {
        while let Some(after) = self.roll_calls.advance(cx, &self.table) {
            if after.terminate && !self.is_in_grace {
                self.terminate_all(cx);
            }
            if after.observe {
                self.accounting.observe(&self.lost);
            }
            after.callers.iter().for_each(|caller| caller.reply(cx, Reply::Done));
            for (caller, spawn) in after.spawns {
                self.spawn_hosted(cx, caller, spawn);
            }
        }
        self.release_hosted(cx);
        self.advance_succession(cx);
    }

    /// Once every process has exited, gives the generation if a failure has ended it.
    pub fn take_failure(&mut self) -> Option<FailedGeneration> {
        if !self.table.is_empty() || self.stopped.is_some() {
            return None;
        }
        let deaths = self.teardown.take_failures();
        // A rank that finalized and then failed has not been disturbed by any peer.
        if let Some(error) = self.accounting.first_exit_code().filter(|_| !deaths.is_empty()) {
            self.stopped = Some(error.clone());
            return None;
        }
        let (began_at, progressed) = (self.began_at, self.progressed);
        let placement = (!deaths.is_empty()).then(|| self.placement.clone())?;
        Some(FailedGeneration {
            deaths,
            placement,
            unplaced: BTreeSet::new(),
            began_at,
            progressed,
        })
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
        self.terminate(cx, &self.ids());
    }

    pub fn finish(&mut self, cx: &mut Context) -> Verdict {
        // The job ends with a roll call unanswered only if its nodes have no process left.
        if self.roll_calls.pending().any(|after| after.observe) {
            self.accounting.observe(&self.lost);
        }
        let verdict = self.accounting.finish(cx);
        cx.events.extend(self.held_repairs.drain(..).map(|(at, it)| (at, Event::Repaired(it))));
        self.stopped.take().or(self.teardown.take_error()).unwrap_or(verdict)
    }

    pub fn handle_started(&mut self, cx: &mut Context, host: HostId, world: &Range<u64>) {
        if self.starting.note_started(cx, host, world) {
            self.has_started = true;
            self.table.range_mut(world).for_each(|process| process.reach(Stage::Started));
            if let Some(answer) = self.spawns.note_started(world) {
                self.answer(cx, answer);
            }
            self.hosted.iter_mut().for_each(|hosted| hosted.answer_spawn(cx, world, true));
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
        if world.start == self.first_id || self.succession.is_world(&world) {
            let verdict = match self.predecessor_death.take() {
                Some(death) => Verdict::NotRestarted(death, Obstacle::StartFailed(cause)),
                None => Verdict::NotStarted(cause),
            };
            return self.stop(cx, verdict);
        }
        if let Some(hosted) = &mut self.hosted {
            cx.warn(format!("a spawn has failed: {cause}"));
            hosted.answer_spawn(cx, &world, false);
        }
        self.spawns.note_failed(&world, cause);
        self.abandon(cx, world);
    }

    /// A process is dead or dying: every node is to tell the ranks that need to know.
    pub fn handle_end(&mut self, cx: &mut Context, id: ProcId) {
        let Some(process) = self.table.get_mut(id) else { return };
        let was_running = process.is_running();
        if !process.end(cx.now) {
            return;
        }
        // A lone daemon has told its ranks already.
        if cx.config.settings.announces_end(process.has_finalized()) && cx.config.hosts.len() > 1 {
            match process.has_finalized() || self.stopped.is_some() {
                true => cx.nodes.announcements.add_end(cx.now, id),
                false => cx.nodes.announcements.add_death(id),
            }
        }
        if let Some(hosted) = self.hosted.as_mut().filter(|_| was_running) {
            hosted.note_end(cx, process);
        }
        if !process.has_finalized() {
            self.lost.insert(id.0);
            self.history.note_losses([process.host()]);
            self.programs.note_loss(&cx.config, process);
            self.teardown.note_end(id);
            if self.spawns.note_death(id) {
                self.accounting.tolerate(id.0..id.0 + 1);
            }
            if !process.was_terminated() && !self.accounting.is_tolerated(id) {
                self.ports.note_death(&self.table, id);
            }
        }
        self.with_ports(cx, |ports, ranks| ports.handle_end(ranks, id));
        self.abandon_orphans(cx);
    }

    /// Where a death ends the generation, no answer may tell the survivors of it first.
    fn with_ports(&mut self, cx: &mut Context, act: impl FnOnce(&mut Ports, &mut Ranks<'_>)) {
        if !self.ports.has_deaths() || self.notifies(cx) {
            let (table, accounting) = (&self.table, &mut self.accounting);
            act(&mut self.ports, &mut Ranks { cx, table, accounting });
        }
    }

    /// Nothing is left of a process, so its slot is free.
    pub fn handle_exit(&mut self, cx: &mut Context, id: ProcId, exit: Exit) {
        let Some(process) = self.table.remove(id) else { return };
        let was_asked = self.is_in_grace && matches!(exit, Exit::Code(_) | Exit::Signal(SIGTERM));
        if !was_asked
            && let Some(death) = self.accounting.handle_exit(cx, &process, exit)
            && !self.is_in_grace
        {
            self.handle_death(cx, death, process.stage() >= Stage::Joined);
        }
        self.teardown.note_exit(id);
        self.succession.note_exit(&process);
        let terminated = was_asked || process.was_terminated();
        cx.emit(Event::Exited { process: id, exit, terminated });
        self.release_repairs(cx);
        // A parent that discards a spawn accounts for the children that have died already.
        let has_unaccounted = |ids: &Range<u64>| self.accounting.has_unaccounted_death(ids);
        for answer in self.spawns.note_exit(id, &self.table, has_unaccounted) {
            self.answer(cx, answer);
        }
        for (requester, order) in self.spawns.take_deferred() {
            self.spawn(cx, requester, order);
        }
        for (caller, spawn) in std::mem::take(&mut self.deferred) {
            self.spawn_hosted(cx, caller, spawn);
        }
    }

    fn handle_death(&mut self, cx: &mut Context, death: Death, had_joined: bool) {
        if self.notifies(cx) {
            if let Some(times) = self.accounting.crash_loop().count(&death, had_joined) {
                self.stop(cx, Verdict::CrashLoop(death, times));
            }
        } else if is_own_error(&death) {
            self.handle_error(cx, death.who.process, Verdict::CommandFailed(death));
        } else if !(death.finalized && self.accounting.is_tolerated(death.who.process)) {
            if !self.teardown.has_failure() {
                self.terminate_all(cx);
            }
            self.teardown.note_failure(death);
        }
    }

    /// The program has given up, which ends the job unless a failure turns out to be the cause.
    fn handle_error(&mut self, cx: &mut Context, by: ProcId, verdict: Verdict) {
        if self.is_in_grace {
            return self.terminate(cx, &(by.0..by.0 + 1));
        } else if self.notifies(cx) {
            return self.stop(cx, verdict);
        }
        if !self.is_ending() {
            self.roll_calls.request().terminate = true;
        }
        self.teardown.note_error(by, verdict);
    }

    pub fn handle_roll_call_answer(&mut self, host: HostId, number: u64) {
        self.roll_calls.handle_answer(host, number);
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
        if self.table.get(from).is_some_and(Process::is_healthy) {
            self.fence(cx, peer, Cause::CutOff);
        }
    }

    /// Has a live process killed, as a failure that the others are to deal with.
    pub fn fence(&mut self, cx: &mut Context, id: ProcId, cause: Cause) {
        if let Some(process) = self.table.get_mut(id).filter(|it| it.is_healthy()) {
            process.note_fenced(cause);
            cx.nodes.send(process.host(), Order::Terminate(vec![id]));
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
            summary.lost.iter().for_each(|&(_, id)| self.programs.note_repaired(id));
            cx.events.push_back((at, Event::Repaired(summary)));
        }
    }

    fn start_world(
        &mut self,
        cx: &mut Context,
        specs: Vec<ProcessSpec>,
        origin: Option<Origin>,
        leaving: &RangeSet,
    ) {
        if let Some(reader) =
            specs.iter().find(|spec| spec.label == Label::Rank(cx.config.stdin_rank))
        {
            cx.stdin.move_to(&mut cx.nodes, reader.host);
        }
        self.used_hosts.extend(specs.iter().map(|spec| spec.host));
        let ranks = self.placement.len() - cx.config.settings.repair.spare_ranks;
        self.starting.start(cx, &mut self.table, specs, origin, (ranks, leaving));
    }

    /// Kills children that nobody wants. Those that have died already do not fail the job.
    fn abandon(&mut self, cx: &mut Context, children: Range<u64>) {
        self.terminate(cx, &children);
        self.accounting.tolerate(children);
    }

    fn terminate(&mut self, cx: &mut Context, ids: &Range<u64>) {
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for process in self.table.range_mut(ids) {
            if let Some(hosted) = self.hosted.as_mut().filter(|_| process.is_running()) {
                hosted.note_end(cx, process);
            }
            if process.terminate() {
                by_host.entry(process.host()).or_default().push(process.id());
            }
        }
        by_host.into_iter().for_each(|(host, ids)| cx.nodes.send(host, Order::Terminate(ids)));
    }
}
