//! Counting deaths and repairs, and working out the exit status from them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use ulfm_core::environment::RepairSummary;
use ulfm_core::id::ProcId;

use super::process_table::{Process, keys};
use super::{Effect, Job};
use crate::fault::Action;
use crate::outcome::{
    Cause, Death, EXIT_FAILURE, HISTORY_LEN, Label, Outcome, Repair, signal_status,
};
use crate::protocol::{Exit, Order};
use crate::record::Reason;

/// An exit status, and the reason for it as a class and in words.
pub type Verdict = (u8, Reason, String);

#[derive(Default)]
pub struct Ledger {
    pub anyone_joined: bool,
    /// Whether a process other than an idle spare has finalized and not been dismissed.
    anyone_finished: bool,
    /// The first process that finalized and then exited with a code other than 0.
    first_code: Option<Verdict>,
    /// The first status other than 0, which counts only if nobody ever joins.
    first_failure: Option<Verdict>,
    /// The exits from before anyone joined. They are deaths only if someone does.
    undecided: Vec<Death>,
    /// The deaths that would fail the job if it ended now.
    pub unaccounted: BTreeMap<ProcId, Death>,
    deaths: History<Death>,
    repairs: History<Repair>,
    /// Repairs that are shown once their deaths have been, which waits for the exit status.
    unshown: VecDeque<(RepairSummary, Duration)>,
}

/// The latest of some events, and a count of them all.
struct History<T> {
    latest: VecDeque<T>,
    count: u64,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        Self { latest: VecDeque::new(), count: 0 }
    }
}

impl<T> History<T> {
    fn push(&mut self, event: T) {
        if self.latest.len() == HISTORY_LEN {
            self.latest.pop_front();
        }
        self.latest.push_back(event);
        self.count += 1;
    }
}

impl Job {
    pub(super) fn joined(&mut self) {
        if !std::mem::replace(&mut self.ledger.anyone_joined, true) && self.nodes.len() > 1 {
            self.broadcast(&Order::Joined);
        }
        for death in std::mem::take(&mut self.ledger.undecided) {
            self.show_death(death);
        }
    }

    /// Some survivor knows of the deaths of these. That is no help if one had finalized: the
    /// others cannot tell its death from its exit.
    pub(super) fn told(&mut self, ids: &Range<u64>) {
        self.process_table.range_mut(keys(ids)).for_each(|(_, process)| process.told = true);
        self.account(ids, |death| !death.finalized);
    }

    /// The deaths of these, past or to come, do not fail the job.
    pub(super) fn excuse(&mut self, ids: &Range<u64>) {
        self.process_table.range_mut(keys(ids)).for_each(|(_, process)| process.excused = true);
        self.account(ids, |_| true);
    }

    fn account(&mut self, ids: &Range<u64>, test: impl Fn(&Death) -> bool) {
        let unaccounted = &mut self.ledger.unaccounted;
        let settled = unaccounted.range(keys(ids)).filter(|(_, death)| test(death));
        for id in settled.map(|(&id, _)| id).collect::<Vec<_>>() {
            unaccounted.remove(&id);
        }
    }

    pub(super) fn judge_exit(&mut self, id: ProcId, process: &Process, exit: Exit) {
        let killed = process.injected == Some(Action::Kill);
        if process.dismissed && !killed {
            return;
        }
        self.ledger.anyone_finished |=
            process.finalized && !matches!(process.label, Label::Spare(_));
        let cause = match exit {
            Exit::Code(code) if process.finalized => return self.finished(process, code),
            _ if process.panicked => Cause::Panic,
            Exit::Signal(libc::SIGKILL) | Exit::Unknown if process.frozen => Cause::Frozen,
            Exit::Code(code) => Cause::Exit(code),
            Exit::Signal(signal) => Cause::Signal(signal),
            Exit::Unknown if killed => Cause::Signal(libc::SIGKILL),
            Exit::Unknown => Cause::Unknown,
        };
        let cause = process.fenced.filter(|_| !process.panicked).unwrap_or(cause);
        let killed_at = process.targeted_at.filter(|_| killed);
        let death = Death {
            process: id,
            label: process.label,
            host: self.nodes[process.host].name.clone(),
            cause,
            injected: process.injected.is_some(),
            finalized: process.finalized,
            at: killed_at.or(process.gone_at).unwrap_or(self.now),
        };
        if !(process.excused || process.told && !process.finalized) {
            self.ledger.unaccounted.insert(id, death.clone());
        }
        let streak = self.crash_loop.count(&death, process.joined);
        if let Some(length) = streak {
            let cause = format!("crash loop: {death}, {length} times in a row with no progress");
            self.stop(EXIT_FAILURE, Reason::CrashLoop, cause);
        }
        if self.ledger.anyone_joined {
            self.show_death(death);
        } else {
            self.judge_before_any_join(death);
        }
    }

