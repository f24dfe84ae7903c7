//! The deadline, which turns a hang inside Open MPI into an error that says where it is.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use humantime::format_duration;
use ulfm_core::point::Phase;

use crate::mpi::JobHandle;
use crate::os::{bad, crash, variable};

const ENV_TIMEOUT: &str = "ULFM_REPAIR_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_millis(250);

/// How long a phase of repair, or a blocking call, may take.
pub fn timeout() -> Result<Duration, String> {
    match variable(ENV_TIMEOUT).as_deref() {
        None => Ok(DEFAULT_TIMEOUT),
        Some("off") => Ok(Duration::MAX),
        Some(text) => humantime::parse_duration(text)
            .ok()
            .filter(|time| !time.is_zero())
            .ok_or_else(|| bad(ENV_TIMEOUT, text, "a time such as `30s`, or `off`")),
    }
}

/// Shared with the thread that ends the job when a timed call or phase is overdue.
#[derive(Clone, Default)]
pub struct Watchdog(Arc<Mutex<Watch>>);

#[derive(Default)]
struct Watch {
    timeout: Duration,
    phase: Option<(Phase, Instant)>,
    /// The calls under way, oldest first. Their timings may end in any order.
    calls: Vec<Call>,
    /// Whether a timeout kills only this process, because the job does not depend on it yet.
    is_expendable: bool,
}

/// What is being waited for, and since when.
type Call = (&'static str, Instant);

/// Ends the timing of a call when it is dropped.
pub struct Timing(Watchdog, Call);

impl Drop for Timing {
    fn drop(&mut self) {
        let calls = &mut self.0.watch().calls;
        if let Some(at) = calls.iter().position(|call| *call == self.1) {
            calls.remove(at);
        }
    }
}

impl Watchdog {
    pub fn start(job: JobHandle) -> std::io::Result<Self> {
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

    /// Times a blocking call. All peers must be in it too, or one that computes would time out.
    #[must_use]
    pub fn time(&self, call: &'static str) -> Timing {
        let call = (call, Instant::now());
        self.watch().calls.push(call);
        Timing(self.clone(), call)
    }

    fn watch(&self) -> MutexGuard<'_, Watch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watch {
    fn overdue(&self) -> Option<String> {
        let is_late = |since: Instant| since.elapsed() > self.timeout;
        let late_call = self.calls.iter().find(|call| is_late(call.1));
        // The innermost call is the one that is stuck.
        let what = match (self.phase, late_call.and(self.calls.last())) {
            (Some((phase, since)), _) if is_late(since) => {
                format!("repair is stuck in its {phase} phase")
            }
            (_, Some((call, _))) => format!("Open MPI is stuck in {call}"),
            _ => return None,
        };
        Some(format!("{what} after {} ({ENV_TIMEOUT})", format_duration(self.timeout)))
    }
}
