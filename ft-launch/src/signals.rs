//! The signals that end, suspend and resume a job.
//!
//! They are blocked and read from a descriptor. Unlike tokio's handlers that can be undone, so
//! Ctrl-C works as before once the job is over.
//!
//! SIGTSTP is noticed but left pending until the job has been suspended. A SIGCONT that comes
//! meanwhile makes the kernel discard it, so the launcher cannot stop after it was continued.

use std::future::poll_fn;
use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;
use std::task::Poll;

use bytes::{Buf, BytesMut};
use libc::{SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP, sigset_t};

use crate::wire::Source;

/// Catches the signals until it is dropped. Threads that are started meanwhile never get them.
pub struct Signals {
    source: Source,
    /// For SIGTSTP. It is never read.
    suspension: Source,
    unread: BytesMut,
    previous_mask: sigset_t,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let read = || endings().chain([SIGCONT]);
        let source = Source::new(open(&set_of(read()))?)?;
        let suspension = Source::new(open(&set_of([SIGTSTP]))?)?;
        let previous_mask = change_mask(libc::SIG_BLOCK, &set_of(read().chain([SIGTSTP])));
        Ok(Self { source, suspension, unread: BytesMut::new(), previous_mask })
    }

    /// The next signal. One SIGTSTP may be given more than once. It is safe to cancel.
    pub async fn next(&mut self) -> i32 {
        poll_fn(|cx| {
            if !self.unread.is_empty()
                || self.source.poll_read(cx, &mut self.unread) == Poll::Ready(true)
            {
                // Each record starts with the signal's number.
                let mut record = self.unread.split_to(size_of::<libc::signalfd_siginfo>());
                return Poll::Ready(record.get_i32_ne());
            }
            while self.suspension.poll_signalled(cx).is_ready() {
                if is_pending(SIGTSTP) {
                    return Poll::Ready(SIGTSTP);
                }
            }
            Poll::Pending
        })
        .await
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, &self.previous_mask);
    }
}

/// The signals that ask a process to end. `nohup` asks for hang-ups to be ignored.
fn endings() -> impl Iterator<Item = i32> {
    [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP))
}

/// Keeps those signals from ending a process of one thread. The descriptor is readable once
/// [`pending_ending`] has one.
pub fn hold_endings() -> io::Result<OwnedFd> {
    let set = set_of(endings());
    let descriptor = open(&set)?;
    change_mask(libc::SIG_BLOCK, &set);
    Ok(descriptor)
}

pub fn pending_ending() -> Option<i32> {
    endings().find(|&signal| is_pending(signal))
}

fn open(set: &sigset_t) -> io::Result<OwnedFd> {
    // SAFETY: the set is initialized, and a descriptor that the call returns is ours alone.
    unsafe {
        match libc::signalfd(-1, set, libc::SFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}

fn is_pending(signal: i32) -> bool {
    let mut pending = set_of([]);
    // SAFETY: both calls get a pointer to an initialized set.
    unsafe {
        libc::sigpending(&raw mut pending) == 0
            && libc::sigismember(&raw const pending, signal) == 1
    }
}

/// Lets a pending SIGTSTP stop this process until it gets SIGCONT.
pub fn stop_self() {
    change_mask(libc::SIG_UNBLOCK, &set_of([SIGTSTP]));
    block(SIGTSTP);
}

/// Blocks `signal` in the calling thread.
pub fn block(signal: i32) {
    change_mask(libc::SIG_BLOCK, &set_of([signal]));
}

/// Unblocks every signal in the calling thread. It is safe between `fork` and `exec`.
pub fn unblock_all() {
    change_mask(libc::SIG_SETMASK, &set_of([]));
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: the set is zeroed, which is valid, and the calls write only to it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
        set.assume_init()
    }
}

/// Gives the mask as it was.
fn change_mask(how: i32, set: &sigset_t) -> sigset_t {
    let mut previous = set_of([]);
    // SAFETY: both pointers are to initialized sets.
    unsafe { libc::pthread_sigmask(how, set, &raw mut previous) };
    previous
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
