//! Runs a case on real processes: the test binary starts itself under `ulfm run`.

use std::path::PathBuf;
use std::process::ExitCode;

use rustix::process::{Signal, getpid, kill_process};

use super::{Case, Runner};
use crate::support::{Finished, Job, ulfm};

/// Names the test that a process is a rank of.
const TEST: &str = "ULFM_TEST_CASE";

/// What a process says on standard error at the end of its case.
pub const FINISHED: &str = "reached the end of the case";

pub fn wanted_test() -> Option<String> {
    std::env::var(TEST).ok()
}

pub fn kill_self() -> ! {
    super::openmpi::announce_death();
    kill_process(getpid(), Signal::KILL).expect("a process may signal itself");
    unreachable!("SIGKILL cannot be survived")
}

/// A case, on one runner.
pub struct Launch {
    pub case: Case,
    pub runner: Runner,
}

impl Launch {
    pub fn name(&self) -> String {
        format!("{}::{}", format!("{:?}", self.runner).to_lowercase(), self.case.name)
    }

    /// The file that the ranks run.
    pub fn program(&self) -> PathBuf {
        std::env::current_exe().unwrap()
    }

    /// Makes [`Self::program`] run this case, wherever `job` starts it.
    pub fn select(&self, job: Job) -> Job {
        job.env(TEST, self.name())
    }

    /// The case under `ulfm run`, with these options too.
    pub fn job(&self, options: &str) -> Job {
        self.launcher(options).args([self.program()])
    }

    /// The same under a shell script, whose `$0` is the program.
    pub fn wrapped(&self, options: &str, script: &str) -> Job {
        self.launcher(options).args(["sh", "-c", script]).args([self.program()])
    }

    fn launcher(&self, options: &str) -> Job {
        let faults = self.case.faults.iter().map(|fault| format!("--fault={fault}"));
        let job = ulfm(["run", "-n", &self.case.ranks.to_string()]);
        let job = match self.runner {
            Runner::Hosts => job.args(["--launcher", "local"]).args(self.case.cluster.split(' ')),
            Runner::Tcp => job.args(["--transport", "tcp"]),
            _ => job,
        };
        self.select(job.args(faults).args(options.split_whitespace()))
    }

    pub(super) fn check(&self) {
        match self.case.script {
            Some(script) => script(self),
            None if self.runner == Runner::Simulator => super::simulator::check(&self.case),
            None if self.runner.needs_openmpi() => super::openmpi::check(self),
            None => drop(self.judge(self.job(""))),
        }
    }

    /// Runs `job`, and checks all that the case expects.
    pub fn judge(&self, job: Job) -> Finished {
        let case = &self.case;
        let mut job = job.start();
        // A failed assertion is a death, which the others might survive or wait on.
        job.wait_until("the job ends", |job| {
            assert!(!job.stderr().contains("panicked"), "a rank panicked\n{}", job.stderr());
            job.child.try_wait().unwrap().is_some()
        });
        let job = job.wait();
        job.assert_status(case.status);

        let killed = |who| format!("{who} was killed by signal 9 (SIGKILL)");
        let mut expected: Vec<_> = case.deaths.iter().map(killed).collect();
        expected
            .extend(case.node_deaths.iter().map(|it| format!("rank {it} was lost with its node")));
        expected.sort_unstable();
        assert_eq!(deaths(&job), expected, "{job}");
        assert_eq!(job.faults_fired(), case.faults.len(), "faults fired\n{job}");
        let allowed = case.finishers..=case.finishers + case.optional_finishers;
        assert!(allowed.contains(&finishers(&job)), "{allowed:?} should reach the end\n{job}");
        assert_eq!(job.stdout, case.output, "{job}");
        job
    }

    /// [`Self::judge`] for a job that leaves files in its directory.
    pub fn judge_in_new_directory(&self, mut job: Job) {
        let directory = tempfile::tempdir().unwrap();
        job.command.current_dir(&directory);
        self.judge(job);
    }

    pub(super) fn be_a_rank(&self) -> ExitCode {
        let program = async |world| {
            // One write, so that a kill cannot cut the line.
            let line = format!("{FINISHED}\n");
            (self.case.program)(world).await.map(|()| eprint!("{line}"))
        };
        match self.runner {
            Runner::Processes | Runner::Hosts | Runner::Tcp | Runner::OpenMpi => ulfm::run(program),
            Runner::Simulator => unreachable!("the simulator starts no process"),
            Runner::Tokio | Runner::OpenMpiTokio => {
                let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build();
                tokio.unwrap().block_on(ulfm::run_async(program))
            }
        }
    }
}

/// The deaths that the launcher reported, sorted and without their hosts: `rank 1 panicked`.
pub fn deaths(job: &Finished) -> Vec<String> {
    let death = |line: &str| {
        let (who, rest) = line.strip_prefix("ulfm: rank ")?.split_once(" on ")?;
        let (_host, how) = rest.split_once(' ')?;
        (!how.starts_with("aborted")).then(|| format!("rank {who} {how}"))
    };
    let mut deaths: Vec<_> = job.stderr.lines().filter_map(death).collect();
    deaths.sort_unstable();
    deaths
}

/// How many processes reached the end of their case.
pub fn finishers(job: &Finished) -> usize {
    job.stderr.lines().filter(|line| *line == FINISHED).count()
}
