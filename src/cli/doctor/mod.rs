//! `ulfm doctor`: finds out what works here, by making small jobs survive a failure.

mod rank;
mod site;
mod trial;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::Args;
use rustix::process::geteuid;
use ulfm_launch::{ENV_FAULT, EXIT_FAILURE};
use ulfm_openmpi::{MPIRUN_FLAGS, check_version};
use ulfm_respawn::hostlist::HostEntry;

pub use self::rank::run_rank;
use self::site::{Layout, Probe, is_our_wrapper};
use self::trial::Trials;
use crate::hosts::HostOptions;
use crate::text::{count, say};
use crate::watch::Abort;

pub const RANK_SUBCOMMAND: &str = "doctor-rank";

const RANKS: usize = 3;
const FAULT: &str = "kill:rank=1@allreduce";
const LOCAL: &str = "--launcher=local";
const SITE_MPI: &str = "site's MPI";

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

    /// The compiler of the site's MPI [default: the mpicc beside --mpirun, or else on PATH]
    #[arg(long, value_name = "PROGRAM")]
    mpicc: Option<PathBuf>,

    /// Give up on a check after this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

/// What a check has found, or what is wrong.
type Finding = Result<String, Abort>;

/// The exit status for a signal that has ended the checks.
struct Interrupted(u8);

impl Doctor {
    /// Gives 0 if every check that applies has passed, or what is wrong with the command line.
    pub fn execute(self) -> Result<u8, String> {
        let hosts = self.list.read()?;
        let trials = Trials::new(self.timeout).map_err(|cause| format!("cannot start: {cause}"))?;
        let mut rows = Rows { all_passed: true };
        let checked = self.check_runtime(&trials, &hosts, &mut rows).and_then(|layout| {
            self.check_site(&trials, &layout, &mut rows)?;
            self.check_mpirun(&trials, &mut rows)
        });
        Ok(match checked {
            Err(Interrupted(status)) => status,
            Ok(()) if rows.all_passed => 0,
            Ok(()) => EXIT_FAILURE,
        })
    }

    /// Checks our own runtime, here and with a rank on every host, spares included. Gives the hosts on
    /// which a node loss can be tried.
    fn check_runtime(
        &self,
        trials: &Trials,
        hosts: &[HostEntry],
        rows: &mut Rows,
    ) -> Result<Layout, Interrupted> {
        let on = |hosts: &[HostEntry], options: &[String]| {
            let slots = RANKS.div_ceil(hosts.len());
            let hosts = Vec::from_iter(hosts.iter().map(|it| HostEntry { slots, ..it.clone() }));
            kill_and_repair(trials, trials.ulfm_run(&hosts, options)?, slots * hosts.len(), 0)
        };
        rows.show(
            "this machine",
            on(&[HostEntry::new("localhost".to_owned(), 1)], &[LOCAL.into()]),
        )?;
        if hosts.is_empty() {
            note("host list", "none: give --hostfile or --host, or run inside an allocation")?;
            return Ok(Layout::local());
        }
        let slots: usize = hosts.iter().map(|host| host.slots).sum();
        rows.show("host list", Ok(format!("{} with {slots} slots", count(hosts.len(), "host"))))?;
        let launcher = self.launcher.iter().map(|it| format!("--launcher={it}"));
        let options =
            Vec::from_iter(launcher.chain(self.rsh.iter().map(|it| format!("--rsh={it}"))));
        let are_reached = rows.show("launcher", on(hosts, &options))?;
        Ok(Layout::on_list(hosts, &options).filter(|_| are_reached).unwrap_or_else(Layout::local))
    }

    /// Checks that the programs of the site's MPI survive the loss of a node under `ulfm run`.
    fn check_site(
        &self,
        trials: &Trials,
        layout: &Layout,
        rows: &mut Rows,
    ) -> Result<(), Interrupted> {
        let found = self.find_mpicc().map(|mpicc| (Probe::build(trials, &mpicc), mpicc));
        let (mut probe, mpicc) = match found {
            Ok((Ok(Ok(probe)), mpicc)) => (probe, mpicc),
            // An MPI that merely happens to be installed is no fault of this machine.
            Ok((Err(Abort::Error(cause)), _)) if self.mpicc.is_none() => {
                return note(SITE_MPI, &cause);
            }
            Ok((Err(abort), _)) => return rows.show(SITE_MPI, Err(abort)).map(drop),
            Ok((Ok(Err(cause)), _)) | Err(cause) => return note(SITE_MPI, &cause),
        };
        rows.show(SITE_MPI, Ok(format!("{}, at {}", probe.name, mpicc.display())))?;
        let served = probe.check_served();
        let ready = served.and_then(|served| {
            let deployed = probe.deploy(layout)?;
            Ok((served, deployed.calibrate()?, deployed))
        });
        let (served, delay, deployed) = match ready {
            Ok(ready) => ready,
            Err(abort) => return rows.show("  start", Err(abort)).map(drop),
        };
        rows.show("  start", Ok(served))?;
        rows.show("  restart", deployed.check_restart(delay))?;
        if probe.has_ulfm {
            rows.show("  repair", deployed.check_repair(delay))?;
        } else {
            note("  repair", "repair in place needs Open MPI 5 with its ULFM")?;
        }
        Ok(())
    }

