//! Every decision of the launcher, with no I/O.

mod bootstrap;
mod crash_loop;
mod injector;
mod input;
mod inquiry;
mod journal;
mod link_failures;
mod nodes;
mod process_table;
mod spawns;
mod starts;
mod strikes;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use ulfm_control::rank_protocol::FromRank;
use ulfm_core::environment::{Notice, SpawnOrder};
use ulfm_core::id::{CommId, HostId, ProcId};
use ulfm_respawn::hostlist::HostEntry;

use self::bootstrap::Bootstrap;
pub use self::bootstrap::is_loopback;
use self::crash_loop::CrashLoop;
use self::injector::Injector;
use self::input::Input;
pub use self::inquiry::INQUIRY_TIME;
use self::inquiry::Inquiry;
use self::journal::Journal;
use self::link_failures::LinkFailures;
use self::nodes::{Node, Stage};
use self::process_table::{ProcessTable, keys};
use self::spawns::{Spawn, SpawnDisposition};
use self::starts::StartingWorld;
use self::verdict::Ledger;
pub use self::verdict::Verdict;
use crate::fault::Action;
use crate::handshake::Key;
use crate::outcome::{EXIT_FAILURE, EXIT_USAGE, Label};
use crate::protocol::{Command, Exit, Order, Report, Settings, Stream, link_patience};
use crate::record::{Event, Reason};
use crate::spec::{JobSpec, LauncherKind};

/// Something for the launcher to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Send this to a host's daemon.
    Order(HostId, Order),
    /// Close a host's stream for good, and end whatever of the job can be reached there.
    Evict(HostId),
    /// Show this message of the launcher's own.
    Say(String),
    /// Add this to the record, with its time since the ranks' start.
    Record(Duration, Event),
    /// Show a process's output, and then return its credit.
    Output { host: HostId, process: ProcId, label: Label, stream: Stream, bytes: Vec<u8> },
    /// Put this on standard output as it is, and then let the process proceed.
    Print { host: HostId, process: ProcId, text: String },
}

/// A job, from its first order to its exit status.
///
/// Start a daemon for each host, and feed it the `handle_` calls: each daemon's arrival, reports
/// and loss, input, and [`handle_timeout`](Self::handle_timeout) when
/// [`next_timeout`](Self::next_timeout) passes. After `new` and after one or more inputs, empty
/// [`poll_effect`](Self::poll_effect). Once it [`is_over`](Self::is_over), call
/// [`finish`](Self::finish). `now` may count from any moment.
pub struct Job {
    nodes: Vec<Node>,
    /// By their names in lower case.
    hosts_by_name: HashMap<String, HostId>,
    /// `None` once the first ranks have been ordered started, or the job has been stopped.
    bootstrap: Option<Bootstrap>,
    uses_tcp: bool,
    link_failures: LinkFailures,
    input: Input,
    /// The deaths that the other nodes have yet to be told of.
    unspread: Vec<ProcId>,
    starting: Vec<StartingWorld>,
    ranks: usize,
    seed: u64,
    next_id: u64,
    process_table: ProcessTable,
    spawns: BTreeMap<CommId, Spawn>,
    /// Orders that wait for a slot. A process has one at a time.
    deferred: Vec<(ProcId, SpawnOrder)>,
    application_spawns: u64,
    injector: Injector,
    crash_loop: CrashLoop,
    ledger: Ledger,
    journal: Journal,
    inquiry: Option<Inquiry>,
    has_printed: bool,
    /// The latest `now` of an input.
    clock: Duration,
    /// When the first ranks had all started.
    started_at: Option<Duration>,
    /// The time since then.
    now: Duration,
    /// Why the job was cut short.
    stopped: Option<Verdict>,
    effects: VecDeque<Effect>,
}

impl Job {
    /// `hosts` are those of `spec`, or this machine.
    pub fn new(spec: &JobSpec, command: Command, hosts: &[HostEntry], key: Key) -> Self {
        let JobSpec { heartbeat_timeout, binding, tcp_only, repair, spare_nodes, .. } = *spec;
        let nodes: Vec<_> = hosts.iter().map(|it| Node::new(&it.name, it.slots)).collect();
        let journal = Journal::new(&command);
        let settings = Settings {
            hosts: nodes.iter().map(Node::describe).collect(),
            me: 0,
            command,
            heartbeat_timeout,
            launcher_timeout: heartbeat_timeout.map(launcher_timeout),
            binding,
            tcp_only,
            repair,
            stats: spec.stats,
        };
        let (key, is_rehearsal) = (Some(key), spec.launcher == Some(LauncherKind::Local));
        let mut job = Self {
            nodes,
            uses_tcp: settings.uses_tcp(),
            hosts_by_name: hosts.iter().map(|it| it.name.to_lowercase()).zip(0..).collect(),
            bootstrap: Some(Bootstrap {
                hosts: hosts.into(),
                spare_nodes,
                settings,
                key,
                is_rehearsal,
            }),
            link_failures: LinkFailures::new(link_patience(heartbeat_timeout)),
            input: Input::default(),
            unspread: Vec::new(),
            starting: Vec::new(),
            ranks: spec.ranks,
            seed: spec.seed,
            next_id: 0,
            process_table: ProcessTable::new(),
            spawns: BTreeMap::new(),
            deferred: Vec::new(),
            application_spawns: 0,
            injector: Injector::new(spec),
            crash_loop: CrashLoop::default(),
            ledger: Ledger::default(),
            journal,
            inquiry: None,
            has_printed: false,
            clock: Duration::ZERO,
            started_at: None,
            now: Duration::ZERO,
            stopped: None,
            effects: VecDeque::new(),
        };
        if heartbeat_timeout.is_none() && spec.faults.iter().any(|it| it.action == Action::Freeze) {
            job.say("warning: with no heartbeat timeout, a frozen rank hangs the job".to_owned());
        }
        job
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.review_inquiry();
        self.spread_deaths();
        self.effects.pop_front()
    }

