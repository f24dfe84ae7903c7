//! What a campaign found, for people and as JSON.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::Duration;

use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::json;

use super::checker::Verdict;
use crate::text::{printable, progress_bar};

/// The version of the JSON. An addition does not raise it.
const JSON_VERSION: u32 = 1;

pub struct Summary {
    /// With its arguments, as for a shell.
    pub program: String,
    pub seed: u64,
    pub planned: usize,
    pub fault_free_time: Duration,
    /// How many runs did not count.
    pub redrawn: u64,
    pub results: Vec<RunResult>,
}

/// A run that counts.
#[derive(Serialize)]
pub struct RunResult {
    /// From 1.
    pub run: usize,
    pub verdict: Verdict,
    pub reason: Option<String>,
    /// The faults that fired.
    pub faults: Vec<String>,
    pub restarts: u64,
    pub seconds: f64,
    /// For a bad run, the simplest run that was found with the same verdict.
    pub smallest: Option<Finding>,
}

/// A bad run. It displays as indented lines.
#[derive(Serialize)]
pub struct Finding {
    pub command: String,
    pub faults: Vec<String>,
    /// Whether the verdict came again in a rerun.
    pub reproduced: bool,
    pub reason: String,
    pub waits: Vec<Wait>,
    /// The last lines of the run's standard error.
    pub stderr: Vec<String>,
}

/// What a process of a hung run was waiting for.
#[derive(Serialize)]
pub struct Wait {
    pub process: String,
    /// Empty if it was in no call, and `None` if it did not say.
    pub operations: Option<Vec<String>>,
}

impl Summary {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.results.iter().filter(|result| result.verdict == verdict).count()
    }

    pub fn bad_runs(&self) -> usize {
        self.results.iter().filter(|result| result.verdict.is_bad()).count()
    }

    fn faults_fired(&self) -> usize {
        self.results.iter().map(|result| result.faults.len()).sum()
    }

    fn restarts(&self) -> u64 {
        self.results.iter().map(|result| result.restarts).sum()
    }

    pub fn write_totals(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(RunResult { run, reason: Some(reason), faults, .. }) =
            self.results.iter().find(|result| result.verdict == Verdict::Refused)
        {
            let (faults, reason) = (faults.join(","), printable(reason));
            writeln!(out, "The first refusal was run {run}, with {faults}: {reason}")?;
        }
        let counts =
            Verdict::ALL.map(|verdict| format!("{} {}", self.count(verdict), verdict.name()));
        let (runs, planned) = (self.results.len(), self.planned);
        let (fired, redrawn) = (self.faults_fired(), self.redrawn);
        let restarts = match self.restarts() {
            0 => String::new(),
            restarts => format!(" Restarts: {restarts}."),
        };
        writeln!(out, "Faults fired: {fired}.{restarts} Runs drawn again: {redrawn}.")?;
        writeln!(out, "{runs} of {planned} runs: {}", counts.join(", "))
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut object = json!({
            "version": JSON_VERSION,
            "program": self.program,
            "seed": self.seed,
            "fault_free_seconds": self.fault_free_time.as_secs_f64(),
            "planned": self.planned,
            "runs": self.results.len(),
            "redrawn": self.redrawn,
            "faults_fired": self.faults_fired(),
            "restarts": self.restarts(),
            "results": self.results,
        });
        for verdict in Verdict::ALL {
            object[verdict.name()] = self.count(verdict).into();
        }
        writeln!(out, "{object}")
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {}", self.command)?;
        if !self.reproduced {
            writeln!(f, "  It did not fail again when it was rerun, so timing matters.")?;
        }
        for Wait { process, operations } in &self.waits {
            match operations.as_deref() {
                None => writeln!(f, "  {process} did not say what it was waiting for"),
                Some([]) => writeln!(f, "  {process} was in no call of ulfm"),
                Some(all) => writeln!(f, "  {process} was waiting for: {}", all.join("; ")),
            }?;
        }
        self.stderr.iter().try_for_each(|line| writeln!(f, "  | {}", printable(line)))
    }
}

/// Shows a campaign as it goes: a bar if standard error is a terminal, and each bad run at once.
pub struct Progress {
    bar: ProgressBar,
    prints_findings: bool,
}

impl Progress {
    pub fn start(summary: &Summary, prints_findings: bool) -> Self {
        let template = "{bar:30} {pos}/{len} runs, {eta} left  {wide_msg}";
        let progress =
            Self { bar: progress_bar(summary.planned as u64, template), prints_findings };
        let Summary { seed, fault_free_time, .. } = summary;
        progress.say(format_args!(
            "A fault-free run takes {fault_free_time:.1?}. The seed is {seed}.\n"
        ));
        progress.bar.tick();
        progress
    }

    pub fn show_minimizing(&self, run: usize) {
        self.bar.set_message(format!("looking for the fewest faults that break run {run}"));
    }

    pub fn add(&self, result: &RunResult) {
        if let Some(smallest) = &result.smallest {
            let (run, verdict) = (result.run, result.verdict.name());
            let reason = printable(&smallest.reason);
            self.say(format_args!("\nRun {run}, {verdict}: {reason}\n{smallest}\n"));
        }
        self.bar.set_message("");
        self.bar.inc(1);
    }

    /// A write error is ignored: the exit status still gives the result.
    fn say(&self, text: fmt::Arguments<'_>) {
        if self.prints_findings {
            let _ = self.bar.suspend(|| io::stdout().write_fmt(text));
        }
    }
}
