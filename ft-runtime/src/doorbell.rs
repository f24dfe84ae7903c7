//! How a process is woken when there is something for it to read.
//!
//! A writer publishes, then looks at the bell. A reader sets the bell, then looks for work. Each
//! has a full fence between its two steps, so at least one of them sees the other. Ringing takes
//! no lock, so a writer killed at any point blocks nobody.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

use ulfm_core::engine::WakePriority;

use crate::segment::Padded;

/// About a microsecond, which is less than waking a thread costs.
const GRACE_SPINS: u32 = 40;

/// Wakes the application thread if it is waiting, and otherwise, if need be, the progress thread.
#[repr(C)]
pub(crate) struct Doorbell {
    /// Read by every writer, and written only around a sleep or when the interest changes.
    rest: Padded<Rest>,
    /// 1 while the application thread waits, awake or asleep. Most frames never look at this.
    attended: Padded<AtomicU32>,
}

#[repr(C)]
struct Rest {
    /// 1 while the application thread sleeps on this word.
    asleep: AtomicU32,
    /// Frames of up to this patience need the progress thread. Zero means urgent frames only.
    interest: AtomicU32,
    /// 1 when the progress thread, which sleeps on this word, has been called.
    summoned: AtomicU32,
}

impl Doorbell {
    pub(crate) fn reset(&self) {
        let Rest { asleep, interest, summoned } = &self.rest.0;
        for word in [asleep, interest, summoned, &self.attended.0] {
            word.store(0, Relaxed);
        }
    }

    pub(crate) fn ring_urgently(&self) {
        self.ring(0);
    }

    /// Call after publishing. `priority` is 0 for the most urgent frames.
    #[inline]
    pub(crate) fn ring(&self, priority: u32) {
        let unwatched =
            || priority <= self.rest.0.interest.load(SeqCst) && self.attended.0.load(SeqCst) == 0;
        if self.wake_sleeper() || !unwatched() {
            return;
        }
        // Whoever has just entered an agreement is nearly always about to wait for it.
        if priority == WakePriority::Agreement as u32 {
            for _ in 0..GRACE_SPINS {
                std::hint::spin_loop();
                if !unwatched() {
                    return;
                }
            }
        }
        self.wake_progress_thread();
    }

    /// Wakes the application thread, and tells whether it was asleep.
    #[inline]
    pub(crate) fn wake_sleeper(&self) -> bool {
        fence(SeqCst);
        let asleep = &self.rest.0.asleep;
        let was_asleep = asleep.load(SeqCst) != 0 && asleep.swap(0, SeqCst) != 0;
        if was_asleep {
            let _ = futex::wake(asleep, Flags::empty(), 1);
        }
        was_asleep
    }

    pub(crate) fn wake_progress_thread(&self) {
        let summoned = &self.rest.0.summoned;
        if summoned.swap(1, SeqCst) == 0 {
            let _ = futex::wake(summoned, Flags::empty(), 1);
        }
    }

    /// Wakes both threads whatever the words say. A writer that was killed between changing a
    /// word and its system call leaves a sleeper whom later writers take to be awake.
    pub(crate) fn ring_after_death(&self) {
        let rest = &self.rest.0;
        fence(SeqCst);
        rest.asleep.store(0, SeqCst);
        if futex::wake(&rest.asleep, Flags::empty(), 1) != Ok(1) || rest.summoned.load(SeqCst) != 0
        {
            rest.summoned.store(1, SeqCst);
            let _ = futex::wake(&rest.summoned, Flags::empty(), 1);
        }
    }

    /// Has the progress thread woken for frames of up to this `priority`. Look for work afterwards.
    pub(crate) fn set_interest(&self, priority: u32) {
        self.rest.0.interest.store(priority, Relaxed);
        // A writer that misses a loss of interest only wakes the progress thread for nothing.
        if priority > 0 {
            fence(SeqCst);
        }
    }

    /// The application thread starts to wait, and takes over from the progress thread.
    #[inline]
    pub(crate) fn begin_wait(&self) {
        self.attended.0.store(1, Relaxed);
    }

    /// The application thread stops waiting. It must look for work once more.
    #[inline]
    pub(crate) fn end_wait(&self) {
        self.attended.0.store(0, Relaxed);
        fence(SeqCst);
    }

    /// Puts the application thread to sleep, unless a last look with `has_work` finds some.
    pub(crate) fn sleep_unless(&self, has_work: impl FnOnce() -> bool) {
        let asleep = &self.rest.0.asleep;
        asleep.store(1, Relaxed);
        fence(SeqCst);
        if !has_work() {
            let _ = futex::wait(asleep, Flags::empty(), 1, None);
        }
        asleep.store(0, Relaxed);
        fence(SeqCst);
    }

    /// Puts the progress thread to sleep until it is called or `timeout` passes, and tells whether
    /// it was called. If so, it must look for work afterwards.
    pub(crate) fn await_summons(&self, timeout: Duration) -> bool {
        let summoned = &self.rest.0.summoned;
        let timeout = Timespec::try_from(timeout).ok();
        let _ = futex::wait(summoned, Flags::empty(), 0, timeout.as_ref());
        let was_summoned = summoned.swap(0, SeqCst) != 0;
        fence(SeqCst);
        was_summoned
    }
}
