//! Running one command of a check, under the time limit, and collecting what it left.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use ulfm_launch::ENV_FAULT;
use ulfm_launch::record::Record;
use ulfm_respawn::hostlist::HostEntry;

use crate::text::printable;
use crate::watch::{Abort, Ending, Watcher};

/// How much of a command's output is read, and how many lines of it are shown.
const MAX_OUTPUT: u64 = 1 << 20;
const SHOWN_LINES: usize = 12;

/// The user's settings for real jobs, which would change what a check means.
const SETTINGS: [&str; 7] = [
    "ULFM_SPARE_RANKS",
    "ULFM_POLICY",
    "ULFM_WHEN_EXHAUSTED",
    "ULFM_MAX_REPAIRS",
    "ULFM_HOST",
    "ULFM_HOSTFILE",
    ENV_FAULT,
];

pub struct Trials {
    /// This program.
    pub ulfm: PathBuf,
    timeout: Duration,
    watcher: Watcher,
    scratch: TempDir,
}

/// A command that has ended.
pub struct Trial {
    /// What was wrong with its end, if anything.
    pub problem: Option<String>,
    pub stdout: String,
    pub stderr: String,
}

impl Trial {
    /// `problem`, with the start of standard error below it.
    pub fn explain(&self, problem: &str) -> String {
        let lines = self.stderr.lines().filter(|line| line.contains(char::is_alphanumeric));
        let add = |text, line| format!("{text}\n{:10}{}", "", printable(line));
        lines.take(SHOWN_LINES).fold(problem.to_owned(), add)
    }

    /// Fails if the command did.
    pub fn succeeded(self) -> Result<Self, Abort> {
        match &self.problem {
            Some(problem) => Err(Abort::Error(self.explain(problem))),
            None => Ok(self),
        }
    }
}

impl Trials {
    pub fn new(timeout: Duration) -> io::Result<Self> {
        let (ulfm, watcher) = (std::env::current_exe()?, Watcher::new()?);
        Ok(Self { ulfm, timeout, watcher, scratch: TempDir::with_prefix("ulfm-doctor-")? })
    }

    /// A file in a folder that is removed at the end.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// The start of an `ulfm run` on `hosts`.
    pub fn ulfm_run(&self, hosts: &[HostEntry], options: &[String]) -> io::Result<Command> {
        let line = |host: &HostEntry| {
            let user = host.user.as_ref().map(|user| format!(" user={user}")).unwrap_or_default();
            let port = host.port.map(|port| format!(" port={port}")).unwrap_or_default();
            format!("{} slots={}{user}{port}\n", host.name, host.slots)
        };
        fs::write(self.path("hosts"), hosts.iter().map(line).collect::<String>())?;
        let mut command = self.launcher(self.ulfm.clone());
        command.args(["run", "--hostfile"]).arg(self.path("hosts")).args(options);
        command.arg("--record").arg(self.path("record"));
        Ok(command)
    }

    /// A launcher whose job takes none of the user's settings, and stays out of `ulfm jobs`.
    pub fn launcher(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        SETTINGS.iter().for_each(|name| _ = command.env_remove(name));
        command.env("XDG_STATE_HOME", self.scratch.path());
        command
    }

    /// The record of the last `ulfm run` that got as far as writing one.
    pub fn record(&self) -> Result<Record, Abort> {
        Record::read(&self.path("record")).map_err(Abort::Error)
    }

    pub fn run(&self, command: &mut Command) -> Result<Trial, Abort> {
        // Files rather than pipes, which a leftover process could hold open.
        let (mut stdout, mut stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let problem = match self.watcher.run(command, self.timeout, 0, || false)? {
            Ending::Exited(status) => {
                (!status.success()).then(|| format!("it ended with {status}"))
            }
            Ending::TimedOut(_) | Ending::TooMuchOutput => {
                Some(format!("no end after {}", humantime::format_duration(self.timeout)))
            }
        };
        Ok(Trial { problem, stdout: contents(&mut stdout)?, stderr: contents(&mut stderr)? })
    }
}

fn contents(file: &mut File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
