//! Every decision of the launcher, as a state machine with no I/O.
//!
//! [`Job`] holds what concerns the nodes: start-up, membership, broken links, restarts and checkpoints,
//! in `watch` the surveys of a job that gets nowhere, and in `grace` and `drain` the signals from outside.
//! Its `Generation` holds what concerns the processes: their life cycle, spawns, in `hosted` the requests
//! of another MPI's ranks, and in `accounting` the exit status.

mod accounting;
mod announcements;
mod bootstrap;
mod checkpoints;
mod context;
mod crash_loop;
mod drain;
mod generation;
mod grace;
mod halts;
mod handover;
mod hosted;
mod link_failures;
mod membership;
mod planning;
mod ports;
mod processes;
mod programs;
mod reports;
mod restart;
mod roll_call;
mod spawn_placement;
mod spawns;
mod stdin;
mod teardown;
mod watch;
mod worlds;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ulfm_core::environment::Host;
use ulfm_core::id::{HostId, ProcId};

use self::bootstrap::{Bootstrap, DaemonStage};
use self::checkpoints::Checkpoints;
use self::context::Context;
pub use self::context::JobConfig;
use self::drain::Drains;
use self::generation::Generation;
use self::grace::Grace;
pub use self::grace::INQUIRY_TIME;
use self::halts::Halts;
pub use self::handover::Handover;
use self::link_failures::LinkFailures;
pub use self::membership::{Transmit, is_loopback};
pub use self::processes::{Process, ProcessTable, Stage};
use self::restart::{FailedGeneration, Restarts};
pub use self::stdin::{MAX_HANDED_INPUT_BYTES, MAX_KEPT_INPUT_BYTES};
use self::watch::{Finding, Watch};
pub use self::watch::{JoinTimeout, WatchConfig};
use crate::event::{Cause, DiskVersion, Event, LossCause, LostNode};
use crate::fault::Action;
use crate::protocol::{Machine, Order};
use crate::verdict::{Obstacle, Verdict};

/// A job, from its first order to its exit status.
///
/// The driver starts a daemon on each host, and passes on each input with a `handle_` call. It
/// calls [`handle_timeout`](Self::handle_timeout) when [`next_timeout`](Self::next_timeout) passes.
/// After its inputs it empties [`poll_event`](Self::poll_event) and
/// [`poll_transmit`](Self::poll_transmit). Once the job [`is_over`](Self::is_over), it calls
/// [`finish`](Self::finish). `now` may count from any moment.
pub struct Job {
    cx: Context,
    phase: Phase,
    generation: Generation,
    link_failures: LinkFailures,
    restarts: Restarts,
    checkpoints: Checkpoints,
    watch: Watch,
    halts: Halts,
    drains: Drains,
    grace: Option<Grace>,
    is_interrupted: bool,
    /// The processes that are still writing their cores, with their hosts. Only a signal cuts them short.
    core_dumps: BTreeMap<ProcId, HostId>,
    /// The driver's time when the first ranks had all started.
    started_at: Option<Duration>,
    /// How many leaders have come before this one.
    takeovers: u32,
    handed_over: Option<handover::Mark>,
}

enum Phase {
    /// The daemons are coming up.
    Bootstrap(Bootstrap),
    /// Processes run, or are being killed.
    Running,
    /// Every process of a failed generation has exited or been lost. The next starts once these hosts
    /// have removed what is left, and the evicted hosts are fenced.
    Restarting { failed: FailedGeneration, awaited: BTreeSet<HostId> },
    /// A signal has ended the job, and these ranks have yet to say what they wait for.
    Inquiry { awaited: BTreeSet<ProcId>, until: Duration },
}

impl Phase {
    /// `host` has removed what the last generation left, or has been evicted.
    fn stop_awaiting(&mut self, host: HostId) {
        if let Self::Restarting { awaited, .. } = self {
            awaited.remove(&host);
        }
    }
}

