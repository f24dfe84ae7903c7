//! The node daemon: it starts, watches and signals one node's ranks, as the launcher orders.
//!
//! The only thing that it decides is that one of its own processes is dead, and it makes that true
//! before it says so.

mod batch;
mod family;
mod freeze;
mod input;
mod link;
mod output;
mod process;
mod slots;
mod starter;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;
use ulfm_core::id::ProcId;
use ulfm_runtime::control::ToRank;

use self::batch::Starting;
use self::freeze::{Silence, Watch};
use self::input::Input;
use self::link::Link;
use self::process::Process;
use self::slots::Slots;
use self::starter::Starter;
use crate::fault::Action;
use crate::procfs;
use crate::protocol::{Exit, Order, Report, Settings, Strike};

/// Serves the launcher on standard input and output until it closes them or dies. When this
/// returns, no descendant of this process is left.
pub fn run_daemon() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve());
    family::end_descendants();
    result
}

async fn serve() -> io::Result<()> {
    let mut link = Link::over_stdio()?;
    let settings = match link.wire.receive().await? {
        Some(Order::Configure(settings)) => settings,
        Some(_) => return Err(io::Error::other("the first order was not the job's settings")),
        None => return Ok(()),
    };
    let prepare = || {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let (segment, input) = (starter::create_segment()?, Input::new()?);
        let starter = Starter::new(settings.binding, segment.as_fd())?;
        io::Result::Ok((Slots::new(segment), input, starter))
    };
    let (slots, input, starter) = match prepare() {
        Ok(parts) => parts,
        Err(cause) => {
            link.report(Report::Unfit(cause.to_string()));
            while link.wire.receive::<Order>().await?.is_some() {}
            return Ok(());
        }
    };
    let (bell, rung) = mpsc::unbounded_channel();
    let mut daemon = Daemon {
        watch: settings.heartbeat_timeout.map(|timeout| Watch::new(timeout, Instant::now())),
        settings,
        link,
        slots,
        starter,
        input,
        processes: BTreeMap::new(),
        leaders: HashMap::new(),
        starting: VecDeque::new(),
        bell,
        rung,
        awaiting_credit: Vec::new(),
        unannounced: Vec::new(),
        exited: Vec::new(),
        anyone_joined: false,
        suspended: false,
    };
    let result = daemon.run().await;
    daemon.processes.values().for_each(|process| process.family.signal(Signal::KILL));
    result
}

struct Daemon {
    settings: Settings,
    link: Link,
    slots: Slots,
    starter: Starter,
    input: Input,
    watch: Option<Watch>,
    processes: BTreeMap<ProcId, Process>,
    /// The children that have not been reaped.
    leaders: HashMap<Pid, ProcId>,
    starting: VecDeque<Starting>,
    /// The queue of processes that need attention. Each is in it at most once.
    bell: UnboundedSender<ProcId>,
    rung: UnboundedReceiver<ProcId>,
    awaiting_credit: Vec<ProcId>,
    /// Gone in this turn. One announcement for all of them wakes each survivor once.
    unannounced: Vec<ProcId>,
    /// Exited in this turn.
    exited: Vec<(Process, Exit)>,
    anyone_joined: bool,
    suspended: bool,
}

impl Daemon {
    async fn run(&mut self) -> io::Result<()> {
        let mut child_exited = signal(SignalKind::child())?;
        let mut terminated = signal(SignalKind::terminate())?;
        let mut interrupted = signal(SignalKind::interrupt())?;
        loop {
            let (next_look, can_start) = (self.next_look(), self.can_start());
            let look = tokio::time::sleep_until(next_look.unwrap_or_else(Instant::now));
            tokio::select! {
                order = self.link.wire.receive() => match order? {
                    Some(order) => self.obey(order),
                    None => return Ok(()),
                },
                Some(id) = self.rung.recv() => self.attend(id),
                _ = child_exited.recv() => self.reap(),
                () = poll_fn(|cx| self.input.poll_taken(cx)) => self.link.report(Report::InputTaken),
                () = look, if next_look.is_some() => self.look_for_frozen(),
                () = tokio::task::yield_now(), if can_start => {}
                _ = terminated.recv() => return Err(io::Error::other("it got SIGTERM")),
                _ = interrupted.recv() => return Err(io::Error::other("it got SIGINT")),
            }
            self.finish_turn().await?;
        }
    }

