//! A child of the launcher or of a relay: a daemon, a relay, or the ssh or srun that leads to one.

use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions};
use ulfm_control::event::Cause;

use crate::daemon::{EXIT_FENCED, remove_leftovers};
use crate::pidfd::Pidfd;
use crate::procfs::{self, Stat};
use crate::signals;
use crate::wire::Source;

/// How long killed processes are waited for. One that is stuck in the kernel may never exit.
const SWEEP_TIME: Duration = Duration::from_secs(30);

/// How many pidfds a sweep holds at a time.
const SWEEP_WIDTH: usize = 64;

/// How long ssh or srun is given to pass on the end of its input, and then again for SIGTERM.
const REMOTE_GRACE: Duration = Duration::from_millis(500);

/// The child leads a session of its own. That keeps the terminal's signals from the job, and marks
/// the job's processes so that they can be found if the daemon is killed.
pub struct Child {
    /// Reaped last of all, so that no other session can get its id while this one is swept.
    pid: Pid,
    pidfd: Pidfd<Source>,
    /// Whether the child is ssh or srun, which only carries the stream of a daemon elsewhere.
    pub is_remote: bool,
}

impl Child {
    /// Gives the child, with its standard input and output. `file_limit` is the user's own.
    pub fn start(
        command: &mut Command,
        is_remote: bool,
        file_limit: Rlimit,
    ) -> io::Result<(Self, PipeWriter, PipeReader)> {
        Self::spawn(command, is_remote, is_remote, file_limit)
    }

    /// The same for an srun, whose step Slurm kills when it gets SIGTERM.
    pub fn start_step(
        srun: &mut Command,
        outlives_parent: bool,
        file_limit: Rlimit,
    ) -> io::Result<(Self, PipeWriter, PipeReader)> {
        Self::spawn(srun, true, !outlives_parent, file_limit)
    }

    fn spawn(
        command: &mut Command,
        is_remote: bool,
        ends_with_parent: bool,
        file_limit: Rlimit,
    ) -> io::Result<(Self, PipeWriter, PipeReader)> {
        let ((their_input, input), (output, their_output)) = (io::pipe()?, io::pipe()?);
        command.stdin(their_input).stdout(their_output);
        // SAFETY: the closure makes only system calls that are safe after `fork`.
        unsafe {
            command.pre_exec(move || {
                process::setsid()?;
                process::setrlimit(Resource::Nofile, file_limit)?;
                signals::unblock_all();
                Ok(())
            });
        }
        // An ssh that cannot reach its host would otherwise outlive a killed launcher.
        if ends_with_parent {
            end_with_parent(command);
        }
        let mut process = command.spawn()?;
        match Pidfd::open(Pid::from_child(&process)).and_then(|it| it.register(|fd| fd)) {
            Ok(pidfd) => {
                Ok((Self { pid: Pid::from_child(&process), pidfd, is_remote }, input, output))
            }
            Err(cause) => process.kill().and_then(|()| process.wait()).and(Err(cause)),
        }
    }

    /// How the child ended.
    pub fn poll_exit(&self, cx: &mut Context<'_>) -> Poll<Cause> {
        ready!(self.pidfd.poll_exited(cx));
        Poll::Ready(self.exit().unwrap_or(Cause::Unknown))
    }

    pub fn exit(&self) -> Option<Cause> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        let status = process::waitid(WaitId::Pid(self.pid), options).ok()??;
        let code = status.exit_status().map(|code| Cause::Failed(code as u8));
        code.or(status.terminating_signal().map(Cause::Signal))
    }

    /// Whether the child is a local daemon that is silent only because it waits for a processor.
    pub fn is_starved(&self) -> bool {
        !self.is_remote && procfs::threads(self.pid).any(|thread| thread.is_runnable())
    }

    /// Ends the child and whatever it leaves on this machine. Close its input first. Tells whether
    /// the host's ranks are then certainly dead.
    pub fn end(&self) -> bool {
        if self.is_remote && !self.pidfd.has_exited_within(REMOTE_GRACE) {
            self.terminate();
            self.pidfd.has_exited_within(REMOTE_GRACE);
        }
        let deadline = Instant::now() + SWEEP_TIME;
        // The daemon is killed last: while it lives it adopts orphans, so the sweep can find them.
        if !self.is_remote && self.exit().is_none() {
            sweep_session(self.pid, Some(self.pid), deadline);
        }
        if self.exit() != Some(Cause::Failed(0)) {
            sweep_session(self.pid, None, deadline);
            remove_leftovers();
        }
        let is_fenced = !self.is_remote || self.exit() == Some(Cause::Failed(EXIT_FENCED));
        self.reap();
        is_fenced
    }

    /// Tells whether the child has exited. Nothing more may then be done with it.
    pub fn reap(&self) -> bool {
        matches!(process::waitpid(Some(self.pid), WaitOptions::NOHANG), Ok(Some(_)))
    }

    pub fn terminate(&self) {
        let _ = self.pidfd.signal(Signal::TERM);
    }
}

/// Runs the event loop of a process that has such children.
pub fn block_on<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    // A login ends with the thread that has started it, so no idle thread may end.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(Duration::MAX)
        .build()?;
    let result = runtime.block_on(work);
    // A name may still be being looked up.
    runtime.shutdown_background();
    result
}

/// Lets this process open as many files as it may, and gives the user's own limit.
pub fn raise_file_limit() -> Rlimit {
    let limit = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    limit
}

/// Has the process of `command` get SIGTERM when the thread that starts it ends.
pub fn end_with_parent(command: &mut Command) -> &mut Command {
    let parent = process::getpid();
    let set_death_signal = move || {
        process::set_parent_process_death_signal(Some(Signal::TERM))?;
        // A parent that has died already sends nothing.
        if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(set_death_signal) }
}

/// Kills the members of a session and their descendants, but for `spared`, and waits until they have
/// exited. Past the deadline it still kills those that it finds.
fn sweep_session(session: Pid, spared: Option<Pid>, deadline: Instant) {
    let member = |stat: Stat| stat.session == Some(session);
    loop {
        let live =
            procfs::processes().filter(|stat| !stat.has_exited() && Some(stat.pid) != spared);
        let mut victims: Vec<_> = live.filter(|stat| stat.lineage().any(member)).collect();
        // Processes that left the session are killed first, while their parents link them to it.
        victims.sort_by_cached_key(|&stat| std::cmp::Reverse(stat.lineage().position(member)));
        let mut killed_any = false;
        for batch in victims.chunks(SWEEP_WIDTH) {
            let pidfds = batch.iter().filter_map(|stat| procfs::open_descendant(stat.pid, member));
            let killed: Vec<_> = pidfds.filter(|fd| fd.signal(Signal::KILL).is_ok()).collect();
            for pidfd in killed {
                killed_any = true;
                pidfd.has_exited_within(deadline.saturating_duration_since(Instant::now()));
            }
        }
        if !killed_any || Instant::now() >= deadline {
            return;
        }
    }
}
