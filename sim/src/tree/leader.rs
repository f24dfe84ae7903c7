//! The launcher and its successors.

use std::time::Duration;

use ulfm_control::event::LossCause;
use ulfm_control::job::{Handover, Job, JobConfig};
use ulfm_control::protocol::{Address, Order, Report, Stream};
use ulfm_control::tree::{Plan, Reach, Root, RootEvent, Snapshot, Term};
use ulfm_core::codec;
use ulfm_core::id::HostId;

use super::{Actor, Event, Place, World};

pub struct Leader {
    pub place: Place,
    pub root: Root,
    /// See [`World::runs_at`].
    pub runs_at: Option<Duration>,
    /// `None` for a candidate.
    job: Option<Job>,
    config: JobConfig,
    has_ended: bool,
    /// For each host, the last number that it was sent and the last that it has sent back.
    numbers: Vec<(usize, usize)>,
    broadcasts: i32,
}

impl World {
    pub(super) fn launch(&mut self, place: Place, config: JobConfig) {
        let hosts = config.hosts.iter().cloned().map(Reach::Start).map(Ok).collect();
        self.add_leader(place, Some(Job::new(config.clone())), config, hosts, None);
    }

    pub(super) fn stand(&mut self, place: Place, term: Term, snapshot: Snapshot) {
        // A real snapshot has the addresses too. Here a relay's port is its index.
        let reach = |host: HostId| {
            let node = self
                .nodes
                .iter()
                .rposition(|it| it.host == host)
                .filter(|_| !snapshot.lost.contains(host as u64));
            node.map(address).map(Reach::Dial).ok_or(LossCause::Daemon(String::new()))
        };
        let (hosts, config) =
            ((0..self.hosts).map(reach).collect(), self.leaders[0].config.clone());
        if self.leaders.iter().any(|it| it.runs_at.is_some() && it.job.is_none()) {
            self.paths.insert("two candidates stand at once");
        }
        self.add_leader(place, None, config, hosts, Some((term, snapshot)));
    }

    fn add_leader(
        &mut self,
        place: Place,
        job: Option<Job>,
        config: JobConfig,
        hosts: Vec<Result<Reach, LossCause>>,
        candidacy: Option<(Term, Snapshot)>,
    ) {
        let mut start = self.now;
        if job.is_none() {
            start += self.candidate_delay + Duration::from_millis(self.random.scaled(1500));
        }
        let root =
            Root::new(start, Plan { times: self.times, fanout: self.fanout, hosts, candidacy });
        let (runs_at, numbers) = (Some(start), vec![(0, 0); self.hosts]);
        self.at(self.now, Event::Timeout(Actor::Leader(self.leaders.len())));
        self.leaders.push(Leader {
            place,
            root,
            runs_at,
            job,
            config,
            has_ended: false,
            numbers,
            broadcasts: 0,
        });
    }

    /// The one that leads now, or else the last.
    pub(super) fn current_leader(&self) -> usize {
        self.leaders.iter().rposition(|it| it.job.is_some()).unwrap_or(0)
    }

    /// A host that the last leader has lost, though it has neither crashed nor been told that the job is over.
    pub(super) fn needless_loss(&self) -> Option<HostId> {
        let hosts = self.leaders[self.current_leader()].job.as_ref()?.hosts();
        let has_hung_up = |host| self.nodes.iter().any(|it| it.host == host && it.has_hung_up);
        (0..self.hosts)
            .find(|&host| !hosts[host].alive && !self.is_crashed[host] && !has_hung_up(host))
    }

    pub(super) fn end_leader(&mut self, leader: usize) {
        self.leaders[leader].runs_at = None;
        self.close_children(Actor::Leader(leader));
    }

