//! The daemon of this machine, as the launcher's child.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

use super::{DAEMON_SUBCOMMAND, signals};
use crate::outcome::Cause;
use crate::procfs::{self, Stat};
use crate::protocol::MAX_LINK_BYTES;
use crate::wire::Wire;

/// How long killed processes are waited for. One that is stuck in the kernel may never exit.
const SWEEP_TIME: Duration = Duration::from_secs(30);

/// How many pidfds a sweep holds at a time.
const SWEEP_WIDTH: usize = 64;

/// A daemon that leads a session of its own. That keeps the terminal's signals from the job, and
/// marks the job's processes so that they can be found if the daemon is killed.
pub struct LocalNode {
    daemon: Child,
    /// The launcher's end of the stream, kept for ending it.
    socket: UnixStream,
}

impl LocalNode {
    pub fn start() -> io::Result<(Self, Wire)> {
        let (socket, theirs) = UnixStream::pair()?;
        let wire = Wire::new(socket.try_clone()?, MAX_LINK_BYTES)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(DAEMON_SUBCOMMAND);
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        // SAFETY: the closure makes only system calls that are safe after `fork`.
        unsafe {
            command.pre_exec(|| {
                process::setsid()?;
                signals::unblock_all();
                Ok(())
            });
        }
        Ok((Self { daemon: command.spawn()?, socket }, wire))
    }

    /// Asks the daemon to end whatever is left and exit. Its stream ends when it has.
    pub fn hang_up(&self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
    }

    pub fn kill(&mut self) {
        let _ = self.daemon.kill();
    }

    /// Waits for a daemon that is exiting. If it failed, this ends its processes and says how.
    pub fn reap(mut self) -> Result<(), Cause> {
        // Unreaped, the daemon keeps its id, so no other session can have it.
        let pid = Pid::from_child(&self.daemon);
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let status = rustix::io::retry_on_intr(|| process::waitid(WaitId::Pid(pid), options));
        if status.is_ok_and(|status| status.is_some_and(|it| it.exit_status() != Some(0))) {
            sweep_session(pid);
        }
        match self.daemon.wait().map(|status| (status.code(), status.signal())) {
            Ok((Some(code @ 1..), _)) => Err(Cause::Failed(code as u8)),
            Ok((_, Some(signal))) => Err(Cause::Signal(signal)),
            _ => Ok(()),
        }
    }
}

/// Kills the members of a session and their descendants, and waits until they have exited.
fn sweep_session(session: Pid) {
    let deadline = Instant::now() + SWEEP_TIME;
    let member = |stat: Stat| stat.session == Some(session);
    while Instant::now() < deadline {
        let live = procfs::processes().filter(|stat| !stat.has_exited());
        let mut doomed: Vec<_> = live.filter(|stat| stat.lineage().any(member)).collect();
        // Those who left the session go first, while their parents still show whose they are.
        doomed.sort_by_cached_key(|&stat| std::cmp::Reverse(stat.lineage().position(member)));
        let mut killed_any = false;
        for some in doomed.chunks(SWEEP_WIDTH) {
            let pidfds = some.iter().filter_map(|stat| procfs::open_descendant(stat.pid, member));
            let killed: Vec<_> =
                pidfds.filter(|fd| process::pidfd_send_signal(fd, Signal::KILL).is_ok()).collect();
            for pidfd in killed {
                killed_any = true;
                let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
                let _ = poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], left.ok().as_ref());
            }
        }
        if !killed_any {
            return;
        }
    }
}
