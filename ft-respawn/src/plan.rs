//! Chooses a host for each lost rank, in time linear in the ranks and the hosts.

use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use ulfm_core::RangeSet;
use ulfm_core::environment::Host;
use ulfm_core::id::HostId;
use ulfm_core::process::Process;

use crate::settings::{Policy, RepairSettings, WhenExhausted};

/// The repairs so far. Every survivor of a repair makes the same change to its copy, and
/// replacements inherit a copy, so the history outlives any one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairHistory {
    /// How many repairs have replaced ranks.
    pub repairs: u64,
    /// The hosts that have lost a rank.
    pub suspects: RangeSet,
    /// The hosts that have been given a replacement, and so are not spares.
    pub used: RangeSet,
}

impl RepairHistory {
    /// Records that ranks were lost on these hosts.
    pub fn note_losses(&mut self, hosts: impl IntoIterator<Item = HostId>) {
        self.suspects.union_with(&hosts.into_iter().map(|host| host as u64).collect());
    }

    /// Records a repair that has put its replacements on these hosts.
    pub fn note_repair(&mut self, hosts: impl IntoIterator<Item = HostId>) {
        self.repairs += 1;
        self.used.union_with(&hosts.into_iter().map(|host| host as u64).collect());
    }

    /// Runs `access` on the copy that `process` keeps.
    pub(crate) fn with<T>(process: &Process, access: impl FnOnce(&mut Self) -> T) -> T {
        let history = process.extension::<Mutex<Self>>();
        access(&mut history.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Why no lost rank is replaced. A repair replaces all of them or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRoom {
    /// The policy is [`Policy::Shrink`].
    #[error("the policy is to shrink")]
    ByPolicy,
    /// This many repairs are allowed, and have been made.
    #[error("the limit of --max-repairs {0} has been reached")]
    NoRepairLeft(u64),
    /// The hosts that may take a rank have only this many free slots.
    #[error("the usable hosts have {0} free slot{s}", s = if *.0 == 1 { "" } else { "s" })]
    TooFewSlots(usize),
}

/// What a repair does about the lost ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Start a replacement for each, on these hosts.
    Replace(Vec<HostId>),
    /// Go on with the survivors only.
    Shrink(NoRoom),
    /// Give every survivor an error.
    Fail(NoRoom),
}

/// Whether the answer to [`NoRoom`] is a smaller communicator, rather than an error.
pub(crate) fn shrinks_without_room(settings: RepairSettings) -> bool {
    settings.policy == Policy::Shrink || settings.when_exhausted == WhenExhausted::Shrink
}

/// Decides a repair, from the host of each survivor and of each lost rank. The root of a running
/// repair and `ulfm plan` both call this.
///
/// Under [`Policy::SameNode`] a rank returns to its host if that lives. The ranks that must leave a
/// host go together to an unused spare, failing that together to another host, and failing that to
/// any free slots.
pub fn decide(
    settings: RepairSettings,
    history: &RepairHistory,
    hosts: &[Host],
    survivors: impl IntoIterator<Item = HostId>,
    lost: &[HostId],
) -> Decision {
    let no_room = if shrinks_without_room(settings) { Decision::Shrink } else { Decision::Fail };
    if settings.policy == Policy::Shrink {
        return no_room(NoRoom::ByPolicy);
    } else if let Some(limit) = settings.max_repairs.filter(|&limit| history.repairs >= limit) {
        return no_room(NoRoom::NoRepairLeft(limit));
    }

    let mut free: Vec<usize> = hosts.iter().map(|it| if it.alive { it.slots } else { 0 }).collect();
    let mut is_spare = vec![true; hosts.len()];
    for host in survivors {
        free[host] = free[host].saturating_sub(1);
        is_spare[host] = false;
    }
    history.used.iter().for_each(|host| is_spare[host as usize] = false);
    for host in history.suspects.iter().map(|host| host as usize).chain(lost.iter().copied()) {
        is_spare[host] = false;
        if settings.policy == Policy::SpareNode {
            free[host] = 0;
        }
    }
    let free_slots = free.iter().copied().fold(0, usize::saturating_add);
    if free_slots < lost.len() {
        return no_room(NoRoom::TooFewSlots(free_slots));
    }

    // Ranks that can stay on their host go first, so that a rank that moves never takes their slot.
    let mut allocator = Allocator { free, new_hosts: lost.to_vec() };
    let mut batches = vec![Batch::new(); hosts.len()];
    for (index, &host) in lost.iter().enumerate() {
        match allocator.free[host] {
            0 => batches[host].push(index),
            _ => allocator.assign(index, host),
        }
    }
    batches.retain(|batch| !batch.is_empty());

    let (spares, others): (Vec<HostId>, Vec<HostId>) =
        (0..hosts.len()).partition(|&host| is_spare[host]);
    let batches = allocator.assign_together(batches, &spares);
    let batches = allocator.assign_together(batches, &others);
    allocator.assign_anywhere(batches, spares.into_iter().chain(others));
    Decision::Replace(allocator.new_hosts)
}

/// The ranks that leave one host, as indices into the list of lost ranks.
type Batch = Vec<usize>;

struct Allocator {
    /// The free slots of each host.
    free: Vec<usize>,
    new_hosts: Vec<HostId>,
}

impl Allocator {
    fn assign(&mut self, index: usize, host: HostId) {
        self.free[host] -= 1;
        self.new_hosts[index] = host;
    }

    /// Gives as many batches as possible a host each, and returns the rest. The largest go first,
    /// since a host that fits a batch also fits any smaller one.
    fn assign_together(&mut self, batches: Vec<Batch>, hosts: &[HostId]) -> Vec<Batch> {
        let largest = batches.iter().map(Vec::len).max().unwrap_or(0);
        let mut by_size = vec![(Vec::new(), Vec::new()); largest + 1];
        hosts.iter().for_each(|&host| by_size[self.free[host].min(largest)].0.push(host));
        batches.into_iter().for_each(|batch| by_size[batch.len()].1.push(batch));

        let (mut large_enough, mut unassigned) = (Vec::new(), Vec::new());
        for (hosts, batches) in by_size.into_iter().rev() {
            large_enough.extend(hosts.into_iter().rev());
            for batch in batches {
                match large_enough.pop() {
                    Some(host) => batch.into_iter().for_each(|index| self.assign(index, host)),
                    None => unassigned.push(batch),
                }
            }
        }
        unassigned
    }

    fn assign_anywhere(&mut self, batches: Vec<Batch>, hosts: impl Iterator<Item = HostId>) {
        let mut hosts = hosts.peekable();
        for index in batches.into_iter().flatten() {
            while hosts.next_if(|&host| self.free[host] == 0).is_some() {}
            self.assign(index, *hosts.peek().expect("the free slots have been counted"));
        }
    }
}
