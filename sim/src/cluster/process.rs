//! The truth about one process.

use std::fmt;
use std::sync::Arc;

use ulfm_control::job;
use ulfm_control::protocol::{Command, Exit, Report};
use ulfm_core::environment::BootstrapInfo;
use ulfm_core::id::HostId;
use ulfm_core::point::{Operation, Phase, Point, Stage};

use super::network::Port;
use crate::random::Random;
use crate::timing::{Delay, Nanos, Timing};

const POINTS: usize = Operation::ALL.len() + Phase::ALL.len() + Stage::ALL.len();

/// How many times slower than the rest a slow process or link is.
pub(super) const SLOWDOWN: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Original,
    Replacement,
    /// A spare rank. It becomes a replacement when it takes over.
    Spare,
    /// Started by the application.
    Child,
}

/// How a process looks to its daemon. One that has ended may still seem to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Unstarted,
    Running,
    /// It is stopped, with no heartbeat, and will be killed before it runs again.
    Frozen,
    /// It waits to be killed, as after an abort, and its heartbeat goes on.
    Blocked,
    /// Its daemon is about to notice its end, or has.
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// It finalized or, as a rank of another MPI, gave up.
    Exit,
    Crash,
    /// The control plane ended it, or never started it.
    Termination,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct End {
    pub cause: Cause,
    pub time: Nanos,
    /// How many processes had ended before.
    pub order: usize,
}

/// What the application thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Starting,
    /// Running, or waiting for the engine.
    Communicating,
    Computing,
    /// Computing for as long as anything else happens.
    Held,
}

pub(crate) struct Process {
    pub role: Role,
    pub was_spawned: bool,
    /// For a child, among its siblings.
    pub rank: usize,
    pub host: HostId,
    pub command: Arc<Command>,
    pub bootstrap: Option<Box<BootstrapInfo>>,
    /// Whether the user's program has been called.
    pub joined: bool,
    pub end: Option<End>,
    /// Whether the launcher evicted its node while it ran.
    pub is_fenced: bool,
    /// Its exit status, if that is not 0 or SIGKILL.
    pub exit: Option<Exit>,
    pub(super) presence: Presence,
    pub(super) is_welcomed: bool,
    /// What it has sent to its daemon, and the daemon has not read.
    pub(super) messages: Vec<Report>,

    pub activity: Activity,
    /// Whether the executor is ulfm's, which drives the engine while it waits.
    pub drives: bool,
    pub woken: bool,
    pub(super) run_scheduled: bool,
    pub(super) control_scheduled: bool,

    pub(super) port: Port,
    pub(super) random: Random,
    slow: bool,
    visits: [u64; POINTS],
    /// The last phase of repair that it entered, and how many points it has reached since.
    phase: Option<(Phase, u64)>,
}

impl Process {
    pub(super) fn new(
        ordered: &job::Process,
        role: Role,
        timing: &Timing,
        mut random: Random,
    ) -> Self {
        Self {
            role,
            was_spawned: matches!(role, Role::Replacement | Role::Child),
            rank: ordered.label().rank(),
            host: ordered.host(),
            command: ordered.command().clone(),
            bootstrap: None,
            is_fenced: false,
            exit: None,
            presence: Presence::Unstarted,
            is_welcomed: false,
            messages: Vec::new(),
            joined: false,
            end: None,
            activity: Activity::Starting,
            drives: !random.one_in(timing.foreign_executor),
            woken: true,
            run_scheduled: false,
            control_scheduled: false,
            port: Port::default(),
            slow: random.one_in(timing.slow),
            random,
            visits: [0; POINTS],
            phase: None,
        }
    }

    pub fn is_alive(&self) -> bool {
        self.end.is_none()
    }

    /// Whether it has crashed or been killed, or counts as dead because it is fenced.
    pub fn has_died(&self) -> bool {
        self.is_fenced || self.end.is_some_and(|end| end.cause != Cause::Exit)
    }

    pub fn is_started(&self) -> bool {
        self.presence != Presence::Unstarted
    }

    pub fn is_frozen(&self) -> bool {
        self.presence == Presence::Frozen
    }

    /// Whether its application thread handles whatever arrives.
    pub fn attends(&self) -> bool {
        self.drives && self.activity == Activity::Communicating
    }

    pub(super) fn draw(&mut self, delay: Delay) -> Nanos {
        delay.draw(&mut self.random) * if self.slow { SLOWDOWN } else { 1 }
    }

    /// Counts a visit to `point`, and gives its number.
    pub(super) fn visit(&mut self, point: Point) -> u64 {
        let index = match point {
            Point::Operation(operation) => operation as usize,
            Point::Repair(phase) => Operation::ALL.len() + phase as usize,
            Point::Loop(stage) => Operation::ALL.len() + Phase::ALL.len() + stage as usize,
        };
        self.phase = match point {
            Point::Repair(phase) => Some((phase, 0)),
            _ => self.phase.map(|(phase, since)| (phase, since + 1)),
        };
        self.visits[index] += 1;
        self.visits[index]
    }

    /// The phase of repair that it is in. Each makes one call at most.
    pub fn repair_phase(&self) -> Option<Phase> {
        let (phase, since) = self.phase?;
        (since <= 1 && self.activity == Activity::Communicating).then_some(phase)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.role {
            Role::Original => write!(f, "rank {}", self.rank),
            Role::Replacement => write!(f, "a replacement for rank {}", self.rank),
            Role::Spare => write!(f, "spare rank {}", self.rank),
            Role::Child => write!(f, "child {}", self.rank),
        }
    }
}
