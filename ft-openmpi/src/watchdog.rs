//! The deadline, which turns a hang inside Open MPI into an error that says where it is.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use humantime::format_duration;
use ulfm_core::point::Phase;

use crate::faults::crash;
use crate::mpi::Job;
use crate::settings::ENV_TIMEOUT;

const TICK: Duration = Duration::from_millis(250);

/// What is being timed.
#[derive(Clone, Default)]
pub struct Watchdog(Arc<Mutex<Watch>>);

#[derive(Default)]
struct Watch {
    timeout: Duration,
    phase: Option<(Phase, Instant)>,
    call: Option<(&'static str, Instant)>,
    /// Whether this process is a child that the job does not depend on yet.
    is_expendable: bool,
}

/// Ends the timing of a call when it is dropped.
pub struct Timing(Watchdog);

impl Drop for Timing {
    fn drop(&mut self) {
        self.0.watch().call = None;
    }
}

impl Watchdog {
    pub fn start(job: Job) -> std::io::Result<Self> {
        let (watchdog, thread) = (Self::default(), std::thread::Builder::new());
        let watched = watchdog.clone();
        watchdog.set(Duration::MAX, false);
        thread.name("ulfm-deadline".into()).spawn(move || {
            loop {
                std::thread::sleep(TICK);
                let watch = watched.watch();
                match watch.overdue() {
                    Some(_) if watch.is_expendable => crash(),
                    Some(reason) => job.abort_by_force(1, Some(reason)),
                    None => {}
                }
            }
        })?;
        Ok(watchdog)
    }

    pub fn set(&self, timeout: Duration, is_expendable: bool) {
        let mut watch = self.watch();
        (watch.timeout, watch.is_expendable) = (timeout, is_expendable);
    }

    pub fn note_phase(&self, phase: Option<Phase>) {
        self.watch().phase = phase.map(|phase| (phase, Instant::now()));
    }

    /// Times a blocking call that all the others are known to be making too.
    #[must_use]
    pub fn time(&self, call: &'static str) -> Timing {
        self.watch().call = Some((call, Instant::now()));
        Timing(self.clone())
    }

    /// [`time`](Self::time) for a call that may be part of one that is being timed.
    #[must_use]
    pub fn time_if_untimed(&self, call: &'static str) -> Option<Timing> {
        let is_untimed = self.watch().call.is_none();
        is_untimed.then(|| self.time(call))
    }

    fn watch(&self) -> MutexGuard<'_, Watch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watch {
    fn overdue(&self) -> Option<String> {
        let is_late = |since: Instant| since.elapsed() > self.timeout;
        let what = match (self.phase, self.call) {
            (Some((phase, since)), _) if is_late(since) => {
                format!("repair is stuck in its {phase} phase")
            }
            (_, Some((call, since))) if is_late(since) => format!("Open MPI is stuck in {call}"),
            _ => return None,
        };
        Some(format!("{what} after {} ({ENV_TIMEOUT})", format_duration(self.timeout)))
    }
}