    /// Does all that is ready, the urgent before the slow.
    async fn finish_turn(&mut self) -> io::Result<()> {
        while let Some(order) = self.link.wire.next_message()? {
            self.obey(order);
        }
        for _ in 0..self.rung.len() {
            let Ok(id) = self.rung.try_recv() else { break };
            self.attend(id);
        }
        self.slots.announce(&std::mem::take(&mut self.unannounced));
        self.link.wire.flush_some().await;
        for (process, exit) in std::mem::take(&mut self.exited) {
            let (id, slot) = (process.id, process.slot);
            process.close(&mut self.link);
            self.slots.vacate(slot);
            self.link.report(Report::Exited(id, exit));
        }
        if self.can_start() {
            self.start_next();
        }
        self.slots.announce(&std::mem::take(&mut self.unannounced));
        self.link.wire.flush_some().await;
        Ok(())
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Configure(_) => tracing::warn!("ignoring a second set of settings"),
            Order::Start(batch) => self.admit(batch),
            Order::Spawned(id, spawn, result) => self.tell(id, &ToRank::Spawned(spawn, result)),
            Order::Proceed(id) => self.tell(id, &ToRank::Proceed),
            Order::Strike(strikes) => strikes.into_iter().for_each(|strike| self.strike(strike)),
            Order::Dismiss(ids) => {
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
            Order::Suspend => {
                self.suspended = true;
                self.processes.values().for_each(|process| process.family.signal(Signal::STOP));
                self.link.report(Report::Suspended);
            }
            Order::Resume => {
                self.suspended = false;
                for process in self.processes.values_mut().filter(|process| !process.held) {
                    process.family.signal(Signal::CONT);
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
    fn strike(&mut self, strike: Strike) {
        let target = self.processes.get_mut(&strike.process);
        let Some(process) = target.filter(|process| process.is_at_work()) else {
            return self.link.report(Report::Missed(strike));
        };
        process.held = strike.action == Action::Freeze;
        process.family.signal(if process.held { Signal::STOP } else { Signal::KILL });
        self.link.report(Report::Struck(strike));
    }

    fn kill(&mut self, ids: &[ProcId]) {
        let doomed = ids.iter().filter_map(|id| self.processes.get(id));
        doomed.for_each(|process| process.family.signal(Signal::KILL));
        ids.iter().for_each(|&id| self.declare_gone(id));
    }

    fn declare_gone(&mut self, id: ProcId) {
        if let Some(process) = self.processes.get_mut(&id).filter(|process| !process.is_gone()) {
            process.take_leave(&mut self.link, &self.starter);
            self.anyone_joined |= process.has_joined();
            self.unannounced.push(id);
        }
    }

    fn attend(&mut self, id: ProcId) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        process.answer_bell();
        process.converse(&mut self.link, &self.starter);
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
    }

    fn reap(&mut self) {
        while let Ok(Some(child)) = family::exited_child() {
            let Some(id) = self.leaders.remove(&child) else {
                family::reap(child);
                continue;
            };
            self.declare_gone(id);
            let process = self.processes.get_mut(&id).expect("a process outlasts its leader");
            process.family.reap();
            process.ring();
        }
    }

    /// `None` while nothing could be found frozen, so that an idle daemon sleeps.
    fn next_look(&self) -> Option<Instant> {
        let watch = self.watch.as_ref().filter(|_| !self.suspended)?;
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
            let stopped = process.held || stopped_groups.contains(&process.family.leader());
            process.is_frozen(stopped, elapsed, timeout).then_some(process.id)
        })
        .collect()
    }
}
