//! The node daemon: it starts, watches and signals one node's ranks, as the launcher orders.
//!
//! The only thing that it decides is that one of its own processes is dead, and it makes that true
//! before it says so.

mod batch;
mod freeze;
mod input;
mod keeper;
mod link;
mod network;
mod notifier;
mod output;
mod process;
mod process_group;
mod slots;
mod starter;
mod switchboard;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;
use ulfm_control::rank_protocol::ToRank;
use ulfm_core::id::ProcId;

use self::batch::Starting;
use self::freeze::{Silence, Watch};
use self::input::Input;
pub use self::keeper::run_keeper;
use self::link::Link;
use self::notifier::FailureNotifier;
use self::process::Process;
use self::slots::Slots;
use self::starter::Starter;
use self::switchboard::ConnectionBroker;
use crate::clock::alarm;
use crate::fault::Action;
use crate::launcher::signals;
use crate::protocol::{Exit, Inject, Order, Report, Settings, beat_interval};
use crate::{procfs, program};

/// Serves the launcher on standard input and output until it closes them or dies. When this
/// returns, no descendant of this process is left.
pub fn run_daemon() -> io::Result<()> {
    // The keeper's mask is inherited, and must not reach the ranks.
    signals::unblock_all();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve());
    process_group::end_descendants();
    result
}

async fn serve() -> io::Result<()> {
    let mut link = Link::over_stdio()?;
    let settings = match link.receive().await? {
        Some(Order::Configure(settings)) => *settings,
        Some(_) => return Err(io::Error::other("the first order was not the job's settings")),
        None => return Ok(()),
    };
    let prepare = || {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        // A daemon that is stopped when its parent dies must wake to end its ranks.
        rustix::process::set_parent_process_death_signal(Some(Signal::CONT))?;
        program::resolve(&settings.command).map_err(io::Error::other)?;
        let (segment, input) = (starter::create_segment()?, Input::new()?);
        let switchboard = ConnectionBroker::new(settings.uses_tcp())?;
        let starter = Starter::new(&settings, segment.as_fd())?;
        if settings.heartbeat_timeout.is_some() {
            link.start_beating(beat_interval(settings.heartbeat_timeout))?;
        }
        io::Result::Ok((Slots::new(segment), input, starter, switchboard))
    };
    let (slots, input, starter, switchboard) = match prepare() {
        Ok(parts) => parts,
        Err(cause) => {
            link.report(Report::Unfit(cause.to_string()));
            while link.receive().await?.is_some() {}
            return Ok(());
        }
    };
    link.report(Report::Ready);
    let watch = |timeout| Watch::new(timeout, Instant::now());
    let (bell, rung) = mpsc::unbounded_channel();
    let mut daemon = Daemon {
        watch: settings.heartbeat_timeout.map(watch),
        launcher_watch: settings.launcher_timeout.map(watch),
        launcher_silence: Silence::default(),
        notifier: FailureNotifier::new(slots.segment.clone(), settings.hosts.len()),
        settings,
        link,
        slots,
        starter,
        input,
        switchboard,
        processes: BTreeMap::new(),
        leaders: HashMap::new(),
        starting: VecDeque::new(),
        unwelcomed: Vec::new(),
        bell,
        rung,
        awaiting_credit: Vec::new(),
        unannounced: Vec::new(),
        exited: Vec::new(),
        anyone_joined: false,
        suspended: false,
        pausing: false,
    };
    let result = daemon.run().await;
    daemon.processes.values().for_each(Process::kill);
    result
}

