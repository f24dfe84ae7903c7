//! Decides when faults strike.
//!
//! A random fault waits in ambush for a kind of moment. When it strikes it is written down by
//! name, so that the list of named faults replays the run, and can be cut down.

use ulfm_core::point::Phase;

use crate::cluster::{Cluster, Event, Id, Role, Setup};
use crate::fault::{Fault, Target, When};
use crate::paths::{Exchange, Says};
use crate::random::{Random, Stream};

/// Up to this many kills always vary in the moments that they wait for.
const PATIENT_KILLS: usize = 4;

/// About how many moments a repair takes for each process.
const REPAIR_MOMENTS: u64 = 40;

/// How many random faults a run may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Chaos {
    pub kills: usize,
    pub node_kills: usize,
    /// One spawn in so many fails.
    pub spawn_failure: u64,
    /// About how many moments the run would have with no fault.
    pub horizon: u64,
    /// Whether it is known to be no use waiting for a replacement.
    pub never_spawns: bool,
}

/// The moments that an ambush waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TargetClass {
    Anyone,
    /// A process that is passing on an agreement's decision.
    Decider,
    Repairer(Phase),
    Replacement,
    /// Some other process, a little later, whatever it is doing then.
    Bystander,
    Node,
}

struct PendingFault {
    from: u64,
    prey: TargetClass,
}

pub(crate) struct Injector {
    /// Every fault so far, with whether it has fired.
    pub faults: Vec<(Fault, bool)>,
    /// How many frames and points there have been.
    pub moments: u64,
    /// How many of `faults` the run began with.
    named: usize,
    /// The unfired faults that wait for a frame or a point.
    armed: Vec<usize>,
    /// By ascending start.
    ambushes: Vec<PendingFault>,
    chaos: Chaos,
    random: Random,
}

impl Injector {
    pub fn new(&Setup { seed, chaos, ref faults, .. }: &Setup) -> Self {
        use TargetClass::*;
        let mut random = Random::new(seed, Stream::Faults);
        // Many kills that each wait for a special moment would outlast the run.
        let hasty = chaos.kills > PATIENT_KILLS && random.one_in(2);
        let mut prey: Vec<TargetClass> = (0..chaos.kills)
            .map(|nth| match nth {
                _ if hasty => Anyone,
                _ if nth == 0 || chaos.never_spawns => {
                    random.pick(&[Anyone, Anyone, Decider, Bystander])
                }
                _ => {
                    let repairer = Repairer(random.pick(Phase::ALL));
                    random.pick(&[Anyone, Decider, Bystander, repairer, repairer, Replacement])
                }
            })
            .collect();
        for _ in 0..chaos.node_kills {
            prey.insert(random.index(prey.len() + 1), Node);
        }
        // Deaths in quick succession are the hard case, so most gaps are short.
        let longest_gap = 2 * chaos.horizon / prey.len().max(2) as u64;
        let mut from = random.below(chaos.horizon);
        let ambushes = prey.into_iter().map(|prey| {
            let ambush = PendingFault { from, prey };
            from += random.scaled(longest_gap);
            ambush
        });
        let ambushes = ambushes.collect();
        Self {
            faults: Vec::new(),
            moments: 0,
            named: faults.len(),
            armed: Vec::new(),
            ambushes,
            chaos,
            random,
        }
    }

    /// The faults that the run began with.
    pub fn named(&self) -> &[(Fault, bool)] {
        &self.faults[..self.named]
    }

    /// How many spawns it has made fail.
    pub fn failed_spawns(&self) -> usize {
        self.faults.iter().filter(|fault| matches!(fault, (Fault::FailSpawn(_), true))).count()
    }

    /// Whether the spawn with this number, from 1, fails.
    pub fn fails_spawn(&mut self, count: u64) -> bool {
        let fault = Fault::FailSpawn(count);
        match self.faults.iter_mut().find(|(named, _)| *named == fault) {
            Some((_, fired)) => *fired = true,
            None if self.random.one_in(self.chaos.spawn_failure) => self.faults.push((fault, true)),
            None => return false,
        }
        true
    }
}

impl Cluster {
    pub(crate) fn add_fault(&mut self, fault: Fault) {
        let index = self.injector.faults.len();
        match fault {
            Fault::Kill(_, When::Time(time)) => {
                self.queue.push_first(time, index, Event::Fault(index))
            }
            Fault::Kill(..) => self.injector.armed.push(index),
            Fault::FailSpawn(_) => {}
        }
        self.injector.faults.push((fault, false));
    }

