//! Every decision of a node's daemon, as a state machine with no I/O of its own.
//!
//! The daemon may declare only its own processes dead, and it fences each before it says so: the
//! process has exited or has been sent SIGKILL. So no rank ever hears of a death that is not true.

mod batches;
mod io;
mod reaping;

use std::collections::BTreeMap;
use std::time::Duration;

use ulfm_core::environment::Notice;
use ulfm_core::id::{HostId, ProcId};

use self::batches::{Batches, FailedBatch};
pub use self::io::{NodeIo, Remains};
use self::reaping::Reaping;
use crate::fault::Action;
use crate::liveness::{RunClock, Silence, rank_beat_interval};
use crate::protocol::{Exit, Injection, Order, Report, Settings};
use crate::rank_protocol::{FromRank, ToRank};

/// The longest time between two checks of a heartbeat.
const MAX_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// How many heartbeat timeouts a rank may be silent while it uses a core or a disk. Its progress thread
/// may wait for a lock of the kernel's or the allocator's, as during a large `fork` or `munmap`.
const BUSY_RANK_TIMEOUTS: u32 = 30;

/// How many heartbeat timeouts a PMIx server may be silent. It has much to do when ranks start.
const SERVER_TIMEOUTS: u32 = 10;

/// The same for one that is using a core or a disk, and so may be slow or may be in an endless loop.
const BUSY_SERVER_TIMEOUTS: u32 = 60;

/// Starts, watches and ends one node's ranks, as the launcher orders.
///
/// The driver passes on each input with a `handle_` call. In each of its turns it then sends the
/// queued reports, calls [`announce`](Self::announce), and calls [`start_next`](Self::start_next)
/// if the agent [`can_start`](Self::can_start). `now` may count from any moment.
pub struct NodeAgent {
    me: HostId,
    /// Whether the ranks use another MPI, and so have no heartbeat.
    is_hosted: bool,
    /// Whether the ranks are told of the end of a process that had not finalized, and of one that had.
    announces: [bool; 2],
    /// Those that have started, and have not exited.
    processes: BTreeMap<ProcId, Process>,
    batches: Batches,
    /// The ends of this turn. One announcement for all of them wakes each survivor once.
    unannounced: Vec<ProcId>,
    /// Whether any process of the job has joined. Until then a stopped process holds up nobody,
    /// unless it is to be restarted.
    anyone_joined: bool,
    rank_watch: Option<Watch>,
    launcher_watch: Option<Watch>,
    reaping: Option<Reaping>,
    launcher_silence: Silence,
    server_silence: Silence,
    /// Whether the launcher has suspended the job.
    is_suspended: bool,
    /// Whether a scheduler is doing so. Slurm sends SIGTSTP to all, and SIGSTOP some time later.
    is_pausing: bool,
    /// Whether [`Report::Abandoned`] is due once the last process has exited.
    is_abandoning: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Life {
    /// It has no heartbeat yet.
    #[default]
    Started,
    Joined,
    Finalized,
    /// Its end has been reported, and its exit status is still to come.
    Ended,
}

#[derive(Default)]
struct Process {
    life: Life,
    /// Whether an injected freeze has stopped it.
    is_held: bool,
    silence: Silence,
    /// When it was last found to use a core or a disk while it was silent.
    busy_at: Duration,
}

/// Why a process no longer runs, though it has not exited.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Silent {
    Frozen,
    DumpingCore,
}

struct Watch {
    timeout: Duration,
    clock: RunClock,
}

impl Watch {
    fn new(timeout: Duration, now: Duration) -> Self {
        Self { timeout, clock: RunClock::new(MAX_CHECK_INTERVAL.min(timeout / 10), now) }
    }

    /// If a check is due, the time on the watch's clock.
    fn check(&mut self, now: Duration) -> Option<Duration> {
        if now >= self.clock.next_reading() { Some(self.clock.read(now)) } else { None }
    }
}

/// The launcher has been silent for this long. By now it has evicted the node, or is dead itself,
/// so the daemon must kill its ranks and exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseExpired(pub Duration);

impl NodeAgent {
    /// The agent of a daemon that has its settings.
    pub fn new(settings: &Settings, now: Duration) -> Self {
        Self {
            me: settings.me,
            processes: BTreeMap::new(),
            batches: Batches::default(),
            unannounced: Vec::new(),
            is_hosted: settings.mpi.is_hosted(),
            announces: [false, true].map(|has_finalized| settings.announces_end(has_finalized)),
            anyone_joined: settings.mpi.is_hosted() || settings.may_restart(),
            server_silence: Silence::default(),
            rank_watch: settings.heartbeat_timeout.map(|timeout| Watch::new(timeout, now)),
            launcher_watch: settings.launcher_timeout.map(|timeout| Watch::new(timeout, now)),
            reaping: settings.reap_timeout.map(Reaping::new),
            launcher_silence: Silence::default(),
            is_suspended: false,
            is_pausing: false,
            is_abandoning: false,
        }
    }

