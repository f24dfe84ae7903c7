//! The leader's end of the tree. It shapes and mends the tree, and delivers orders and reports once and in order.

mod office;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ulfm_core::RangeSet;
use ulfm_core::id::HostId;

use self::office::Office;
use super::branch::{Branch, ChildEvent, LinkAction};
use super::log::Log;
use super::messages::{
    Adoption, Body, Entry, Hello, Item, Loss, News, Reach, Routed, Snapshot, Term, Up,
};
use super::shape::{Parent, Shape};
use super::times::Times;
use crate::event::LossCause;
use crate::job::Transmit;
use crate::protocol::{Address, Order, Report};

/// What the root tells its driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RootEvent {
    /// A host has joined this term's tree. The driver must then [`set_address`](Root::set_address) of one
    /// that the tree has started.
    Arrived(HostId, Hello),
    /// A host's daemon has sent this.
    Report(HostId, Report),
    /// A host is lost, and has been evicted. The root says so only once it knows that it is not itself the
    /// one that is cut off.
    Lost(HostId, LossCause),
    /// No rank runs on this evicted host any more.
    Fenced(HostId),
    /// A host's relay says that its daemon and its ranks have ended. So it is both lost and fenced.
    Gone(HostId, LossCause),
    /// A candidate has become the leader, with this latest snapshot. No rank of an earlier term runs. It is a
    /// candidate's first event, and each host's arrival or loss follows.
    Elected(Snapshot),
    /// Too few hosts are left for this leader, which will be deposed.
    Outnumbered,
    /// Another leader may exist, or come to. The driver must do nothing more for the job.
    Deposed,
}

/// What a root starts with.
pub struct Plan {
    /// The timeouts.
    pub times: Times,
    /// See [`FANOUT`](super::FANOUT).
    pub fanout: usize,
    /// How to reach each host, or why it is lost.
    pub hosts: Vec<Result<Reach, LossCause>>,
    /// For a candidate, its term and its own host's snapshot.
    pub candidacy: Option<(Term, Snapshot)>,
}

struct Member {
    /// `None` once it is evicted.
    reach: Option<Reach>,
    epoch: u64,
    started: u64,
    /// How many of its items have been taken.
    taken: u64,
    /// The first round after its latest adoption was ordered.
    attached_for: u64,
}

struct Dropped {
    host: HostId,
    may_have_ranks: bool,
    may_vote: bool,
}

/// The root of one term's tree. Its clock must run on while the machine sleeps.
pub struct Root {
    term: Term,
    times: Times,
    branch: Branch,
    shape: Shape,
    members: Vec<Member>,
    live: usize,
    epoch: u64,
    /// Each entry with its host, unless it is for all.
    log: Log<(Option<HostId>, Arc<Body>)>,
    events: VecDeque<RootEvent>,
    /// The losses that are told once enough hosts have answered a later round.
    doubted: Vec<RootEvent>,
    office: Office,
    is_configured: bool,
    is_outnumbered: bool,
    round: u64,
    /// The first round after the last change of shape. A status of an earlier one may count a host twice.
    shaped_for: u64,
    stable: u64,
    /// When each round was sent that could still give a grant.
    rounds: VecDeque<(u64, Duration)>,
    granted: Duration,
    deposed_at: Option<Duration>,
    /// The evicted hosts that may not be cut off yet.
    dropping: Vec<Dropped>,
    /// Those that are, with when they will be fenced, and when they can vote no more.
    fencing: VecDeque<(Duration, HostId)>,
    retiring: VecDeque<Duration>,
    retired: usize,
    /// Once there is one, the hosts can elect another leader.
    snapshot: Option<Snapshot>,
    is_suspended: bool,
    /// The hosts that a scheduler is suspending.
    pausing: BTreeSet<HostId>,
    /// Once the job is over, the round that enough hosts must answer before they are told so.
    ends_after: Option<u64>,
    is_ending: bool,
    next_tick: Duration,
}

