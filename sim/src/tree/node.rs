//! A host's relay, its daemon and the daemon's ranks.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ulfm_control::event::LossCause;
use ulfm_control::liveness::watchdog_time;
use ulfm_control::node::{NodeAgent, NodeIo};
use ulfm_control::protocol::{Command, Exit, Injection, Machine, Member, Order, Report, Stream};
use ulfm_control::rank_protocol::{FromRank, ToRank, Trigger};
use ulfm_control::status::SIGKILL;
use ulfm_control::tree::{Adoption, Down, Hello, Relay, RelayAction, Term};
use ulfm_core::RangeSet;
use ulfm_core::environment::{Notice, Origin};
use ulfm_core::id::{HostId, ProcId};

use super::network::End;
use super::{Actor, Event, World};

pub struct Node {
    pub host: HostId,
    pub relay: Relay,
    /// See [`World::runs_at`].
    pub runs_at: Option<Duration>,
    /// Whether a leader has told it that the job is over.
    pub has_hung_up: bool,
    parent: Option<usize>,
    /// That of its parent, and that in which its ranks were started.
    terms: (Term, Term),
    /// `None` once it has ended.
    daemon: Option<Daemon>,
}

#[derive(Default)]
struct Daemon {
    agent: Option<NodeAgent>,
    ranks: Ranks,
    last_read: Duration,
    /// Whether its main thread is stuck, so that it reads nothing.
    is_stuck: bool,
    /// The last number that this leader has sent to this host, and to all.
    numbers: [usize; 2],
}

#[derive(Default)]
struct Ranks {
    /// Those that run, each with the messages that it has yet to have read.
    running: BTreeMap<ProcId, Vec<Report>>,
    started: Vec<ProcId>,
    killed: Vec<ProcId>,
    reports: VecDeque<Report>,
}

impl Node {
    pub fn ranks(&self) -> impl Iterator<Item = ProcId> {
        self.daemon.iter().flat_map(|it| it.ranks.running.keys().copied())
    }

    pub fn is_gone(&self) -> bool {
        self.runs_at.is_none() && self.daemon.is_none()
    }
}

impl World {
    pub(super) fn start_node(&mut self, host: HostId) -> usize {
        let (index, name) = (self.nodes.len(), format!("n{host}"));
        let hello = Hello { machine: Machine { identity: name.clone(), name }, port: index as u16 };
        let (relay, daemon) = (
            Relay::new(self.now, hello, self.times),
            Some(Daemon { last_read: self.now, ..Daemon::default() }),
        );
        self.nodes.push(Node {
            host,
            relay,
            runs_at: Some(self.now),
            has_hung_up: false,
            parent: None,
            terms: Default::default(),
            daemon,
        });
        self.at(self.now, Event::Timeout(Actor::Relay(index)));
        // Before the daemon is ready, this stands for the launch timeout.
        self.at(self.now, Event::Watchdog(index));
        index
    }

    pub(super) fn adopt(&mut self, node: usize, link: usize, adoption: Adoption) -> bool {
        let is_taken = self.nodes[node].relay.handle_adoption(self.now, adoption);
        if is_taken {
            self.nodes[node].terms.0 = adoption.term;
        }
        if is_taken && let Some(old) = self.nodes[node].parent.replace(link) {
            self.paths.insert("a host takes a new parent before it has lost the old");
            self.close(old, End::Child);
        }
        self.follow_relay(node);
        is_taken
    }

    pub(super) fn read_parent(&mut self, node: usize, down: Option<Down>) {
        match down {
            Some(down) => self.nodes[node].relay.handle_down(self.now, down),
            None => {
                self.close_parent(node);
                self.nodes[node].relay.handle_parent_loss(self.now);
            }
        }
        self.follow_relay(node);
    }

    fn close_parent(&mut self, node: usize) {
        self.nodes[node].parent.take().into_iter().for_each(|link| self.close(link, End::Child));
    }

    pub(super) fn tick_relay(&mut self, node: usize) {
        self.nodes[node].relay.handle_timeout(self.now);
        self.follow_relay(node);
        let next = self.nodes[node].relay.next_timeout();
        next.into_iter().for_each(|time| self.at(time, Event::Timeout(Actor::Relay(node))));
    }

