//! The I/O around `ulfm_control::tree`. [`Tree`] is the leader's end, and `relay` each host's.

mod children;
mod link;
mod relay;
mod starter;
mod steps;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use ulfm_control::compact;
use ulfm_control::event::LossCause;
use ulfm_control::job::Transmit;
use ulfm_control::protocol::{Address, Machine, Report};
use ulfm_control::tree::{ChildEvent, FANOUT, Hello, Plan, Reach, Root, RootEvent, Snapshot, Term};
use ulfm_core::id::HostId;
use ulfm_respawn::hostlist::HostEntry;

pub use self::children::Boot;
use self::children::{Children, wait_for_exits};
pub use self::relay::{RELAY_SUBCOMMAND, run_relay};
use self::steps::Steps;
use super::child::{Child, raise_file_limit};
use super::node::NodeEvent;
use crate::clock::alarm;
use crate::greeting::this_machine;

/// How long the relays have to end once the job is over, and then srun.
const ENDING_TIME: Duration = Duration::from_secs(10);

/// How many links' events are handled before the job gets its turn.
const MAX_BATCH: usize = 64;

/// The tree's clock. It runs on while the machine sleeps, as the other hosts' leases do.
fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("the time since the boot is positive")
}

async fn alarm_at(time: Option<Duration>) {
    alarm(time.map(|time| Instant::now() + time.saturating_sub(now()))).await;
}

/// Where the relays are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Relays {
    #[serde(with = "compact::hosts")]
    addresses: Vec<Option<Address>>,
    /// The host on which the first launcher has run, if that is one of the job's. One that has left the
    /// job in good order no longer counts, since the batch script may still run there.
    pub launchers_host: Option<HostId>,
}

pub struct Tree {
    root: Root,
    children: Children,
    pub relays: Relays,
    /// What the first launcher needs to make the addresses.
    arrivals: Option<Arrivals>,
    events: VecDeque<(HostId, NodeEvent)>,
    elected: Option<Snapshot>,
    /// `None` with no leases.
    fencing_time: Option<Duration>,
    /// The hosts whose daemons are ready, and those of them that have yet to stop their ranks.
    ready: BTreeSet<HostId>,
    suspending: BTreeSet<HostId>,
    steps: Vec<Arc<Child>>,
    /// Whether some relay has not answered, so that srun may wait for it for long.
    has_silent_host: bool,
    ends_at: Option<Instant>,
}

struct Arrivals {
    hosts: Vec<HostEntry>,
    hellos: Vec<Option<Hello>>,
    here: Machine,
    are_all_here: bool,
}

impl Arrivals {
    /// Gives the hosts that have a new address.
    fn add(&mut self, host: HostId, hello: Hello) -> Vec<(HostId, Address)> {
        let were_all_here = self.are_all_here;
        self.are_all_here &= hello.machine == self.here;
        self.hellos[host] = Some(hello);
        let changed =
            if were_all_here == self.are_all_here { host..host + 1 } else { 0..self.hosts.len() };
        changed.filter_map(|host| Some((host, self.address(host)?))).collect()
    }

    fn address(&self, host: HostId) -> Option<Address> {
        let Hello { machine, port } = self.hellos[host].as_ref()?;
        Some(Address::new(&self.hosts[host].name, machine, *port, self.are_all_here))
    }
}

impl Tree {
    /// Starts the relays. Under Slurm it waits until all have started or failed.
    pub async fn launch(boot: Boot, hosts: Vec<HostEntry>, takeover: bool) -> Self {
        let (file_limit, mut steps) = (raise_file_limit(), Vec::new());
        let (hellos, here) = (vec![None; hosts.len()], this_machine());
        let mut arrivals = Arrivals { hosts, hellos, here, are_all_here: true };
        let reaches = if boot.method.uses_slurm() {
            let started = Steps {
                boot: &boot,
                hosts: &arrivals.hosts,
                file_limit,
                takeover,
                pending: Default::default(),
            }
            .start(&mut steps)
            .await;
            let known = started
                .into_iter()
                .enumerate()
                .map(|(host, it)| it.map(|it| arrivals.add(host, it)).map(|_| host));
            let known = Vec::from_iter(known);
            let dial = |host| Reach::Dial(arrivals.address(host).expect("it has answered"));
            known.into_iter().map(|host| host.map(dial)).collect()
        } else {
            arrivals.hosts.iter().cloned().map(Reach::Start).map(Ok).collect()
        };
        let relays = Relays { addresses: vec![None; arrivals.hosts.len()], launchers_host: None };
        Self {
            steps,
            arrivals: Some(arrivals),
            ..Self::new(boot, file_limit, relays, reaches, None)
        }
    }

    /// Has a candidate stand. Gives the latest snapshot with the tree, if it is elected.
    pub async fn stand(
        boot: Boot,
        relays: Relays,
        term: Term,
        snapshot: Snapshot,
    ) -> Option<(Self, Snapshot)> {
        let reach = |(address, host): (&Option<Address>, u64)| {
            let address = address.clone().filter(|_| !snapshot.lost.contains(host));
            address.map(Reach::Dial).ok_or(LossCause::Daemon("the last leader has lost it".into()))
        };
        let reaches = relays.addresses.iter().zip(0..).map(reach).collect();
        let mut tree = Self::new(boot, raise_file_limit(), relays, reaches, Some((term, snapshot)));
        while !tree.is_deposed() {
            if let Some(snapshot) = tree.elected.take() {
                return Some((tree, snapshot));
            }
            tree.work().await;
        }
        None
    }