    /// Gives faults their chance as process `id` enters a point, or is about to send `frame`.
    pub(crate) fn maybe_inject(&mut self, id: Id, now: When, frame: &[u8]) {
        self.injector.moments += 1;
        let Injector { faults, armed, .. } = &self.injector;
        let due = armed.iter().position(|&index| {
            matches!(&faults[index].0, Fault::Kill(target, when) if *when == now && self.is(id, target))
        });
        if let Some(at) = due {
            let index = self.injector.armed.remove(at);
            self.fire(index, Some(id));
        } else if let Some(at) = self.ready_ambush(id, frame) {
            self.spring(at, id, now);
        }
    }

    /// Fires a fault, which `culprit` set off unless the clock did.
    pub(crate) fn fire(&mut self, index: usize, culprit: Option<Id>) {
        let Fault::Kill(target, _) = self.injector.faults[index].0.clone() else { return };
        self.injector.faults[index].1 = match (&target, culprit) {
            (Target::Node(name), _) => self.crash_host(name),
            (_, Some(id)) => self.crash(id),
            (&Target::Process(id), None) => id < self.processes.len() && self.crash(id),
            (_, None) => {
                let holders: Vec<Id> = self.living().filter(|&id| self.is(id, &target)).collect();
                let chosen = self.launcher.random.fork(self.now).index(holders.len());
                holders.get(chosen).is_some_and(|&id| self.crash(id))
            }
        };
    }

    fn is(&self, id: Id, target: &Target) -> bool {
        let process = &self.processes[id];
        match target {
            Target::Rank(rank) => process.role != Role::Child && process.rank == *rank,
            Target::AnyRank => matches!(process.role, Role::Original | Role::Replacement),
            Target::Process(named) => id == *named,
            Target::Node(name) => *self.launcher.hosts()[process.host].name == **name,
        }
    }

    fn ready_ambush(&self, id: Id, frame: &[u8]) -> Option<usize> {
        let Injector { ambushes, moments, chaos, .. } = &self.injector;
        let process = &self.processes[id];
        ambushes.iter().take_while(|ambush| ambush.from < *moments).position(|ambush| {
            let suits = match ambush.prey {
                TargetClass::Anyone | TargetClass::Bystander | TargetClass::Node => true,
                TargetClass::Decider => {
                    Exchange::of(frame).is_some_and(|it| it.says == Says::Decide)
                }
                TargetClass::Repairer(phase) => process.repair_phase() == Some(phase),
                TargetClass::Replacement => process.role == Role::Replacement,
            };
            // The program may have no such moment.
            let priority = match ambush.prey {
                TargetClass::Repairer(_) | TargetClass::Replacement => {
                    REPAIR_MOMENTS * self.processes.len() as u64
                }
                _ => 0,
            };
            suits || *moments > ambush.from + chaos.horizon / 4 + priority
        })
    }

    fn spring(&mut self, at: usize, id: Id, now: When) {
        let prey = self.injector.ambushes.remove(at).prey;
        let living: Vec<Id> = self.living().collect();
        let random = &mut self.injector.random;
        // A moment's prey is often a few frames further on than the first that suits.
        if !matches!(prey, TargetClass::Anyone | TargetClass::Bystander | TargetClass::Node)
            && !random.one_in(3)
        {
            let from = self.injector.moments + random.scaled(4 * living.len() as u64);
            let at = self.injector.ambushes.partition_point(|ambush| ambush.from <= from);
            return self.injector.ambushes.insert(at, PendingFault { from, prey });
        }
        let soon = When::Time(self.now + 1 + self.timing.frame.draw(random));
        let (target, when) = match prey {
            TargetClass::Bystander => (Target::Process(random.pick(&living)), soon),
            TargetClass::Node => {
                let hosts = self.launcher.hosts();
                (Target::Node(hosts[random.index(hosts.len())].name.to_string()), soon)
            }
            _ => (Target::Process(id), now),
        };
        if living.iter().any(|&other| self.outlives(other, &target)) {
            let index = self.injector.faults.len();
            if when == now {
                self.injector.faults.push((Fault::Kill(target, when), false));
                self.fire(index, Some(id));
            } else {
                self.add_fault(Fault::Kill(target, when));
            }
        }
    }

    /// Whether `id` is a working rank that neither `target` nor a fault under way will strike.
    fn outlives(&self, id: Id, target: &Target) -> bool {
        let pending = self.injector.faults.iter().filter_map(|fault| match fault {
            (Fault::Kill(target, When::Time(_)), false) => Some(target),
            _ => None,
        });
        let process = &self.processes[id];
        (process.role == Role::Original || (process.role == Role::Replacement && process.joined))
            && !pending.chain([target]).any(|target| self.is(id, target))
    }
}