    pub(super) fn tick_leader(&mut self, index: usize) {
        let (now, host, is_for_all) =
            (self.now, self.random.index(self.hosts), self.random.one_in(4));
        let Leader { root, job, numbers, broadcasts, .. } = &mut self.leaders[index];
        root.handle_timeout(now);
        if let Some(job) = job.as_mut().filter(|job| job.started_at().is_some()) {
            job.handle_timeout(now);
            // These numbers show whether orders and reports arrive once and in order.
            if is_for_all {
                *broadcasts += 1;
                root.transmit(ulfm_control::job::Transmit::Broadcast(
                    vec![host],
                    Order::Signal(*broadcasts),
                ));
            } else if job.hosts()[host].alive {
                numbers[host].0 += 1;
                job.send(host, Order::Credit(Stream::Stdout, numbers[host].0));
            }
        }
        self.follow_leader(index);
        let next = self.leaders[index]
            .root
            .next_timeout()
            .unwrap_or_default()
            .max(now + Duration::from_micros(1));
        self.at(next, Event::Timeout(Actor::Leader(index)));
    }

    pub(super) fn follow_leader(&mut self, index: usize) {
        let now = self.now;
        if self.leaders[index].root.is_deposed(now) {
            self.paths.insert(if self.leaders[index].job.is_some() {
                "a leader is deposed"
            } else {
                "a candidate gives up"
            });
            return self.end_leader(index);
        }
        while let Some(event) = self.leaders[index].root.poll_event() {
            self.handle_root_event(index, event);
        }
        let Leader { root, job, has_ended, .. } = &mut self.leaders[index];
        if let Some(job) = job {
            std::iter::from_fn(|| job.poll_event()).for_each(drop);
            if let Some(handover) = job.poll_handover() {
                root.publish(now, codec::encode(&handover).expect("it serializes"));
            }
            std::iter::from_fn(|| job.poll_transmit()).for_each(|transmit| root.transmit(transmit));
            if job.is_over() && !std::mem::replace(has_ended, true) {
                root.end(now);
                self.statuses.push(job.finish().status());
                if self.statuses.last() == Some(&0) && !self.has_done_work {
                    self.violate("status 0 for a job that has not done its work".into());
                }
            }
        }
        while let Some(action) = self.leaders[index].root.poll_action() {
            self.carry_out(Actor::Leader(index), action);
        }
        if self.leaders[index].root.has_ended() {
            self.end_leader(index);
        }
    }

    fn handle_root_event(&mut self, index: usize, event: RootEvent) {
        let now = self.now;
        if let RootEvent::Elected(snapshot) = event {
            let leads = |it: &Leader| {
                it.job.is_some()
                    && it.runs_at.is_some()
                    && !it.has_ended
                    && !it.root.is_deposed(now)
            };
            if let Some(other) = self.leaders.iter().position(leads) {
                self.violate(format!("two leaders at once: {other} and {index}"));
            }
            self.paths.insert(if self.current_leader() == 0 {
                "a host takes over"
            } else {
                "a second host takes over"
            });
            let handover: Handover = codec::decode(&snapshot.bytes).expect("a leader has made it");
            let leader = &mut self.leaders[index];
            return leader.job = Some(Job::take_over(leader.config.clone(), handover, now, now));
        }
        let Leader { root, job: Some(job), numbers, .. } = &mut self.leaders[index] else { return };
        match event {
            RootEvent::Arrived(host, hello) => {
                root.set_address(host, address(hello.port.into()));
                job.handle_arrival(host, hello.machine, false);
            }
            RootEvent::Report(host, Report::Output(number, ..)) => {
                numbers[host].1 += 1;
                if number.0 != numbers[host].1 as u64 {
                    self.violate(format!(
                        "a report of host {host} is lost, repeated or out of place"
                    ));
                }
            }
            RootEvent::Report(host, report) => job.handle_report(now, host, report),
            RootEvent::Lost(host, cause) => job.handle_loss(now, host, cause),
            RootEvent::Fenced(host) => job.handle_fenced(now, host),
            RootEvent::Gone(host, cause) => {
                job.handle_loss(now, host, cause);
                job.handle_fenced(now, host);
            }
            RootEvent::Outnumbered => {
                job.handle_minority();
                self.paths.insert("a leader is left with a minority");
            }
            RootEvent::Elected(_) | RootEvent::Deposed => {}
        }
    }
}

fn address(node: usize) -> Address {
    Address { names: Vec::new(), port: node as u16 }
}
