//! Deciding when each fault of `--fault` fires, and at whom.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use ulfm_core::id::{HostId, ProcId};

use crate::event::{Event, Label};
use crate::fault::{Fault, Target, When};
use crate::job::{Job, Process, ProcessTable, Stage, Transmit};
use crate::protocol::{Injection, Order, Report};
use crate::rank_protocol::{FromRank, Trigger};

/// Injects faults into a [`Job`] from outside.
///
/// The driver shows it each report before the job gets it, each event, and each transmit before it
/// is sent. After each input it calls [`fire_due`](Self::fire_due).
pub struct Injector {
    plans: Vec<Plan>,
    ranks: usize,
    /// The processes that a fault was sent to, and when. Each leaves when it exits.
    targeted: BTreeMap<ProcId, Duration>,
    targeted_nodes: BTreeSet<HostId>,
    /// The time since the ranks' start.
    now: Duration,
    fired: VecDeque<FiredFault>,
}

/// A fault that has hit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FiredFault {
    /// The fault as it was given.
    pub fault: Fault,
    /// Where it hit.
    pub host: HostId,
    /// Whom it hit, unless that is the whole node.
    pub victim: Option<(ProcId, Label)>,
    /// When it was sent, since the ranks' start.
    pub at: Duration,
}

struct Plan {
    fault: Fault,
    fired: u64,
    /// The victim of an injection that its daemon has not answered.
    in_flight: Option<ProcId>,
    /// The host that the fault names.
    host: Option<HostId>,
    /// When a timed fault next fires.
    due: Option<Duration>,
    /// The rank to hit. For `rank=any` the next live one will do.
    rank: usize,
    /// Whom `rank=any` waits for at a point.
    awaited: Option<ProcId>,
    /// Each fault has its own, so that its choices do not depend on the timing of the others.
    random: StdRng,
}

impl Plan {
    fn choose_rank(&mut self, ranks: usize) {
        self.rank = match self.fault.target {
            Target::Rank(rank) => rank,
            _ => self.random.random_range(0..ranks),
        };
    }

    /// With no `rank`, whether it would apply to some rank on `host`.
    fn applies_to(&self, rank: Option<usize>, host: HostId) -> bool {
        match self.fault.target {
            Target::Rank(_) => rank.is_none_or(|rank| rank == self.rank),
            Target::Node(_) => self.host == Some(host),
            _ => true,
        }
    }

    fn is_due(&self, now: Duration) -> bool {
        self.in_flight.is_none() && self.due.is_some_and(|due| due <= now)
    }

    fn count_hit(&mut self, ranks: usize, now: Duration) {
        self.in_flight = None;
        self.fired += 1;
        self.choose_rank(ranks);
        self.due = match self.fault.when {
            // The next multiple of the period, so that missed ones do not come in a burst.
            When::Every(period) => {
                let overshoot = now.as_nanos() % period.as_nanos();
                now.checked_add(period - Duration::from_nanos(overshoot as u64))
            }
            _ => None,
        };
    }
}

impl Injector {
    /// `seed` decides whom `any` hits among the `ranks` of `job`.
    pub fn new(faults: &[Fault], seed: u64, ranks: usize, job: &Job) -> Self {
        let mut seeds = StdRng::seed_from_u64(seed);
        let plan = |fault: &Fault| {
            let mut plan = Plan {
                fault: fault.clone(),
                fired: 0,
                in_flight: None,
                host: fault.target.find_host(job.hosts().iter().map(|host| &*host.name)),
                due: fault.when.delay(),
                rank: 0,
                awaited: None,
                random: StdRng::from_rng(&mut seeds),
            };
            plan.choose_rank(ranks);
            plan
        };
        let (targeted, targeted_nodes, now, fired) = Default::default();
        Self {
            plans: faults.iter().map(plan).collect(),
            ranks,
            targeted,
            targeted_nodes,
            now,
            fired,
        }
    }

    /// Acts on the reports that are about faults.
    pub fn handle_report(&mut self, job: &mut Job, now: Duration, host: HostId, report: &Report) {
        self.now = job.age(now);
        match *report {
            _ if !job.hosts()[host].alive => {}
            Report::FromRank(id, FromRank::Reached(fault)) => self.handle_trigger(job, fault, id),
            Report::Injected(Injection { fault, process, action }) => {
                self.plans[fault].count_hit(self.ranks, self.now);
                let Some(label) = job.processes().get(process).map(Process::label) else { return };
                let at = self.targeted.get(&process).copied().unwrap_or(self.now);
                job.handle_injection(process, action, at);
                let (fault, victim) = (self.plans[fault].fault.clone(), Some((process, label)));
                self.fired.push_back(FiredFault { fault, host, victim, at });
            }
            // The victim had ended, so the fault is still to fire.
            Report::Missed(injection) => self.plans[injection.fault].in_flight = None,
            _ => {}
        }
    }

    /// Follows the job's processes.
    pub fn handle_event(&mut self, job: &Job, event: &Event) {
        match event {
            Event::Exited { process, .. } => _ = self.targeted.remove(process),
            // An injection that was sent to the lost node will get no answer.
            Event::NodeLost(_) => {
                for plan in &mut self.plans {
                    plan.in_flight = plan.in_flight.filter(|&id| job.processes().get(id).is_some());
                }
            }
            _ => {}
        }
    }

