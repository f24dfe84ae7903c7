//! Watching a child process until it ends, hangs, or the user has had enough.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, PidfdFlags, Signal};
use signal_hook::consts::{SIGINT, SIGTERM};
use ulfm_launch::{Usage, end_with_parent, has_exited_within};

/// How often the child is looked at.
const TICK: Duration = Duration::from_millis(200);

/// A child that only ever waits for a processor or a disk gets this many times its limit.
const MOST_SLOWDOWN: u32 = 20;

/// How long a child may take to end once it is asked to.
const GRACE: Duration = Duration::from_secs(10);

/// Why a campaign cannot go on.
pub enum Halt {
    /// With the exit status that stands for it.
    Signal(u8),
    Error(String),
}

impl From<io::Error> for Halt {
    fn from(cause: io::Error) -> Self {
        Self::Error(format!("cannot make a run: {cause}"))
    }
}

/// How a watched child ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited(ExitStatus),
    /// It was ended because it had not ended in this time.
    TimedOut(Duration),
    /// It was ended because it wrote too much.
    Flooded,
}

/// Takes SIGINT and SIGTERM, so that a campaign can still report and clean up.
pub struct Watcher {
    signal: Arc<AtomicUsize>,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        let signal = Arc::new(AtomicUsize::new(0));
        for number in [SIGINT, SIGTERM] {
            signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
        }
        Ok(Self { signal })
    }

    /// Runs `command` to its end. If it leads a process group, that ends with it.
    pub fn run(
        &self,
        command: &mut Command,
        limit: Duration,
        has_flooded: impl Fn() -> bool,
    ) -> Result<Ending, Halt> {
        let mut child = Watched::start(command)?;
        let mut patience = Patience::new(limit);
        loop {
            let has_exited = has_exited_within(&child.pidfd, TICK);
            if let signal @ 1.. = self.signal.load(SeqCst) {
                return Err(Halt::Signal(128 | signal as u8));
            }
            if has_flooded() {
                return Ok(Ending::Flooded);
            }
            if has_exited {
                return Ok(Ending::Exited(child.end()?));
            }
            if patience.has_run_out(Usage::of_family(child.pid())) {
                return Ok(Ending::TimedOut(limit));
            }
        }
    }
}

/// A child that is ended when it is dropped.
struct Watched {
    child: Child,
    pidfd: OwnedFd,
    is_reaped: bool,
}

impl Watched {
    fn start(command: &mut Command) -> io::Result<Self> {
        // A hung job would otherwise outlive a campaign that is killed.
        let mut child = end_with_parent(command).spawn()?;
        let pidfd = process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty());
        let pidfd = pidfd.inspect_err(|_| _ = child.kill().and_then(|()| child.wait()))?;
        Ok(Self { child, pidfd, is_reaped: false })
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// SIGTERM comes first, since it makes a launcher record what its ranks were waiting for.
    fn end(&mut self) -> io::Result<ExitStatus> {
        self.is_reaped = true;
        let _ = process::kill_process(self.pid(), Signal::TERM);
        let mut patience = Patience::new(GRACE);
        while !has_exited_within(&self.pidfd, TICK)
            && !patience.has_run_out(Usage::of_family(self.pid()))
        {}
        // Until the child is reaped, its id cannot name a stranger's group.
        let _ = process::kill_process_group(self.pid(), Signal::KILL);
        self.child.kill()?;
        self.child.wait()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if !self.is_reaped {
            let _ = self.end();
        }
    }
}

/// A time limit that a busy machine does not use up: it counts the time in which a job slept or
/// ran, but hardly that in which it only wanted to run.
struct Patience {
    left: Duration,
    last_look: Instant,
    processor_time: Duration,
}

impl Patience {
    fn new(limit: Duration) -> Self {
        Self { left: limit, last_look: Instant::now(), processor_time: Duration::ZERO }
    }

    fn has_run_out(&mut self, usage: Usage) -> bool {
        let elapsed = std::mem::replace(&mut self.last_look, Instant::now()).elapsed();
        self.spend(elapsed, usage)
    }

    fn spend(&mut self, elapsed: Duration, usage: Usage) -> bool {
        // A look that comes late was itself starved or suspended.
        let elapsed = elapsed.min(2 * TICK);
        let before = std::mem::replace(&mut self.processor_time, usage.processor_time);
        let ran = usage.processor_time.saturating_sub(before);
        let spent =
            if usage.is_busy { ran.clamp(elapsed / MOST_SLOWDOWN, elapsed) } else { elapsed };
        self.left = self.left.saturating_sub(spent);
        self.left.is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many looks a limit of ten ticks lasts.
    fn looks(elapsed: Duration, is_busy: bool, ran_each_time: Duration) -> u32 {
        let mut patience = Patience::new(10 * TICK);
        let usage = |look| Usage { processor_time: look * ran_each_time, is_busy };
        (1..).find(|&look| patience.spend(elapsed, usage(look))).unwrap()
    }

    #[test]
    fn a_job_that_sleeps_or_spins_uses_its_time_up() {
        assert_eq!(looks(TICK, false, Duration::ZERO), 10);
        assert_eq!(looks(TICK, true, 8 * TICK), 10);
    }

    #[test]
    fn a_starved_or_suspended_job_gets_longer_but_not_for_ever() {
        assert_eq!(looks(TICK, true, TICK / 10), 100);
        assert_eq!(looks(TICK, true, Duration::ZERO), 10 * MOST_SLOWDOWN);
        assert_eq!(looks(3600 * TICK, false, Duration::ZERO), 5);
    }
}
