//! What each restart of a job cost, worked out from its record.

use std::collections::{BTreeMap, HashMap};

use ulfm_launch::name_ranks;
use ulfm_launch::record::{Entry, Process, Record, Restart};

use crate::records::injection_times;
use crate::text::{count, duration};

/// A restart, from its failure until the job ran again. Times are seconds since the ranks' start.
pub struct Downtime<'a> {
    pub restart: &'a Entry<Restart>,
    /// The processes whose deaths ended the generation before.
    pub lost: Vec<&'a Process>,
    /// The ranks that it started, in order.
    pub ranks: Vec<&'a Process>,
    /// Whether it started fewer ranks than the generation before had.
    pub shrank: bool,
    /// When the fault fired or, if none did, when the first death was found.
    pub failed_at: f64,
    /// When the first death was found.
    pub found_at: f64,
    /// When the last rank had joined or, for a plain command, started. `None` if some never did.
    pub ready_at: Option<f64>,
}

impl<'a> Downtime<'a> {
    pub fn all_in(record: &'a Record) -> Vec<Self> {
        let injected_at = injection_times(record);
        let mut generations = HashMap::<_, Vec<_>>::new();
        record
            .processes
            .values()
            .for_each(|it| generations.entry(it.generation).or_default().push(it));
        let joins =
            record.job.mpi.is_some() || record.processes.values().any(|it| it.joined_at.is_some());
        let mut size = record.job.size;
        let downtime = |restart: &'a Entry<Restart>| {
            // A generation's own ranks are numbered before any process that they spawn.
            let mut ranks = generations.remove(&restart.count).unwrap_or_default();
            ranks.truncate(restart.size);
            let ready_at = (ranks.iter())
                .map(|it| if joins { it.joined_at } else { Some(it.start.at) })
                .try_fold(restart.at, |latest, at| Some(latest.max(at?)))
                .filter(|_| ranks.len() == restart.size);
            let found_at = (restart.at - restart.seconds).max(0.0);
            let injections = restart.lost.iter().filter_map(|id| injected_at.get(id).copied());
            Self {
                restart,
                lost: restart.lost.iter().filter_map(|id| record.processes.get(id)).collect(),
                ranks,
                shrank: restart.size < std::mem::replace(&mut size, restart.size),
                failed_at: injections.fold(found_at, f64::min),
                found_at,
                ready_at,
            }
        };
        record.restarts.iter().map(downtime).collect()
    }

    /// How long it took, in words.
    pub fn length(&self) -> String {
        self.ready_at.map_or("incomplete".into(), |at| duration(at - self.failed_at))
    }

    /// Such as `ranks 4-7 moved from n2 to n4`.
    pub fn losses(&self) -> String {
        let change = |process: &&Process| {
            let (rank, from) = (process.start.rank, &process.start.host);
            // A job that shrinks numbers its ranks anew, so a lost one has no successor.
            let new = self.ranks.get(rank).filter(|new| new.start.rank == rank && !self.shrank);
            match new.map(|new| &new.start.host).filter(|_| process.start.spawn.is_none()) {
                Some(to) if to != from => (rank, format!("moved from {from} to {to}")),
                _ => (rank, format!("on {from}")),
            }
        };
        let losses = match self.lost.is_empty() {
            true => "ranks that had yet to start".into(),
            false => name_changes(self.lost.iter().map(change)),
        };
        match self.shrank {
            true => format!("{losses}; the job shrank to {}", count(self.restart.size, "rank")),
            false => losses,
        }
    }
}

/// Puts into words what became of each rank, naming together those that fared alike.
pub fn name_changes(changes: impl Iterator<Item = (usize, String)>) -> String {
    let mut ranks_by_change = BTreeMap::<_, Vec<_>>::new();
    changes.for_each(|(rank, change)| ranks_by_change.entry(change).or_default().push(rank));
    let describe = |(change, ranks)| format!("{} {change}", name_ranks(ranks));
    let changes: Vec<_> = ranks_by_change.into_iter().map(describe).collect();
    if changes.is_empty() { "no rank".into() } else { changes.join("; ") }
}