    /// Tells each process that `transmit` starts where it must ask whether it may go on.
    pub fn add_triggers(&self, job: &Job, transmit: &mut Transmit) {
        let Transmit::Order(host, Order::Start(batch)) = transmit else { return };
        for member in &mut batch.members {
            let rank = match job.processes().get(member.id).map(Process::label) {
                Some(Label::Rank(rank)) => Some(rank),
                Some(Label::Spare(_)) => None,
                Some(Label::Child { .. }) | None => continue,
            };
            for (fault, plan) in self.plans.iter().enumerate() {
                if let When::At { point, visit } = plan.fault.when
                    && plan.fired == 0
                    && plan.applies_to(rank, *host)
                {
                    member.triggers.push(Trigger { fault, point, visit });
                }
            }
        }
    }

    /// Fires the timed faults that are due and have a victim. The others wait for one.
    pub fn fire_due(&mut self, job: &mut Job, now: Duration) {
        if job.started_at().is_none() {
            return;
        }
        self.now = job.age(now);
        // A named node need not run anything.
        for fault in 0..self.plans.len() {
            if let Some(host) =
                self.plans[fault].host.filter(|_| self.plans[fault].is_due(self.now))
            {
                self.inject_node(job, fault, host);
            }
        }
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        while let Some((fault, victim)) = self.next_victim(job.processes()) {
            let (injection, host) = (self.aim(fault, victim.id()), victim.host());
            if self.plans[fault].fault.target.is_node() {
                self.inject_node(job, fault, host);
            } else {
                by_host.entry(host).or_default().push(injection);
            }
        }
        by_host
            .into_iter()
            .for_each(|(host, injections)| job.send(host, Order::Inject(injections)));
    }

    /// When the next timed fault falls due.
    pub fn next_timeout(&self, job: &Job) -> Option<Duration> {
        let due = self.plans.iter().filter_map(|plan| plan.due).filter(|&due| due > self.now);
        job.started_at()?.checked_add(due.min()?)
    }

    /// The next fault that has hit.
    pub fn poll_fired(&mut self) -> Option<FiredFault> {
        self.fired.pop_front()
    }

    /// Each fault, in the order given, with how often it has hit.
    pub fn counts(&self) -> impl Iterator<Item = (&Fault, u64)> {
        self.plans.iter().map(|plan| (&plan.fault, plan.fired))
    }

    fn may_hit(&self, process: &Process) -> bool {
        process.is_active() && !self.targeted.contains_key(&process.id())
    }

    /// The newest holder of the plan's rank, or of the nearest rank after it that will do.
    fn victim<'a>(&self, plan: &Plan, table: &'a ProcessTable) -> Option<&'a Process> {
        let started = table.iter().rev().filter(|it| it.stage() >= Stage::Started);
        let candidates = started.filter(|process| match process.label() {
            Label::Rank(rank) => {
                self.may_hit(process) && plan.applies_to(Some(rank), process.host())
            }
            _ => false,
        });
        candidates.min_by_key(|process| process.label().rank().wrapping_sub(plan.rank))
    }

    fn next_victim<'a>(&self, table: &'a ProcessTable) -> Option<(usize, &'a Process)> {
        let plans = self.plans.iter().enumerate();
        let mut due = plans.filter(|(_, plan)| plan.host.is_none() && plan.is_due(self.now));
        due.find_map(|(fault, plan)| Some((fault, self.victim(plan, table)?)))
    }

    fn aim(&mut self, fault: usize, process: ProcId) -> Injection {
        self.plans[fault].in_flight = Some(process);
        self.targeted.insert(process, self.now);
        Injection { fault, process, action: self.plans[fault].fault.action }
    }

    /// Process `id` waits at the trigger of `fault`, for a signal or for leave to go on.
    fn handle_trigger(&mut self, job: &mut Job, fault: usize, id: ProcId) {
        let table = job.processes();
        let Some(process) = table.get(id).filter(|it| it.is_running()) else { return };
        let host = process.host();
        let plan = self.plans.get(fault).filter(|plan| plan.fired == 0 && plan.in_flight.is_none());
        let Some(plan) = plan else { return job.send(host, Order::Proceed(id)) };
        let victim = match plan.fault.target {
            Target::Rank(rank) => Some(process).filter(|it| it.label() == Label::Rank(rank)),
            Target::Node(_) => Some(process),
            // The seed chooses, and not the order in which the ranks get here.
            _ => {
                let awaited = plan.awaited.and_then(|id| table.get(id));
                awaited.filter(|it| self.may_hit(it)).or_else(|| self.victim(plan, table))
            }
        };
        let victim = victim.filter(|it| self.may_hit(it)).map(Process::id);
        self.plans[fault].awaited = victim;
        if victim != Some(id) {
            return job.send(host, Order::Proceed(id));
        }
        let injection = self.aim(fault, id);
        if self.plans[fault].fault.target.is_node() {
            self.inject_node(job, fault, host);
        } else {
            job.send(host, Order::Inject(vec![injection]));
        }
    }

    /// The daemon cannot confirm this, so the fault counts as fired when it is sent.
    fn inject_node(&mut self, job: &mut Job, fault: usize, host: HostId) {
        let plan = &mut self.plans[fault];
        if !job.hosts()[host].alive || !self.targeted_nodes.insert(host) {
            // The node is lost or hit already. Only `node=any` can find another.
            plan.in_flight = None;
            plan.due = plan.due.filter(|_| plan.host.is_none());
            return;
        }
        plan.count_hit(self.ranks, self.now);
        let (fault, at) = (plan.fault.clone(), self.now);
        let running = job.processes().on_host(host).filter(|process| process.is_running());
        for id in running.map(Process::id).collect::<Vec<_>>() {
            self.targeted.insert(id, at);
            job.handle_injection(id, fault.action, at);
        }
        job.send(host, Order::InjectNode(fault.action));
        self.fired.push_back(FiredFault { fault, host, victim: None, at });
    }
}