    pub(super) fn follow_relay(&mut self, index: usize) {
        // A relay that is frozen reads its daemon's reports later.
        while self.nodes[index].runs_at.is_some_and(|time| time <= self.now) {
            let node = &mut self.nodes[index];
            let Some(action) = node.relay.poll_action() else {
                let Some(report) = node.daemon.as_mut().and_then(|it| it.ranks.reports.pop_front())
                else {
                    return;
                };
                node.relay.handle_report(report);
                continue;
            };
            match action {
                RelayAction::Link(action) => self.carry_out(Actor::Relay(index), action),
                RelayAction::SendUp(up) => {
                    node.parent.into_iter().zip([up]).for_each(|(link, up)| self.send_up(link, up))
                }
                RelayAction::CloseParent => self.close_parent(index),
                RelayAction::Deliver(order) => self.deliver(index, order),
                RelayAction::Suspend(_) => {}
                RelayAction::Stand(term, snapshot) => {
                    self.stand(self.nodes[index].host, term, snapshot)
                }
                RelayAction::HangUp | RelayAction::Kill => {
                    self.nodes[index].has_hung_up |= action == RelayAction::HangUp;
                    self.end_daemon(index)
                }
                RelayAction::Exit(_) => self.end_node(index),
            }
        }
    }

    pub(super) fn end_daemon(&mut self, node: usize) {
        if self.nodes[node].daemon.take().is_some() {
            self.nodes[node].relay.handle_daemon_loss(self.now, LossCause::Daemon(String::new()));
        }
    }

    pub(super) fn end_node(&mut self, node: usize) {
        (self.nodes[node].runs_at, self.nodes[node].daemon) = (None, None);
        self.close_parent(node);
        self.close_children(Actor::Relay(node));
    }

    pub(super) fn make_daemon_stuck(&mut self, node: usize) {
        self.nodes[node].daemon.iter_mut().for_each(|daemon| daemon.is_stuck = true);
    }

    pub(super) fn check_watchdog(&mut self, node: usize) {
        let Some(daemon) = &self.nodes[node].daemon else { return };
        match daemon.last_read + watchdog_time(self.times.daemon_lease) {
            time if time > self.now => self.at(time, Event::Watchdog(node)),
            _ => {
                self.paths.insert("the kernel ends a daemon's lease");
                self.end_daemon(node);
                self.follow_relay(node);
            }
        }
    }

    fn deliver(&mut self, node: usize, order: Order) {
        let now = self.now;
        let Some(daemon) = self.nodes[node].daemon.as_mut().filter(|it| !it.is_stuck) else {
            return;
        };
        daemon.last_read = now;
        let mut check = |kind: usize, number: usize| {
            std::mem::replace(&mut daemon.numbers[kind], number) + 1 == number
        };
        let is_in_order = match &order {
            Order::Beat => return,
            Order::Configure(settings) if daemon.agent.is_none() => {
                daemon.agent = Some(NodeAgent::new(settings, now));
                return daemon.ranks.reports.push_back(Report::Ready);
            }
            &Order::Credit(_, number) => check(0, number),
            &Order::Signal(number) => check(1, number as usize),
            Order::Abandon => {
                daemon.numbers = [0; 2];
                true
            }
            _ => true,
        };
        if !is_in_order || daemon.agent.is_none() {
            return self.violate(format!("an order is lost, repeated or out of place: {order:?}"));
        }
        let world = if let Order::Start(batch) = &order { batch.world.clone() } else { 0..0 };
        daemon.with_agent(|agent, ranks| agent.handle_order(ranks, order));
        let started = std::mem::take(&mut daemon.ranks.started);
        self.note_started(node, world, started.len() as u64);
    }

    fn note_started(&mut self, node: usize, world: Range<u64>, count: u64) {
        if count == 0 {
            return;
        }
        let term = self.nodes[node].terms.0;
        self.nodes[node].terms.1 = term;
        if (&self.latest.0, self.latest_term) != (&world, term) {
            let has_others =
                |it: &Node| it.ranks().any(|id| it.terms.1 != term || !world.contains(&id.0));
            if let Some(other) = self.nodes.iter().position(has_others) {
                self.violate(format!(
                    "two generations run at once: {world:?}, and one on host {}",
                    self.nodes[other].host
                ));
            }
            (self.latest, self.latest_term) = ((world.clone(), 0), term);
        }
        self.latest.1 += count;
        if self.latest.1 == world.end - world.start {
            self.at(self.now + self.work, Event::Done(world.start, term));
        }
    }