struct Daemon {
    settings: Settings,
    link: Link,
    slots: Slots,
    notifier: FailureNotifier,
    starter: Starter,
    input: Input,
    switchboard: ConnectionBroker,
    watch: Option<Watch>,
    launcher_watch: Option<Watch>,
    launcher_silence: Silence,
    processes: BTreeMap<ProcId, Process>,
    /// The children that have not been reaped.
    leaders: HashMap<Pid, ProcId>,
    starting: VecDeque<Starting>,
    /// Batches that have started, and wait for the rest of their world.
    unwelcomed: Vec<Starting>,
    /// The queue of processes that need attention. Each is in it at most once.
    bell: UnboundedSender<ProcId>,
    rung: UnboundedReceiver<ProcId>,
    awaiting_credit: Vec<ProcId>,
    /// Gone in this turn. One announcement for all of them wakes each survivor once.
    unannounced: Vec<ProcId>,
    /// Exited in this turn.
    exited: Vec<(Process, Exit)>,
    anyone_joined: bool,
    /// Whether the launcher has suspended the job.
    suspended: bool,
    /// Whether a scheduler is doing so. Slurm sends SIGTSTP to all, and SIGSTOP some time later.
    pausing: bool,
}

impl Daemon {
    async fn run(&mut self) -> io::Result<()> {
        let mut child_exited = signal(SignalKind::child())?;
        let mut terminated = signal(SignalKind::terminate())?;
        let mut interrupted = signal(SignalKind::interrupt())?;
        let mut pausing = signal(SignalKind::from_raw(libc::SIGTSTP))?;
        let mut continued = signal(SignalKind::from_raw(libc::SIGCONT))?;
        loop {
            let (next_look, can_start) = (self.next_look(), self.can_start());
            let launcher_watch = self.launcher_watch.as_ref().filter(|_| !self.is_halted());
            let next_listen = launcher_watch.map(Watch::next_look);
            tokio::select! {
                order = self.link.receive() => match order? {
                    Some(order) => self.obey(order),
                    None => return Ok(()),
                },
                Some(id) = self.rung.recv() => self.attend(id),
                _ = child_exited.recv() => self.reap(),
                () = poll_fn(|cx| self.input.poll_taken(cx)) => self.link.report(Report::InputTaken),
                Some(news) = self.switchboard.news.recv() => self.take_news(news),
                () = alarm(next_look) => self.look_for_frozen(),
                () = alarm(next_listen) => self.listen_for_launcher()?,
                // If both are waiting, SIGCONT is taken to be the later.
                is_pausing = async {
                    tokio::select! {
                        biased;
                        _ = pausing.recv() => true,
                        _ = continued.recv() => false,
                    }
                } => self.set_pausing(is_pausing),
                () = tokio::task::yield_now(), if can_start => {}
                _ = terminated.recv() => return Err(io::Error::other("it got SIGTERM")),
                _ = interrupted.recv() => return Err(io::Error::other("it got SIGINT")),
            }
            self.finish_turn().await?;
        }
    }

    /// Does all that is ready, the urgent before the slow.
    async fn finish_turn(&mut self) -> io::Result<()> {
        while let Some(order) = self.link.next_order()? {
            self.obey(order);
        }
        for _ in 0..self.rung.len() {
            let Ok(id) = self.rung.try_recv() else { break };
            self.attend(id);
        }
        if self.notifier.waits_for_launcher {
            self.link.flush_some().await;
        }
        self.announce();
        self.link.flush_some().await;
        for (process, exit) in std::mem::take(&mut self.exited) {
            let (id, slot) = (process.id, process.slot);
            process.close(&mut self.link);
            if self.settings.stats {
                self.link.report(Report::Sizes(id, self.slots.segment.slot(slot).sizes.take()));
            }
            self.slots.vacate(slot);
            self.link.report(Report::Exited(id, exit));
            self.forget_dead_batches();
        }
        if self.can_start() {
            self.start_next();
        }
        self.announce();
        self.link.flush_some().await;
        Ok(())
    }

