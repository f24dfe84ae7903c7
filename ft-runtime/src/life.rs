//! A robust futex, by which the daemon learns of a death at once.
//!
//! A process is reaped only after the kernel has freed its memory, which takes about 100 ms for
//! each GiB. The kernel releases a dying thread's robust futexes before that.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use rustix::thread::futex::{self, Flags, OWNER_DIED, WAITERS};

/// Zero until the process joins, then its progress thread's id, and in the end `OWNER_DIED`.
#[repr(transparent)]
pub struct LifeWord(AtomicU32);

/// The kernel's `struct robust_list_head`, followed by the list's only entry.
#[repr(C)]
struct RobustList {
    first: usize,
    futex_offset: isize,
    pending: usize,
    entry_next: usize,
}

/// The list's address. If only the kernel had it, valgrind would report the list as leaked.
#[used]
static LIST: AtomicUsize = AtomicUsize::new(0);

impl LifeWord {
    /// Whether the process is dead or dying. Its other threads may still write for a moment.
    pub fn is_dead(&self) -> bool {
        self.0.load(SeqCst) & OWNER_DIED != 0
    }

    /// Blocks until the process that joined dies, or [`mark_dead`](Self::mark_dead) is called.
    /// The kernel wakes one waiter, so only one thread may wait.
    pub fn wait_for_death(&self) {
        loop {
            let word = self.0.load(SeqCst);
            if word & OWNER_DIED != 0 {
                return;
            }
            // After any error, such as a changed word or a signal, the loop reads the word again.
            let _ = futex::wait(&self.0, Flags::empty(), word, None);
        }
    }

    /// Records a death learned in another way, and releases the waiter.
    pub fn mark_dead(&self) {
        self.0.store(OWNER_DIED, SeqCst);
        let _ = futex::wake(&self.0, Flags::empty(), 1);
    }

    pub(crate) fn reset(&self) {
        self.0.store(0, SeqCst);
    }

    /// Has the kernel mark the word dead when the calling thread exits. That thread must live as
    /// long as its process and must not use the C library's robust mutexes, whose list this
    /// replaces. Fails if the word has had an owner.
    pub(crate) fn hold(&'static self) -> io::Result<()> {
        let list = Box::leak(Box::new(RobustList {
            first: 0,
            futex_offset: 0,
            pending: 0,
            entry_next: 0,
        }));
        let head = (&raw const *list).addr();
        let entry = head + std::mem::offset_of!(RobustList, entry_next);
        list.first = entry;
        list.entry_next = head;
        list.futex_offset = self.0.as_ptr().expose_provenance().wrapping_sub(entry) as isize;
        // Exposed after the last write through `list`, which would invalidate an earlier pointer.
        let head = (&raw mut *list).expose_provenance();
        LIST.store(head, SeqCst);
        let head_len = std::mem::offset_of!(RobustList, entry_next);
        // SAFETY: the list is leaked and the word is static, so both are valid when the kernel
        // walks them at this thread's exit. The kernel changes only the word, atomically.
        if unsafe { libc::syscall(libc::SYS_set_robust_list, head, head_len) } != 0 {
            // A sandbox may forbid the call. The daemon still sees the process exit.
            tracing::debug!(cause = %io::Error::last_os_error(), "no robust futex");
        }
        let tid = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        match self.0.compare_exchange(0, tid | WAITERS, SeqCst, SeqCst) {
            Ok(_) => Ok(()),
            Err(_) => Err(io::Error::other("another process has already joined as this rank")),
        }
    }
}