impl Job {
    /// A job whose daemons have yet to greet.
    pub fn new(config: JobConfig) -> Self {
        Self {
            phase: Phase::Bootstrap(Bootstrap::new(config.hosts.len())),
            cx: Context::new(config),
            generation: Generation::default(),
            link_failures: LinkFailures::default(),
            restarts: Restarts::default(),
            checkpoints: Checkpoints::default(),
            watch: Watch::default(),
            halts: Halts::default(),
            drains: Drains::default(),
            grace: None,
            is_interrupted: false,
            core_dumps: BTreeMap::new(),
            started_at: None,
            takeovers: 0,
            handed_over: None,
        }
    }

    /// The daemon of `host` has greeted. It `is_remote` if ssh or srun carries its stream.
    pub fn handle_arrival(&mut self, host: HostId, machine: Machine, is_remote: bool) {
        if is_remote {
            self.restarts.note_remote(host);
        }
        self.cx.nodes.note_machine_name(host, &machine.name);
        if let Phase::Bootstrap(bootstrap) = &mut self.phase {
            bootstrap.configure(&mut self.cx, host, machine, is_remote);
        }
    }

    /// A host's daemon is gone or silent, or never came.
    pub fn handle_loss(&mut self, now: Duration, host: HostId, cause: LossCause) {
        self.set_time(now);
        if self.is_over() || !self.cx.nodes.is_alive(host) {
            return;
        }
        if !matches!(self.phase, Phase::Bootstrap(_)) {
            self.lose_node(host, cause);
        } else if let Some(verdict) = Bootstrap::exclude(&mut self.cx, host, cause) {
            self.stop(verdict);
        }
        self.advance(now);
    }

    /// The same for a host of the tree whose ranks may run for about this `time` longer. The driver says when
    /// it is fenced.
    pub fn handle_cut_off(
        &mut self,
        now: Duration,
        host: HostId,
        cause: LossCause,
        time: Duration,
    ) {
        self.restarts.expect_fencing(host, self.age(now) + time);
        self.handle_loss(now, host, cause);
    }

    /// Nothing of the job runs on this evicted host any more. The driver must say so of each host
    /// that it plays on its own machine. For another host it only spares the wait for the lease.
    pub fn handle_fenced(&mut self, now: Duration, host: HostId) {
        self.set_time(now);
        self.restarts.note_fenced(host);
        self.advance(now);
    }

    /// The time has passed [`next_timeout`](Self::next_timeout).
    pub fn handle_timeout(&mut self, now: Duration) {
        self.set_time(now);
        let processes_on = |host| self.generation.table().on_host(host).count();
        if let Some((host, cause)) = self.link_failures.choose_eviction(&self.cx, processes_on) {
            self.lose_node(host, cause);
        }
        if self.next_survey().is_some_and(|due| due <= self.cx.now) {
            self.survey();
        }
        if self.cx.nodes.announcements.handle_timeout(self.cx.now, self.generation.table().iter()) {
            self.cx.nodes.flush_announcements();
        }
        self.advance(now);
    }

    /// A rank has written output, which for another MPI's job is a sign of progress.
    pub fn handle_output(&mut self, now: Duration) {
        self.watch.note_sign(self.age(now));
    }

    /// The driver has written the manifest that an [`Event::Upkeep`] asked for, or failed to.
    pub fn handle_manifest(&mut self, now: Duration, result: Result<DiskVersion, String>) {
        self.set_time(now);
        self.checkpoints.handle_manifest(&mut self.cx, result);
        self.advance(now);
    }

    /// The driver could not remove an old version, for this reason.
    pub fn handle_removal_failure(&mut self, cause: String) {
        self.cx.warn_once(&cause, cause.clone());
    }

    /// Someone has signalled `process` on purpose, `at` this time since the ranks' start. Its death
    /// is then no sign of a crash loop.
    pub fn handle_injection(&mut self, process: ProcId, action: Action, at: Duration) {
        self.generation.note_injection(process, action, at);
    }

    /// Takes a chunk of standard input while the job [`wants_input`](Self::wants_input). An empty
    /// one is the last.
    pub fn handle_input(&mut self, chunk: Vec<u8>) {
        self.cx.stdin.send(&mut self.cx.nodes, chunk);
    }

    /// Whether the reader's node has room for standard input.
    pub fn wants_input(&self) -> bool {
        self.cx.stdin.wants_chunk(&self.cx.nodes)
    }