    fn announce(&mut self) {
        if !self.unannounced.is_empty() {
            self.notifier.announce(std::mem::take(&mut self.unannounced));
            self.switchboard.disconnect(&self.notifier.news().announced);
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Configure(_) => tracing::warn!("ignoring a second set of settings"),
            Order::Listen { key, loopback_only } => self.listen(key, loopback_only),
            Order::Addresses(addresses) => {
                if let Some(network) = &mut self.switchboard.network {
                    network.set_addresses(addresses);
                }
            }
            Order::Beat => {}
            Order::Joined => self.anyone_joined = true,
            Order::Place(first, hosts) => {
                self.slots.segment.place(first, hosts);
                self.dial_the_newly_placed();
            }
            Order::Start(batch) => self.admit(batch),
            Order::Welcome(world) => {
                self.announce();
                self.welcome_world(&world);
            }
            Order::Ended(ids) => self.unannounced.extend(ids),
            Order::HostLost(host) => {
                self.slots.segment.mark_host_lost(host);
                if let Some(network) = &mut self.switchboard.network {
                    network.forget(host);
                }
            }
            Order::Ping(number) => self.link.report(Report::Pong(number)),
            Order::StrikeNode(action) => self.strike_node(action),
            Order::Spawned(id, spawn, result) => {
                self.announce();
                self.tell(id, &ToRank::Spawned(spawn, result));
            }
            Order::Proceed(id) => self.tell(id, &ToRank::Proceed),
            Order::Inject(strikes) => {
                // Those that are struck together must not hear of each other's death.
                let notifier = self.notifier.clone();
                let _silence = notifier.news();
                strikes.into_iter().for_each(|strike| self.strike(strike));
            }
            Order::Terminate(ids) => {
                self.kill(&ids);
                self.cancel_starts(&ids);
            }
            Order::Credit(stream, bytes) => {
                self.link.grant(stream, bytes);
                for id in self.awaiting_credit.drain(..) {
                    if let Some(process) = self.processes.get_mut(&id) {
                        process.awaits_credit = false;
                        process.ring();
                    }
                }
            }
            Order::Input(bytes) => self.input.push(&bytes),
            Order::Inquire => {
                self.processes.values().for_each(|it| self.slots.segment.slot(it.slot).inquire());
            }
            Order::Suspend => {
                self.suspended = true;
                self.processes
                    .values()
                    .for_each(|process| process.process_group.signal(Signal::STOP));
                self.link.report(Report::Suspended);
            }
            Order::Resume => {
                self.suspended = false;
                self.launcher_silence = Silence::default();
                for process in self.processes.values_mut().filter(|process| !process.held) {
                    process.process_group.signal(Signal::CONT);
                    process.silence = Silence::default();
                }
            }
        }
    }

    fn tell(&mut self, id: ProcId, message: &ToRank) {
        if let Some(process) = self.processes.get_mut(&id) {
            process.send(message);
        }
    }

    /// Only sends the signal. What follows is noticed as any other failure would be.
    fn strike(&mut self, strike: Inject) {
        let target = self.processes.get_mut(&strike.process);
        let Some(process) = target.filter(|process| process.is_at_work()) else {
            return self.link.report(Report::Missed(strike));
        };
        process.held = strike.action == Action::Freeze;
        process.process_group.signal(if process.held { Signal::STOP } else { Signal::KILL });
        self.link.report(Report::Struck(strike));
    }

    /// The launcher is told nothing, and finds out as it would of a real loss.
    fn strike_node(&self, action: Action) {
        let signal = if action == Action::Freeze { Signal::STOP } else { Signal::KILL };
        let _silence = self.notifier.news();
        self.processes.values().for_each(|process| process.process_group.signal(signal));
        let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
    }

    fn set_pausing(&mut self, pausing: bool) {
        if std::mem::replace(&mut self.pausing, pausing) != pausing {
            self.link.report(Report::Pausing(pausing));
        }
        // Others may be continued a little later than the daemon.
        self.launcher_silence = Silence::default();
        self.processes.values_mut().for_each(|process| process.silence = Silence::default());
    }

    /// Whether silence is to be expected.
    fn is_halted(&self) -> bool {
        self.suspended || self.pausing
    }

