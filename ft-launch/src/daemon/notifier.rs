//! Telling the node's processes of deaths.
//!
//! In a job on one host, the thread that sees a crash announces it itself. The daemon's main thread
//! may be busy starting processes, or wait for a core behind the kernel's clean-up of the dead one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ulfm_control::protocol::Settings;
use ulfm_core::RangeSet;
use ulfm_core::id::ProcId;
use ulfm_runtime::segment::Segment;

/// The one writer of the segment's log of deaths, for any thread to use.
#[derive(Clone)]
pub struct FailureNotifier {
    pub segment: Arc<Segment>,
    log: Arc<Mutex<DeathLog>>,
    /// With other hosts the launcher is told first. Otherwise a survivor on another host could
    /// react to a death, and its report reach the launcher ahead of the report of that death.
    /// Where a death ends the generation, only the launcher is told.
    pub tells_launcher_first: bool,
}

#[derive(Default)]
pub struct DeathLog {
    /// Everyone whose end has been announced.
    pub announced: RangeSet,
    /// The crashes among those that the main thread has yet to act on, in order.
    pub crashes: Vec<ProcId>,
}

impl FailureNotifier {
    pub fn new(segment: Arc<Segment>, settings: &Settings) -> Self {
        let tells_launcher_first = settings.hosts.len() > 1 || !settings.notifies();
        Self { segment, log: Arc::default(), tells_launcher_first }
    }

    /// No thread can announce a death while the caller holds this lock.
    pub fn lock(&self) -> MutexGuard<'_, DeathLog> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_announced_either(&self, one: ProcId, other: ProcId) -> bool {
        let announced = &self.lock().announced;
        announced.contains(one.0) || announced.contains(other.0)
    }

    /// Announces those of `dead` that have not been announced, and gives them.
    pub fn announce(&self, dead: Vec<ProcId>) -> Vec<ProcId> {
        self.announce_in(&mut self.lock(), dead)
    }

    /// Gives those that had not been announced.
    fn announce_in(&self, log: &mut DeathLog, dead: Vec<ProcId>) -> Vec<ProcId> {
        let mut new = Vec::new();
        for id in dead {
            if log.announced.insert(id.0) {
                new.push(id);
            }
        }
        if !new.is_empty() {
            self.segment.announce_deaths(&new);
        }
        new
    }

    /// Waits until the process in `slot` ends, and announces that if it is a surprise. Expected
    /// ends come many at a time, and the main thread announces them together.
    pub fn watch(&self, id: ProcId, slot: usize) {
        let (slot, dead) = (self.segment.slot(slot), vec![id]);
        slot.life.wait_for_death();
        if !self.tells_launcher_first && !slot.is_end_expected() {
            let mut log = self.lock();
            let crashed = self.announce_in(&mut log, dead);
            log.crashes.extend(crashed);
        }
    }
}