    fn finished(&mut self, process: &Process, code: u8) {
        let (label, host) = (process.label, &self.nodes[process.host].name);
        self.crash_loop.clean_exit(label);
        if code != 0 {
            let cause = format!("{label} on {host} {}", Cause::Failed(code));
            let reason = self.journal.blame(None, Reason::Error);
            self.ledger.first_code.get_or_insert((code, reason, cause));
        }
    }

    fn judge_before_any_join(&mut self, death: Death) {
        let (status, cause) = match death.cause {
            Cause::Exit(code) => (code, Cause::Failed(code)),
            Cause::Signal(signal) => (signal_status(signal), death.cause),
            _ => (signal_status(libc::SIGKILL), death.cause),
        };
        if status != 0 {
            let failure = Death { cause, ..death.clone() };
            let cause = format!("the job failed: {failure}");
            self.ledger.first_failure.get_or_insert((status, Reason::Error, cause));
        }
        if matches!(death.cause, Cause::Exit(_)) {
            self.ledger.undecided.push(death);
        } else {
            self.show_death(death);
        }
    }

    fn show_death(&mut self, death: Death) {
        self.say(death.to_string());
        self.record_death(&death);
        self.ledger.deaths.push(death);
    }

    pub(super) fn repaired(&mut self, summary: RepairSummary) {
        self.ledger.unshown.push_back((summary, self.now));
        self.show_repairs();
    }

    pub(super) fn show_repairs(&mut self) {
        while let Some((summary, at)) = self.ledger.unshown.pop_front() {
            let dying = |id| {
                self.process_table.get(id).is_some_and(|it| it.gone_at.is_some() && !it.finalized)
            };
            if self.ledger.unshown.len() < HISTORY_LEN
                && summary.lost.iter().any(|(_, id)| dying(id))
            {
                return self.ledger.unshown.push_front((summary, at));
            }
            let died_at = |(_, id): &(usize, ProcId)| {
                let mut deaths = self.ledger.deaths.latest.iter().rev();
                deaths.find(|death| death.process == *id).map(|death| death.at)
            };
            let first_death = summary.lost.iter().filter_map(died_at).min();
            let since_death = first_death.map(|death| at.saturating_sub(death));
            let repair = Repair { summary, at, since_death };
            self.say(repair.to_string());
            self.record_repair(&repair);
            self.ledger.repairs.push(repair);
        }
    }

    /// Why a job that ran to its end failed, if it did.
    fn failure(&self) -> Option<Verdict> {
        let Ledger { first_code, first_failure, unaccounted, .. } = &self.ledger;
        if !self.ledger.anyone_joined {
            return first_failure.clone();
        }
        first_code.clone().or_else(|| {
            let (reason, cause) = if self.ledger.anyone_finished {
                let death = unaccounted.values().min_by_key(|death| death.at)?;
                let cause =
                    format!("the result cannot be trusted: {death}, and no survivor was told");
                (Reason::NobodyTold, cause)
            } else {
                (
                    Reason::NoRankLeft,
                    "no rank is left: every one ended without finalizing".to_owned(),
                )
            };
            Some((EXIT_FAILURE, reason, cause))
        })
    }

    /// The job's outcome, and its last messages.
    pub fn finish(mut self) -> (Outcome, VecDeque<Effect>) {
        for death in std::mem::take(&mut self.ledger.undecided) {
            if let Cause::Exit(code @ 1..) = death.cause {
                self.show_death(Death { cause: Cause::Failed(code), ..death });
            }
        }
        self.process_table.clear();
        self.show_repairs();
        let faults = self.injector.records();
        if self.started_at.is_some() {
            for record in faults.iter().filter(|record| record.fired == 0) {
                self.say(format!("warning: fault {} never fired", record.fault));
            }
        }
        self.show_sizes();
        let (status, reason, cause) = match self.stopped.take().or_else(|| self.failure()) {
            Some((status, reason, cause)) => (status, reason, Some(cause)),
            None => (0, Reason::Finished, None),
        };
        if let Some(cause) = &cause {
            self.say(cause.clone());
        }
        let Ledger { deaths, repairs, .. } = self.ledger;
        let outcome = Outcome {
            status,
            reason,
            cause,
            death_count: deaths.count,
            deaths: deaths.latest.into(),
            repair_count: repairs.count,
            repairs: repairs.latest.into(),
            faults,
            stdout: Vec::new(),
        };
        (outcome, self.effects)
    }
}
