//! The node daemon: the event loop around a [`NodeAgent`], which makes every decision.

mod broker;
mod checkpoints;
mod forwarding;
mod hosting;
mod input;
mod lifeline;
mod link;
mod local_node;
mod network;
mod notifier;
mod output;
mod process;
mod process_group;
mod slots;
mod starter;
mod supervisor;
mod watchdog;

use std::future::poll_fn;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::Instant;
use ulfm_control::liveness::{beat_interval, watchdog_time};
use ulfm_control::node::{LeaseExpired, NodeAgent};
use ulfm_control::protocol::{Exit, Order, Report};
use ulfm_core::id::ProcId;

use self::checkpoints::Client;
use self::forwarding::{Forward, Forwarding};
pub use self::hosting::{
    PMIX_SUBCOMMAND, TOPOLOGY_SUBCOMMAND, export_topology, remove_leftovers, run_pmix_server,
};
use self::link::Link;
use self::local_node::LocalNode;
pub use self::network::{listen_for_relay, resolve};
use self::process::Process;
pub use self::supervisor::{DAEMON_SUBCOMMAND, EXIT_FENCED, SUPERVISOR_SUBCOMMAND, run_supervisor};
use crate::clock::alarm;
use crate::signals;

/// Serves the launcher on standard input and output until it closes them or dies. When this
/// returns, no descendant of this process is left.
pub fn run_daemon() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve());
    process_group::end_descendants(&[]);
    remove_leftovers();
    result
}

async fn serve() -> io::Result<()> {
    let forwarding = Forwarding::new()?;
    // The supervisor's mask is inherited, and must not reach the ranks.
    signals::unblock_all();
    let mut link = Link::over_stdio()?;
    let settings = match link.receive().await? {
        Some(Order::Configure(settings)) => *settings,
        Some(_) => return Err(io::Error::other("the first order was not the job's settings")),
        None => return Ok(()),
    };
    let (wake_queue, woken) = mpsc::unbounded_channel();
    let agent = NodeAgent::new(&settings, Default::default());
    let lease = settings.launcher_timeout.filter(|_| settings.relies_on_leases());
    let (signs, interval) = (link.signs.clone(), beat_interval(settings.heartbeat_timeout));
    let start_watchdog = |node| match lease {
        Some(lease) => watchdog::start(signs, watchdog_time(lease), interval).map(|()| node),
        None => Ok(node),
    };
    let cause = match LocalNode::new(settings, &mut link, forwarding, wake_queue)
        .await
        .and_then(start_watchdog)
    {
        Ok(node) => {
            node.link.report(Report::Ready);
            let mut daemon =
                Daemon { agent, node, epoch: Instant::now(), woken, exited: Vec::new() };
            let result = daemon.run().await;
            daemon.node.kill_all();
            return result;
        }
        Err(cause) => cause,
    };
    link.report(Report::Unfit(cause.to_string()));
    while link.receive().await?.is_some() {}
    Ok(())
}

struct Daemon<'a> {
    agent: NodeAgent,
    node: LocalNode<'a>,
    /// The agent's clock counts from here.
    epoch: Instant,
    /// The processes that need to be polled. Each is in the queue at most once.
    woken: UnboundedReceiver<ProcId>,
    /// The processes that have exited in this turn.
    exited: Vec<(Process, Exit)>,
}

