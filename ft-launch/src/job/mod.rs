//! Every decision of the launcher, with no I/O.

mod crash_loop;
mod injector;
mod roster;
mod spawns;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use ulfm_core::environment::{Host, Notice, SpawnOrder};
use ulfm_core::id::{CommId, ProcId};
use ulfm_runtime::control::FromRank;

use self::crash_loop::CrashLoop;
use self::injector::Injector;
use self::roster::{Roster, keys};
use self::spawns::{Spawn, Word};
use self::verdict::{Ledger, Verdict};
use crate::fault::{Action, Target};
use crate::outcome::{EXIT_FAILURE, EXIT_USAGE, Label};
use crate::protocol::{Command, Order, Report, Settings, Stream, Strike};
use crate::spec::JobSpec;

/// How many keys of `print_once` are remembered.
const MAX_PRINTED_KEYS: usize = 1 << 16;

/// Something for the launcher to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Send this to the daemon.
    Order(Order),
    /// Show this message of the launcher's own.
    Say(String),
    /// Show a process's output, and then return its credit.
    Output { process: ProcId, label: Label, stream: Stream, bytes: Vec<u8> },
    /// Put this on standard output as it is, and then let the process proceed.
    Print { process: ProcId, text: String },
}

/// A job, from its first order to its exit status.
///
/// Feed it [`handle_report`](Self::handle_report) and, when [`next_timeout`](Self::next_timeout)
/// passes, [`handle_timeout`](Self::handle_timeout). After `new` and after each input, empty
/// [`poll_effect`](Self::poll_effect). Once it [`is_over`](Self::is_over), or the daemon is lost,
/// call [`finish`](Self::finish). `now` may count from any moment.
pub struct Job {
    host: Host,
    ranks: usize,
    seed: u64,
    next_id: u64,
    roster: Roster,
    spawns: BTreeMap<CommId, Spawn>,
    /// Orders that wait for a slot. A process has one at a time.
    deferred: Vec<(ProcId, SpawnOrder)>,
    application_spawns: u64,
    injector: Injector,
    crash_loop: CrashLoop,
    ledger: Ledger,
    printed: HashSet<u64>,
    printed_order: VecDeque<u64>,
    /// When the first ranks had all started.
    started_at: Option<Duration>,
    /// The time since then.
    now: Duration,
    /// Why the job was cut short.
    stopped: Option<Verdict>,
    effects: VecDeque<Effect>,
}

