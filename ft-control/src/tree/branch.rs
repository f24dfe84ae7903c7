//! The links to a member's children, which the root and a relay keep in the same way.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ulfm_core::id::HostId;

use super::messages::{Adoption, Body, Down, Item, Loss, Reach, Routed, Status, Up};
use super::times::Times;
use crate::event::LossCause;
use crate::liveness::RunClock;

/// sshd drops logins while too many are under way, so one is tried this often.
const MAX_STARTS: u32 = 4;

/// What the driver is to do about a child's link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkAction {
    /// Make a link, in place of any that there is. What is sent meanwhile waits for it.
    Open(HostId, Reach),
    /// Send this.
    Send(HostId, Down),
    /// Close the link. Nothing more may be passed on from it.
    Close(HostId),
}

/// What has happened on a child's link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChildEvent {
    /// Some bytes have come, and with them these whole messages.
    Read(Vec<Up>),
    /// The link has ended, or could not be made.
    Lost {
        /// For the user.
        cause: String,
        /// Whether another try may work: a connection has failed, or ssh has before the relay spoke.
        may_pass: bool,
    },
}

struct Child {
    adoption: Adoption,
    /// On the branch's clock: when it was last heard or, until it has answered, when it was attached.
    heard_at: Duration,
    joining: Option<Joining>,
    status: Option<Status>,
}

/// A child that has not answered its adoption.
struct Joining {
    reach: Reach,
    /// What it is sent once it has. Until then a link can be replaced with nothing lost.
    held: Vec<Routed>,
    attempts: u32,
    /// Why the last attempt has failed, unless another is under way.
    failure: Option<String>,
    last_failure: Option<String>,
}

pub(super) struct Branch {
    children: BTreeMap<HostId, Child>,
    times: Times,
    /// A member that was itself stopped must not blame its children.
    clock: RunClock,
    pub actions: VecDeque<LinkAction>,
}

