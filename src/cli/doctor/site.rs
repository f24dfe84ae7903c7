//! The site's MPI: finding it, building `probe.c` with it, and losing a node under that program.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use ulfm_launch::record::Record;
use ulfm_respawn::hostlist::HostEntry;

use super::trial::{Trial, Trials};
use super::{Finding, LOCAL};
use crate::restarts::Downtime;
use crate::text::{duration, printable};
use crate::watch::Abort;

/// What the probe prints on two ranks.
const RESULT: &str = "2 ranks add up to 1";

/// How often a repair is tried, each time with a later fault, if the fault hits `MPI_Init`.
const REPAIR_TRIES: u32 = 3;

/// Whether `mpicc` is the wrapper for our own `mpi.h`, under whatever name.
pub fn is_our_wrapper(mpicc: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(mpicc).and_then(|file| file.take(1024).read_to_end(&mut start));
    read.is_ok() && String::from_utf8_lossy(&start).contains("compiler=${ULFM_CC:-")
}

/// The hosts of a job of two ranks that can lose a node.
pub struct Layout {
    /// The first is the one to lose. Each of the first two starts with one rank.
    hosts: Vec<HostEntry>,
    /// The options of `ulfm run` that reach them.
    options: Vec<String>,
}

impl Layout {
    /// Hosts that this machine plays.
    pub fn local() -> Self {
        let hosts = ["a", "b", "c"].map(|name| HostEntry::new(name.to_owned(), 1)).into();
        Self { hosts, options: vec![LOCAL.into()] }
    }

    /// The first hosts of a list, if they have room. The list's first host, on which the launcher
    /// often runs, is not the one to lose.
    pub fn on_list(list: &[HostEntry], options: &[String]) -> Option<Self> {
        let with = |host: &HostEntry, slots| HostEntry { slots, ..host.clone() };
        let hosts = match list {
            [first, second, third, ..] => vec![with(second, 1), with(first, 1), with(third, 1)],
            [first, second] if first.slots > 1 => vec![with(second, 1), with(first, 2)],
            _ => return None,
        };
        Some(Self { hosts, options: options.into() })
    }

    fn is_local(&self) -> bool {
        self.options.iter().any(|option| option.eq_ignore_ascii_case(LOCAL))
    }
}

/// The probe, as one MPI has built it.
pub struct Probe<'a> {
    trials: &'a Trials,
    program: PathBuf,
    /// Such as `Open MPI v5.0.11`.
    pub name: String,
    pub has_ulfm: bool,
    /// The value of `--mpi` that serves it, and whether `--mpi auto` finds that.
    mpi: String,
    is_recognized: bool,
}

impl<'a> Probe<'a> {
    /// Fails if `mpicc` cannot be run at all. The inner error says why it gives no program to try.
    pub fn build(trials: &'a Trials, mpicc: &Path) -> Result<Result<Self, String>, Abort> {
        let (source, program) = (trials.path("probe.c"), trials.path("probe"));
        fs::write(&source, include_str!("probe.c"))?;
        let built = trials.run(Command::new(mpicc).arg(&source).arg("-o").arg(&program))?;
        let mpicc = mpicc.display();
        if built.problem.is_some() || !program.exists() {
            return Ok(Err(built.explain(&format!("{mpicc} cannot build a program"))));
        }
        let mut command = trials.ulfm_run(&Layout::local().hosts[..1], &[LOCAL.into()])?;
        // `--mpi embedded` needs nothing of the site, and this run does not call `MPI_Init`.
        let version = trials.run(command.arg("--mpi=embedded").arg(&program).arg("version"))?;
        let (None, Some((ulfm, text))) = (&version.problem, version.stdout.split_once('\n')) else {
            return Ok(Err(
                version.explain(&format!("a program that {mpicc} builds does not start"))
            ));
        };
        let name = short_name(text);
        if name.starts_with("ulfm ") {
            return Ok(Err(format!("{mpicc} is ulfm's own")));
        }
        let mpi = if name.contains("Open MPI") { "pmix" } else { "pmi" }.into();
        let has_ulfm = ulfm == "with ULFM";
        Ok(Ok(Self { trials, program, name, has_ulfm, mpi, is_recognized: false }))
    }

    /// Finds out how `ulfm run` serves the probe, and says so.
    pub fn check_served(&mut self) -> Finding {
        let mut command = self.trials.ulfm_run(&Layout::local().hosts[..1], &[LOCAL.into()])?;
        self.trials.run(command.arg(&self.program).arg("version"))?.succeeded()?;
        if let Some(mpi) = self.trials.record()?.job.event.mpi {
            (self.mpi, self.is_recognized) = (mpi, true);
        }
        let protocol = if self.mpi == "pmix" { "PMIx" } else { "PMI-1" };
        let how = if self.is_recognized { "and by itself chooses" } else { "but must be given" };
        Ok(format!("`ulfm run` serves it over {protocol}, {how} `--mpi {}`", self.mpi))
    }

