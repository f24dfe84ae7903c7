//! Everything around the processes: the clock, the network, the hosts and the launcher.
//!
//! Engines reach it through [`environment`] and [`transport`], so it never calls an engine or a program itself. It only
//! says whose turn it is.

/// Adds a line to the trace, if there is one.
macro_rules! trace {
    ($cluster:expr, $($event:tt)*) => {
        if let Some(trace) = &mut $cluster.trace {
            trace.push($cluster.now, format_args!($($event)*));
        }
    };
}

pub(crate) mod environment;
mod launcher;
mod network;
mod pause;
mod process;
mod queue;
mod spawns;
pub(crate) mod transport;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ulfm_core::environment::Host;
use ulfm_core::id::CommId;
use ulfm_respawn::settings::RepairSettings;

use self::launcher::Launcher;
pub(crate) use self::pause::Lap;
use self::pause::Pause;
pub(crate) use self::process::{Activity, Cause, Command, End, Process, Role};
pub(crate) use self::queue::Event;
use self::queue::Queue;
use crate::fault::Fault;
use crate::injector::{Chaos, Injector};
use crate::paths::{Path, Watcher};
use crate::timing::{Nanos, Timing};
use crate::trace::Trace;

/// A process's identity, as an index.
pub(crate) type Id = usize;

/// Above this many ranks, a process hears of deaths in batches, and of an exit only if it sends to
/// the one that left. Telling each of each would cost n².
pub(crate) const SMALL_JOB: usize = 256;

/// All that decides a run, apart from the program.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub seed: u64,
    pub ranks: usize,
    /// The ranks fill these in order.
    pub hosts: Arc<[Host]>,
    pub command: Arc<Command>,
    pub settings: RepairSettings,
    pub faults: Vec<Fault>,
    pub chaos: Chaos,
    pub max_events: u64,
    /// Whether the delays are those of a healthy cluster, or the seed's.
    pub steady: bool,
    pub traced: bool,
    /// Whether to count the rare paths, which takes memory for each agreement.
    pub watched: bool,
}

impl Setup {
    pub fn new(seed: u64, ranks: usize, hosts: Arc<[Host]>) -> Self {
        Self {
            seed,
            ranks,
            hosts,
            command: Arc::default(),
            settings: RepairSettings::default(),
            faults: Vec::new(),
            chaos: Chaos::default(),
            max_events: 10_000_000 + 10_000 * ranks as u64,
            steady: false,
            traced: false,
            watched: false,
        }
    }
}

/// What the executor is to do next.
pub(crate) enum Turn {
    Application(Id),
    Control(Id),
    /// The process has ended: drop what is left of it.
    Bury(Id),
    /// No process is left, or one has aborted the job.
    Over,
    /// Processes are left, and nothing will ever wake them.
    Stuck,
    OutOfEvents,
}

pub(crate) struct Cluster {
    pub now: Nanos,
    pub processes: Vec<Process>,
    /// How many of them have ended.
    pub ended: usize,
    pub queue: Queue,
    pub timing: Timing,
    pub launcher: Launcher,
    pub injector: Injector,
    pub pause: Pause,
    pub trace: Option<Trace>,
    pub watcher: Option<Watcher>,
    /// The process whose future is being polled.
    pub polling: Option<Id>,
    /// How often in a row that process has looked for a frame in vain.
    pub idle_looks: u64,
    /// The run has ended, and what destructors do is no part of it.
    pub over: bool,
    pub events: u64,
    pub settings: RepairSettings,
    seed: u64,
    max_events: u64,
    small: bool,
    unburied: Vec<Id>,
}

/// A cluster, as the executor, the engines and the wakers share it. The lock is never contended.
#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<Cluster>>);

