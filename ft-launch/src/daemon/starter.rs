//! Starting a process with the descriptors, limits and affinity that it should have.
//!
//! It uses `posix_spawn`, which is fast but runs none of our code in the child. So whatever the
//! child should inherit is put in force on the daemon for the moment of the call.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::{fs, io};

use rustix::io::{Errno, FdFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use ulfm_control::fault::ENV_FAULT;
use ulfm_control::protocol::{Binding, Command, Member, Settings};
use ulfm_runtime::handoff::{ENV_CONTROL, Handoff};
use ulfm_runtime::segment::{MAX_PROCESSES, Segment};

use super::input::Input;
use super::output::Lines;
use crate::wire::Source;

/// How many low descriptors are kept free. A child's ends must be below the user's limit, and
/// `/proc` must stay readable when the rest have run out.
const LOW_DESCRIPTORS: RawFd = 16;

/// A socket, two pipes, the broker's socket if the job uses TCP, and a pidfd under a wrapper.
const DESCRIPTORS_PER_PROCESS: u64 = 5;

/// The lowest number for a long-lived descriptor, so that the lower ones stay free.
#[derive(Clone, Copy)]
pub struct MinFd(RawFd);

impl MinFd {
    fn lift(self, fd: impl AsFd) -> io::Result<OwnedFd> {
        // The kernel gives EINVAL if the minimum is at the limit, which also means too many files.
        Ok(rustix::io::fcntl_dupfd_cloexec(fd, self.0).map_err(|_| Errno::MFILE)?)
    }

    pub fn lift_if_possible(self, fd: OwnedFd) -> OwnedFd {
        self.lift(&fd).unwrap_or(fd)
    }
}

/// The daemon's ends of a process that has just started.
pub struct Started {
    pub pid: Pid,
    pub socket: Source,
    pub outputs: [Lines; 2],
    pub broker_socket: Option<Source>,
}

pub struct Starter {
    user_limit: Rlimit,
    own_limit: Rlimit,
    pub min_fd: MinFd,
    uses_tcp: bool,
    /// The daemon's own affinity, and the processors to bind to, if ranks are bound.
    binding: Option<(CpuSet, Vec<usize>)>,
}

impl Starter {
    /// Call it after the daemon has opened its other descriptors, and before it starts a thread.
    pub fn new(settings: &Settings, segment: BorrowedFd<'_>) -> io::Result<Self> {
        let user_limit = getrlimit(Resource::Nofile);
        let own_limit = Rlimit { current: user_limit.maximum, ..user_limit };
        setrlimit(Resource::Nofile, own_limit)?;
        // Growing the table of descriptors takes many milliseconds once there are threads.
        let most = DESCRIPTORS_PER_PROCESS * MAX_PROCESSES as u64;
        let highest = own_limit.current.map_or(most, |limit| limit.min(most)) - 1;
        drop(rustix::io::fcntl_dupfd_cloexec(segment, highest as RawFd));
        // Every child of the daemon is a rank, so all may inherit the segment.
        rustix::io::fcntl_setfd(segment, FdFlags::empty())?;
        let spare: io::Result<Vec<_>> =
            (0..LOW_DESCRIPTORS).map(|_| segment.try_clone_to_owned()).collect();
        let min_fd = MinFd(spare?.last().map_or(0, |last| last.as_raw_fd() + 1));
        let binding = match settings.binding {
            Binding::None => None,
            Binding::Core => Some(sched_getaffinity(None).map(|set| (set, cores(&set)))?),
        };
        Ok(Self { user_limit, own_limit, min_fd, uses_tcp: settings.uses_tcp(), binding })
    }

    /// Starts `member` in a process group of its own.
    pub fn start(
        &self,
        file: &Path,
        command: &Command,
        member: &Member,
        segment: &Segment,
        input: &Input,
    ) -> Result<Started, String> {
        let attempt = || {
            let (ours, theirs) = UnixStream::pair()?;
            let socket = Source::new(self.min_fd.lift(ours)?)?;
            let (stdout, their_stdout) = self.output_pipe()?;
            let (stderr, their_stderr) = self.output_pipe()?;
            let stdin = member.reads_input.then(|| input.reader.try_clone()).transpose()?;
            rustix::io::fcntl_setfd(&theirs, FdFlags::empty())?;
            let broker_socket = self.uses_tcp.then(|| self.broker_socket()).transpose()?;
            let (broker_socket, their_broker_socket) = broker_socket.unzip();
            let their_broker_socket = their_broker_socket.as_ref().map(AsFd::as_fd);
            let handoff = Handoff::new(theirs.as_fd(), segment.as_fd(), their_broker_socket)?;
            let mut child = std::process::Command::new(file);
            child
                .args(&command.args)
                .current_dir(&command.directory)
                .env_remove(ENV_FAULT)
                .envs(&command.env)
                .env("ULFM_RANK", member.rank.to_string())
                .env("ULFM_SIZE", member.size.to_string())
                .env(ENV_CONTROL, handoff.to_string())
                .stdin(stdin.map_or(Stdio::null(), Stdio::from))
                .stdout(their_stdout)
                .stderr(their_stderr)
                .process_group(0);
            let pid = self.spawn(&mut child, member.core)?;
            Ok(Started { pid, socket, outputs: [stdout, stderr], broker_socket })
        };
        attempt().map_err(|cause| self.explain(file, &cause))
    }

    fn spawn(&self, child: &mut std::process::Command, core: usize) -> io::Result<Pid> {
        if let Some((_, cores)) = &self.binding {
            let mut one = CpuSet::new();
            one.set(cores[core % cores.len()]);
            sched_setaffinity(None, &one)?;
        }
        let spawned = setrlimit(Resource::Nofile, self.user_limit).map(|()| child.spawn());
        // Errors are ignored: both settings were in force a moment ago, and the caller must learn
        // of a child that has started.
        let _ = setrlimit(Resource::Nofile, self.own_limit);
        if let Some((all, _)) = &self.binding {
            let _ = sched_setaffinity(None, all);
        }
        Ok(Pid::from_child(&spawned??))
    }

    fn output_pipe(&self) -> io::Result<(Lines, io::PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        Ok((Lines::new(Source::new(self.min_fd.lift(reader)?)?), writer))
    }

    fn broker_socket(&self) -> io::Result<(Source, OwnedFd)> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (ours, theirs) = rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        rustix::io::fcntl_setfd(&theirs, FdFlags::empty())?;
        Ok((Source::new(self.min_fd.lift(ours)?)?, theirs))
    }

    fn explain(&self, file: &Path, cause: &io::Error) -> String {
        let cause = match Errno::from_io_error(cause) {
            Some(Errno::MFILE) => format!(
                "too many open files: each rank takes up to {DESCRIPTORS_PER_PROCESS}, and \
                 `ulimit -Hn` allows {}",
                self.own_limit.current.unwrap_or(u64::MAX)
            ),
            Some(Errno::AGAIN) => "too many processes: see `ulimit -u`".to_owned(),
            Some(Errno::NOEXEC) => "it is not a program, nor a script with a `#!` line".to_owned(),
            Some(Errno::NOENT) => "it or its interpreter is missing".to_owned(),
            _ => cause.to_string(),
        };
        format!("cannot run `{}`: {cause}", file.display())
    }
}

/// The processors of `allowed`, with one thread of every core before any second thread.
fn cores(allowed: &CpuSet) -> Vec<usize> {
    let mut cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    cpus.sort_by_cached_key(|cpu| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        let siblings = fs::read_to_string(path).unwrap_or_default();
        siblings.trim().split([',', '-']).next() != Some(&cpu.to_string())
    });
    cpus
}

/// Makes the segment. It is sparse, but its nominal size is over any limit on the size of files.
pub fn create_segment() -> io::Result<Segment> {
    let user_limit = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: None, maximum: None }).map_err(|_| {
        io::Error::other("shared memory needs `ulimit -Hf` to be unlimited; a soft limit is fine")
    })?;
    let segment = Segment::create();
    setrlimit(Resource::Fsize, user_limit)?;
    segment
}
