//! A host's member of the tree. It passes messages on, lets its daemon act only while it has a grant,
//! and helps to elect a new leader.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use ulfm_core::id::HostId;

use super::branch::{Branch, ChildEvent, LinkAction};
use super::log::Log;
use super::messages::{
    Adoption, Body, Down, Entry, Hello, Item, News, Routed, Snapshot, Status, Term, Up,
};
use super::times::Times;
use crate::event::LossCause;
use crate::protocol::{Order, Report, Settings};

/// What a relay's driver is to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RelayAction {
    /// Something about a child's link.
    Link(LinkAction),
    /// Send this to the parent, if there is a link.
    SendUp(Up),
    /// Close the link to the parent.
    CloseParent,
    /// Send this to the daemon.
    Deliver(Order),
    /// Suspend or resume the daemon.
    Suspend(bool),
    /// Start a candidate for this term, with this snapshot.
    Stand(Term, Snapshot),
    /// Ask the daemon to exit. [`Relay::handle_daemon_loss`] follows.
    HangUp,
    /// Kill the daemon and its ranks. The same follows.
    Kill,
    /// End the daemon, and exit. If the job has not ended, the text says why.
    Exit(Option<String>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The daemon may have ranks.
    Led,
    /// The leader is lost, and the daemon is killing its ranks, or waits for them to exit.
    Abandoning { has_killed: bool },
    /// It has none, and the relay may follow a candidate.
    Leaderless,
    /// The job is over. The relay waits for its daemon, if it still has one, and for its children.
    Ending { has_daemon: bool },
    /// The daemon has ended, and the relay waits until the root knows.
    Gone,
}

/// One host's relay. Its clock must run on while the machine sleeps.
pub struct Relay {
    hello: Hello,
    times: Times,
    branch: Branch,
    actions: VecDeque<RelayAction>,
    phase: Phase,
    /// The latest that was taken, and whether its link is open.
    adoption: Option<Adoption>,
    has_parent: bool,
    /// The latest entry and round of this term.
    applied: u64,
    round: u64,
    sent: Log<Item>,
    /// The last status, which is sent again at once when it changes.
    reported: (usize, u64),
    /// The orders that wait for a grant. The leader is given up before they can be many.
    held: Vec<Order>,
    /// Whether the daemon has answered its settings.
    is_ready: bool,
    granted: Duration,
    /// When a relay with no further grant gives its leader up.
    gives_up_at: Duration,
    /// Until then it follows no other leader.
    promised: Duration,
    stands_at: Duration,
    /// The first term for which it has stood since it last joined one. It refuses its earlier candidates.
    standing: Option<Term>,
    /// The highest number of a term that it has seen or stood for.
    highest: u32,
    snapshot: Option<Snapshot>,
    is_suspended: bool,
    /// Whether the daemon has yet to be resumed. Its ranks may have been replaced, so that takes a grant.
    awaits_resume: bool,
    next_tick: Duration,
}

impl Relay {
    /// A relay that has yet to be adopted.
    pub fn new(now: Duration, hello: Hello, times: Times) -> Self {
        Self {
            hello,
            times,
            branch: Branch::new(times, now),
            actions: VecDeque::new(),
            phase: Phase::Led,
            adoption: None,
            has_parent: false,
            applied: 0,
            round: 0,
            sent: Log::default(),
            reported: (0, 0),
            held: Vec::new(),
            is_ready: false,
            granted: Duration::ZERO,
            gives_up_at: now + times.first_adoption(),
            promised: Duration::ZERO,
            stands_at: Duration::ZERO,
            standing: None,
            highest: 0,
            snapshot: None,
            is_suspended: false,
            awaits_resume: false,
            next_tick: now,
        }
    }

    /// A link has begun with `adoption`. Tells whether it replaces the link to the parent.
    pub fn handle_adoption(&mut self, now: Duration, adoption: Adoption) -> bool {
        self.check_deadlines(now);
        self.highest = self.highest.max(adoption.term.number);
        let is_new_term = self.adoption.is_none_or(|old| old.term != adoption.term);
        let is_allowed = match self.adoption {
            None => adoption.term == Term::default() && self.phase == Phase::Led,
            Some(old)
                if old.host != adoption.host
                    || (adoption.term, adoption.epoch) < (old.term, old.epoch) =>
            {
                false
            }
            Some(_) if is_new_term => {
                let is_rival = adoption.term.host.0 != adoption.host;
                (is_rival || self.standing.is_some_and(|first| adoption.term >= first))
                    && self.phase == Phase::Leaderless
                    && now >= self.promised
            }
            Some(_) => true,
        };
        if !is_allowed || self.has_retired(now) {
            return false;
        }
        (self.adoption, self.has_parent) = (Some(adoption), true);
        self.actions.push_back(RelayAction::SendUp(Up::Adopted));
        if is_new_term {
            self.branch.drop_all();
            (self.applied, self.round, self.sent, self.held, self.standing) = Default::default();
            let later = self.snapshot.clone().filter(|own| Some(own.version) > adoption.snapshot);
            self.send(News::Hello(self.hello.clone(), later));
        }
        self.postpone_standing(now + self.times.grant());
        self.send_status(now);
        true
    }

