//! `ulfm doctor`: finds out what works here, by killing and repairing a small job.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::Args;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::NamedTempFile;
use ulfm::op::Sum;
use ulfm::{Comm, repair};
use ulfm_launch::{ENV_FAULT, EXIT_FAILURE};
use ulfm_openmpi::{MPIRUN_FLAGS, check_version};
use ulfm_respawn::hostlist::HostEntry;

use crate::hosts::HostOptions;
use crate::text::{count, say};

pub const RANK_SUBCOMMAND: &str = "doctor-rank";

const RANKS: usize = 3;
const FAULT: &str = "kill:rank=1@allreduce";
/// How long a launcher has to end its job, once it is told to.
const GRACE: Duration = Duration::from_secs(5);
/// How much of a job's output is read, and how many lines of it are shown.
const MAX_OUTPUT: u64 = 1 << 20;
const SHOWN_LINES: usize = 12;

/// The user's settings for real jobs, which would change what a check means.
const SETTINGS: [&str; 6] = [
    "ULFM_SPARE_RANKS",
    "ULFM_POLICY",
    "ULFM_WHEN_EXHAUSTED",
    "ULFM_MAX_REPAIRS",
    "ULFM_HOST",
    "ULFM_HOSTFILE",
];

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    list: HostOptions,

    /// How to reach the hosts [default: slurm inside an allocation, otherwise ssh]
    #[arg(long, value_name = "HOW", value_parser = ["local", "ssh", "slurm"], ignore_case = true)]
    launcher: Option<String>,

    /// The command to use instead of ssh, with any options
    #[arg(long, value_name = "COMMAND")]
    rsh: Option<String>,

    /// The mpirun to check [default: the one on PATH, if there is one]
    #[arg(long, value_name = "PROGRAM")]
    mpirun: Option<PathBuf>,

    /// Give up on a check after this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

/// What a check has found, or what is wrong.
type Finding = Result<String, String>;

impl Doctor {
    /// Gives 0 if every check that applies has passed, or what is wrong with the command line.
    pub fn execute(self) -> Result<u8, String> {
        let me = std::env::current_exe().map_err(|cause| format!("cannot find myself: {cause}"))?;
        let hosts = self.list.read()?;
        let mut all_passed = true;
        let mut show = |subject: &str, finding: Finding| {
            all_passed &= finding.is_ok();
            match &finding {
                Ok(text) => print_row("ok", subject, text),
                Err(text) => print_row("FAILED", subject, text),
            }
            finding.is_ok()
        };

        let mut here = Command::new(&me);
        here.args(["run", "--launcher=local", &format!("--host=localhost:{RANKS}")]);
        show("this machine", self.kill_and_repair(here, &me, RANKS, 0));

        if hosts.is_empty() {
            print_row(
                "-",
                "host list",
                "none: give --hostfile or --host, or run inside an allocation",
            );
        } else {
            let slots: usize = hosts.iter().map(|host| host.slots).sum();
            show("host list", Ok(format!("{} with {slots} slots", count(hosts.len(), "host"))));
            show("launcher", self.check_hosts(&me, &hosts));
        }

        match self.mpirun.clone().or_else(|| find_on_path("mpirun")) {
            None => print_row("-", "Open MPI", "no mpirun on PATH, and `ulfm run` needs none"),
            Some(mpirun) => match self.check_version(&mpirun) {
                // An MPI that merely happens to be installed is no fault of this machine.
                Err(cause) if self.mpirun.is_none() => print_row("-", "Open MPI", &cause),
                version => {
                    let check = |spares| self.check_mpirun(&mpirun, &me, spares);
                    // `|` runs the second check even if the first fails.
                    if show("Open MPI", version)
                        && show("  respawn", check(0)) | show("  spare ranks", check(1))
                    {
                        let (mpirun, flags) = (mpirun.display(), flags().join(" "));
                        say(format_args!("\nTo run on Open MPI:\n  {mpirun} {flags} -n N PROGRAM"));
                    }
                }
            },
        }
        Ok(if all_passed { 0 } else { EXIT_FAILURE })
    }

    /// Runs a rank on every host, spares included.
    fn check_hosts(&self, me: &Path, hosts: &[HostEntry]) -> Finding {
        let slots = RANKS.div_ceil(hosts.len());
        let line = |host: &HostEntry| {
            let user = host.user.as_ref().map(|user| format!(" user={user}")).unwrap_or_default();
            let port = host.port.map(|port| format!(" port={port}")).unwrap_or_default();
            format!("{} slots={slots}{user}{port}\n", host.name)
        };
        let mut file = NamedTempFile::new().map_err(|cause| cause.to_string())?;
        file.write_all(hosts.iter().map(line).collect::<String>().as_bytes())
            .map_err(|cause| cause.to_string())?;
        let mut command = Command::new(me);
        command.args(["run", "--hostfile"]).arg(file.path());
        command.args(self.launcher.iter().map(|it| format!("--launcher={it}")));
        command.args(self.rsh.iter().map(|it| format!("--rsh={it}")));
        self.kill_and_repair(command, me, slots * hosts.len(), 0)
    }