impl Branch {
    pub fn new(times: Times, now: Duration) -> Self {
        Self {
            children: BTreeMap::new(),
            times,
            clock: RunClock::new(times.tick, now),
            actions: VecDeque::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    pub fn attach(&mut self, now: Duration, adoption: Adoption, reach: &Reach) {
        if self
            .children
            .get(&adoption.host)
            .is_none_or(|child| child.adoption.epoch < adoption.epoch)
        {
            let joining = Joining {
                reach: reach.clone(),
                held: Vec::new(),
                attempts: 0,
                failure: None,
                last_failure: None,
            };
            let mut child = Child {
                adoption,
                heard_at: self.clock.read(now),
                joining: Some(joining),
                status: None,
            };
            child.open(&mut self.actions);
            self.children.insert(adoption.host, child);
        }
    }

    pub fn drop_child(&mut self, host: HostId, epoch: u64) {
        if self.children.get(&host).is_some_and(|child| child.adoption.epoch <= epoch) {
            self.remove(host);
        }
    }

    pub fn drop_all(&mut self) {
        self.actions.extend(std::mem::take(&mut self.children).into_keys().map(LinkAction::Close));
    }

    /// A job that ends does not wait for a login.
    pub fn drop_unstarted(&mut self) {
        let is_unstarted =
            |it: &Child| matches!(it.joining, Some(Joining { reach: Reach::Start(_), .. }));
        let hosts =
            Vec::from_iter(self.children.iter().filter(|it| is_unstarted(it.1)).map(|it| *it.0));
        hosts.into_iter().for_each(|host| _ = self.remove(host));
    }

    fn remove(&mut self, host: HostId) -> Option<Child> {
        self.children.remove(&host).inspect(|_| self.actions.push_back(LinkAction::Close(host)))
    }

    /// Passes a message on, and gives it back if it is for this member too.
    pub fn route(&mut self, mut routed: Routed) -> Option<Routed> {
        let actions = &mut self.actions;
        let Some(next) = routed.path.pop() else {
            if routed.spreads {
                self.children.values_mut().for_each(|child| child.send(routed.clone(), actions));
            }
            return Some(routed);
        };
        self.children.get_mut(&next)?.send(routed, actions);
        None
    }

    /// Passes on this member's own grant, which lasts until `granted`. A child's counts from when it sent
    /// its status, so no delay can make it end later.
    pub fn grant(&mut self, now: Duration, granted: Duration) {
        self.children.values().for_each(|child| self.actions.extend(child.grant(now, granted)));
    }

    /// Some bytes have come from a child.
    pub fn note_heard(&mut self, now: Duration, host: HostId) {
        if let Some(child) = self.children.get_mut(&host).filter(|child| child.joining.is_none()) {
            child.heard_at = self.clock.read(now);
        }
    }

    /// Gives what is for the root.
    pub fn handle_up(
        &mut self,
        now: Duration,
        host: HostId,
        up: Up,
        granted: Duration,
    ) -> Option<Item> {
        let child = self.children.get_mut(&host)?;
        child.heard_at = self.clock.read(now);
        match up {
            Up::Adopted => {
                let held = child.joining.take().map(|it| it.held).unwrap_or_default();
                held.into_iter().for_each(|routed| child.send(routed, &mut self.actions));
            }
            Up::Status(status) => {
                if child.status.replace(status).is_none() {
                    self.actions.extend(child.grant(now, granted));
                }
            }
            Up::Item(item) => return Some(item),
        }
        None
    }

    /// A link has ended, or could not be made. If that `may_pass`, it is tried again at the next tick.
    pub fn handle_link_loss(
        &mut self,
        host: HostId,
        cause: String,
        may_pass: bool,
    ) -> Option<Loss> {
        if let Some(joining) = &mut self.children.get_mut(&host)?.joining
            && may_pass
            && (matches!(joining.reach, Reach::Dial(_)) || joining.attempts < MAX_STARTS)
        {
            joining.failure = Some(cause);
            return None;
        }
        let epoch = self.remove(host)?.adoption.epoch;
        Some(Loss { host, epoch, cause: LossCause::Daemon(cause) })
    }

    /// Gives the children whose time is up.
    pub fn tick(&mut self, now: Duration) -> Vec<Loss> {
        let (time, Times { silence, launch, .. }) = (self.clock.read(now), self.times);
        let mut lost = Vec::new();
        for (&host, child) in &mut self.children {
            let waited = time - child.heard_at;
            let cause = match &mut child.joining {
                None if waited >= silence => LossCause::Silent(silence),
                Some(Joining { reach: Reach::Start(_), .. }) if waited >= launch => {
                    LossCause::NeverStarted(launch)
                }
                Some(Joining { reach: Reach::Dial(_), failure, last_failure, .. })
                    if waited >= self.times.dial() =>
                {
                    let cause =
                        failure.take().or(last_failure.take()).unwrap_or("no answer".into());
                    LossCause::Daemon(format!("its relay cannot be reached: {cause}"))
                }
                Some(Joining { failure: Some(_), .. }) => {
                    child.open(&mut self.actions);
                    continue;
                }
                _ => continue,
            };
            lost.push(Loss { host, epoch: child.adoption.epoch, cause });
        }
        lost.iter().for_each(|loss| _ = self.remove(loss.host));
        lost
    }

    /// Times every child afresh, after a suspension.
    pub fn restart_timers(&mut self, now: Duration) {
        let time = self.clock.read(now);
        self.children.values_mut().for_each(|child| child.heard_at = time);
    }

    /// The latest status of each child that has sent one.
    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        self.children.values().filter_map(|child| child.status)
    }
}

impl Child {
    fn open(&mut self, actions: &mut VecDeque<LinkAction>) {
        let (Some(joining), host) = (&mut self.joining, self.adoption.host) else { return };
        (joining.attempts, joining.last_failure) = (joining.attempts + 1, joining.failure.take());
        actions.extend([
            LinkAction::Open(host, joining.reach.clone()),
            LinkAction::Send(host, Down::Adopt(self.adoption)),
        ]);
    }

    fn send(&mut self, routed: Routed, actions: &mut VecDeque<LinkAction>) {
        let Some(Joining { held, .. }) = &mut self.joining else {
            return actions.push_back(LinkAction::Send(self.adoption.host, Down::Routed(routed)));
        };
        // A round says all that the one before it did.
        let is_round = |it: &Routed| matches!(*it.body, Body::Round { .. });
        if is_round(&routed) {
            held.pop_if(|last| is_round(last));
        }
        held.push(routed);
    }

    fn grant(&self, now: Duration, granted: Duration) -> Option<LinkAction> {
        let until = self.status?.sent_at + granted.checked_sub(now)?;
        Some(LinkAction::Send(self.adoption.host, Down::Grant(until)))
    }
}
