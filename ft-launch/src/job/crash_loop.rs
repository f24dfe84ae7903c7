//! Noticing that replacing a rank does not help.

use std::collections::HashMap;

use crate::outcome::{Cause, Death, Label};

/// How many equal crashes of one rank in a row stop the job.
const CRASH_LIMIT: u32 = 5;

/// The same for SIGKILL and freezes, which are what people send to test a job.
const KILL_LIMIT: u32 = 25;

/// A rank, and whether it is among children. A child takes the place of the last spawn's.
type Place = (usize, bool);

fn place(label: Label) -> Place {
    match label {
        Label::Rank(rank) | Label::Spare(rank) => (rank, false),
        Label::Child { rank, .. } => (rank, true),
    }
}

#[derive(Default)]
pub struct CrashLoop {
    /// How each rank last died, and how often in a row.
    streaks: HashMap<Place, (Cause, u32)>,
    /// Whether the job would say so if it made progress.
    pub reports_progress: bool,
}

impl CrashLoop {
    pub fn progress(&mut self) {
        self.streaks.clear();
    }

    pub fn clean_exit(&mut self, label: Label) {
        self.streaks.remove(&place(label));
    }

    /// Counts a death, and gives the length of its streak if that must stop the job.
    pub fn count(&mut self, death: &Death, had_joined: bool) -> Option<u32> {
        let from_outside =
            matches!(death.cause, Cause::Signal(libc::SIGKILL) | Cause::Frozen | Cause::CutOff);
        let is_blameless = death.injected || death.cause == Cause::NodeLost;
        if is_blameless || (from_outside && had_joined && !self.reports_progress) {
            return None;
        }
        let (cause, length) = self.streaks.entry(place(death.label)).or_insert((death.cause, 0));
        *length = if *cause == death.cause { *length + 1 } else { 1 };
        *cause = death.cause;
        (*length >= if from_outside { KILL_LIMIT } else { CRASH_LIMIT }).then_some(*length)
    }
}