    fn check_version(&self, mpirun: &Path) -> Finding {
        let mut command = Command::new(mpirun);
        command.arg("--version");
        let (_, text, _) = self.run(command)?;
        check_version(&text).map_err(|cause| format!("{}: {cause}", mpirun.display()))?;
        Ok(format!("{}, at {}", text.lines().next().unwrap_or_default(), mpirun.display()))
    }

    fn check_mpirun(&self, mpirun: &Path, me: &Path, spares: usize) -> Finding {
        let mut command = Command::new(mpirun);
        command.args(flags()).args(["--bind-to", "none"]);
        self.kill_and_repair(command, me, RANKS, spares)
    }

    fn kill_and_repair(
        &self,
        mut launcher: Command,
        me: &Path,
        ranks: usize,
        spares: usize,
    ) -> Finding {
        launcher.args(["-n", &(ranks + spares).to_string()]).arg(me).arg(RANK_SUBCOMMAND);
        SETTINGS.iter().for_each(|name| _ = launcher.env_remove(name));
        launcher.env(ENV_FAULT, FAULT).env("ULFM_SPARE_RANKS", spares.to_string());
        // Keeps these jobs out of `ulfm jobs`.
        let records = tempfile::tempdir().map_err(|cause| cause.to_string())?;
        launcher.env("XDG_STATE_HOME", records.path());
        let (ending, result, errors) = self.run(launcher)?;
        let problem = match ending {
            Some(problem) => problem,
            None if !errors.contains(" fired on ") => "no rank was killed".into(),
            None if result.lines().count() != 1 => "the job did not print its result".into(),
            None => return Ok(result.trim().to_owned()),
        };
        let lines = errors.lines().filter(|line| line.contains(char::is_alphanumeric));
        Err(lines.take(SHOWN_LINES).fold(problem, |text, line| format!("{text}\n{:10}{line}", "")))
    }

    /// Runs `command`. Gives what was wrong with its exit, if anything, and its stdout and stderr.
    fn run(&self, mut command: Command) -> Result<(Option<String>, String, String), String> {
        let program = OsString::from(command.get_program());
        let mut attempt = || {
            // Files rather than pipes, which a leftover process could hold open.
            let (mut stdout, mut stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
            command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
            let (mut child, started) = (command.spawn()?, Instant::now());
            let mut is_late = false;
            let status = loop {
                if let Some(status) = child.try_wait()? {
                    break status;
                } else if started.elapsed() > self.timeout.saturating_add(GRACE) {
                    child.kill()?;
                } else if started.elapsed() > self.timeout && !std::mem::replace(&mut is_late, true)
                {
                    kill_process(Pid::from_child(&child), Signal::TERM)?;
                }
                std::thread::sleep(Duration::from_millis(10));
            };
            let ending = match is_late {
                true => Some(format!("no end after {}", humantime::format_duration(self.timeout))),
                false => (!status.success()).then(|| format!("the job ended with {status}")),
            };
            io::Result::Ok((ending, contents(&mut stdout)?, contents(&mut stderr)?))
        };
        attempt().map_err(|cause| format!("cannot run {}: {cause}", program.display()))
    }
}

fn contents(file: &mut std::fs::File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The flags with which `mpirun` starts a replacement or a spare even if every slot is taken.
fn flags() -> Vec<&'static str> {
    let as_root = geteuid().is_root().then_some("--allow-run-as-root");
    MPIRUN_FLAGS.split(' ').chain(["--map-by", ":OVERSUBSCRIBE"]).chain(as_root).collect()
}

fn find_on_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|it| it.is_file())
}

fn print_row(verdict: &str, subject: &str, text: &str) {
    say(format_args!("{verdict:8}{subject:15}{text}"));
}

/// The job of a check: a sum that needs every rank, repeated until it succeeds.
pub fn run_rank() -> ExitCode {
    ulfm::run(async |mut comm| {
        let mut took = Duration::ZERO;
        loop {
            match add_up(&comm, took).await {
                Err(error) if error.is_failure() => {
                    let (repaired, report) = repair(&comm).await?;
                    (comm, took) = (repaired, report.total_time());
                }
                done => return done,
            }
        }
    })
}

async fn add_up(comm: &Comm, took: Duration) -> ulfm::Result<()> {
    let size = comm.size();
    if comm.allreduce_one(comm.rank(), Sum).await? != size * (size - 1) / 2 {
        return Err(ulfm::Error::other("the sum of the ranks is wrong"));
    }
    let hosts: BTreeSet<_> = (0..size).map(|rank| comm.host_of(rank)).collect::<Result<_, _>>()?;
    let hosts = count(hosts.len(), "host");
    comm.conclude(&format!("killed one of {size} ranks on {hosts}, and replaced it in {took:.1?}"))
        .await
}
