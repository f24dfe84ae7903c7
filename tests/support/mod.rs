//! Runs the `ulfm` command under a deadline, and checks that it leaves no process behind.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

pub mod mpirun;

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, fs};

use rustix::process::{Pid, PidfdFlags, Signal};

/// The path of the `ulfm` command.
pub const ULFM: &str = env!("CARGO_BIN_EXE_ulfm");

/// A script with two children, one of which leaves its session and prints a line.
pub const FAMILY: &str = "sleep 1000 & setsid sh -c 'echo ready; exec sleep 1000' & wait";

/// Long enough that only a hang reaches it, even on a busy machine.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Every process of a job inherits this variable, with a value that no other job has.
const MARKER: &str = "ULFM_TEST_JOB";

/// The path of an example, which `cargo test` or `cargo build --examples` has built.
#[track_caller]
pub fn example(name: &str) -> PathBuf {
    let program = Path::new(ULFM).with_file_name("examples").join(name);
    assert!(program.exists(), "run `cargo build --examples` first");
    program
}

/// A job to start.
pub struct Job {
    /// For anything that the methods do not cover. Output is captured and input is empty.
    pub command: Command,
    deadline: Duration,
}

/// `ulfm` with these arguments.
pub fn ulfm(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Job {
    Job::new(ULFM).args(args)
}

impl Job {
    /// Any program, such as a shell that sets limits and then runs [`ULFM`].
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command.env_remove("ULFM_FAULT").process_group(0);
        Self { command, deadline: DEFAULT_DEADLINE }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, stdin: impl Into<Stdio>) -> Self {
        self.command.stdin(stdin);
        self
    }

    /// Sends standard output elsewhere, instead of capturing it.
    pub fn stdout(mut self, stdout: impl Into<Stdio>) -> Self {
        self.command.stdout(stdout);
        self
    }

    /// How long the job may take in all.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Runs the job to its end. See [`Running::wait`].
    #[track_caller]
    pub fn run(self) -> Finished {
        self.start().wait()
    }

    pub fn start(mut self) -> Running {
        static JOBS: AtomicU64 = AtomicU64::new(0);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
        let value =
            format!("{}-{time}-{}", std::process::id(), JOBS.fetch_add(1, Ordering::Relaxed));
        let mut child = self.command.env(MARKER, &value).spawn().expect("the job starts");
        Running {
            stdout: Capture::of(child.stdout.take()),
            stderr: Capture::of(child.stderr.take()),
            child,
            marker: format!("{MARKER}={value}"),
            deadline: Instant::now() + self.deadline,
        }
    }
}

/// A job that has started. Dropping it kills whatever is left of it.
pub struct Running {
    /// The launcher.
    pub child: Child,
    stdout: Capture,
    stderr: Capture,
    marker: String,
    deadline: Instant,
}