impl Root {
    /// The root of the launcher, or of a candidate.
    pub fn new(now: Duration, Plan { times, fanout, hosts, candidacy }: Plan) -> Self {
        let (term, snapshot) = candidacy.unzip();
        let member = |_| Member { reach: None, epoch: 0, started: 0, taken: 0, attached_for: 0 };
        let mut root = Self {
            term: term.unwrap_or_default(),
            times,
            branch: Branch::new(times, now),
            shape: Shape::new(hosts.len(), fanout),
            members: (0..hosts.len()).map(member).collect(),
            live: 0,
            epoch: 0,
            log: Log::default(),
            events: VecDeque::new(),
            doubted: Vec::new(),
            is_configured: false,
            is_outnumbered: false,
            office: if term.is_some() { Office::Canvassing } else { Office::Leading },
            round: 0,
            shaped_for: 1,
            stable: 0,
            rounds: VecDeque::new(),
            granted: if term.is_some() { Duration::ZERO } else { now + times.grant() },
            deposed_at: term.map(|_| now + times.candidacy()),
            dropping: Vec::new(),
            fencing: VecDeque::new(),
            retiring: VecDeque::new(),
            retired: 0,
            snapshot,
            is_suspended: false,
            pausing: BTreeSet::new(),
            ends_after: None,
            is_ending: false,
            next_tick: now,
        };
        // A candidate's own host comes first, and the others wait until it has joined.
        let is_own = |host| term.is_none_or(|term| term.host.0 == host);
        let (mut order, mut hosts) = (Vec::new(), Vec::from_iter(hosts.into_iter().enumerate()));
        hosts.sort_by_key(|&(host, _)| !is_own(host));
        for (host, reach) in hosts {
            match reach {
                Ok(reach) => (root.members[host].reach, root.live) = (Some(reach), root.live + 1),
                Err(cause) => {
                    root.note_dropped(host);
                    root.events.push_back(RootEvent::Lost(host, cause));
                    continue;
                }
            }
            root.place(host, root.shape.planned_parent(&order));
            if is_own(host) {
                root.order_adoption(now, host);
            }
            order.push(host);
        }
        root
    }

    /// From now on the host's relay is connected to, and never started again.
    pub fn set_address(&mut self, host: HostId, address: Address) {
        self.members[host].reach.iter_mut().for_each(|reach| *reach = Reach::Dial(address.clone()));
    }

    /// Sends what the job has to send. All hosts get the first settings, which so cross each link once.
    pub fn transmit(&mut self, transmit: Transmit) {
        match transmit {
            Transmit::Order(_, order @ Order::Configure(_)) => {
                if !std::mem::replace(&mut self.is_configured, true) {
                    self.append(None, Entry::Order(order));
                }
            }
            Transmit::Order(host, order) => self.append(Some(host), Entry::Order(order)),
            Transmit::Broadcast(hosts, _) if hosts.is_empty() => {}
            Transmit::Broadcast(_, order) => self.append(None, Entry::Order(order)),
            Transmit::Evict(host) => self.append(Some(host), Entry::Dismiss),
        }
    }

    /// Gives every host what a new leader would need. Send it ahead of the orders that it covers. From the
    /// first on, this root leads only while too few hosts are left over to elect another.
    pub fn publish(&mut self, now: Duration, bytes: Vec<u8>) {
        let lost =
            (0..).zip(&self.members).filter(|(_, it)| it.reach.is_none()).map(|(host, _)| host);
        let snapshot = Snapshot {
            version: (self.term, self.log.next_number()),
            lost: RangeSet::from_iter(lost),
            bytes,
        };
        self.deposed_at.get_or_insert(now + self.times.grant() + self.times.patience());
        self.snapshot = Some(snapshot.clone());
        self.append(None, Entry::Snapshot(snapshot));
    }

    /// Stops listening to a host for good, and finds its children new parents.
    fn evict(&mut self, now: Duration, host: HostId) {
        let (parent, epoch) = (self.shape.parent(host), self.members[host].epoch);
        (self.members[host].reach, self.live, self.shaped_for) =
            (None, self.live - 1, self.round + 1);
        if self.pausing.remove(&host) {
            self.restart_timers(now);
        }
        let orphans = self.shape.remove(host);
        match parent {
            Some(parent) => self.append(Some(parent), Entry::Drop(host, epoch)),
            None => self.branch.drop_child(host, epoch),
        }
        for orphan in orphans.into_iter().filter(|_| !self.is_ending).collect::<Vec<_>>() {
            let has_arrived = |host: HostId| self.members[host].taken > 0;
            self.place(orphan, self.shape.find_adopter(has_arrived));
            self.catch_up(now, orphan);
        }
    }

    /// A host that has never had a snapshot cannot vote.
    fn note_dropped(&mut self, host: HostId) {
        self.retired += usize::from(self.snapshot.is_none());
        let may_have_ranks = self.office == Office::Leading;
        self.dropping.push(Dropped { host, may_have_ranks, may_vote: self.snapshot.is_some() });
    }

    /// While the job is suspended, no timeout runs anywhere. Tells whether that has changed.
    pub fn set_suspended(&mut self, now: Duration, is_suspended: bool) -> bool {
        if self.is_suspended == is_suspended || !self.check_office(now) {
            return false;
        }
        self.append(None, Entry::Suspended(is_suspended));
        self.is_suspended = is_suspended;
        self.restart_timers(now);
        true
    }

