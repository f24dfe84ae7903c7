//! Timeouts that hardly count the time in which this process was stopped or starved.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

/// A timeout is this many sleeps, so a pause of any length uses up only one of them.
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