    /// Whether every process has exited.
    pub fn is_over(&self) -> bool {
        self.bootstrap.is_none() && self.process_table.is_empty()
    }

    pub fn next_timeout(&self) -> Option<Duration> {
        let due = self.injector.next_due(self.now).into_iter().chain(self.link_failures.next_due());
        let due = due.chain(self.inquiry.as_ref().map(|inquiry| inquiry.until));
        self.started_at?.checked_add(due.min()?)
    }

    pub fn handle_timeout(&mut self, now: Duration) {
        self.advance(now);
        self.settle_dispute();
        self.fire_due_faults();
    }

    /// A host's daemon is gone or silent, or never came.
    pub fn handle_loss(&mut self, now: Duration, host: HostId, cause: String) {
        self.advance(now);
        if self.is_over() || !self.nodes[host].is_alive() {
            return;
        }
        match self.bootstrap {
            Some(_) => self.exclude_host(host, &cause),
            None => self.lose_node(host, cause),
        }
        self.fire_due_faults();
    }

    /// Ends the job. The first reason stands.
    pub fn stop(&mut self, status: u8, reason: Reason, cause: String) {
        if self.stopped.is_none() {
            self.stopped = Some((status, reason, cause));
            self.bootstrap = None;
            self.dismiss(&(0..self.next_id));
        }
    }

    pub fn handle_report(&mut self, now: Duration, host: HostId, report: Report) {
        self.advance(now);
        match report {
            _ if !self.nodes[host].is_alive() => return,
            Report::Ready => self.reach_stage(host, Stage::Ready),
            Report::Listening(port) => self.reach_stage(host, Stage::Listening(port)),
            Report::Unfit(cause) => self.handle_loss(now, host, cause),
            Report::Unreachable(other, cause) => self.link_broke(host, other, cause),
            Report::Reachable(other) => self.link_failures.withdraw(host, other),
            Report::Pong(number) => self.answered_roll_call(host, number),
            Report::Forked(id, pid) => self.record_start(id, pid),
            Report::Sizes(id, counts) => self.record_sizes(id, counts),
            Report::Started(world) => self.started(host, &world),
            Report::StartFailed(world, cause) => self.start_failed(host, &world, cause),
            Report::Said(id, message) => self.listen(id, message),
            Report::WrongVersion(id) => {
                let release = env!("CARGO_PKG_VERSION");
                let cause = format!(
                    "{} was built with another version of ulfm: rebuild it with {release}, or \
                     start it with the `ulfm` command of its own version",
                    self.name(id)
                );
                self.stop(EXIT_USAGE, Reason::NotStarted, cause);
            }
            Report::Garbled(id, cause) => {
                let cause =
                    format!("{} wrote garbage to its control socket: {cause}", self.name(id));
                self.stop(EXIT_FAILURE, Reason::Other, cause);
            }
            Report::Output(process, stream, bytes) => {
                if let Some(label) = self.process_table.get(&process).map(|it| it.label) {
                    self.effects.push_back(Effect::Output { host, process, label, stream, bytes });
                }
            }
            Report::Struck(strike) => self.struck(strike),
            Report::Missed(strike) => self.injector.missed(strike),
            Report::Frozen(id) => {
                _ = self.process_table.entry(id).and_modify(|it| it.frozen = true)
            }
            Report::Gone(id) => self.gone(id),
            Report::Exited(id, exit) => self.exited(id, exit),
            Report::InputTaken => self.input.taken_by(host),
            Report::Beat | Report::Pausing(_) | Report::Suspended => {}
        }
        self.fire_due_faults();
    }

    fn advance(&mut self, now: Duration) {
        self.clock = now;
        self.now = self.started_at.map_or(Duration::ZERO, |start| now.saturating_sub(start));
    }

    fn gone(&mut self, id: ProcId) {
        if let Some(process) = self.process_table.get_mut(&id).filter(|it| it.gone_at.is_none()) {
            process.gone_at = Some(self.now);
            let (died, merging) = (!process.finalized, process.merging);
            self.unspread.push(id);
            if died {
                self.upset_spawns(id, merging);
            }
            self.end_orphans();
        }
    }