    fn restart_timers(&mut self, now: Duration) {
        self.branch.restart_timers(now);
        self.deposed_at
            .iter_mut()
            .for_each(|at| *at = now + self.times.grant() + self.times.patience());
    }

    fn is_paused(&self) -> bool {
        self.is_suspended || !self.pausing.is_empty()
    }

    /// Ends every daemon and relay, once it is sure that this root still leads.
    pub fn end(&mut self, now: Duration) {
        if self.ends_after.is_none() && self.check_office(now) {
            self.set_suspended(now, false);
            self.note_resumption(now);
            (self.ends_after, self.next_tick) = (Some(self.round + 1), now);
            if self.snapshot.is_none() {
                self.send_end();
            }
        }
    }

    fn note_resumption(&mut self, now: Duration) {
        if !std::mem::take(&mut self.pausing).is_empty() {
            self.restart_timers(now);
        }
    }

    fn send_end(&mut self) {
        (self.is_ending, self.deposed_at) = (true, None);
        self.append(None, Entry::End);
        self.branch.drop_unstarted();
    }

    /// Closes every link, unless the hosts would then elect another leader.
    pub fn give_up(&mut self) {
        if self.is_ending || self.snapshot.is_none() {
            self.branch.drop_all();
        }
    }

    /// Whether it has ended the tree, and no link is left.
    pub fn has_ended(&self) -> bool {
        self.is_ending && self.branch.is_empty()
    }

    /// Whether another leader may exist. A driver that was stopped must ask before it does anything.
    pub fn is_deposed(&self, now: Duration) -> bool {
        self.office == Office::Deposed
            || (!self.is_paused() && self.deposed_at.is_some_and(|at| now >= at))
    }

    /// This has happened on the link to a child.
    pub fn handle_child(&mut self, now: Duration, child: HostId, event: ChildEvent) {
        match event {
            ChildEvent::Read(messages) => {
                self.branch.note_heard(now, child);
                messages.into_iter().for_each(|up| self.handle_up(now, child, up));
            }
            ChildEvent::Lost { cause, may_pass } => {
                let loss = self.branch.handle_link_loss(child, cause, may_pass && !self.is_ending);
                loss.iter().for_each(|loss| self.handle_loss(now, loss));
            }
        }
    }