impl Job {
    pub fn new(spec: &JobSpec, command: Command, host: Host) -> Self {
        let mut job = Self {
            host: host.clone(),
            ranks: spec.ranks,
            seed: spec.seed,
            next_id: 0,
            roster: Roster::new(),
            spawns: BTreeMap::new(),
            deferred: Vec::new(),
            application_spawns: 0,
            injector: Injector::new(&spec.faults, spec.ranks, spec.seed),
            crash_loop: CrashLoop::default(),
            ledger: Ledger::default(),
            printed: HashSet::new(),
            printed_order: VecDeque::new(),
            started_at: None,
            now: Duration::ZERO,
            stopped: None,
            effects: VecDeque::new(),
        };
        let JobSpec { heartbeat_timeout, binding, .. } = *spec;
        job.order(Order::Configure(Settings { hosts: vec![host], heartbeat_timeout, binding }));
        let command = Rc::new(command);
        job.start((0..spec.ranks).map(|rank| (Label::Rank(rank), command.clone())).collect(), None);
        if heartbeat_timeout.is_none() && spec.faults.iter().any(|it| it.action == Action::Freeze) {
            job.say("warning: with no heartbeat timeout, a frozen rank hangs the job".to_owned());
        }
        job
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Whether every process has exited.
    pub fn is_over(&self) -> bool {
        self.roster.is_empty()
    }

    pub fn next_timeout(&self) -> Option<Duration> {
        self.started_at?.checked_add(self.injector.next_due(self.now)?)
    }

    pub fn handle_timeout(&mut self, now: Duration) {
        self.advance(now);
        self.fire_due_faults();
    }

    /// Ends the job. The first reason stands.
    pub fn stop(&mut self, status: u8, cause: String) {
        if self.stopped.is_none() {
            self.stopped = Some((status, cause));
            self.dismiss(&(0..self.next_id));
        }
    }

    pub fn handle_report(&mut self, now: Duration, report: Report) {
        self.advance(now);
        match report {
            Report::Unfit(cause) => {
                self.stop(EXIT_USAGE, format!("cannot use {}: {cause}", self.host.name));
                self.roster.clear();
            }
            Report::Started(world) => {
                self.started_at.get_or_insert(now);
                self.roster.range_mut(keys(&world)).for_each(|(_, it)| it.started = true);
                self.answer_spawn(&world, None);
            }
            Report::StartFailed(world, cause) if world.start == 0 => self.stop(EXIT_USAGE, cause),
            Report::StartFailed(world, cause) => self.answer_spawn(&world, Some(cause)),
            Report::Said(id, message) => self.listen(id, message),
            Report::WrongVersion(id) => {
                let release = env!("CARGO_PKG_VERSION");
                let cause = format!(
                    "{} was built with another version of ulfm: rebuild it with {release}, or \
                     start it with the `ulfm` command of its own version",
                    self.name(id)
                );
                self.stop(EXIT_USAGE, cause);
            }
            Report::Garbled(id, cause) => {
                let cause =
                    format!("{} wrote garbage to its control socket: {cause}", self.name(id));
                self.stop(EXIT_FAILURE, cause);
            }
            Report::Output(process, stream, bytes) => {
                if let Some(label) = self.roster.get(&process).map(|it| it.label) {
                    self.effects.push_back(Effect::Output { process, label, stream, bytes });
                }
            }
            Report::Struck(strike) => self.struck(strike),
            Report::Missed(strike) => self.injector.missed(strike),
            Report::Frozen(id) => _ = self.roster.entry(id).and_modify(|it| it.frozen = true),
            Report::Gone(id) => {
                self.roster.entry(id).and_modify(|it| it.gone_at = Some(self.now));
                self.end_orphans();
            }
            Report::Exited(id, exit) => {
                if let Some(process) = self.roster.remove(&id) {
                    self.judge_exit(id, &process, exit);
                    self.show_repairs();
                    self.settle_spawns();
                }
            }
            Report::InputTaken | Report::Suspended => {}
        }
        self.fire_due_faults();
    }

    fn advance(&mut self, now: Duration) {
        self.now = self.started_at.map_or(Duration::ZERO, |start| now.saturating_sub(start));
    }

    fn listen(&mut self, id: ProcId, message: FromRank) {
        let Some(process) = self.roster.get_mut(&id).filter(|it| it.is_alive()) else { return };
        match message {
            FromRank::Hello { .. } => {
                process.joined = true;
                self.joined();
            }
            FromRank::Dial(_) | FromRank::LinkBroken(_) => {}
            FromRank::Panicked => process.panicked = true,
            FromRank::Notice(Notice::Finalized { excused }) => {
                process.finalized = true;
                excused.ranges().for_each(|ids| self.excuse(&ids));
                self.end_orphans();
            }
            FromRank::Notice(Notice::Spawn(order)) => self.spawn(id, order),
            FromRank::Notice(Notice::Adopt(spawn)) => self.hear(id, spawn, Word::Adopt),
            FromRank::Notice(Notice::GiveUp(spawn)) => self.hear(id, spawn, Word::GiveUp),
            FromRank::Notice(Notice::Discard(spawn)) => self.hear(id, spawn, Word::Discard),
            FromRank::Notice(Notice::Told(dead)) => dead.ranges().for_each(|ids| self.told(&ids)),
            FromRank::Notice(Notice::LoopStarted) => self.crash_loop.reports_progress = true,
            FromRank::Notice(Notice::Progress) => self.crash_loop.progress(),
            FromRank::Notice(Notice::Repaired(summary)) => self.repaired(summary),
            FromRank::Reached(fault) => {
                let strike = self.injector.reached(fault, id, self.now, &mut self.roster);
                self.order(strike.map_or(Order::Proceed(id), |strike| Order::Strike(vec![strike])));
            }
            FromRank::PrintOnce { key, text } => {
                let text = if self.first_print(key) { text } else { String::new() };
                self.effects.push_back(Effect::Print { process: id, text });
            }
            FromRank::Abort { code, reason } => {
                let cause = match reason {
                    Some(reason) => format!("the job failed on {}: {reason}", self.host.name),
                    None => format!("{} aborted the job with code {code}", self.name(id)),
                };
                self.stop(
                    if code != 0 && code as u8 == 0 { EXIT_FAILURE } else { code as u8 },
                    cause,
                );
            }
        }
    }

    fn first_print(&mut self, key: u64) -> bool {
        if !self.printed.insert(key) {
            return false;
        }
        self.printed_order.push_back(key);
        if self.printed_order.len() > MAX_PRINTED_KEYS
            && let Some(oldest) = self.printed_order.pop_front()
        {
            self.printed.remove(&oldest);
        }
        true
    }

    fn fire_due_faults(&mut self) {
        let strikes = self.injector.due(self.now, &mut self.roster);
        if !strikes.is_empty() {
            self.order(Order::Strike(strikes));
        }
    }

    fn struck(&mut self, strike: Strike) {
        let fault = self.injector.struck(strike, self.now);
        let Some(process) = self.roster.get_mut(&strike.process) else { return };
        process.injected = Some(strike.action);
        let (label, at) = (process.label, process.targeted_at.unwrap_or(self.now).as_secs_f64());
        let seed = match fault.target {
            Target::AnyRank => format!(" (--seed {})", self.seed),
            Target::Rank(_) => String::new(),
        };
        self.say(format!("fault {fault} fired on {label} at {at:.3} s{seed}"));
    }

    /// Ends these processes. Those that had already died stay deaths.
    fn dismiss(&mut self, ids: &Range<u64>) {
        let mut doomed = Vec::new();
        for (&id, process) in self.roster.range_mut(keys(ids)).filter(|(_, it)| !it.dismissed) {
            if process.gone_at.is_none() || process.finalized {
                process.dismissed = true;
                doomed.push(id);
            }
        }
        if !doomed.is_empty() {
            self.order(Order::Dismiss(doomed));
        }
    }

    fn name(&self, id: ProcId) -> String {
        let label = self.roster.get(&id).map_or(id.to_string(), |it| it.label.to_string());
        format!("{label} on {}", self.host.name)
    }

    fn order(&mut self, order: Order) {
        self.effects.push_back(Effect::Order(order));
    }

    fn say(&mut self, message: String) {
        self.effects.push_back(Effect::Say(message));
    }
}