    pub(super) fn finish_work(&mut self, first: u64, term: Term) {
        let running = self.nodes.iter().flat_map(Node::ranks).count() as u64;
        if self.latest.0 != (first..first + running) || self.latest_term != term {
            return;
        }
        self.has_done_work = true;
        for node in 0..self.nodes.len() {
            let ids = Vec::from_iter(self.nodes[node].ranks());
            ids.into_iter().for_each(|id| self.end_rank(node, id, Exit::Code(0)));
        }
    }

    pub(super) fn end_rank(&mut self, node: usize, id: ProcId, exit: Exit) {
        let Some(daemon) = &mut self.nodes[node].daemon else { return };
        let finalized = FromRank::Notice(Notice::Finalized { tolerated: RangeSet::new() });
        let messages = daemon.ranks.running.entry(id).or_default();
        messages.extend((exit == Exit::Code(0)).then_some(Report::FromRank(id, finalized)));
        if !daemon.is_stuck {
            daemon.with_agent(|agent, ranks| agent.handle_exit(ranks, id, exit));
        }
        daemon.ranks.running.remove(&id);
        self.follow_relay(node);
    }
}

impl Daemon {
    /// One turn of the daemon's loop.
    fn with_agent(&mut self, act: impl FnOnce(&mut NodeAgent, &mut Ranks)) {
        let (Some(agent), ranks) = (&mut self.agent, &mut self.ranks) else { return };
        act(agent, ranks);
        while agent.can_start() {
            agent.start_next(ranks);
        }
        while let Some(id) = ranks.killed.pop() {
            agent.handle_exit(ranks, id, Exit::Signal(SIGKILL));
        }
        Vec::from_iter(ranks.running.keys().copied())
            .into_iter()
            .for_each(|id| agent.handle_messages(ranks, id));
    }
}

impl NodeIo for Ranks {
    fn report(&mut self, report: Report) {
        self.reports.push_back(report);
    }

    fn carry_out(&mut self, order: Order) {
        match order {
            Order::Listen { .. } => self.report(Report::Listening(1)),
            Order::Credit(_, number) => {
                self.report(Report::Output(ProcId(number as u64), Stream::Stdout, Vec::new()))
            }
            _ => {}
        }
    }

    fn start(&mut self, _: &Path, _: &Command, member: &Member) -> Result<i32, String> {
        self.running.insert(member.id, Vec::new());
        self.started.push(member.id);
        Ok(1)
    }

    fn welcome(&mut self, id: ProcId, _: &Range<u64>, _: Option<&Origin>, _: Vec<Trigger>) {
        let hello = Report::FromRank(id, FromRank::Hello { pid: 1, progress_tid: 1 });
        self.running.entry(id).and_modify(|messages| messages.push(hello));
    }

    fn take_messages(&mut self, id: ProcId) -> Vec<Report> {
        self.running.get_mut(&id).map(std::mem::take).unwrap_or_default()
    }

    fn take_last_messages(&mut self, id: ProcId) -> Vec<Report> {
        self.take_messages(id)
    }

    fn kill(&mut self, id: ProcId) {
        self.killed.extend(self.running.remove(&id).map(|_| id));
    }

    fn resolve(&mut self, _: &Command) -> Result<PathBuf, String> {
        Ok(PathBuf::new())
    }

    fn is_dead(&self, id: ProcId) -> bool {
        !self.running.contains_key(&id)
    }

    fn is_dying(&self, id: ProcId) -> bool {
        self.is_dead(id)
    }

    fn take_announced_crashes(&mut self) -> Vec<ProcId> {
        Vec::new()
    }

    fn find_stopped(&self, _: &[ProcId]) -> Vec<ProcId> {
        Vec::new()
    }

    fn heartbeats(&self, _: ProcId) -> u64 {
        0
    }

    fn is_starved(&self, _: ProcId) -> bool {
        false
    }

    fn reserve(&mut self, _: ProcId) {}
    fn release(&mut self, _: ProcId) {}
    fn tell(&mut self, _: ProcId, _: ToRank) {}
    fn announce(&mut self, _: Vec<ProcId>) {}
    fn clear(&mut self, _: Range<u64>) {}
    fn fence(&mut self, _: ProcId) {}
    fn set_stopped(&mut self, _: ProcId, _: bool) {}
    fn inject(&mut self, _: &[Injection]) {}
}
