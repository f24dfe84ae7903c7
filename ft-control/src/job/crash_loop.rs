//! Noticing that replacing a rank does not help.

use std::collections::HashMap;

use crate::event::{Cause, Death, Label};
use crate::status::SIGKILL;

/// How many equal crashes of one rank in a row stop the job.
const CRASH_LIMIT: u32 = 5;

/// The same for SIGKILL and freezes, which are what people send to test a job.
const KILL_LIMIT: u32 = 25;

/// A rank's number, and whether it is a rank among the children of an application's spawn. The
/// children of successive spawns share their keys, so that respawning by hand is counted too.
type RankKey = (usize, bool);

fn rank_key(label: Label) -> RankKey {
    (label.rank(), matches!(label, Label::Child { .. }))
}

/// Counts each rank's deaths since the job last made progress.
#[derive(Default)]
pub struct CrashLoop {
    /// How each rank last died, and how often in a row. One entry for each rank at most.
    streaks: HashMap<RankKey, (Cause, u32)>,
    /// Whether the program reports its progress, so that a lack of reports means something.
    reports_progress: bool,
}

impl CrashLoop {
    pub fn expect_progress(&mut self) {
        self.reports_progress = true;
    }

    pub fn note_progress(&mut self) {
        self.streaks.clear();
    }

    pub fn note_clean_exit(&mut self, label: Label) {
        self.streaks.remove(&rank_key(label));
    }

    /// Counts a death, and gives the length of its streak if that must stop the job.
    pub fn count(&mut self, death: &Death, had_joined: bool) -> Option<u32> {
        let from_outside =
            matches!(death.cause, Cause::Signal(SIGKILL) | Cause::Frozen | Cause::CutOff);
        let is_blameless = death.injected || death.cause == Cause::NodeLost;
        if is_blameless || (from_outside && had_joined && !self.reports_progress) {
            return None;
        }
        let (cause, length) =
            self.streaks.entry(rank_key(death.who.label)).or_insert((death.cause, 0));
        *length = if *cause == death.cause { *length + 1 } else { 1 };
        *cause = death.cause;
        (*length >= if from_outside { KILL_LIMIT } else { CRASH_LIMIT }).then_some(*length)
    }
}
