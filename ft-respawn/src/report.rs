//! What a repair did, and how long it took.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ulfm_core::comm::CommExt;
use ulfm_core::environment::{Host, RepairSummary};
use ulfm_core::group::GroupExt;
use ulfm_core::id::{HostId, ProcId};
use ulfm_core::point::{Phase, Point};
use ulfm_core::process::Process;
use ulfm_core::{Comm, RangeSet};

/// What a [`repair`](crate::repair) did. It displays as one line.
#[derive(Clone, Debug)]
pub struct Report {
    moves: Vec<Move>,
    hosts: Arc<[Host]>,
    attempts: u32,
    times: PhaseTimes,
}

#[derive(Clone, Copy, Debug)]
struct Move {
    rank: usize,
    lost: ProcId,
    from: HostId,
    to: Option<HostId>,
}

type PhaseTimes = [Duration; Phase::ALL.len()];

impl Report {
    pub(crate) fn new(
        broken: &Comm,
        repaired: &Comm,
        lost: &RangeSet,
        attempts: u32,
        times: PhaseTimes,
    ) -> Self {
        let environment = broken.process().environment();
        let is_whole = repaired.size() == broken.size();
        let moves = lost.iter().map(|rank| rank as usize).map(|rank| {
            let lost = broken.group().member(rank);
            let to = is_whole.then(|| environment.host_of(repaired.group().member(rank)));
            Move { rank, lost, from: environment.host_of(lost), to }
        });
        Self { moves: moves.collect(), hosts: environment.hosts(), attempts, times }
    }

    /// Whether the lost ranks were left out instead of replaced, as `--policy shrink` and
    /// `--when-exhausted shrink` ask. The survivors are then numbered anew, in their old order.
    pub fn shrank(&self) -> bool {
        self.moves.first().is_some_and(|moved| moved.to.is_none())
    }

    /// The ranks of the broken communicator that were lost, ascending. Empty if it was only revoked.
    pub fn lost_ranks(&self) -> Vec<usize> {
        self.moves.iter().map(|moved| moved.rank).collect()
    }

    /// The hosts that were lost with their ranks.
    pub fn lost_hosts(&self) -> Vec<&str> {
        let lost: RangeSet = self.moves.iter().map(|moved| moved.from as u64).collect();
        let hosts = lost.iter().map(|host| &self.hosts[host as usize]);
        hosts.filter(|host| !host.alive).map(|host| &*host.name).collect()
    }

    /// The host that the replacement of `rank` runs on, if `rank` was lost and replaced.
    pub fn new_host(&self, rank: usize) -> Option<&str> {
        let at = self.moves.binary_search_by_key(&rank, |moved| moved.rank).ok()?;
        Some(&self.hosts[self.moves[at].to?].name)
    }

    /// How many attempts it took: 1, unless more went wrong during the repair.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The time that this rank spent in `phase`, over all attempts.
    pub fn time_in(&self, phase: Phase) -> Duration {
        self.times[phase as usize]
    }

    /// The time that the whole call took at this rank.
    pub fn total_time(&self) -> Duration {
        self.times.iter().sum()
    }

    pub(crate) fn summary(&self) -> RepairSummary {
        RepairSummary {
            lost: self.moves.iter().map(|moved| (moved.rank, moved.lost)).collect(),
            shrank: self.shrank(),
            attempts: self.attempts,
            phases: Phase::ALL.iter().copied().zip(self.times).collect(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.shrank() { "shrank by" } else { "replaced" };
        write!(f, "{verb} ranks {:?} in {:.1?}", self.lost_ranks(), self.total_time())?;
        if self.attempts > 1 {
            write!(f, " and {} attempts", self.attempts)?;
        }
        Ok(())
    }
}

/// Times a repair's phases, and reports each to the launcher and the fault injector.
pub(crate) struct PhaseTimer<'a> {
    process: &'a Process,
    current: Option<(Phase, Duration)>,
    times: PhaseTimes,
    is_enabled: bool,
}

impl<'a> PhaseTimer<'a> {
    pub fn new(process: &'a Process) -> Self {
        Self { process, current: None, times: PhaseTimes::default(), is_enabled: true }
    }

    /// A timer that does nothing, for steps that the user does not see as a repair. A fault that
    /// is aimed at a phase is not injected there.
    pub fn disabled(process: &'a Process) -> Self {
        Self { is_enabled: false, ..Self::new(process) }
    }

    pub fn enter(&mut self, phase: Phase) {
        if !self.is_enabled {
            return;
        }
        tracing::debug!(%phase, "repair");
        self.current = Some((phase, self.lap()));
        self.process.environment().note_phase(Some(phase));
        self.process.reached(Point::Repair(phase));
    }

    pub fn stop(mut self) -> PhaseTimes {
        self.lap();
        self.times
    }

    fn lap(&mut self) -> Duration {
        let now = self.process.environment().now();
        if let Some((phase, since)) = self.current {
            self.times[phase as usize] += now.saturating_sub(since);
        }
        now
    }
}

impl Drop for PhaseTimer<'_> {
    fn drop(&mut self) {
        if self.current.is_some() {
            self.process.environment().note_phase(None);
        }
    }
}
