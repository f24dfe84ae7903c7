//! A process that keeps this one's output open for a moment after it dies.
//!
//! `mpirun` forgets a process once it has exited and its output has ended. If that comes before
//! PMIx 5.0.8 has seen the process's connection close, PMIx may stop answering live processes: it
//! closes the socket while its event loop still watches the descriptor. Nothing tells when PMIx has
//! seen it, so the wait is a fixed time.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::net::SendFlags;

/// The holder runs in the background, so that the program's `wait` does not see it. A line on its
/// input ends it at once, and end-of-file ends it after the delay.
const SCRIPT: &str = "exec 3<&0; { read -r line <&3 || sleep 0.1; } &";

/// This process's end of the holder's input, which the kernel closes when this process dies.
pub struct StdioHolder(UnixStream);

impl StdioHolder {
    pub fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT]).stdin(OwnedFd::from(theirs));
        // The holder must not keep open the sockets of a program that has initialized MPI already.
        let close_the_rest = || {
            // SAFETY: the call takes no pointer, and only marks descriptors.
            unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
            Ok(())
        };
        // SAFETY: one system call is safe between fork and exec.
        let mut shell = unsafe { command.pre_exec(close_the_rest) }.spawn()?;
        // This fails if the program ignores SIGCHLD, and the shell is then reaped anyway.
        let _ = shell.wait();
        Ok(Self(ours))
    }

    /// Ends the holder with no delay, once this process has finalized.
    pub fn stop(self) {
        let _ = rustix::net::send(&self.0, b"\n", SendFlags::NOSIGNAL);
    }
}