    /// The launcher has sent `order`.
    pub fn handle_order(&mut self, io: &mut impl NodeIo, order: Order) {
        match order {
            Order::Beat => {}
            Order::Ping(number) => io.report(Report::Pong(number)),
            Order::RollCall(number) => {
                let ids = Vec::from_iter(self.processes.keys().copied());
                for id in ids {
                    if io.is_dying(id) {
                        self.handle_death(io, id);
                    }
                }
                io.report(Report::Present(number));
            }
            Order::Clear(generation) => {
                self.announce(io);
                io.clear(generation);
                io.report(Report::Cleared);
            }
            Order::Joined => self.anyone_joined = true,
            Order::Start(batch) => {
                if let Err(failed) = self.batches.admit(io, batch) {
                    self.end_batch(io, failed);
                }
            }
            Order::Ended(ids) => self.unannounced.extend(ids),
            // A rank must hear of the deaths that the launcher sent ahead of a welcome or an answer.
            Order::Welcome(world) => {
                self.announce(io);
                self.batches.welcome(io, &world);
            }
            Order::Spawned(id, spawn, result) => {
                self.announce(io);
                io.tell(id, ToRank::Spawned(spawn, result));
            }
            Order::Answer(id, ticket, answer) => {
                self.announce(io);
                io.tell(id, ToRank::Answer(ticket, answer));
            }
            Order::Replies(calls, reply) => {
                if let Some((&call, _)) = calls.iter().find(|it| it.1.contains(self.me as u64)) {
                    io.carry_out(Order::Reply(call, reply));
                }
            }
            Order::Proceed(id) => io.tell(id, ToRank::Proceed),
            Order::Terminate(ids) => {
                self.kill(io, &ids);
                let cancelled = self.batches.cancel(&ids);
                self.end_unstarted(io, cancelled);
            }
            Order::Abandon => {
                let ids =
                    Vec::from_iter(self.processes.keys().copied().chain(self.batches.waiting()));
                self.handle_order(io, Order::Terminate(ids));
                io.report(Report::Killed);
                (self.batches, self.is_suspended, self.is_abandoning) =
                    (Batches::default(), false, true);
                self.finish_abandoning(io);
            }
            Order::Inject(injections) => self.inject(io, injections),
            Order::Suspend => {
                self.is_suspended = true;
                self.processes.keys().for_each(|&id| io.set_stopped(id, true));
                io.report(Report::Suspended);
            }
            Order::Resume => {
                self.is_suspended = false;
                (self.launcher_silence, self.server_silence) = Default::default();
                for (&id, process) in self.processes.iter_mut().filter(|(_, it)| !it.is_held) {
                    process.silence = Silence::default();
                    io.set_stopped(id, false);
                }
            }
            order => io.carry_out(order),
        }
    }

    /// Messages have been read from a process, and go on to the launcher.
    pub fn handle_messages(&mut self, io: &mut impl NodeIo, id: ProcId) {
        self.report_announced_crashes(io);
        let messages = io.take_messages(id);
        self.relay(io, id, messages);
    }

    /// A process has died or exited.
    pub fn handle_death(&mut self, io: &mut impl NodeIo, id: ProcId) {
        self.report_announced_crashes(io);
        self.report_end(io, id);
    }

    /// Nothing is left of a process, and all its output has been reported.
    pub fn handle_exit(&mut self, io: &mut impl NodeIo, id: ProcId, exit: Exit) {
        self.handle_death(io, id);
        self.processes.remove(&id);
        self.reaping.iter_mut().for_each(|reaping| reaping.note_exit(id));
        self.batches.forget_exited(|id| self.processes.contains_key(&id));
        io.report(Report::Exited(id, exit));
        self.finish_abandoning(io);
    }

    fn finish_abandoning(&mut self, io: &mut impl NodeIo) {
        if self.is_abandoning && self.processes.is_empty() {
            self.is_abandoning = false;
            self.announce(io);
            io.carry_out(Order::Abandon);
            io.report(Report::Abandoned);
        }
    }