    /// Puts the probe where the hosts of `layout` can run it.
    pub fn deploy(&'a self, layout: &'a Layout) -> Result<Deployed<'a>, Abort> {
        let (mut program, mut folder) = (self.program.clone(), None);
        if !layout.is_local() {
            // Ranks start in this directory on every host, so it is the likeliest to be shared.
            let made = TempDir::with_prefix_in(".ulfm-doctor-", std::env::current_dir()?);
            let made = made.map_err(|cause| Abort::Error(format!("{SHARE_ADVICE}: {cause}")))?;
            program = folder.insert(made).path().join("probe");
            fs::copy(&self.program, &program)?;
        }
        Ok(Deployed { probe: self, layout, program, _folder: folder })
    }
}

const SHARE_ADVICE: &str = "run the doctor in a writable directory that the hosts share";

/// The start of what `MPI_Get_library_version` gives.
fn short_name(version: &str) -> String {
    let start = version.split([',', '\n']).next().unwrap_or_default();
    let words: Vec<_> = start.split_whitespace().filter(|word| *word != "Version:").collect();
    printable(&words.join(" "))
}

pub struct Deployed<'a> {
    probe: &'a Probe<'a>,
    layout: &'a Layout,
    program: PathBuf,
    _folder: Option<TempDir>,
}

impl Deployed<'_> {
    /// Runs a job with no fault. Gives a time by which such a job has long been running.
    pub fn calibrate(&self) -> Result<Duration, Abort> {
        let (_, record) = self.run("sum", &[], None)?;
        let lifetime = Duration::from_secs_f64(record.latest.at);
        Ok(lifetime.mul_f64(1.5) + Duration::from_millis(200))
    }

    pub fn check_restart(&self, delay: Duration) -> Finding {
        let (trial, record) = self.run("restart", &["--on-failure=restart"], Some(delay))?;
        let downtimes = Downtime::all_in(&record);
        let [downtime] = &downtimes[..] else {
            return Err(Abort::Error(trial.explain("the job was not restarted exactly once")));
        };
        let host = downtime.ranks.first().map_or("another", |rank| &rank.start.host);
        Ok(format!(
            "{}, and both ranks ran again in {}, one on {host}",
            self.loss(),
            downtime.length()
        ))
    }

    pub fn check_repair(&self, delay: Duration) -> Finding {
        for factor in (0..REPAIR_TRIES).map(|tries| 4u32.pow(tries)) {
            let (trial, record) = self.run("repair", &["--with-ft=ulfm"], Some(delay * factor))?;
            // A loss inside `MPI_Init` restarts the job instead.
            if !record.restarts.is_empty() {
                continue;
            }
            let new = record.processes.values().nth(2);
            let (Some(new), Some(joined_at)) = (new, new.and_then(|new| new.joined_at)) else {
                return Err(Abort::Error(trial.explain("no replacement joined the job")));
            };
            let (time, host) = (duration(joined_at - record.faults[0].at), &new.start.host);
            return Ok(format!(
                "{}, and a replacement joined the survivor in {time}, on {host}",
                self.loss()
            ));
        }
        Err(Abort::Error("the node was lost each time before `MPI_Init` had returned".into()))
    }

    fn loss(&self) -> String {
        let played = if self.layout.is_local() { " (played here)" } else { "" };
        format!("lost node {}{played}", self.layout.hosts[0].name)
    }

    /// Runs the probe, and kills a node after `delay`. Fails unless that node alone was lost, and the
    /// job gave its result.
    fn run(
        &self,
        mode: &str,
        options: &[&str],
        delay: Option<Duration>,
    ) -> Result<(Trial, Record), Abort> {
        let (Probe { trials, mpi, is_recognized, .. }, Layout { hosts, .. }) =
            (self.probe, self.layout);
        let victim = &hosts[0].name;
        let mut command = trials.ulfm_run(hosts, &self.layout.options)?;
        command.args(["-n", "2", &format!("--spare-nodes={}", hosts.len() - 2)]).args(options);
        command.args((!is_recognized).then(|| format!("--mpi={mpi}")));
        command.args(delay.map(|it| format!("--fault=kill:node={victim}@{}ms", it.as_millis())));
        let trial = trials.run(command.arg(&self.program).arg(mode))?;
        if trial.stderr.contains("cannot run `") && !self.layout.is_local() {
            return Err(Abort::Error(trial.explain(SHARE_ADVICE)));
        }
        let (trial, record) = (trial.succeeded()?, trials.record()?);
        let faults = usize::from(delay.is_some());
        let problem = if record.faults.len() != faults || record.lost_nodes.len() < faults {
            "no node was killed"
        } else if record.lost_nodes.len() > faults {
            "a node was lost with no fault"
        } else if !trial.stdout.lines().any(|line| line == RESULT) {
            "the job did not print its result"
        } else {
            return Ok((trial, record));
        };
        Err(Abort::Error(trial.explain(problem)))
    }
}
