//! Having the kernel kill a rank when its daemon dies.
//!
//! A plain command or a rank of another MPI has no thread of ours to notice that. So it inherits
//! the reading end of a pipe that nobody writes to, set to raise SIGKILL on its whole process group
//! when the writing end closes. Unlike a parent-death signal, that reaches a program behind a script.

use std::io::{self, PipeReader};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::FdFlags;
use rustix::process::Pid;

use super::starter::MinFd;
use crate::signals;

/// A pipe for the next process that is started.
pub struct Lifeline {
    reader: PipeReader,
    writer: OwnedFd,
}

impl Lifeline {
    pub fn new(min_fd: MinFd) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::fcntl_setfd(&reader, FdFlags::empty())?;
        signals::set_io_signal(&reader, libc::SIGKILL)?;
        rustix::fs::fcntl_setfl(&reader, OFlags::ASYNC)?;
        Ok(Self { reader, writer: min_fd.lift_if_possible(writer.into()) })
    }

    /// Gives the descriptor whose closing kills `group`. The kernel holds on to the group itself, so
    /// the signal cannot reach a later one with the same id.
    pub fn attach(self, group: Pid) -> OwnedFd {
        // SAFETY: the descriptor is open, and the command takes an integer. It cannot fail for the
        // group of a child that has not been reaped.
        unsafe { libc::fcntl(self.reader.as_raw_fd(), libc::F_SETOWN, -group.as_raw_pid()) };
        self.writer
    }
}
