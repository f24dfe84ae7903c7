//! The signals that end, suspend and resume a job, and those that are only passed on to its ranks.
//!
//! They are blocked and read from a descriptor. Unlike tokio's handlers that can be undone, so
//! Ctrl-C works as before once the job is over.
//!
//! SIGTSTP is noticed but left pending until the job has been suspended. A SIGCONT that comes
//! meanwhile makes the kernel discard it, so the launcher cannot stop after it was continued.

use std::future::poll_fn;
use std::os::fd::AsRawFd;
use std::task::Poll;
use std::{io, mem, ptr};

use bytes::{Buf, BytesMut};
use nix::sys::signal::Signal::{self, SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tokio::signal::unix::{self, SignalKind};

use crate::wire::Source;

/// Catches the signals until it is dropped. Threads that are started meanwhile never get them.
pub struct Signals {
    source: Source,
    /// For SIGTSTP. It is never read.
    suspension: Source,
    unread: BytesMut,
    previous_mask: SigSet,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let read = endings() | passed_on() | SIGCONT;
        let source = Source::new(open(&read)?)?;
        let suspension = Source::new(open(&SIGTSTP.into())?)?;
        let previous_mask = (read | SIGTSTP).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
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
                    return Poll::Ready(libc::SIGTSTP);
                }
            }
            Poll::Pending
        })
        .await
    }

    /// The next signal that asks the process to end, while it has no ranks for the others.
    pub async fn next_ending(&mut self) -> i32 {
        loop {
            if let signal @ (libc::SIGINT | libc::SIGTERM | libc::SIGHUP) = self.next().await {
                return signal;
            }
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // One of those that comes as the job ends must not take the place of its status.
        let _ = (self.previous_mask | passed_on()).thread_set_mask();
    }
}

/// A daemon's or a relay's notice that a scheduler suspends the host, or resumes it. It stops nothing itself.
pub struct Pausing {
    stops: unix::Signal,
    continues: unix::Signal,
}

impl Pausing {
    pub fn catch() -> io::Result<Self> {
        let catch = |number| unix::signal(SignalKind::from_raw(number));
        Ok(Self { stops: catch(libc::SIGTSTP)?, continues: catch(libc::SIGCONT)? })
    }

    /// Whether the next signal suspends. If both are waiting, SIGCONT is taken to be the later.
    pub async fn next(&mut self) -> bool {
        tokio::select! {
            biased;
            _ = self.stops.recv() => true,
            _ = self.continues.recv() => false,
        }
    }
}

/// The signals that ask a process to end. `nohup` asks for hang-ups to be ignored.
fn endings() -> SigSet {
    if is_ignored(SIGHUP) { SIGINT | SIGTERM } else { SIGINT | SIGTERM | SIGHUP }
}

/// The signals that a scheduler sends to every process of a job, and that are meant for its ranks.
fn passed_on() -> SigSet {
    SIGTERM | SIGUSR1 | SIGUSR2
}

/// Keeps the signals that are meant for the ranks from ending a helper process. Call it before any
/// thread is started.
pub fn block_passed_on() {
    let _ = passed_on().thread_block();
}

/// [`block_passed_on`] for those that ask a process to end too, which the descriptor gives.
pub fn hold_endings() -> io::Result<SignalFd> {
    let descriptor = open(&endings())?;
    (endings() | passed_on()).thread_block()?;
    Ok(descriptor)
}

fn open(signals: &SigSet) -> io::Result<SignalFd> {
    SignalFd::with_flags(signals, SfdFlags::SFD_CLOEXEC)
        .map_err(|it| crate::failed_call("signalfd", it))
}

fn is_pending(signal: Signal) -> bool {
    let mut pending = *SigSet::empty().as_ref();
    // SAFETY: both calls get a pointer to an initialized set.
    unsafe {
        libc::sigpending(&raw mut pending) == 0
            && libc::sigismember(&raw const pending, signal as i32) == 1
    }
}

/// Lets a pending SIGTSTP stop this process until it gets SIGCONT.
pub fn stop_self() {
    let _ = SigSet::from(SIGTSTP).thread_unblock();
    block(SIGTSTP);
}

/// Blocks `signal` in the calling thread.
pub fn block(signal: Signal) {
    let _ = SigSet::from(signal).thread_block();
}

/// Unblocks every signal in the calling thread. It is safe between `fork` and `exec`.
pub fn unblock_all() {
    let _ = SigSet::empty().thread_set_mask();
}

/// Chooses the signal that the kernel sends for an event on `file`, instead of SIGIO.
pub fn set_io_signal(file: &impl AsRawFd, signal: i32) -> io::Result<()> {
    const F_SETSIG: i32 = 10;
    // SAFETY: the command takes an integer, and only changes the open file.
    match unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, signal) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
