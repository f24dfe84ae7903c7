//! `ULFM_FAULT` under `mpirun`. No launcher injects the faults, so each victim signals itself.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};
use ulfm_control::fault::{Action, Fault, Target, When};
use ulfm_core::id::CommId;
use ulfm_core::point::Point;

use super::settings::Settings;
use crate::os::crash;
use crate::say::say;

pub struct Injector {
    /// Each fault, with how often this process has reached its point.
    faults: Vec<(Fault, AtomicU64)>,
    seed: u64,
    workers: usize,
    /// When this process joined, and how old the job was then.
    joined: (Instant, Duration),
    /// The rank that this process holds, while it holds one.
    rank: Mutex<Option<usize>>,
}

impl Injector {
    pub fn start(settings: &Settings, age: Duration, rank: Option<usize>) -> io::Result<Arc<Self>> {
        let injector = Arc::new(Self {
            faults: settings.faults().into_iter().map(|it| (it, AtomicU64::new(0))).collect(),
            seed: settings.seed,
            workers: settings.workers,
            joined: (Instant::now(), age),
            rank: Mutex::new(rank),
        });
        for (index, (fault, _)) in injector.faults.iter().enumerate() {
            let (period, times) = match fault.when {
                When::After(delay) => (delay, 1),
                When::Every(period) => (period, u32::MAX),
                When::At { .. } | When::Frame(_) => continue,
            };
            let injector = injector.clone();
            let thread = std::thread::Builder::new().name("ulfm-fault".into());
            thread.spawn(move || injector.run_timer(index, period, times))?;
        }
        Ok(injector)
    }

    /// The time since the job's ranks started.
    pub fn age(&self) -> Duration {
        self.joined.1 + self.joined.0.elapsed()
    }

    pub fn watches_points(&self) -> bool {
        self.faults.iter().any(|(fault, _)| matches!(fault.when, When::At { .. }))
    }

    pub fn rank(&self) -> MutexGuard<'_, Option<usize>> {
        self.rank.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Injects a fault that is due at `point`, if `is_first` says that no other process has.
    pub fn reached(&self, point: Point, is_first: impl Fn(usize) -> bool) {
        for (index, (fault, visits)) in self.faults.iter().enumerate() {
            if let When::At { point: wanted, visit } = fault.when
                && wanted == point
                && visits.fetch_add(1, Relaxed) + 1 == visit
                && let Some(rank) = self.rank_if_victim(index, 1)
                && is_first(index)
            {
                self.inject(fault, rank);
            }
        }
    }

    fn run_timer(&self, index: usize, period: Duration, times: u32) {
        let due = (1..=times).map_while(|turn| Some((turn, period.checked_mul(turn)?)));
        for (turn, time) in due.skip_while(|&(_, time)| time < self.joined.1) {
            std::thread::sleep(time.saturating_sub(self.age()));
            if let Some(rank) = self.rank_if_victim(index, turn) {
                self.inject(&self.faults[index].0, rank);
            }
        }
    }

    /// This process's rank, if it is the victim when fault `index` fires for the `turn`th time.
    fn rank_if_victim(&self, index: usize, turn: u32) -> Option<usize> {
        let victim = match self.faults[index].0.target {
            Target::Rank(rank) => rank,
            _ => CommId(self.seed).derive(&[index as u64, turn.into()]).0 as usize % self.workers,
        };
        self.rank().filter(|&rank| rank == victim)
    }

    fn inject(&self, fault: &Fault, rank: usize) {
        let at = self.age().as_secs_f64();
        let seed = match fault.target {
            Target::AnyRank => format!(" (ULFM_SEED={})", self.seed),
            _ => String::new(),
        };
        say(format_args!("fault {fault} fired on rank {rank} at {at:.3} s{seed}"));
        match fault.action {
            Action::Kill => crash(),
            Action::Freeze => _ = kill_process(getpid(), Signal::STOP),
        }
    }
}
