//! A rank's side of the faults at points: counting its visits, and telling when to report one.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use ulfm_core::point::{Operation, Point};

use crate::rank_protocol::{FromRank, Trigger, Welcome};

/// How often one process has reached each point that the launcher cares about.
pub struct PointCounter {
    /// Each trigger, with how often its point has been reached.
    triggers: Vec<(Trigger, AtomicU64)>,
    /// With `--stats`, how often each point has been reached.
    visits: Option<Mutex<BTreeMap<Point, u64>>>,
}

impl PointCounter {
    /// The counter of the process that got `welcome`.
    pub fn new(welcome: &Welcome) -> Self {
        let triggers = welcome.triggers.iter().map(|&trigger| (trigger, AtomicU64::new(0)));
        Self { triggers: triggers.collect(), visits: welcome.stats.then(Mutex::default) }
    }

    /// Whether [`reached`](Self::reached) needs calling at all.
    pub fn is_needed(&self) -> bool {
        !self.triggers.is_empty() || self.visits.is_some()
    }

    /// Counts a visit. `send` must send its message, and `ask` must also wait for the answer.
    pub fn reached(&self, point: Point, send: impl FnOnce(FromRank), ask: impl Fn(FromRank)) {
        if let Some(visits) = &self.visits {
            let mut visits = visits.lock().unwrap_or_else(PoisonError::into_inner);
            *visits.entry(point).or_default() += 1;
            if point == Point::Operation(Operation::Finalize) && visits[&point] == 1 {
                send(FromRank::Visits(visits.clone()));
            }
        }
        for (trigger, visits) in self.triggers.iter().filter(|(it, _)| it.point == point) {
            if visits.fetch_add(1, Relaxed) + 1 == trigger.visit {
                ask(FromRank::Reached(trigger.fault));
            }
        }
    }
}