    /// What to send on a link whose adoption it has refused. The caller then closes that link.
    pub fn refusal(
        &self,
        now: Duration,
        Adoption { term, host, started, .. }: Adoption,
    ) -> Option<Up> {
        let item = Item { host, started, number: 0, news: News::HigherTerm.into() };
        // Its term may be a minority's, so it leaves the others time to elect without it.
        let is_early = now < self.granted + self.times.retirement() / 2;
        self.adoption.is_some_and(|own| own.term > term && is_early).then_some(Up::Item(item))
    }

    /// The parent has sent this.
    pub fn handle_down(&mut self, now: Duration, down: Down) {
        self.check_deadlines(now);
        match down {
            _ if !self.has_parent => {}
            Down::Adopt(_) => {}
            Down::Grant(until) => self.handle_grant(now, until),
            Down::Routed(routed) => {
                self.branch.route(routed).into_iter().for_each(|it| self.apply(now, it))
            }
        }
    }

    /// The link to the parent has ended.
    pub fn handle_parent_loss(&mut self, now: Duration) {
        self.has_parent = false;
        if self.is_suspended {
            self.set_suspended(now, false);
        }
        match self.phase {
            Phase::Gone => self.exit(None),
            Phase::Led => {
                let is_final = self.adoption.is_none_or(|it| it.is_by_root);
                let wait = if is_final { Duration::ZERO } else { self.times.orphanhood() };
                self.gives_up_at = self.gives_up_at.min(now + wait);
                self.check_deadlines(now);
            }
            _ => {}
        }
    }

    /// This has happened on the link to a child.
    pub fn handle_child(&mut self, now: Duration, child: HostId, event: ChildEvent) {
        match event {
            ChildEvent::Read(messages) => {
                self.branch.note_heard(now, child);
                messages.into_iter().for_each(|up| self.handle_up(now, child, up));
            }
            ChildEvent::Lost { cause, may_pass } => {
                let may_pass = may_pass && !self.is_ending();
                if let Some(loss) = self.branch.handle_link_loss(child, cause, may_pass) {
                    self.send(News::Lost(loss));
                }
                self.exit_if_ended();
            }
        }
    }

    fn handle_up(&mut self, now: Duration, child: HostId, up: Up) {
        match self.branch.handle_up(now, child, up, self.granted) {
            Some(item) => self.actions.push_back(RelayAction::SendUp(Up::Item(item))),
            None => self.send_status_if_later(now),
        }
    }

    /// The daemon has sent this.
    pub fn handle_report(&mut self, report: Report) {
        self.is_ready |= report == Report::Ready;
        match (self.phase, report) {
            (Phase::Abandoning { .. }, Report::Killed) => {
                self.phase = Phase::Abandoning { has_killed: true }
            }
            (Phase::Abandoning { .. }, Report::Abandoned) => self.phase = Phase::Leaderless,
            (Phase::Led, report) => self.send(News::Report(report)),
            _ => {}
        }
    }

    /// The daemon has ended, and nothing of the job runs on the host.
    pub fn handle_daemon_loss(&mut self, now: Duration, cause: LossCause) {
        if self.is_ending() {
            self.phase = Phase::Ending { has_daemon: false };
            return self.exit_if_ended();
        } else if !self.has_parent && self.adoption.is_some() {
            return self.exit(None);
        }
        (self.phase, self.gives_up_at) = (Phase::Gone, now + self.times.orphanhood());
        self.send(News::Gone(cause));
    }

    /// A scheduler suspends the host's processes, or has resumed them.
    pub fn handle_pausing(&mut self, now: Duration, is_pausing: bool) {
        self.send(News::Pausing(is_pausing));
        self.pause(now, is_pausing);
    }

