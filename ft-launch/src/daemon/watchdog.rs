//! Having the kernel end the daemon's lease, in a job that restarts.
//!
//! The launcher starts a lost node's ranks elsewhere once the lease is over, and a daemon that is
//! stopped or stuck could not have killed its own. So a timer of the kernel's sends the daemon
//! SIGKILL unless it is set back in time, and the ranks die with the daemon (see `lifeline.rs`).

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

/// What the main thread shows the watchdog's.
#[derive(Default)]
pub struct Signs {
    /// How many reads of the launcher's stream have returned data.
    pub reads: AtomicU64,
    /// Whether the job is suspended or about to be, when the lease does not run.
    pub is_paused: AtomicBool,
}

/// Looks for a sign of the launcher once an `interval`, and is killed `time` after the last.
pub fn start(signs: Arc<Signs>, time: Duration, interval: Duration) -> io::Result<()> {
    let (sender, started) = mpsc::channel();
    thread::Builder::new().name("watchdog".into()).spawn(move || {
        let kill = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
        // This clock runs on while the machine sleeps.
        let mut timer = match Timer::new(ClockId::CLOCK_BOOTTIME, kill) {
            Ok(timer) => timer,
            Err(cause) => return sender.send(Err(cause)).unwrap_or_default(),
        };
        let _ = sender.send(Ok(()));
        let mut last = None;
        loop {
            // Unread bytes count too, since starting a process can block the main thread for long.
            let unread = rustix::io::ioctl_fionread(io::stdin()).unwrap_or(0);
            let is_paused = signs.is_paused.load(Relaxed);
            let seen = Some((signs.reads.load(Relaxed), unread, is_paused));
            if std::mem::replace(&mut last, seen) != seen {
                // A time of zero stops the timer.
                let left = if is_paused { Duration::ZERO } else { time };
                let _ = timer.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty());
            }
            thread::sleep(interval);
        }
    })?;
    Ok(started.recv().map_err(io::Error::other)??)
}