impl Shared {
    pub fn new(setup: &Setup) -> Self {
        let mut cluster = Cluster {
            now: 0,
            processes: Vec::with_capacity(setup.ranks),
            ended: 0,
            queue: Queue::default(),
            timing: if setup.steady { Timing::steady() } else { Timing::varied(setup.seed) },
            launcher: Launcher::new(setup),
            injector: Injector::new(setup),
            pause: Pause::default(),
            trace: setup.traced.then(Trace::default),
            watcher: setup.watched.then(Watcher::default),
            polling: None,
            idle_looks: 0,
            over: false,
            events: 0,
            seed: setup.seed,
            settings: setup.settings,
            max_events: setup.max_events,
            small: setup.ranks <= SMALL_JOB,
            unburied: Vec::new(),
        };
        setup.faults.iter().for_each(|fault| cluster.add_fault(fault.clone()));
        cluster.start_job(setup);
        Self(Arc::new(Mutex::new(cluster)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Cluster> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cluster {
    /// Lets time pass until a process has something to do.
    pub fn next_turn(&mut self) -> Turn {
        loop {
            if let Some(id) = self.unburied.pop() {
                return Turn::Bury(id);
            }
            if self.launcher.is_done(self.processes.len()) {
                return Turn::Over;
            }
            let Some((time, event)) = self.queue.pop() else {
                if self.release_held() {
                    continue;
                }
                return Turn::Stuck;
            };
            self.now = time;
            self.events += 1;
            if self.events > self.max_events {
                return Turn::OutOfEvents;
            }
            if let Some(turn) = self.handle(event) {
                self.idle_looks = 0;
                return turn;
            }
        }
    }

    fn handle(&mut self, event: Event) -> Option<Turn> {
        match event {
            Event::Run(id) => {
                let process = &mut self.processes[id];
                // The flag stays up during the turn, at whose end the next one is scheduled.
                process.run_scheduled =
                    process.is_alive() && process.activity == Activity::Communicating;
                return process.run_scheduled.then_some(Turn::Application(id));
            }
            Event::Control(id) => {
                self.processes[id].control_scheduled = false;
                return self.processes[id].is_alive().then_some(Turn::Control(id));
            }
            Event::Resume(id) => self.resume(id),
            Event::Arrive(id, arrival) => self.arrive(id, arrival),
            Event::CatchUp(id) => self.catch_up(id),
            Event::Notice(id, notice) => self.hear(id, *notice),
            Event::Gone(id) => self.declare_gone(id),
            Event::HostGone(host) => self.declare_host_gone(host),
            Event::Dismiss(id) => _ = self.end(id, Cause::Dismissal),
            Event::Fault(index) => self.fire(index, None),
        }
        None
    }

    /// Schedules whatever a turn of process `id` has left to do.
    pub fn end_turn(&mut self, id: Id, was_application: bool) {
        let process = &mut self.processes[id];
        process.run_scheduled &= !was_application;
        if process.woken || (process.attends() && process.port.has_mail()) {
            self.schedule_run(id);
        }
        self.ring_after_near_miss(id);
    }

    pub fn wake(&mut self, id: Id) {
        self.processes[id].woken = true;
        self.schedule_run(id);
    }

    fn resume(&mut self, id: Id) {
        // What came before its start rang no bell.
        if self.processes[id].activity == Activity::Starting {
            self.hand_over(id);
        }
        self.processes[id].activity = Activity::Communicating;
        self.wake(id);
    }

    fn schedule_run(&mut self, id: Id) {
        let process = &mut self.processes[id];
        if process.activity == Activity::Communicating && !process.run_scheduled {
            process.run_scheduled = true;
            self.queue.push(self.now + process.draw(self.timing.wake), Event::Run(id));
        }
    }

    fn schedule_control(&mut self, id: Id) {
        let process = &mut self.processes[id];
        if process.activity != Activity::Starting && !process.control_scheduled {
            process.control_scheduled = true;
            self.queue.push(self.now + process.draw(self.timing.control), Event::Control(id));
        }
    }

    /// Whether the application thread of process `id` is neither computing nor held.
    pub fn is_free(&self, id: Id) -> bool {
        self.processes[id].activity == Activity::Communicating
    }

    /// Keeps the application thread of process `id` from the engine for a while.
    pub fn compute(&mut self, id: Id, time: Nanos) {
        self.processes[id].activity = Activity::Computing;
        // Half the range leaves room for every later delay.
        let until = self.now.saturating_add(time).min(Nanos::MAX / 2).max(self.now);
        self.queue.push(until, Event::Resume(id));
    }

    pub fn living(&self) -> impl Iterator<Item = Id> + '_ {
        (0..self.processes.len()).filter(|&id| self.processes[id].is_alive())
    }

    /// Whether what process `id` does has any effect.
    pub fn acts(&self, id: Id) -> bool {
        !self.over && self.processes[id].is_alive()
    }

    /// Tells whether the process was alive.
    pub fn crash(&mut self, id: Id) -> bool {
        let process = &self.processes[id];
        if process.is_alive() {
            let by_role = match process.role {
                Role::Replacement => Some(Path::ReplacementDeath),
                Role::Spare => Some(Path::SpareDeath),
                Role::Original | Role::Child => None,
            };
            let paths = process.repair_phase().map(Path::DeathIn).into_iter().chain(by_role);
            paths.for_each(|path| self.count(path));
        }
        self.end(id, Cause::Crash)
    }

    /// Tells whether the process was alive.
    pub fn end(&mut self, id: Id, cause: Cause) -> bool {
        let process = &mut self.processes[id];
        if !process.is_alive() {
            return false;
        }
        process.end = Some(End { cause, time: self.now, order: self.ended });
        process.port.close();
        let verb = match cause {
            Cause::Exit => "exits",
            Cause::Crash => "CRASHES",
            Cause::Dismissal => "is ended by the launcher",
        };
        trace!(self, "p{id} ({process}) {verb}");
        self.ended += 1;
        self.unburied.push(id);
        self.tell_launcher(id, Event::Gone(id));
        true
    }

    pub fn has_died(&self, id: Id) -> bool {
        self.processes[id].has_died()
    }

    /// Adds what process `id` does to the trace.
    pub fn note(&mut self, id: Id, event: fmt::Arguments<'_>) {
        trace!(self, "p{id} {event}");
    }

    /// See [`Watcher::made`].
    pub fn note_made(&mut self, id: Id, comm: CommId, parent: CommId) {
        if let Some(watcher) = &mut self.watcher {
            watcher.made(id, comm, parent);
        }
    }

    pub fn count(&mut self, path: Path) {
        if let Some(watcher) = &mut self.watcher {
            watcher.count(path);
        }
    }
}
