//! Telling the node's processes of deaths.
//!
//! In a job on one host, the thread that sees a crash announces it itself. The daemon's main thread
//! may be busy starting processes, or wait for a core behind the kernel's clean-up of the dead one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ulfm_core::RangeSet;
use ulfm_core::id::ProcId;
use ulfm_runtime::segment::Segment;

/// The one writer of the segment's log of deaths, for any thread to use.
#[derive(Clone)]
pub struct FailureNotifier {
    pub segment: Arc<Segment>,
    news: Arc<Mutex<DeathLog>>,
    /// With other hosts the launcher is told first. Otherwise the news could spread among the
    /// ranks, and their answer reach the launcher through another daemon before it has heard.
    pub waits_for_launcher: bool,
}

#[derive(Default)]
pub struct DeathLog {
    /// Everyone whose end has been announced.
    pub announced: RangeSet,
    /// The crashes among those that the main thread has yet to act on, in order.
    pub crashes: Vec<ProcId>,
}

impl FailureNotifier {
    pub fn new(segment: Arc<Segment>, hosts: usize) -> Self {
        Self { segment, news: Arc::default(), waits_for_launcher: hosts > 1 }
    }

    /// Nothing is announced while this is held.
    pub fn news(&self) -> MutexGuard<'_, DeathLog> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_announced_either(&self, one: ProcId, other: ProcId) -> bool {
        let announced = &self.news().announced;
        announced.contains(one.0) || announced.contains(other.0)
    }

    /// Announces those of `dead` that have not been announced.
    pub fn announce(&self, dead: Vec<ProcId>) {
        self.announce_in(&mut self.news(), dead);
    }

    /// Gives those that were news.
    fn announce_in(&self, news: &mut DeathLog, mut dead: Vec<ProcId>) -> Vec<ProcId> {
        dead.retain(|id| news.announced.insert(id.0));
        if !dead.is_empty() {
            self.segment.announce_deaths(&dead);
        }
        dead
    }

    /// Waits until the process in `slot` ends, and announces that if it is a surprise. Expected
    /// ends come many at a time, and the main thread announces them together.
    pub fn watch(&self, id: ProcId, slot: usize) {
        let (slot, dead) = (self.segment.slot(slot), vec![id]);
        slot.life.wait_for_death();
        if !self.waits_for_launcher && !slot.is_end_expected() {
            let mut news = self.news();
            let crashed = self.announce_in(&mut news, dead);
            news.crashes.extend(crashed);
        }
    }
}