    /// The node's PMIx server has exited. The ranks that it served cannot go on without it.
    pub fn handle_server_loss(&mut self, io: &mut impl NodeIo) {
        self.server_silence = Silence::default();
        for id in Vec::from_iter(self.processes.keys().copied()) {
            self.handle_messages(io, id);
            if matches!(self.processes[&id].life, Life::Started | Life::Joined) {
                io.report(Report::ServerLost(id));
                self.kill(io, &[id]);
            }
        }
    }

    /// Whether the job is suspended or about to be, so that nobody's silence means anything.
    pub fn is_paused(&self) -> bool {
        self.is_suspended || self.is_pausing
    }

    /// A scheduler has given notice that it suspends the node's processes, or has resumed them.
    pub fn handle_pausing(&mut self, io: &mut impl NodeIo, is_pausing: bool) {
        if self.is_pausing != is_pausing {
            self.is_pausing = is_pausing;
            io.report(Report::Pausing(is_pausing));
        }
        // The scheduler may continue the others a little later than the daemon.
        (self.launcher_silence, self.server_silence) = Default::default();
        self.processes.values_mut().for_each(|process| process.silence = Silence::default());
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). `None` while no silence could mean a
    /// failure, so that an idle daemon sleeps.
    pub fn next_timeout(&self) -> Option<Duration> {
        if self.is_paused() {
            return None;
        }
        let watches = self.rank_watch.iter().filter(|_| self.watches_ranks());
        let readings = watches.chain(&self.launcher_watch).map(|watch| watch.clock.next_reading());
        readings.chain(self.reaping.as_ref().and_then(Reaping::next_timeout)).min()
    }

    /// Checks the heartbeats, and kills the ranks that are frozen. `launcher_beats` is a count that
    /// grows whenever something comes from the launcher.
    pub fn handle_timeout(
        &mut self,
        io: &mut impl NodeIo,
        now: Duration,
        launcher_beats: u64,
    ) -> Result<(), LeaseExpired> {
        for (id, silent) in self.find_silent(io, now) {
            if silent == Silent::Frozen {
                io.report(Report::Frozen(id));
                self.kill(io, &[id]);
            }
            self.handle_death(io, id);
        }
        let abandoned = self.reaping.as_mut().map(|reaping| reaping.handle_timeout(io, now));
        abandoned.into_iter().flatten().for_each(|(id, exit)| self.handle_exit(io, id, exit));
        if let Some(watch) = &mut self.launcher_watch
            && let Some(time) = watch.check(now)
            && self.launcher_silence.observe(launcher_beats, time) >= watch.timeout
        {
            return Err(LeaseExpired(watch.timeout));
        }
        Ok(())
    }

    /// Tells the node's ranks of the processes that have ended, here or elsewhere.
    pub fn announce(&mut self, io: &mut impl NodeIo) {
        if !self.unannounced.is_empty() {
            io.announce(std::mem::take(&mut self.unannounced));
        }
    }

    /// Whether a process waits to be started.
    pub fn can_start(&self) -> bool {
        self.batches.any_starting() && !self.is_suspended
    }

    /// Starts one process.
    pub fn start_next(&mut self, io: &mut impl NodeIo) {
        match self.batches.start_next(io) {
            Ok(started) => self.processes.extend(started.map(|id| (id, Process::default()))),
            Err(failed) => self.end_batch(io, failed),
        }
    }

