//! Keeps ranks that outnumber the cores spread evenly over them.
//!
//! Ranks wait for each other, so the fullest core sets the pace: three on one core and one on the
//! other run at two thirds of the speed. A rank that yields looks busy to Linux, which takes tenths
//! of a second to mend that, and every start and repair is likely to bring it about.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::segment::{CurrentCpu, Segment};

const BETWEEN_LOOKS: Duration = Duration::from_millis(1);
/// Linux may move the rank back, knowing of other programs. This bounds the cost of moving to and fro.
const BETWEEN_MOVES: Duration = Duration::from_millis(50);
/// With more ranks to a core than this, one more makes little difference.
const MAX_RANKS_PER_CORE: usize = 16;

pub(crate) struct Spreader {
    segment: &'static Segment,
    current_cpu: &'static CurrentCpu,
    /// The cores that this process was allowed at its start.
    cores: Vec<usize>,
    next_look: Mutex<Instant>,
}

/// Publishes the rank's core again when it is dropped, since the rank may go on to compute.
pub(crate) struct Asleep<'a>(&'a Spreader);

impl Drop for Asleep<'_> {
    fn drop(&mut self) {
        self.0.set_cpu(sched_getcpu());
        // Others may be waking too, and not have published their cores yet.
        let mut next_look = self.0.next_look();
        *next_look = next_look.max(Instant::now() + BETWEEN_LOOKS);
    }
}

impl Spreader {
    pub fn new(segment: &'static Segment, slot: usize) -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        Self {
            segment,
            current_cpu: &segment.current_cpus()[slot],
            cores,
            next_look: Instant::now().into(),
        }
    }

    /// Call as a wait begins to yield. It moves this thread if another core has two ranks fewer.
    pub fn even_out(&self, now: Instant) {
        let ranks = self.cores.len() + 1..=self.cores.len() * MAX_RANKS_PER_CORE;
        if self.cores.len() < 2 || !ranks.contains(&self.segment.running()) {
            return;
        }
        let here = sched_getcpu();
        self.set_cpu(here);
        let mut next_look = self.next_look();
        if now < *next_look {
            return;
        }
        *next_look = now + BETWEEN_LOOKS;
        if let Some(core) = emptier_core(self.segment.current_cpus(), &self.cores, here) {
            *next_look = now + BETWEEN_MOVES;
            if let Err(cause) = self.move_to(core) {
                tracing::debug!(%cause, core, "cannot move to an emptier core");
            }
        }
    }

    /// Counts this rank on no core for the length of a sleep.
    pub fn clear_cpu(&self) -> Option<Asleep<'_>> {
        if self.current_cpu.load(Relaxed) == 0 {
            return None;
        }
        self.current_cpu.store(0, Relaxed);
        Some(Asleep(self))
    }

    fn next_look(&self) -> MutexGuard<'_, Instant> {
        self.next_look.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The ranks' entries share cache lines, so only a change is written.
    fn set_cpu(&self, core: usize) {
        let current_cpu = u16::try_from(core + 1).unwrap_or(0);
        if self.current_cpu.load(Relaxed) != current_cpu {
            self.current_cpu.store(current_cpu, Relaxed);
        }
    }

    /// Leaves the thread's affinity as it was, and keeps within it.
    fn move_to(&self, core: usize) -> rustix::io::Result<()> {
        let (allowed, mut only) = (sched_getaffinity(None)?, CpuSet::new());
        if !allowed.is_set(core) {
            return Ok(());
        }
        only.set(core);
        // Published first, so that the next rank on the old core does not move too.
        self.set_cpu(core);
        sched_setaffinity(None, &only)?;
        sched_setaffinity(None, &allowed)
            .inspect_err(|cause| tracing::warn!(%cause, core, "this rank stays bound to one core"))
    }
}

/// The one of `cores` with the fewest ranks, if a move from `here` would make things more even.
fn emptier_core(cpus: &[CurrentCpu], cores: &[usize], here: usize) -> Option<usize> {
    let mut ranks = [0u16; CpuSet::MAX_CPU + 1];
    for current_cpu in cpus {
        if let Some(count) = ranks.get_mut(usize::from(current_cpu.load(Relaxed))) {
            *count += 1;
        }
    }
    let emptiest = cores.iter().copied().min_by_key(|core| ranks[core + 1])?;
    (*ranks.get(here + 1)? >= ranks[emptiest + 1] + 2).then_some(emptiest)
}

#[cfg(test)]
mod tests {
    use ulfm_core::id::ProcId;

    use super::*;
    use crate::segment::Occupant;

    #[test]
    fn a_rank_moves_only_if_that_evens_things_out() {
        let choose = |cpus: &[u16], cores: &[usize]| {
            emptier_core(
                &Vec::from_iter(cpus.iter().map(|&current_cpu| CurrentCpu::new(current_cpu))),
                cores,
                0,
            )
        };
        assert_eq!(choose(&[1, 1, 1, 2], &[0, 1]), Some(1));
        assert_eq!(choose(&[1, 1, 2, 0, 0], &[0, 1]), None);
        assert_eq!(choose(&[1, 1, 1, 2, 2, u16::MAX], &[0, 1, 5]), Some(5));
        assert_eq!(choose(&[1, 1, 1], &[0]), None);
    }

    #[test]
    fn a_move_keeps_the_affinity_and_sleep_or_death_clears_the_cpu() {
        let segment: &Segment = Box::leak(Box::new(Segment::create_solitary().unwrap()));
        segment.occupy(0, Occupant { id: ProcId(0), serial: 0 });
        let (spreader, before) = (Spreader::new(segment, 0), sched_getaffinity(None).unwrap());
        for &core in &spreader.cores {
            spreader.move_to(core).unwrap();
            assert_eq!(usize::from(segment.current_cpus()[0].load(Relaxed)), core + 1);
            assert_eq!(sched_getaffinity(None).unwrap(), before);
        }
        let asleep = spreader.clear_cpu();
        assert_eq!(segment.current_cpus()[0].load(Relaxed), 0);
        drop(asleep);
        assert_ne!(segment.current_cpus()[0].load(Relaxed), 0);
        segment.vacate(0);
        assert_eq!(segment.current_cpus()[0].load(Relaxed), 0);
    }
}