    fn handle_up(&mut self, now: Duration, child: HostId, up: Up) {
        if self.check_office(now) {
            match self.branch.handle_up(now, child, up, self.granted) {
                Some(item) => self.take(now, &item),
                None => self.count(now),
            }
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    pub fn next_timeout(&self) -> Option<Duration> {
        (!self.is_paused() && self.office != Office::Deposed).then_some(self.next_tick)
    }

    /// The time has passed [`next_timeout`](Self::next_timeout).
    pub fn handle_timeout(&mut self, now: Duration) {
        self.next_tick = now + self.times.tick;
        if !self.check_office(now) {
            return;
        }
        self.branch.tick(now).iter().for_each(|loss| self.handle_loss(now, loss));
        if self.doubted.is_empty() {
            let fenced = self.fencing.drain(..self.fencing.partition_point(|&(at, _)| at <= now));
            self.events.extend(fenced.map(|(_, host)| RootEvent::Fenced(host)));
        }
        self.retired +=
            self.retiring.drain(..self.retiring.partition_point(|&at| at <= now)).count();
        self.start_round(now);
        self.count(now);
    }

    /// The next thing to do about a link.
    pub fn poll_action(&mut self) -> Option<LinkAction> {
        self.branch.actions.pop_front()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<RootEvent> {
        let is_candidate = matches!(self.office, Office::Canvassing | Office::Binding(_));
        if is_candidate { None } else { self.events.pop_front() }
    }

    fn take(&mut self, now: Duration, Item { host, started, number, news }: &Item) {
        if **news == News::HigherTerm && self.office == Office::Canvassing {
            return self.stand_down();
        }
        let is_next = |it: &&mut Member| {
            it.reach.is_some() && (it.started, it.taken + 1) == (*started, *number)
        };
        let Some(member) = self.members.get_mut(*host).filter(is_next) else { return };
        member.taken += 1;
        match &**news {
            News::Hello(hello, later) => {
                let version = |it: &Option<Snapshot>| it.as_ref().map(|it| it.version);
                if version(later) > version(&self.snapshot) {
                    self.snapshot.clone_from(later);
                }
                self.events.push_back(RootEvent::Arrived(*host, hello.clone()));
                if self.is_candidate_of(*host) {
                    self.canvass(now);
                }
            }
            News::Report(report) => self.events.push_back(RootEvent::Report(*host, report.clone())),
            News::Pausing(true) => self.pausing.extend((!self.is_ending).then_some(*host)),
            News::Pausing(false) => self.note_resumption(now),
            News::Lost(loss) => self.handle_loss(now, loss),
            News::HigherTerm => {}
            News::Gone(cause) => {
                self.evict(now, *host);
                self.retired += 1;
                self.events.push_back(RootEvent::Gone(*host, cause.clone()));
            }
        }
    }

    /// The news is old if the host has been given another parent since.
    fn handle_loss(&mut self, now: Duration, Loss { host, epoch, cause }: &Loss) {
        let member = &self.members[*host];
        let is_over = self.is_ending || self.office == Office::Deposed;
        if member.reach.is_none() || member.epoch != *epoch || is_over {
            return;
        } else if self.is_candidate_of(*host) {
            return self.stand_down();
        }
        // At some sites only the launcher's machine can log in to the hosts.
        let is_refused =
            matches!((&member.reach, cause), (Some(Reach::Start(_)), LossCause::Daemon(_)));
        if is_refused && member.taken == 0 && self.shape.parent(*host).is_some() {
            self.shape.detach(*host);
            self.shaped_for = self.round + 1;
            self.place(*host, None);
            return self.catch_up(now, *host);
        }
        self.evict(now, *host);
        self.note_dropped(*host);
        if self.office == Office::Leading && self.snapshot.is_some() {
            self.doubted.push(RootEvent::Lost(*host, cause.clone()));
            self.next_tick = now;
        } else {
            self.events.push_back(RootEvent::Lost(*host, cause.clone()));
        }
        if !self.times.has_leases() {
            self.events.push_back(RootEvent::Fenced(*host));
        }
        if self.office != Office::Leading && self.live < self.majority() {
            self.stand_down();
        } else if !self.doubted.is_empty()
            && self.live < self.blocking()
            && !std::mem::replace(&mut self.is_outnumbered, true)
        {
            self.events.push_back(RootEvent::Outnumbered);
        }
    }

    fn place(&mut self, host: HostId, parent: Parent) {
        self.shape.attach(host, parent);
        self.begin_epoch(host);
    }

    fn begin_epoch(&mut self, host: HostId) {
        self.epoch += 1;
        let member = &mut self.members[host];
        (member.epoch, member.attached_for) = (self.epoch, self.round + 1);
        if let Some(Reach::Start(_)) = member.reach {
            member.started = self.epoch;
        }
    }

    fn order_adoption(&mut self, now: Duration, host: HostId) {
        let Member { reach: Some(reach), epoch, started, .. } = &self.members[host] else { return };
        let (parent, snapshot) =
            (self.shape.parent(host), self.snapshot.as_ref().map(|it| it.version));
        let adoption = Adoption {
            term: self.term,
            epoch: *epoch,
            host,
            started: *started,
            is_by_root: parent.is_none(),
            snapshot,
        };
        match parent {
            None => self.branch.attach(now, adoption, reach),
            parent => self.route(parent, false, Body::Attach(adoption, reach.clone()).into()),
        }
    }

    /// Sends the subtree of `top` all that it may have missed. So whatever a new link carries has no gap.
    fn catch_up(&mut self, now: Duration, top: HostId) {
        let hosts = Vec::from_iter([top].into_iter().chain(self.shape.below(Some(top))));
        for &host in &hosts {
            // Its parent may start a second relay, so the first must not be heard from.
            if let Some(Reach::Start(_)) = self.members[host].reach {
                self.begin_epoch(host);
            }
            if self.members[host].attached_for > self.stable {
                self.order_adoption(now, host);
            }
        }
        self.route(Some(top), true, Body::Resend.into());
        let inside = RangeSet::from_iter(hosts.into_iter().map(|host| host as u64));
        let is_for_it =
            |(to, _): &&(Option<HostId>, _)| to.is_none_or(|host| inside.contains(host as u64));
        for (to, body) in Vec::from_iter(self.log.unstable().filter(is_for_it).cloned()) {
            self.route(to.or(Some(top)), to.is_none(), body);
        }
    }

    fn append(&mut self, to: Option<HostId>, entry: Entry) {
        if to.is_none_or(|host| self.members[host].reach.is_some()) {
            let body = Arc::new(Body::Entry(self.log.next_number(), entry));
            self.log.push(self.round, (to, body.clone()));
            self.route(to, to.is_none(), body);
        }
    }

    fn route(&mut self, to: Parent, spreads: bool, body: Arc<Body>) {
        self.branch.route(Routed { path: self.shape.path(to), spreads, body });
    }
}