    fn relay(&mut self, io: &mut impl NodeIo, id: ProcId, messages: Vec<Report>) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        for report in messages {
            match &report {
                Report::FromRank(_, FromRank::Hello { .. }) if process.life != Life::Ended => {
                    (process.life, process.silence) = (Life::Joined, Silence::default());
                    self.anyone_joined = true;
                }
                Report::FromRank(_, FromRank::Notice(Notice::Finalized { .. })) => {
                    process.life = Life::Finalized;
                }
                _ => {}
            }
            io.report(report);
        }
    }

    /// The launcher must hear of a crash before anything that a survivor has said in answer to it.
    fn report_announced_crashes(&mut self, io: &mut impl NodeIo) {
        for id in io.take_announced_crashes() {
            self.report_end(io, id);
        }
    }

    /// Relays the last messages of a process that has died or been sent SIGKILL, fences it, and
    /// reports its end. Only the wrapper script of a process that finalized is left to finish.
    fn report_end(&mut self, io: &mut impl NodeIo, id: ProcId) {
        if self.processes.get(&id).is_none_or(|process| process.life == Life::Ended) {
            return;
        }
        let messages = io.take_last_messages(id);
        self.relay(io, id, messages);
        let Some(process) = self.processes.get_mut(&id) else { return };
        let has_finalized = std::mem::replace(&mut process.life, Life::Ended) == Life::Finalized;
        if !has_finalized {
            io.fence(id);
        }
        self.reaping.iter_mut().for_each(|reaping| reaping.note_end(id, !has_finalized));
        io.report(Report::Ended(id));
        if self.announces[usize::from(has_finalized)] {
            self.unannounced.push(id);
        }
    }

    fn kill(&mut self, io: &mut impl NodeIo, ids: &[ProcId]) {
        for &id in ids.iter().filter(|id| self.processes.contains_key(id)) {
            io.kill(id);
            self.reaping.iter_mut().for_each(|reaping| reaping.note_end(id, true));
        }
        ids.iter().for_each(|&id| self.handle_death(io, id));
    }

    fn end_batch(&mut self, io: &mut impl NodeIo, FailedBatch { started, unstarted }: FailedBatch) {
        self.kill(io, &started);
        self.end_unstarted(io, unstarted);
    }

    /// Their ends are announced before their room is given to others.
    fn end_unstarted(&mut self, io: &mut impl NodeIo, ids: Vec<ProcId>) {
        self.unannounced.extend(ids.iter().filter(|_| self.announces[0]));
        self.announce(io);
        for id in ids {
            io.release(id);
            io.report(Report::Ended(id));
            io.report(Report::Exited(id, Exit::Unknown));
        }
    }

    /// Only sends the signals. What follows is noticed as any other failure would be.
    fn inject(&mut self, io: &mut impl NodeIo, injections: Vec<Injection>) {
        let mut hits = Vec::new();
        for injection in injections {
            let is_active = |it: &&mut Process| matches!(it.life, Life::Started | Life::Joined);
            match self.processes.get_mut(&injection.process).filter(is_active) {
                Some(process) if !io.is_dead(injection.process) => {
                    process.is_held = injection.action == Action::Freeze;
                    hits.push(injection);
                }
                _ => io.report(Report::Missed(injection)),
            }
        }
        io.inject(&hits);
        hits.into_iter().for_each(|hit| io.report(Report::Injected(hit)));
    }

    fn watches_ranks(&self) -> bool {
        self.anyone_joined || self.processes.values().any(|process| process.is_held)
    }

    fn find_silent(&mut self, io: &mut impl NodeIo, now: Duration) -> Vec<(ProcId, Silent)> {
        let is_watching = self.watches_ranks();
        let Some(watch) = self.rank_watch.as_mut().filter(|_| is_watching) else {
            return Vec::new();
        };
        let Some(time) = watch.check(now) else { return Vec::new() };
        match io.server_heartbeats() {
            Some(beats) => {
                let silence = self.server_silence.observe(beats, time);
                if silence >= watch.timeout.saturating_mul(SERVER_TIMEOUTS) {
                    io.kill_server(silence >= watch.timeout.saturating_mul(BUSY_SERVER_TIMEOUTS));
                }
            }
            None => self.server_silence = Silence::default(),
        }
        let (is_hosted, beat_interval) = (self.is_hosted, rank_beat_interval(Some(watch.timeout)));
        let lacks_heartbeat =
            |it: &Process| it.life == Life::Started || (is_hosted && it.life != Life::Ended);
        let unwatched = self.processes.iter().filter(|(_, process)| lacks_heartbeat(process));
        let unwatched: Vec<_> = unwatched.map(|(&id, _)| id).collect();
        let stopped = match self.anyone_joined && !unwatched.is_empty() {
            true => io.find_stopped(&unwatched),
            false => Vec::new(),
        };
        let mut silent = Vec::new();
        for (&id, process) in self.processes.iter_mut().filter(|(_, it)| it.life != Life::Ended) {
            // A process with no heartbeat is silent only while it is stopped.
            let may_run = lacks_heartbeat(process) && !process.is_held && !stopped.contains(&id);
            if may_run {
                process.silence = Silence::default();
            }
            let beats = io.heartbeats(id);
            let silence =
                if may_run { Duration::ZERO } else { process.silence.observe(beats, time) };
            if silence >= beat_interval && io.is_busy(id) {
                process.busy_at = time;
            }
            let is_idle = time - process.busy_at >= watch.timeout;
            if (may_run || silence >= beat_interval) && io.is_dumping_core(id) {
                silent.push((id, Silent::DumpingCore));
            // A starved thread may get its turn just before it is looked at, so read the count again.
            } else if silence >= watch.timeout
                && (is_idle || silence >= watch.timeout.saturating_mul(BUSY_RANK_TIMEOUTS))
                && !io.is_starved(id)
                && io.heartbeats(id) == beats
            {
                silent.push((id, Silent::Frozen));
            }
        }
        silent
    }
}