    fn exited(&mut self, id: ProcId, exit: Exit) {
        if let Some(process) = self.process_table.remove(&id) {
            self.judge_exit(id, &process, exit);
            self.record_exit(id, &process, exit);
            self.show_repairs();
            self.settle_spawns();
        }
    }

    fn listen(&mut self, id: ProcId, message: FromRank) {
        let Some(process) = self.process_table.get_mut(&id).filter(|it| it.is_alive()) else {
            return;
        };
        let host = process.host;
        match message {
            FromRank::Hello { .. } => {
                process.joined = true;
                self.record(self.now, Event::Join { process: id.0 });
                self.joined();
            }
            FromRank::Dial(_) => {}
            FromRank::LinkBroken(peer) => self.connection_broke(id, peer),
            FromRank::Panicked => process.panicked = true,
            FromRank::Notice(Notice::Finalized { excused }) => {
                process.finalized = true;
                excused.ranges().for_each(|ids| self.excuse(&ids));
                self.end_orphans();
            }
            FromRank::Notice(Notice::Spawn(order)) => self.spawn(id, order),
            FromRank::Notice(Notice::Adopt(spawn)) => self.hear(id, spawn, SpawnDisposition::Adopt),
            FromRank::Notice(Notice::GiveUp(spawn)) => {
                self.hear(id, spawn, SpawnDisposition::GiveUp)
            }
            FromRank::Notice(Notice::Discard(spawn)) => {
                self.hear(id, spawn, SpawnDisposition::Discard)
            }
            FromRank::Notice(Notice::Merging(merging)) => process.merging = merging,
            // An idle spare hears of every death, but runs no program that could act on it.
            FromRank::Notice(Notice::FailureObserved(_))
                if matches!(process.label, Label::Spare(_)) => {}
            FromRank::Notice(Notice::TookOver(rank)) => {
                (process.label, process.excused) = (Label::Rank(rank), false);
                self.record(self.now, Event::Takeover { process: id.0, rank });
            }
            FromRank::Notice(Notice::FailureTolerated(idle)) => {
                idle.ranges().for_each(|ids| self.excuse(&ids))
            }
            FromRank::Notice(Notice::FailureObserved(dead)) => {
                dead.ranges().for_each(|ids| self.told(&ids))
            }
            FromRank::Notice(Notice::LoopStarted) => self.crash_loop.reports_progress = true,
            FromRank::Notice(Notice::Progress) => self.crash_loop.progress(),
            FromRank::Notice(Notice::Repaired(summary)) => self.repaired(summary),
            FromRank::Reached(fault) => self.reached(fault, id),
            FromRank::PrintOnce { text } => {
                let is_repeat = std::mem::replace(&mut self.has_printed, true);
                let text = if is_repeat { String::new() } else { text };
                self.effects.push_back(Effect::Print { host, process: id, text });
            }
            FromRank::Waits(waits) => self.hear_waits(id, waits),
            FromRank::Visits(visits) => {
                let counts = visits.iter().map(|(point, &count)| (point.to_string(), count));
                self.record(self.now, Event::Visits { process: id.0, counts: counts.collect() });
            }
            FromRank::RecoveryFailed(kind, message) => {
                self.journal.note_recovery_failed(kind, message)
            }
            FromRank::Abort { code, reason } => {
                let class = if reason.is_some() { Reason::Error } else { Reason::Aborted };
                let class = self.journal.blame(reason.as_deref(), class);
                let cause = match reason {
                    Some(reason) => {
                        format!("the job failed on {}: {reason}", self.nodes[host].name)
                    }
                    None => format!("{} aborted the job with code {code}", self.name(id)),
                };
                self.stop(
                    if code != 0 && code as u8 == 0 { EXIT_FAILURE } else { code as u8 },
                    class,
                    cause,
                );
            }
        }
    }

    /// Ends these processes. Those that had already died stay deaths.
    fn dismiss(&mut self, ids: &Range<u64>) {
        let mut doomed = BTreeMap::<_, Vec<_>>::new();
        for (&id, process) in
            self.process_table.range_mut(keys(ids)).filter(|(_, it)| !it.dismissed)
        {
            if process.gone_at.is_none() || process.finalized {
                process.dismissed = true;
                doomed.entry(process.host).or_default().push(id);
            }
        }
        doomed.into_iter().for_each(|(host, ids)| self.order(host, Order::Terminate(ids)));
    }

    fn name(&self, id: ProcId) -> String {
        let process = self.process_table.get(&id);
        process.map_or(id.to_string(), |it| format!("{} on {}", it.label, self.nodes[it.host].name))
    }

    fn say(&mut self, message: String) {
        self.effects.push_back(Effect::Say(message));
    }
}

/// How long a daemon on another machine goes on without the launcher. It is generous: a node that is
/// cut off is no longer listened to, but a launcher that stalls for this long loses the job.
fn launcher_timeout(heartbeat_timeout: Duration) -> Duration {
    heartbeat_timeout.saturating_mul(5).max(Duration::from_secs(5))
}