impl Running {
    pub fn launcher(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The job's daemon, which must have started.
    #[track_caller]
    pub fn daemon(&self) -> Pid {
        self.process_with(&["daemon"]).expect("the job has a daemon")
    }

    /// The parent of the job's daemon, which must have started through a login.
    #[track_caller]
    pub fn keeper(&self) -> Pid {
        self.process_with(&["keeper"]).expect("the job has a keeper")
    }

    /// The daemon of `host`, if it lives.
    pub fn daemon_of(&self, host: &str) -> Option<Pid> {
        self.process_with(&["daemon", host])
    }

    fn process_with(&self, arguments: &[&str]) -> Option<Pid> {
        let is_it = |&pid: &Pid| arguments.iter().all(|it| has_entry(pid, "cmdline", it));
        self.processes().into_iter().find(is_it)
    }

    /// The live processes of the job, with the launcher and the daemon.
    pub fn processes(&self) -> Vec<Pid> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let pids = names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?));
        pids.filter(|&pid| has_entry(pid, "environ", &self.marker)).collect()
    }

    /// The live processes that have this `ULFM_RANK`, with their wrappers.
    pub fn rank(&self, rank: usize) -> Vec<Pid> {
        let entry = format!("ULFM_RANK={rank}");
        self.processes().into_iter().filter(|&pid| has_entry(pid, "environ", &entry)).collect()
    }

    /// Signals `pid` if it is a live process of this job, and tells whether it was.
    pub fn signal(&self, pid: Pid, signal: Signal) -> bool {
        rustix::process::pidfd_open(pid, PidfdFlags::empty()).is_ok_and(|pidfd| {
            has_entry(pid, "environ", &self.marker)
                && rustix::process::pidfd_send_signal(pidfd, signal).is_ok()
        })
    }

    /// The standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// The standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for `condition`, and fails the test at the job's deadline.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        while !condition(self) {
            assert!(
                Instant::now() < self.deadline,
                "timed out waiting until {what}\n--- stdout\n{}--- stderr\n{}",
                self.stdout(),
                self.stderr()
            );
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Waits until standard output has this many whole lines.
    #[track_caller]
    pub fn wait_for_lines(&mut self, count: usize) {
        self.wait_until("the lines are printed", |job| job.stdout().matches('\n').count() >= count);
    }

    /// Waits for the launcher to exit, and checks that no process of the job is left. If a signal
    /// killed the launcher, the others have until the deadline to follow it.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        self.wait_until("the job ends", |job| job.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        let mut strays = self.processes();
        while status.signal().is_some() && !strays.is_empty() && Instant::now() < self.deadline {
            thread::sleep(POLL_INTERVAL);
            strays = self.processes();
        }
        let strays: Vec<_> = strays.into_iter().map(describe).collect();
        assert!(strays.is_empty(), "stray processes {strays:#?}\n--- stderr\n{}", self.stderr());
        self.wait_until("the output ends", |job| job.stdout.has_ended() && job.stderr.has_ended());
        let stdout_bytes = self.stdout.bytes.lock().unwrap().clone();
        Finished { status, stdout: self.stdout(), stderr: self.stderr(), stdout_bytes }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        for pid in self.processes() {
            self.signal(pid, Signal::KILL);
        }
    }
}

/// Whether a file of `/proc/PID` that lists strings has this one.
pub fn has_entry(pid: Pid, file: &str, entry: &str) -> bool {
    fs::read(format!("/proc/{}/{file}", pid.as_raw_pid()))
        .is_ok_and(|list| list.split(|&byte| byte == 0).any(|it| it == entry.as_bytes()))
}

fn describe(pid: Pid) -> String {
    let fields = ["Name", "State", "PPid"].map(|it| proc_status(pid, it).unwrap_or_default());
    let [name, state, parent] = fields;
    format!("{} {name}, in state {state}, child of {parent}", pid.as_raw_pid())
}

/// A field of `/proc/PID/status`, such as `State`, `Threads` or `VmRSS`, up to its first space.
pub fn proc_status(pid: Pid, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(str::to_owned)
}

pub fn is_stopped(pid: Pid) -> bool {
    proc_status(pid, "State").as_deref() == Some("T")
}

/// Collects a pipe's bytes as they come.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = bytes.clone();
        let reader = thread::spawn(move || {
            let Some(mut pipe) = pipe else { return };
            let mut chunk = vec![0; 1 << 16];
            while let Ok(len @ 1..) = pipe.read(&mut chunk) {
                sink.lock().unwrap().extend_from_slice(&chunk[..len]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn has_ended(&self) -> bool {
        self.reader.is_finished()
    }
}

/// A job that has ended. It displays as all that it printed, for the message of a failed check.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
}

impl Finished {
    #[track_caller]
    pub fn assert_status(&self, status: i32) -> &Self {
        assert_eq!(self.status.code(), Some(status), "{self}");
        self
    }

    /// Checks that standard error has `text`.
    #[track_caller]
    pub fn assert_says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "standard error lacks {text:?}\n{self}");
        self
    }

    /// How many injected faults fired.
    pub fn faults_fired(&self) -> usize {
        let fired = |line: &&str| line.starts_with("ulfm: fault ") && line.contains(" fired on ");
        self.stderr.lines().filter(fired).count()
    }

    /// The lines of standard output, sorted, since ranks print in any order.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}
