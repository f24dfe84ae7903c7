//! Waiting in such a way that time in which this process did not run hardly counts.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

/// A pause, however long, uses up one of these parts of a wait.
const STEPS: u32 = 8;

/// Waits until this process has run for about `time`.
pub async fn run_for(time: Duration) {
    for _ in 0..STEPS {
        sleep(time / STEPS).await;
    }
}

/// The output of `future`, unless this process runs for `time` first.
pub async fn within<T>(time: Duration, future: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        output = future => Some(output),
        () = run_for(time) => None,
    }
}

/// Waits until `time`, or for ever.
pub async fn alarm(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

/// The time for which a process has run, if it reads the clock at least once a `step`.
pub struct RunClock {
    pub step: Duration,
    last_reading: Instant,
    total: Duration,
}

impl RunClock {
    pub fn new(step: Duration, now: Instant) -> Self {
        Self { step, last_reading: now, total: Duration::ZERO }
    }

    /// The time so far.
    pub fn read(&mut self, now: Instant) -> Duration {
        let gap = now - std::mem::replace(&mut self.last_reading, now);
        self.total += gap.min(2 * self.step);
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_counts_as_two_steps() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut clock = RunClock::new(seconds(1), start);
        assert_eq!(clock.read(start + seconds(1)), seconds(1));
        assert_eq!(clock.read(start + seconds(101)), seconds(3));
    }
}
