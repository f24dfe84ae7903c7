//! The job's daemons: starting them together, listening to them, and noticing their silence.

use std::collections::VecDeque;
use std::time::Duration;

use humantime::format_duration;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::JoinSet;
use tokio::time::Instant;
use ulfm_core::id::HostId;
use ulfm_respawn::hostlist::HostEntry;

use super::node::{Event, Node};
use super::route::Route;
use crate::bell::KeyedWaker;
use crate::clock::{RunClock, alarm};
use crate::protocol::{Order, Report, beat_interval};
use crate::spec::JobSpec;

/// How long ssh or srun may take to exit once the job is over.
const PARTING_TIME: Duration = Duration::from_secs(10);

pub struct DaemonSet {
    /// `None` for a node that is lost or has left.
    nodes: Vec<Option<Node>>,
    /// The nodes that need attention.
    rung: UnboundedReceiver<HostId>,
    /// What one read from each node brought.
    events: VecDeque<(HostId, Event)>,
    /// Counts only the time for which the launcher ran.
    clock: RunClock,
    /// When to beat, and to look for silence. `None` while no silence would matter.
    next_round: Option<Instant>,
    launch_timeout: Duration,
    node_timeout: Option<Duration>,
    is_suspended: bool,
    has_hung_up: bool,
    /// The user's limit on open files, which the launcher raises for the job's life.
    file_limit: Rlimit,
    /// Children that are being ended.
    endings: JoinSet<()>,
}

impl DaemonSet {
    pub fn start(spec: &JobSpec, hosts: &[HostEntry], route: &Route) -> Self {
        let file_limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum, ..file_limit });
        let ((bells, rung), mut events) = (mpsc::unbounded_channel(), VecDeque::new());
        let start = |(host, entry)| {
            let (command, is_remote) = route.command(entry);
            let node =
                Node::start(command, is_remote, file_limit, KeyedWaker::new(host, bells.clone()));
            node.map_err(|cause| events.push_back((host, Event::Lost(cause)))).ok()
        };
        Self {
            nodes: hosts.iter().enumerate().map(start).collect(),
            rung,
            events,
            clock: RunClock::new(beat_interval(spec.heartbeat_timeout), Instant::now()),
            next_round: Some(Instant::now()),
            launch_timeout: spec.launch_timeout,
            // With no list, evicting the only node would save nothing.
            node_timeout: spec.heartbeat_timeout.filter(|_| !spec.hosts.is_empty()),
            is_suspended: false,
            has_hung_up: false,
            file_limit,
            endings: JoinSet::new(),
        }
    }

    fn live(&mut self) -> impl Iterator<Item = &mut Node> {
        self.nodes.iter_mut().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.iter().all(Option::is_none)
    }

    pub fn next_event(&mut self) -> Option<(HostId, Event)> {
        self.events.pop_front()
    }

    pub fn send(&mut self, host: HostId, order: &Order) {
        if let Some(node) = &mut self.nodes[host] {
            node.send(order);
        }
    }

    /// Waits until there is something to do, and does it. It is safe to cancel.
    pub async fn work(&mut self) {
        tokio::select! {
            Some(host) = self.rung.recv() => {
                self.attend(host);
                for _ in 0..self.rung.len() {
                    let Ok(host) = self.rung.try_recv() else { break };
                    self.attend(host);
                }
            }
            () = alarm(self.next_round) => self.make_round(),
        }
    }

    fn attend(&mut self, host: HostId) {
        let Some(node) = &mut self.nodes[host] else { return };
        let (now, mut events) = (self.clock.read(Instant::now()), VecDeque::new());
        let attended = node.attend(now, &mut events);
        for event in events {
            match event {
                Event::Report(Report::Ready) if self.is_suspended => {
                    self.send(host, &Order::Suspend)
                }
                // A scheduler resumes all together, so from now on none has an excuse.
                Event::Report(Report::Pausing(false)) => self.forgive_silence(),
                _ => {}
            }
            self.events.push_back((host, event));
        }
        if let Err(cause) = attended {
            self.lose(host, cause);
        }
    }

    fn forgive_silence(&mut self) {
        let now = self.clock.read(Instant::now());
        self.live().for_each(|node| (node.heard_at, node.is_pausing) = (now, false));
    }

    /// How long `node` may be silent.
    fn patience(&self, node: &Node) -> Option<Duration> {
        match node {
            _ if self.has_hung_up && node.child.is_relay => Some(PARTING_TIME),
            _ if self.is_suspended || node.is_pausing => None,
            Node { is_ready: false, .. } => Some(self.launch_timeout),
            _ => self.node_timeout,
        }
    }

    fn make_round(&mut self) {
        let (now, step) = (self.clock.read(Instant::now()), self.clock.step);
        // Remote daemons need beats whenever there is a timeout.
        let mut wait = self.node_timeout.map(|_| step);
        for host in 0..self.nodes.len() {
            let Some(node) = &self.nodes[host] else { continue };
            let Some(patience) = self.patience(node) else { continue };
            let left = patience.saturating_sub(now - node.heard_at);
            // The daemon may have had its turn just before `/proc` was read.
            if left.is_zero() && !node.child.is_starved() && !(node.is_ready && node.has_unread()) {
                let problem =
                    if node.is_ready { "has been silent for" } else { "did not start in" };
                self.lose(host, format!("its daemon {problem} {}", format_duration(patience)));
            } else {
                wait = Some(wait.unwrap_or(step).min(if left.is_zero() { step } else { left }));
            }
        }
        self.live().filter(|node| node.child.is_relay).for_each(Node::beat);
        self.next_round = wait.map(|wait| Instant::now() + wait);
    }

    fn lose(&mut self, host: HostId, cause: String) {
        self.evict(host);
        self.events.push_back((host, Event::Lost(cause)));
    }

    /// Closes a node's stream, and ends its child in the background.
    pub fn evict(&mut self, host: HostId) {
        if let Some(child) = self.nodes[host].take().map(|node| node.child) {
            self.endings.spawn_blocking(|| child.end());
        }
    }

    /// Stops waiting for every node.
    pub fn give_up(&mut self) {
        for host in 0..self.nodes.len() {
            if self.nodes[host].is_some() {
                self.lose(host, "its daemon does not answer".to_owned());
            }
        }
    }

    /// Stops or continues every rank.
    pub fn set_suspended(&mut self, suspended: bool) {
        if std::mem::replace(&mut self.is_suspended, suspended) != suspended {
            for node in self.live().filter(|node| node.is_ready) {
                node.send(if suspended { &Order::Suspend } else { &Order::Resume });
                node.is_suspending = suspended;
            }
            self.forgive_silence();
            self.next_round = Some(Instant::now());
        }
    }

    /// Whether every daemon has stopped its ranks.
    pub fn is_still(&self) -> bool {
        self.nodes.iter().flatten().all(|node| !node.is_suspending)
    }

    /// Asks every daemon to exit.
    pub fn hang_up(&mut self) {
        if std::mem::replace(&mut self.has_hung_up, true) {
            return;
        }
        for host in 0..self.nodes.len() {
            match &mut self.nodes[host] {
                Some(node) if node.has_greeted => node.hang_up(),
                _ => self.evict(host),
            }
        }
        self.forgive_silence();
        self.next_round = Some(Instant::now());
    }

    /// Waits until every child has been ended.
    pub async fn disband(self) {
        self.endings.join_all().await;
        let _ = setrlimit(Resource::Nofile, self.file_limit);
    }
}