    /// Or says why there is none.
    fn find_mpicc(&self) -> Result<PathBuf, String> {
        let is_the_sites = |mpicc: &PathBuf| mpicc.is_file() && !is_our_wrapper(mpicc);
        match (&self.mpicc, &self.mpirun) {
            (Some(mpicc), _) => Ok(mpicc.clone()),
            (None, Some(mpirun)) => {
                let is_bare_name = mpirun.parent() == Some(Path::new(""));
                let file = is_bare_name.then(|| find_on_path(mpirun).next()).flatten();
                Some(file.as_ref().unwrap_or(mpirun).with_file_name("mpicc"))
                    .filter(is_the_sites)
                    .ok_or(format!("no mpicc beside {}: give --mpicc", mpirun.display()))
            }
            (None, None) => find_on_path(Path::new("mpicc"))
                .find(is_the_sites)
                .ok_or("no mpicc of another MPI on PATH: give --mpicc to check one".into()),
        }
    }

    /// Checks that our own programs survive under the `mpirun` of Open MPI 5.
    fn check_mpirun(&self, trials: &Trials, rows: &mut Rows) -> Result<(), Interrupted> {
        let Some(mpirun) = self.mpirun.clone().or_else(|| find_on_path(Path::new("mpirun")).next())
        else {
            return note("Open MPI", "no mpirun on PATH, and `ulfm run` needs none");
        };
        // The user may have named it only to point at the site's MPI, whose compiler is beside it.
        let must_work =
            self.mpirun.is_some() && (self.mpicc.is_some() || self.find_mpicc().is_err());
        let version = match mpirun_version(trials, &mpirun) {
            Err(Abort::Error(cause)) if !must_work => return note("Open MPI", &cause),
            version => version,
        };
        let check = |spares| {
            let mut command = trials.launcher(mpirun.clone());
            command.args(flags()).args(["--bind-to", "none"]);
            kill_and_repair(trials, command, RANKS, spares)
        };
        // `|` runs the second check even if the first fails.
        if rows.show("Open MPI", version)?
            && rows.show("  respawn", check(0))? | rows.show("  spare ranks", check(1))?
        {
            let (mpirun, flags) = (mpirun.display(), flags().join(" "));
            say(format_args!("\nTo run on Open MPI:\n  {mpirun} {flags} -n N PROGRAM"));
        }
        Ok(())
    }
}

fn mpirun_version(trials: &Trials, mpirun: &Path) -> Finding {
    let text = trials.run(Command::new(mpirun).arg("--version"))?.stdout;
    check_version(&text).map_err(|cause| Abort::Error(format!("{}: {cause}", mpirun.display())))?;
    Ok(format!("{}, at {}", text.lines().next().unwrap_or_default(), mpirun.display()))
}

fn kill_and_repair(trials: &Trials, mut launcher: Command, ranks: usize, spares: usize) -> Finding {
    launcher.args(["-n", &(ranks + spares).to_string()]).arg(&trials.ulfm).arg(RANK_SUBCOMMAND);
    launcher.env(ENV_FAULT, FAULT).env("ULFM_SPARE_RANKS", spares.to_string());
    let trial = trials.run(&mut launcher)?.succeeded()?;
    let problem = if !trial.stderr.contains(" fired on ") {
        "no rank was killed"
    } else if trial.stdout.lines().count() != 1 {
        "the job did not print its result"
    } else {
        return Ok(trial.stdout.trim().to_owned());
    };
    Err(Abort::Error(trial.explain(problem)))
}

/// The flags with which `mpirun` starts a replacement or a spare even if every slot is taken.
fn flags() -> Vec<&'static str> {
    let as_root = geteuid().is_root().then_some("--allow-run-as-root");
    MPIRUN_FLAGS.split(' ').chain(["--map-by", ":OVERSUBSCRIBE"]).chain(as_root).collect()
}

fn find_on_path(program: &Path) -> impl Iterator<Item = PathBuf> {
    let folders = std::env::var_os("PATH").map(|path| Vec::from_iter(std::env::split_paths(&path)));
    folders.into_iter().flatten().map(move |folder| folder.join(program)).filter(|it| it.is_file())
}

/// The table of results, which is printed as it grows.
struct Rows {
    all_passed: bool,
}

impl Rows {
    /// Gives whether the check has passed.
    fn show(&mut self, subject: &str, finding: Finding) -> Result<bool, Interrupted> {
        match &finding {
            Ok(text) => print_row("ok", subject, text),
            Err(Abort::Error(text)) => print_row("FAILED", subject, text),
            Err(Abort::Signal(status)) => return Err(Interrupted(*status)),
        }
        self.all_passed &= finding.is_ok();
        Ok(finding.is_ok())
    }
}

/// A row for a check that does not apply. The next check follows.
fn note(subject: &str, text: &str) -> Result<(), Interrupted> {
    print_row("-", subject, text);
    Ok(())
}

fn print_row(verdict: &str, subject: &str, text: &str) {
    say(format_args!("{verdict:8}{subject:15}{text}"));
}
