//! Telling a frozen process from a slow one.

use std::time::Duration;

use tokio::time::Instant;

const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const MAX_TICK: Duration = Duration::from_millis(250);

/// How often ranks beat. With no timeout they still wake, to notice a dead daemon.
pub fn heartbeat_interval(timeout: Option<Duration>) -> Duration {
    timeout.map_or(MAX_HEARTBEAT_INTERVAL, |timeout| MAX_HEARTBEAT_INTERVAL.min(timeout / 4))
}

/// Paces the daemon's looks at its processes, and counts only the time for which it ran itself.
pub struct Watch {
    pub timeout: Duration,
    last_look: Instant,
}

impl Watch {
    pub fn new(timeout: Duration, now: Instant) -> Self {
        Self { timeout, last_look: now }
    }

    fn tick(&self) -> Duration {
        MAX_TICK.min(self.timeout / 10)
    }

    pub fn next_look(&self) -> Instant {
        self.last_look + self.tick()
    }

    /// If a look is due, the time that counts since the last one.
    pub fn look(&mut self, now: Instant) -> Option<Duration> {
        (now >= self.next_look()).then(|| {
            let elapsed = now - std::mem::replace(&mut self.last_look, now);
            elapsed.min(2 * self.tick())
        })
    }
}

/// How long a process has shown no sign of life.
#[derive(Default)]
pub struct Silence {
    /// The count of heartbeats at the last look, if the process could be silent then.
    beats: Option<u64>,
    length: Duration,
}

impl Silence {
    /// Records a look, `elapsed` after the last, and gives the length of the silence.
    pub fn observe(&mut self, beats: u64, elapsed: Duration) -> Duration {
        let silent = self.beats.replace(beats) == Some(beats);
        self.length = if silent { self.length + elapsed } else { Duration::ZERO };
        self.length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn time_in_which_the_daemon_did_not_run_does_not_count() {
        let start = Instant::now();
        let mut watch = Watch::new(SECOND, start);
        assert_eq!(watch.look(start + SECOND / 20), None);
        assert_eq!(watch.look(start + SECOND / 10), Some(SECOND / 10));
        assert_eq!(watch.look(start + SECOND * 3600), Some(SECOND / 5));
    }

    #[test]
    fn silence_counts_from_the_look_that_saw_the_last_beat() {
        let mut silence = Silence::default();
        let lengths = [0, 0, 0, 1, 1].map(|beats| silence.observe(beats, SECOND).as_secs());
        assert_eq!(lengths, [0, 1, 2, 0, 1]);
    }
}
