//! The signals that end, suspend and resume a job.
//!
//! They are blocked and read from a descriptor. Unlike tokio's handlers that can be undone, so
//! Ctrl-C works as before once the job is over.

use std::future::poll_fn;
use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

use bytes::{Buf, BytesMut};
use libc::{SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP, sigset_t};
use rustix::process::{Signal, getpid, kill_process};

use crate::wire::Source;

/// Catches the signals until it is dropped. Threads that are started meanwhile never get them.
pub struct Signals {
    source: Source,
    unread: BytesMut,
    previous_mask: sigset_t,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        // `nohup` asks for hang-ups to be ignored.
        let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
        let set = set_of([SIGINT, SIGTERM, SIGTSTP, SIGCONT].into_iter().chain(hang_up));
        // SAFETY: the set is initialized, and a descriptor that the call returns is ours alone.
        let fd = unsafe {
            match libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                fd => OwnedFd::from_raw_fd(fd),
            }
        };
        let source = Source::new(fd)?;
        let previous_mask = change_mask(libc::SIG_BLOCK, &set);
        Ok(Self { source, unread: BytesMut::new(), previous_mask })
    }

    /// The next signal. It is safe to cancel.
    pub async fn next(&mut self) -> i32 {
        if self.unread.is_empty()
            && !poll_fn(|cx| self.source.poll_read(cx, &mut self.unread)).await
        {
            return std::future::pending().await;
        }
        // Each record starts with the signal's number.
        self.unread.split_to(size_of::<libc::signalfd_siginfo>()).get_i32_ne()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, &self.previous_mask);
    }
}

/// Stops this process until it gets SIGCONT.
pub fn stop_self() {
    let _ = kill_process(getpid(), Signal::STOP);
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