    /// By the time that this fails, the launcher has declared the node dead, or is dead itself.
    fn listen_for_launcher(&mut self) -> io::Result<()> {
        if let Some(watch) = &mut self.launcher_watch
            && let Some(elapsed) = watch.look(Instant::now())
            && self.launcher_silence.observe(self.link.reads, elapsed) >= watch.timeout
        {
            let time = humantime::format_duration(watch.timeout);
            return Err(io::Error::other(format!("the launcher has been silent for {time}")));
        }
        Ok(())
    }

    fn kill(&mut self, ids: &[ProcId]) {
        ids.iter().filter_map(|id| self.processes.get(id)).for_each(Process::kill);
        ids.iter().for_each(|&id| self.declare_gone(id));
    }

    /// The launcher must hear of a crash before anything that a survivor has said in answer to it.
    fn catch_up_on_crashes(&mut self) {
        let crashes = std::mem::take(&mut self.notifier.news().crashes);
        crashes.into_iter().for_each(|id| self.finish_dead(id));
    }

    fn declare_gone(&mut self, id: ProcId) {
        self.catch_up_on_crashes();
        self.finish_dead(id);
    }

    fn finish_dead(&mut self, id: ProcId) {
        if let Some(process) = self.processes.get_mut(&id).filter(|process| !process.is_gone()) {
            process.finish_dead(&mut self.link, &self.starter);
            self.anyone_joined |= process.has_joined();
            self.unannounced.push(id);
        }
    }

    fn attend(&mut self, id: ProcId) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        process.answer_bell();
        process.poll_socket();
        self.catch_up_on_crashes();
        let process = self.processes.get_mut(&id).expect("only this call removes it");
        process.relay(&mut self.link, &self.starter);
        process.take_connections(&mut self.switchboard);
        let dials = std::mem::take(&mut process.dials);
        self.anyone_joined |= process.has_joined();
        if process.forward_output(&mut self.link) && !process.awaits_credit {
            process.awaits_credit = true;
            self.awaiting_credit.push(id);
        }
        if let Some(exit) = process.poll_exit() {
            self.exited.extend(self.processes.remove(&id).map(|process| (process, exit)));
        } else if process.has_died() {
            self.declare_gone(id);
        }
        dials.into_iter().for_each(|peer| self.dial(id, peer));
    }

    fn reap(&mut self) {
        while let Ok(Some(child)) = process_group::exited_child() {
            let Some(id) = self.leaders.remove(&child) else {
                process_group::reap(child);
                continue;
            };
            self.declare_gone(id);
            let process = self.processes.get_mut(&id).expect("a process outlasts its leader");
            process.process_group.reap();
            process.ring();
        }
    }

    /// `None` while nothing could be found frozen, so that an idle daemon sleeps.
    fn next_look(&self) -> Option<Instant> {
        let watch = self.watch.as_ref().filter(|_| !self.is_halted())?;
        let watched = self.anyone_joined || self.processes.values().any(|process| process.held);
        watched.then(|| watch.next_look())
    }

    fn look_for_frozen(&mut self) {
        let Some(watch) = &mut self.watch else { return };
        let Some(elapsed) = watch.look(Instant::now()) else { return };
        let timeout = watch.timeout;
        for id in self.find_frozen(elapsed, timeout) {
            self.link.report(Report::Frozen(id));
            self.kill(&[id]);
        }
    }

    fn find_frozen(&mut self, elapsed: Duration, timeout: Duration) -> Vec<ProcId> {
        let awaited = |process: &Process| !process.has_joined() && !process.is_gone();
        let mut stopped_groups = HashSet::new();
        if self.anyone_joined && self.processes.values().any(awaited) {
            let stopped = procfs::processes().filter(|stat| stat.is_stopped());
            stopped_groups.extend(stopped.filter_map(|stat| stat.group));
        }
        let live = self.processes.values_mut().filter(|process| !process.is_gone());
        live.filter_map(|process| {
            let stopped = process.held || stopped_groups.contains(&process.process_group.leader());
            process.is_frozen(stopped, elapsed, timeout).then_some(process.id)
        })
        .collect()
    }
}
