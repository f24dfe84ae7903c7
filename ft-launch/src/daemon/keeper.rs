//! The parent of a daemon on another machine, where the launcher cannot reach.
//!
//! A daemon that is killed or stopped cannot end its ranks. The keeper does nothing else, and does
//! it as soon as the daemon exits or the launcher hangs up.

use std::fs::File;
use std::io;
use std::process::Command;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, PidfdFlags};

use super::family;
use crate::launcher::DAEMON_SUBCOMMAND;
use crate::outcome::{EXIT_FAILURE, signal_status};
use crate::protocol::Exit;

/// Runs the daemon of `host`, and gives its status as a shell would. When this returns, no
/// descendant of this process is left.
pub fn run_keeper(host: &str) -> io::Result<u8> {
    process::set_child_subreaper(Some(process::getpid()))?;
    let daemon = Command::new(std::env::current_exe()?).args([DAEMON_SUBCOMMAND, host]).spawn()?;
    let status = watch(Pid::from_child(&daemon));
    family::end_descendants();
    status
}

fn watch(daemon: Pid) -> io::Result<u8> {
    // The launcher must see the stream end when the daemon does.
    rustix::stdio::dup2_stdout(File::create("/dev/null")?)?;
    let (exited, orders) = (process::pidfd_open(daemon, PidfdFlags::empty())?, io::stdin());
    let mut watched = [PollFd::new(&exited, PollFlags::IN), PollFd::new(&orders, PollFlags::RDHUP)];
    rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
    if watched[0].revents().is_empty() {
        return Ok(0);
    }
    Ok(match family::reap(daemon) {
        Exit::Code(code) => code,
        Exit::Signal(signal) => signal_status(signal),
        Exit::Unknown => EXIT_FAILURE,
    })
}