    fn pause(&mut self, now: Duration, is_pausing: bool) {
        if std::mem::replace(&mut self.is_suspended, is_pausing) && !is_pausing {
            self.restart_timers(now);
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    pub fn next_timeout(&self) -> Option<Duration> {
        (!self.is_suspended).then_some(self.next_tick)
    }

    /// The time has passed [`next_timeout`](Self::next_timeout).
    pub fn handle_timeout(&mut self, now: Duration) {
        self.next_tick = now + self.times.tick;
        self.check_deadlines(now);
        self.branch.tick(now).into_iter().for_each(|loss| self.send(News::Lost(loss)));
        self.send_status(now);
        let may_beat = match self.phase {
            Phase::Led => now < self.granted,
            phase => matches!(phase, Phase::Leaderless | Phase::Abandoning { has_killed: true }),
        };
        if may_beat && self.is_ready {
            self.actions.push_back(RelayAction::Deliver(Order::Beat));
        }
        if let (Phase::Leaderless, Some(snapshot), Some(adoption)) =
            (self.phase, &self.snapshot, self.adoption)
            && now >= self.stands_at
        {
            self.highest += 1;
            let term = Term { number: self.highest, host: Reverse(adoption.host) };
            self.actions.push_back(RelayAction::Stand(term, snapshot.clone()));
            self.standing.get_or_insert(term);
            self.postpone_standing(now + self.times.candidacy());
        }
        self.exit_if_ended();
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<RelayAction> {
        self.branch.actions.pop_front().map(RelayAction::Link).or_else(|| self.actions.pop_front())
    }

    fn handle_grant(&mut self, now: Duration, until: Duration) {
        if until <= self.granted.max(now) {
            return;
        }
        self.granted = until;
        self.branch.grant(now, until);
        if matches!(self.phase, Phase::Led | Phase::Leaderless) {
            (self.phase, self.gives_up_at) = (Phase::Led, until + self.times.patience());
            self.actions.extend(
                std::mem::take(&mut self.awaits_resume).then_some(RelayAction::Suspend(false)),
            );
            self.actions.extend(self.held.drain(..).map(RelayAction::Deliver));
        }
    }

    fn apply(&mut self, now: Duration, Routed { body, .. }: Routed) {
        match &*body {
            Body::Attach(adoption, reach) => self.branch.attach(now, *adoption, reach),
            Body::Resend => {
                let items = self.sent.unstable().cloned().map(Up::Item);
                self.actions.extend(items.map(RelayAction::SendUp));
            }
            &Body::Round { number, stable, is_binding } => {
                self.round = self.round.max(number);
                self.sent.trim(stable);
                if is_binding {
                    self.promise(now);
                }
                self.postpone_standing(now + self.times.grant());
                self.send_status_if_later(now);
            }
            Body::Entry(number, _) if *number <= self.applied => {}
            Body::Entry(number, entry) => {
                self.applied = *number;
                self.apply_entry(now, entry);
            }
        }
    }

    fn apply_entry(&mut self, now: Duration, entry: &Entry) {
        match entry {
            Entry::Order(Order::Configure(settings)) => {
                let launcher_timeout = self.times.has_leases().then_some(self.times.daemon_lease);
                let me = self.adoption.map_or(0, |it| it.host);
                self.deliver(
                    now,
                    Order::Configure(Box::new(Settings {
                        me,
                        launcher_timeout,
                        ..(**settings).clone()
                    })),
                );
            }
            Entry::Dismiss => self.actions.push_back(RelayAction::Kill),
            Entry::Order(order) => self.deliver(now, order.clone()),
            &Entry::Drop(child, epoch) => self.branch.drop_child(child, epoch),
            Entry::Snapshot(snapshot) => {
                self.snapshot = Some(snapshot.clone());
                self.promise(now);
            }
            &Entry::Suspended(is_suspended) => self.set_suspended(now, is_suspended),
            Entry::End if self.phase == Phase::Gone => {
                self.phase = Phase::Ending { has_daemon: false }
            }
            Entry::End => {
                (self.phase, self.is_suspended) = (Phase::Ending { has_daemon: true }, false);
                self.gives_up_at = now + self.times.launch.max(self.times.dial());
                self.branch.drop_unstarted();
                self.actions.push_back(RelayAction::HangUp);
            }
        }
    }

    /// Whatever the daemon reads renews its lease, so it gets nothing without a grant.
    fn deliver(&mut self, now: Duration, order: Order) {
        match self.phase == Phase::Led && now < self.granted {
            true => self.actions.push_back(RelayAction::Deliver(order)),
            false => self.held.push(order),
        }
    }

    fn promise(&mut self, now: Duration) {
        self.promised = now + self.times.fencing();
        self.postpone_standing(self.promised);
    }

    /// Of the live hosts the first stands alone, then the next two, then four, and so on.
    fn postpone_standing(&mut self, from: Duration) {
        let (Some(Snapshot { lost, .. }), Some(adoption)) = (&self.snapshot, self.adoption) else {
            return;
        };
        let ahead: u64 =
            lost.gaps(0..adoption.host as u64).map(|hosts| hosts.end - hosts.start).sum();
        let wait = self.times.stagger() / 2 + self.times.stagger() * (ahead + 1).ilog2();
        self.stands_at = self.stands_at.max(from + wait);
    }

    fn has_retired(&self, now: Duration) -> bool {
        self.phase != Phase::Led
            && now + self.times.grant() >= self.granted + self.times.retirement()
    }

    /// A relay that was stopped must act on the time before it acts on what it then reads.
    fn check_deadlines(&mut self, now: Duration) {
        match self.phase {
            _ if self.is_suspended => {}
            Phase::Ending { .. } | Phase::Gone if now >= self.gives_up_at => self.exit(None),
            Phase::Led if now >= self.gives_up_at && self.snapshot.is_none() => {
                self.exit(self.has_parent.then(|| "the launcher has fallen silent".into()))
            }
            Phase::Led if now >= self.gives_up_at => {
                // No later adoption of this term is taken, since its ranks here will be dead.
                self.adoption.iter_mut().for_each(|adoption| adoption.epoch = u64::MAX);
                self.leave_tree();
                self.phase = Phase::Abandoning { has_killed: false };
                self.check_deadlines(now);
                if self.phase != Phase::Gone {
                    self.actions.push_back(RelayAction::Deliver(Order::Abandon));
                }
            }
            // That order has renewed the lease of a daemon that may be stuck.
            Phase::Abandoning { has_killed: false }
                if now >= self.granted + self.times.daemon_lease =>
            {
                self.exit(Some("the launcher has been lost".into()))
            }
            Phase::Abandoning { .. } | Phase::Leaderless if self.has_retired(now) => {
                self.exit(Some(
                    "the launcher has been lost, and no majority of the hosts has taken over"
                        .into(),
                ))
            }
            _ => {}
        }
    }

    fn leave_tree(&mut self) {
        self.branch.drop_all();
        (self.has_parent, self.held) = Default::default();
        self.actions.push_back(RelayAction::CloseParent);
    }

    fn exit(&mut self, cause: Option<String>) {
        self.leave_tree();
        (self.phase, self.is_suspended) = (Phase::Gone, true);
        self.adoption.iter_mut().for_each(|adoption| adoption.epoch = u64::MAX);
        self.actions.push_back(RelayAction::Exit(cause));
    }

    fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Ending { .. })
    }

    fn exit_if_ended(&mut self) {
        if self.phase == (Phase::Ending { has_daemon: false }) && self.branch.is_empty() {
            self.exit(None);
        }
    }

    fn set_suspended(&mut self, now: Duration, is_suspended: bool) {
        self.pause(now, is_suspended);
        self.awaits_resume = !is_suspended;
        self.actions.extend(is_suspended.then_some(RelayAction::Suspend(true)));
    }

    fn restart_timers(&mut self, now: Duration) {
        self.branch.restart_timers(now);
        self.gives_up_at = self.gives_up_at.max(now + self.times.patience());
        self.promise(now);
    }

    fn send(&mut self, news: News) {
        let Some(Adoption { host, started, .. }) = self.adoption.filter(|_| !self.is_ending())
        else {
            return;
        };
        let item = Item { host, started, number: self.sent.next_number(), news: news.into() };
        self.sent.push(self.round, item.clone());
        self.actions.push_back(RelayAction::SendUp(Up::Item(item)));
    }

    /// How many hosts of the subtree have seen which round.
    fn combined(&self) -> (usize, u64) {
        self.branch
            .statuses()
            .fold((1, self.round), |(hosts, round), it| (hosts + it.hosts, round.min(it.round)))
    }

    /// So a round's acknowledgement takes no tick at each level.
    fn send_status_if_later(&mut self, now: Duration) {
        if self.combined().1 > self.reported.1 {
            self.send_status(now);
        }
    }

    fn send_status(&mut self, now: Duration) {
        self.reported = self.combined();
        let (hosts, round) = self.reported;
        self.actions.push_back(RelayAction::SendUp(Up::Status(Status {
            hosts,
            round,
            sent_at: now,
        })));
    }
}
