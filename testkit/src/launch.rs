//! The runners of a Rust case. For real processes, the test binary starts itself as each rank.

use std::process::ExitCode;

use ulfm::sim::{self, Outcome, Simulation};

use crate::case::{Case, Runner};
use crate::death::Cause;
use crate::finished::Finished;
use crate::job::{Job, ulfm};
use crate::mpirun;
use crate::observed::{Deaths, Observed};
use crate::paths::this_program;
use crate::steps::DEATH_NOTICE;

/// The variable that names the test of which a process is a rank.
pub(crate) const TEST: &str = "ULFM_TEST_CASE";

/// The line that a process prints at the end of its case: to standard error, if it has one.
const FINISHED: &str = "reached the end of the case";

/// The seeds of a simulated case, times its ranks.
const SIMULATED_RANKS: usize = 100;

/// A case, on one runner.
pub struct Launch {
    /// The case.
    pub case: Case,
    pub(crate) runner: Runner,
    /// The name of the test.
    pub(crate) name: String,
}

impl Launch {
    /// Makes the test binary run this case, wherever `job` starts it.
    pub fn select(&self, job: Job) -> Job {
        job.env(TEST, &self.name)
    }

    /// The case under `ulfm run`, with these options too.
    pub fn job(&self, options: &str) -> Job {
        self.launcher(options).args([this_program()])
    }

    /// The same under a shell script, whose `$0` is the program.
    pub fn wrapped(&self, options: &str, script: &str) -> Job {
        self.launcher(options).args(["sh", "-c", script]).args([this_program()])
    }

    fn launcher(&self, options: &str) -> Job {
        let faults = self.case.faults.iter().map(|fault| format!("--fault={fault}"));
        let job = ulfm(["run", "-n", &self.case.ranks.to_string()]);
        let job = match self.runner {
            Runner::Hosts | Runner::PmixHosts => {
                job.args(["--launcher", "local"]).args(self.case.cluster.split(' '))
            }
            Runner::Tcp => job.args(["--transport", "tcp"]),
            _ => job,
        };
        let job = if self.runner.needs_openmpi() { mpirun::on_openmpi(job) } else { job };
        // With the default arity, most cases have too few ranks for a tree of more than one level.
        let has_deep_tree = matches!(self.runner, Runner::Tcp | Runner::Tokio);
        let job = if has_deep_tree { job.env("ULFM_TEST_ARITY", "2") } else { job };
        self.select(job.args(faults).args(options.split_whitespace()))
    }

    /// The body of the test.
    pub(crate) fn check(&self) {
        match (self.case.script, self.runner) {
            (Some(script), _) => script(self),
            (None, Runner::Simulator) => self.check_simulated(),
            (None, Runner::OpenMpi | Runner::OpenMpiTokio) => self.check_under_mpirun(),
            (None, Runner::Bare) => {
                let job = self.select(Job::new(this_program())).run();
                let finishers = finishers(&job);
                self.case.judge(&Observed { finishers, ..Observed::without_record(&job) });
            }
            (None, _) => drop(self.judge(self.job(""))),
        }
    }

    /// Runs `job`, which starts the case under `ulfm run`, and checks all that the case expects.
    pub fn judge(&self, job: Job) -> Finished {
        let may_panic = self.case.deaths.iter().any(|death| death.cause == Cause::Panic);
        let mut job = job.start();
        // A rank whose assertion fails dies, and the others might wait on until the deadline.
        job.wait_until("the job ends", |job| {
            let stderr = job.stderr();
            assert!(may_panic || !stderr.contains("panicked"), "a rank panicked\n{stderr}");
            job.has_ended()
        });
        let job = job.wait();
        self.case.judge(&Observed { finishers: finishers(&job), ..Observed::from_record(&job) });
        job
    }

    /// [`Self::judge`] for a job that leaves files in its directory.
    pub fn judge_in_new_directory(&self, job: Job) -> Finished {
        let directory = tempfile::tempdir().unwrap();
        self.judge(job.current_dir(&directory))
    }

    fn check_under_mpirun(&self) {
        let case = &self.case;
        let job = mpirun::mpirun(case.ranks).env("ULFM_FAULT", case.faults.join(","));
        let job = mpirun::finish(self.select(job).args([this_program()]));
        let faults_fired = mpirun::faults_fired(&job);
        let observed = Observed {
            deaths: Deaths::Count(job.stderr.matches(DEATH_NOTICE).count() + faults_fired),
            faults_fired,
            finishers: finishers(&job),
            ..Observed::without_record(&job)
        };
        Case { status: case.mpirun_status.unwrap_or(case.status), ..case.clone() }.judge(&observed);
    }

    /// Each seed gives another order of events.
    fn check_simulated(&self) {
        let case = &self.case;
        let job = case.faults.iter().fold(Simulation::new(case.ranks), |job, it| job.fault(it));
        let program = async |world| self.run_program(world).await.map(|()| sim::println(FINISHED));
        let check = |outcome: &Outcome| {
            case.judge(&Observed {
                status: Some(outcome.status()),
                output: outcome.output().replace(&format!("{FINISHED}\n"), ""),
                deaths: Deaths::Ranks(outcome.deaths().iter().map(sim::Death::rank).collect()),
                faults_fired: case.faults.len() - outcome.unfired_faults().len(),
                finishers: outcome.output().matches(FINISHED).count(),
                log: format!("{outcome:?}"),
            });
        };
        job.explore(SIMULATED_RANKS.div_ceil(case.ranks) as u64, program, check).unwrap();
    }

    async fn run_program(&self, world: ulfm::Comm) -> ulfm::Result<()> {
        self.case.program.as_ref().expect("a case with runners is in Rust")(world).await
    }

    /// The `main` of a process that the test has started.
    pub(crate) fn run_as_rank(&self) -> ExitCode {
        let program = async |world| {
            // One write, so that a kill cannot cut the line.
            let line = format!("{FINISHED}\n");
            self.run_program(world).await.map(|()| eprint!("{line}"))
        };
        if matches!(self.runner, Runner::Tokio | Runner::OpenMpiTokio) {
            let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build();
            tokio.unwrap().block_on(ulfm::run_async(program))
        } else {
            ulfm::run(program)
        }
    }
}

/// How many real processes reached the end of their Rust case.
pub fn finishers(job: &Finished) -> usize {
    job.stderr.lines().filter(|line| *line == FINISHED).count()
}