    fn new(
        boot: Boot,
        file_limit: rustix::process::Rlimit,
        relays: Relays,
        hosts: Vec<Result<Reach, LossCause>>,
        candidacy: Option<(Term, Snapshot)>,
    ) -> Self {
        let mut tree = Self {
            root: Root::new(now(), Plan { times: boot.times, fanout: FANOUT, hosts, candidacy }),
            fencing_time: boot.times.has_leases().then(|| boot.times.fencing()),
            children: Children::new(boot, file_limit),
            relays,
            arrivals: None,
            events: VecDeque::new(),
            elected: None,
            ready: BTreeSet::new(),
            suspending: BTreeSet::new(),
            steps: Vec::new(),
            has_silent_host: false,
            ends_at: None,
        };
        tree.collect();
        tree
    }

    pub fn is_empty(&self) -> bool {
        self.root.has_ended() && self.events.is_empty()
    }

    pub fn is_deposed(&self) -> bool {
        self.root.is_deposed(now())
    }

    pub fn next_event(&mut self) -> Option<(HostId, NodeEvent)> {
        self.events.pop_front()
    }

    pub fn transmit(&mut self, transmit: Transmit) {
        self.root.transmit(transmit);
    }

    /// See [`Root::publish`].
    pub fn publish(&mut self, bytes: Vec<u8>) {
        self.root.publish(now(), bytes);
    }

    /// Waits until there is something to do, and does it. It is safe to cancel.
    pub async fn work(&mut self) {
        self.send();
        tokio::select! {
            first = self.children.next() => {
                self.handle_child(first);
                for _ in 0..MAX_BATCH {
                    self.send();
                    let Some(next) = self.children.try_next() else { break };
                    self.handle_child(next);
                }
            }
            () = alarm_at(self.root.next_timeout()) => self.root.handle_timeout(now()),
            () = alarm(self.ends_at) => self.give_up(),
        }
        self.collect();
    }

    fn send(&mut self) {
        std::iter::from_fn(|| self.root.poll_action())
            .for_each(|action| self.children.carry_out(action));
    }

    fn handle_child(&mut self, (host, event): (HostId, ChildEvent)) {
        self.root.handle_child(now(), host, event);
        // A relay that has arrived must not be started again.
        self.collect();
    }

    fn collect(&mut self) {
        while let Some(event) = self.root.poll_event() {
            match event {
                RootEvent::Arrived(host, hello) => {
                    let machine = hello.machine.clone();
                    self.note_arrival(host, hello);
                    self.events.push_back((host, NodeEvent::Arrived { machine, is_remote: false }));
                }
                RootEvent::Report(host, report) => {
                    match report {
                        Report::Ready => _ = self.ready.insert(host),
                        Report::Suspended => _ = self.suspending.remove(&host),
                        _ => {}
                    }
                    self.events.push_back((host, NodeEvent::Report(report)));
                }
                RootEvent::Lost(host, cause) => {
                    self.has_silent_host = true;
                    match self.fencing_time {
                        Some(time) => self.note_loss(host, NodeEvent::CutOff(cause, time)),
                        None => self.note_loss(host, NodeEvent::Lost(cause)),
                    }
                }
                RootEvent::Gone(host, cause) => {
                    self.relays.launchers_host.take_if(|it| *it == host);
                    self.note_loss(host, NodeEvent::Lost(cause));
                    self.events.push_back((host, NodeEvent::Fenced));
                }
                RootEvent::Fenced(host) => self.events.push_back((host, NodeEvent::Fenced)),
                RootEvent::Elected(snapshot) => self.elected = Some(snapshot),
                RootEvent::Outnumbered => self.events.push_back((0, NodeEvent::Outnumbered)),
                RootEvent::Deposed => {}
            }
        }
    }

    fn note_loss(&mut self, host: HostId, event: NodeEvent) {
        self.ready.remove(&host);
        self.suspending.remove(&host);
        self.events.push_back((host, event));
    }

    fn note_arrival(&mut self, host: HostId, hello: Hello) {
        let Some(arrivals) = &mut self.arrivals else { return self.ready.extend([host]) };
        if hello.machine == arrivals.here {
            self.relays.launchers_host.get_or_insert(host);
        }
        for (host, address) in arrivals.add(host, hello) {
            self.root.set_address(host, address.clone());
            self.relays.addresses[host] = Some(address);
        }
    }

    /// Stops waiting for every host.
    pub fn give_up(&mut self) {
        self.root.give_up();
        let cause = || NodeEvent::Lost(LossCause::Daemon("its daemon does not answer".to_owned()));
        self.events.extend((0..self.relays.addresses.len()).map(|host| (host, cause())));
        (self.has_silent_host, self.ends_at) = (true, None);
    }

    /// Stops or continues every rank.
    pub fn set_suspended(&mut self, is_suspended: bool) {
        if self.root.set_suspended(now(), is_suspended) {
            self.suspending = if is_suspended { self.ready.clone() } else { BTreeSet::new() };
        }
    }

    pub fn are_all_suspended(&self) -> bool {
        self.suspending.is_empty()
    }

    /// Asks every relay to exit.
    pub fn hang_up(&mut self) {
        self.root.end(now());
        self.ends_at.get_or_insert(Instant::now() + ENDING_TIME);
    }

    /// Waits until every child process has been ended.
    pub async fn wait_for_children(self) {
        let processes = self.children.finish().await;
        if !self.has_silent_host {
            wait_for_exits(&self.steps, ENDING_TIME).await;
        }
        let endings = processes
            .into_iter()
            .chain(self.steps)
            .map(|child| tokio::task::spawn_blocking(move || child.end()));
        futures::future::join_all(endings).await;
    }
}