impl Daemon<'_> {
    async fn run(&mut self) -> io::Result<()> {
        let mut child_exited = signal(SignalKind::child())?;
        let mut interrupted = signal(SignalKind::interrupt())?;
        let mut pausing = signals::Pausing::catch()?;
        loop {
            let timeout = self.agent.next_timeout().map(|time| self.epoch + time);
            let can_start = self.can_start();
            let node = &mut self.node;
            tokio::select! {
                order = node.link.receive() => match order? {
                    Some(order) => self.agent.handle_order(node, order),
                    None => return Ok(()),
                },
                Some(id) = self.woken.recv() => self.poll_process(id),
                _ = child_exited.recv() => self.reap(),
                () = poll_fn(|cx| node.input.poll_taken(cx)) => node.link.report(Report::InputTaken),
                () = poll_fn(|cx| node.hosting.poll(cx)) => {}
                handoffs = poll_fn(|cx| node.checkpoints.poll_listener(cx)) => {
                    handoffs.into_iter().for_each(|(id, client)| self.handle_handoff(id, client));
                }
                Some(event) = node.network.events.recv() => node.handle_network_event(event),
                () = alarm(timeout) => self.handle_timeout()?,
                is_pausing = pausing.next() => self.agent.handle_pausing(node, is_pausing),
                () = tokio::task::yield_now(), if can_start => {}
                forward = node.forwarding.next() => match forward {
                    Forward::Sigterm => node.handle_sigterm(),
                    Forward::Send(signal) => node.forward(signal),
                },
                _ = interrupted.recv() => return Err(io::Error::other("it got SIGINT")),
            }
            self.finish_turn().await?;
        }
    }

    /// Does all that is ready, the urgent before the slow.
    async fn finish_turn(&mut self) -> io::Result<()> {
        while let Some(order) = self.node.link.next_order()? {
            self.agent.handle_order(&mut self.node, order);
        }
        self.node.link.signs.is_paused.store(self.agent.is_paused(), Relaxed);
        self.node.handle_hosting_events();
        if self.node.hosting.take_server_loss() {
            self.agent.handle_server_loss(&mut self.node);
        }
        for _ in 0..self.woken.len() {
            let Ok(id) = self.woken.try_recv() else { break };
            self.poll_process(id);
        }
        if self.node.tells_launcher_first() {
            self.node.link.flush_some().await;
        }
        self.agent.announce(&mut self.node);
        self.node.link.flush_some().await;
        for (process, exit) in std::mem::take(&mut self.exited) {
            let id = process.id;
            self.node.close(process);
            self.agent.handle_exit(&mut self.node, id, exit);
        }
        if self.can_start() {
            self.agent.start_next(&mut self.node);
        }
        while let Some(id) = self.node.continued.pop() {
            self.agent.handle_exit(&mut self.node, id, Exit::Code(0));
        }
        if !self.can_start() && !self.agent.is_paused() {
            self.node.release_held();
        }
        self.agent.announce(&mut self.node);
        if let Some(report) = self.node.checkpoints.sides.take_report() {
            self.node.link.report(report);
        }
        self.node.link.flush_some().await;
        if self.node.is_leaving {
            self.node.leave().await;
        }
        Ok(())
    }

    /// The answer depends on whether the rank's program has joined, and whether it has ended.
    fn handle_handoff(&mut self, first: ProcId, client: Client) {
        if let Some(id) = self.node.current_of(first) {
            self.poll_process(id);
            self.node.handle_handoff(id, client);
        }
    }

    fn can_start(&self) -> bool {
        self.agent.can_start() && !self.node.link.is_overdrawn() && self.node.hosting.is_ready()
    }

    fn handle_timeout(&mut self) -> io::Result<()> {
        let (now, launcher_beats) =
            (self.epoch.elapsed(), self.node.link.signs.reads.load(Relaxed));
        let lease = self.agent.handle_timeout(&mut self.node, now, launcher_beats);
        lease.map_err(|LeaseExpired(time)| {
            let time = humantime::format_duration(time);
            io::Error::other(format!("the launcher has been silent for {time}"))
        })
    }

    /// Moves a process's messages, connections and output, and notices its death and its exit.
    fn poll_process(&mut self, id: ProcId) {
        let Some(process) = self.node.process(id) else { return };
        process.poll_socket();
        self.agent.handle_messages(&mut self.node, id);
        self.node.poll_connections_and_output(id);
        if let Some(exited) = self.node.take_if_exited(id) {
            self.exited.push(exited);
        } else if self.node.process(id).is_some_and(|process| process.has_died()) {
            self.agent.handle_death(&mut self.node, id);
        }
    }

    fn reap(&mut self) {
        while let Ok(Some(child)) = process_group::exited_child() {
            let Some(id) = self.node.take_leader(child) else {
                self.node.hosting.note_reaped(child);
                process_group::reap(child);
                continue;
            };
            self.agent.handle_death(&mut self.node, id);
            self.node.reap_leader(id);
        }
    }
}