    /// Kills every process. An earlier verdict stands, and so does that of a grace time.
    pub fn stop(&mut self, verdict: Verdict) {
        let verdict = self.grace.as_ref().map_or(verdict, |grace| grace.verdict.clone());
        self.drains.clear();
        if self.is_between_generations() {
            self.phase = Phase::Running;
        }
        self.generation.stop(&mut self.cx, verdict);
    }

    /// Queues a listener's order behind the job's own.
    pub fn send(&mut self, host: HostId, order: Order) {
        self.cx.nodes.send(host, order);
    }

    /// The next thing to send. Deaths that were reported since the last call go out as one batch.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.cx.nodes.poll_transmit()
    }

    /// The next event, with its time since the ranks' start.
    pub fn poll_event(&mut self) -> Option<(Duration, Event)> {
        self.cx.events.pop_front()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    pub fn next_timeout(&self) -> Option<Duration> {
        let phase = match self.phase {
            Phase::Inquiry { until, .. } => Some(until),
            Phase::Restarting { .. } => self.restarts.last_lease_end(),
            Phase::Bootstrap(_) | Phase::Running => self.generation.next_timeout(),
        };
        let phase = phase.filter(|_| !self.drains.is_settling());
        let due = self
            .link_failures
            .next_timeout()
            .into_iter()
            .chain(phase)
            .chain(self.next_survey())
            .chain(self.next_limit())
            .chain(self.drains.next_timeout())
            .chain(self.cx.nodes.announcements.next_timeout())
            .min()?;
        self.started_at?.checked_add(due)
    }

    /// The driver's time when the first ranks had all started.
    pub fn started_at(&self) -> Option<Duration> {
        self.started_at
    }

    /// The hosts, and which of them are in the job.
    pub fn hosts(&self) -> &Arc<[Host]> {
        self.cx.nodes.hosts()
    }

    /// The processes that have not exited.
    pub fn processes(&self) -> &ProcessTable {
        self.generation.table()
    }

    /// Why the job was cut short, if it was.
    pub fn stopped(&self) -> Option<&Verdict> {
        self.generation.stopped()
    }

    /// Whether every process has exited, none is to start, and every core is written.
    pub fn is_over(&self) -> bool {
        let is_waiting = self.is_between_generations() || self.drains.is_settling();
        !is_waiting && self.processes().is_empty() && self.core_dumps.is_empty()
    }

    /// Decides the exit status. Call it once. The job's last events follow.
    pub fn finish(&mut self) -> Verdict {
        let verdict = self.generation.finish(&mut self.cx);
        if verdict.status() == 0 {
            self.checkpoints.finish(&mut self.cx);
        }
        self.with_save(verdict)
    }

    /// The time since the first ranks had all started, and zero until then.
    pub fn age(&self, now: Duration) -> Duration {
        self.started_at.map_or(Duration::ZERO, |start| now.saturating_sub(start))
    }

    fn is_between_generations(&self) -> bool {
        matches!(self.phase, Phase::Bootstrap(_) | Phase::Restarting { .. })
    }

    fn set_time(&mut self, now: Duration) {
        self.cx.now = self.age(now);
    }

    fn set_stage(&mut self, host: HostId, stage: DaemonStage) {
        if let Phase::Bootstrap(bootstrap) = &mut self.phase {
            bootstrap.set_stage(host, stage);
        }
    }

    /// Moves on to the next phase, if the last input has completed this one.
    fn advance(&mut self, now: Duration) {
        if self.generation.has_started() {
            self.started_at.get_or_insert(now);
        }
        self.advance_grace();
        self.end_settling();
        if matches!(self.phase, Phase::Running) && !self.drains.is_settling() {
            self.generation.advance(&mut self.cx);
            if let Some(failed) = self.generation.take_failure() {
                self.started_at.get_or_insert(now);
                self.begin_restart(failed).unwrap_or_else(|verdict| self.stop(verdict));
            }
        }
        self.advance_drains();
        match &mut self.phase {
            Phase::Bootstrap(bootstrap) => {
                if let Some(placement) = bootstrap.advance(&mut self.cx) {
                    self.phase = Phase::Running;
                    self.generation.start(&mut self.cx, placement);
                }
            }
            Phase::Inquiry { awaited, until } => {
                let may_answer =
                    |&id| self.generation.table().get(id).is_some_and(Process::is_active);
                if self.cx.now >= *until || !awaited.iter().any(may_answer) {
                    self.end_inquiry();
                }
            }
            Phase::Restarting { failed, awaited } => {
                let hosts_may_go = self.drains.is_settling() || self.drains.is_any_leaving();
                if self.restarts.all_fenced(self.cx.now) && awaited.is_empty() && !hosts_may_go {
                    match self.restarts.place(&mut self.cx, failed) {
                        Ok(placement) => {
                            self.generation = self.generation.successor(failed.deaths[0].clone());
                            self.checkpoints.begin_generation();
                            self.halts.forget_reached();
                            self.watch.note_sign(self.cx.now);
                            self.phase = Phase::Running;
                            self.generation.start(&mut self.cx, placement);
                        }
                        Err(verdict) => self.stop(verdict),
                    }
                }
            }
            Phase::Running => {}
        }
    }

    fn begin_restart(&mut self, failed: FailedGeneration) -> Result<(), Verdict> {
        let (cx, ids) = (&mut self.cx, self.generation.ids());
        let refuse = |obstacle| Err(Verdict::NotRestarted(failed.deaths[0].clone(), obstacle));
        if !cx.config.settings.may_restart() {
            return refuse(Obstacle::NotAsked);
        } else if !cx.stdin.rewind() {
            return refuse(Obstacle::InputTooLong(MAX_KEPT_INPUT_BYTES));
        } else if ids.end + failed.placement.len() as u64 > cx.config.max_processes {
            return refuse(Obstacle::TooManyProcesses(cx.config.max_processes));
        }
        self.restarts.admit(cx, &failed)?;
        cx.nodes.broadcast(Order::Clear(ids));
        let used = self.generation.used_hosts().iter().copied();
        let awaited = used.filter(|&host| cx.nodes.is_alive(host)).collect();
        self.phase = Phase::Restarting { failed, awaited };
        Ok(())
    }

    fn next_survey(&self) -> Option<Duration> {
        let may_halt = self.is_interrupted || !self.drains.is_empty();
        let is_running =
            matches!(self.phase, Phase::Running) && !self.generation.is_ending() && !may_halt;
        self.watch.next_timeout(&self.cx).filter(|_| is_running && !self.processes().is_empty())
    }

    fn survey(&mut self) {
        let Self { cx, generation, link_failures, watch, .. } = self;
        let doubts = (generation.has_anyone_joined(), link_failures.has_trouble());
        match watch.survey(cx, generation.table(), doubts) {
            Finding::Failures(all) => {
                all.into_iter().for_each(|(id, cause)| generation.fence(cx, id, cause))
            }
            Finding::End(verdict) => self.stop(verdict),
        }
    }

    /// Fences a node, and only then announces the deaths of its processes.
    fn lose_node(&mut self, host: HostId, cause: LossCause) {
        self.phase.stop_awaiting(host);
        let cause = self.drains.note_loss(host).unwrap_or(cause);
        let Self { cx, generation, link_failures, restarts, .. } = self;
        cx.nodes.evict(host);
        if generation.used_hosts().contains(&host) {
            restarts.note_eviction(cx, host);
        }
        link_failures.forget_host(host);
        generation.table().on_host(host).for_each(|it| link_failures.forget_process(it.id()));
        self.core_dumps.retain(|_, dumping_on| *dumping_on != host);
        let processes = match &self.phase {
            Phase::Restarting { failed, .. } if failed.deaths[0].cause == Cause::LauncherLost => {
                failed.placement.iter().filter(|&&it| it == host).count()
            }
            _ => generation.table().on_host(host).count(),
        };
        if processes > 0 && self.grace.is_none() {
            self.halts.forget_reached();
        }
        cx.emit(Event::NodeLost(LostNode { host: cx.nodes.name(host), cause, processes }));
        generation.handle_node_loss(cx, host);
        if cx.nodes.live().next().is_none() {
            self.stop(Verdict::NoNodeLeft);
        }
    }
}
