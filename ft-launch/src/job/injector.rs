//! Deciding when each fault fires, and at whom.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use ulfm_control::rank_protocol::Trigger;
use ulfm_core::id::{HostId, ProcId};

use super::process_table::ProcessTable;
use crate::fault::{Fault, Target, When};
use crate::outcome::{FaultRecord, Label};
use crate::protocol::Inject;
use crate::spec::JobSpec;

/// The job's faults. Its times count from the ranks' start.
pub struct Injector {
    plans: Vec<Plan>,
    ranks: usize,
}

struct Plan {
    fault: Fault,
    fired: u64,
    /// Whom a strike is on its way to, so that it is not known whether it hit.
    in_flight: Option<ProcId>,
    /// The host that the fault names.
    host: Option<HostId>,
    /// When a timed fault next fires.
    due: Option<Duration>,
    /// The rank to strike. For `rank=any` the next live one will do.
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
            Target::AnyRank | Target::AnyNode => true,
        }
    }

    fn is_due(&self, now: Duration) -> bool {
        self.in_flight.is_none() && self.due.is_some_and(|due| due <= now)
    }

    /// The newest holder of the rank, or of the nearest after it that will do.
    fn victim(&self, process_table: &ProcessTable) -> Option<ProcId> {
        let exposed = process_table.iter().rev().filter(|(_, it)| it.started && it.is_exposed());
        let candidates = exposed.filter_map(|(&id, process)| match process.label {
            Label::Rank(rank) if self.applies_to(Some(rank), process.host) => Some((id, rank)),
            _ => None,
        });
        candidates.min_by_key(|(_, rank)| rank.wrapping_sub(self.rank)).map(|(id, _)| id)
    }

    fn aim(
        &mut self,
        fault: usize,
        process: ProcId,
        now: Duration,
        process_table: &mut ProcessTable,
    ) -> Inject {
        self.in_flight = Some(process);
        process_table.entry(process).and_modify(|process| process.targeted_at = Some(now));
        Inject { fault, process, action: self.fault.action }
    }
}

impl Injector {
    pub fn new(spec: &JobSpec) -> Self {
        let JobSpec { ref faults, ranks, seed, .. } = *spec;
        let mut seeds = StdRng::seed_from_u64(seed);
        let plan = |fault: &Fault| {
            let due = match fault.when {
                When::After(time) | When::Every(time) => Some(time),
                When::At { .. } => None,
            };
            let random = StdRng::from_rng(&mut seeds);
            let (host, fault) = (spec.host_of(&fault.target), fault.clone());
            let mut plan = Plan {
                fault,
                fired: 0,
                in_flight: None,
                host,
                due,
                rank: 0,
                awaited: None,
                random,
            };
            plan.choose_rank(ranks);
            plan
        };
        Self { plans: faults.iter().map(plan).collect(), ranks }
    }

    /// Where a new process must ask whether it may go on.
    pub fn triggers(&self, label: Label, host: HostId) -> Vec<Trigger> {
        let rank = match label {
            Label::Rank(rank) => Some(rank),
            Label::Spare(_) => None,
            Label::Child { .. } => return Vec::new(),
        };
        let trigger = |(fault, plan): (usize, &Plan)| match plan.fault.when {
            When::At { point, visit } if plan.fired == 0 && plan.applies_to(rank, host) => {
                Some(Trigger { fault, point, visit })
            }
            _ => None,
        };
        self.plans.iter().enumerate().filter_map(trigger).collect()
    }

    /// The strike, if any, for a process that is at the trigger of `fault`.
    pub fn reached(
        &mut self,
        fault: usize,
        process: ProcId,
        now: Duration,
        process_table: &mut ProcessTable,
    ) -> Option<Inject> {
        let plan =
            self.plans.get_mut(fault).filter(|plan| plan.fired == 0 && plan.in_flight.is_none())?;
        let exposed =
            |id: &ProcId| process_table.get(id).is_some_and(|process| process.is_exposed());
        plan.awaited = match plan.fault.target {
            Target::Rank(rank) => Some(process)
                .filter(exposed)
                .filter(|id| process_table[id].label == Label::Rank(rank)),
            Target::Node(_) => Some(process).filter(exposed),
            Target::AnyRank | Target::AnyNode => {
                plan.awaited.filter(exposed).or_else(|| plan.victim(process_table))
            }
        };
        (plan.awaited == Some(process)).then(|| plan.aim(fault, process, now, process_table))
    }

    /// A timed fault that is due and has someone to strike. The others wait for someone.
    pub fn next_strike(
        &mut self,
        now: Duration,
        process_table: &mut ProcessTable,
    ) -> Option<Inject> {
        let plans = self.plans.iter_mut().enumerate();
        plans.filter(|(_, plan)| plan.host.is_none() && plan.is_due(now)).find_map(
            |(fault, plan)| Some(plan.aim(fault, plan.victim(process_table)?, now, process_table)),
        )
    }

    /// The timed faults that are due and name a host, which need not run anything.
    pub fn due_nodes(&self, now: Duration) -> Vec<(usize, HostId)> {
        let due = self.plans.iter().enumerate().filter(|(_, plan)| plan.is_due(now));
        due.filter_map(|(fault, plan)| Some((fault, plan.host?))).collect()
    }

    pub fn fault(&self, fault: usize) -> &Fault {
        &self.plans[fault].fault
    }

    /// When the next fault falls due after `now`.
    pub fn next_due(&self, now: Duration) -> Option<Duration> {
        self.plans.iter().filter_map(|plan| plan.due).filter(|&due| due > now).min()
    }

    /// A strike has hit. Gives its fault.
    pub fn struck(&mut self, fault: usize, now: Duration) -> Fault {
        let plan = &mut self.plans[fault];
        plan.in_flight = None;
        plan.fired += 1;
        plan.choose_rank(self.ranks);
        plan.due = match plan.fault.when {
            // The next multiple of the period, so that missed ones do not come in a burst.
            When::Every(period) => {
                let overshoot = now.as_nanos() % period.as_nanos();
                now.checked_add(period - Duration::from_nanos(overshoot as u64))
            }
            _ => None,
        };
        plan.fault.clone()
    }

    /// A strike came too late, so its fault is still to fire.
    pub fn missed(&mut self, strike: Inject) {
        self.plans[strike.fault].in_flight = None;
    }

    /// The node of this fault is already lost or struck. Only `node=any` can find another.
    pub fn cancel(&mut self, fault: usize) {
        let plan = &mut self.plans[fault];
        plan.in_flight = None;
        plan.due.take_if(|_| plan.host.is_some());
    }

    /// Strikes that were sent to a lost host will get no answer.
    pub fn forget_host(&mut self, host: HostId, process_table: &ProcessTable) {
        for plan in &mut self.plans {
            plan.in_flight.take_if(|id| process_table.get(id).is_none_or(|it| it.host == host));
        }
    }

    pub fn records(&self) -> Vec<FaultRecord> {
        let record = |plan: &Plan| FaultRecord { fault: plan.fault.clone(), fired: plan.fired };
        self.plans.iter().map(record).collect()
    }
}
