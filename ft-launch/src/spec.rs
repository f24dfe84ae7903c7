//! What to run, and how.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulfm_runtime::segment::MAX_PROCESSES;

use crate::fault::{Fault, Target};

/// Below this, an ordinary delay in scheduling would pass for a freeze.
const MIN_HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(10);

/// A job for [`launch`](crate::launch).
#[derive(Clone, Debug)]
pub struct JobSpec {
    /// The program: a path, or a name to look for in `PATH` and then in the current directory.
    pub program: OsString,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// How many ranks to start.
    pub ranks: usize,
    /// Variables to set on top of the launcher's own.
    pub env: Vec<(OsString, OsString)>,
    /// Where ranks may run.
    pub binding: Binding,
    /// How long a rank may be silent. `None` waits for ever.
    pub heartbeat_timeout: Option<Duration>,
    /// The faults to inject.
    pub faults: Vec<Fault>,
    /// Decides whom `rank=any` strikes.
    pub seed: u64,
    /// Whether each line of output starts with its rank.
    pub tag_output: bool,
    /// Whether the ranks' standard output goes to [`Outcome::stdout`](crate::Outcome::stdout).
    pub capture_stdout: bool,
    /// Whether rank 0 gets this process's standard input. A read of it may outlast the job.
    pub forward_stdin: bool,
}

/// Which processors a rank may run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Binding {
    /// Any that the launcher may use.
    #[default]
    None,
    /// One of them, chosen by its rank.
    Core,
}

impl JobSpec {
    /// The default of [`heartbeat_timeout`](Self::heartbeat_timeout).
    pub const DEFAULT_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);

    /// A job with no arguments, input or faults, whose output is printed.
    pub fn new(program: impl Into<OsString>, ranks: usize) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            ranks,
            env: Vec::new(),
            binding: Binding::None,
            heartbeat_timeout: Some(Self::DEFAULT_HEARTBEAT_TIMEOUT),
            faults: Vec::new(),
            seed: 0,
            tag_output: false,
            capture_stdout: false,
            forward_stdin: false,
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let ranks = self.ranks;
        if !(1..=MAX_PROCESSES).contains(&ranks) {
            return Err(format!("cannot run {ranks} ranks: a host runs 1 to {MAX_PROCESSES}"));
        }
        if self.heartbeat_timeout.is_some_and(|timeout| timeout < MIN_HEARTBEAT_TIMEOUT) {
            return Err(format!(
                "the heartbeat timeout must be at least {MIN_HEARTBEAT_TIMEOUT:?}, or `off`"
            ));
        }
        for fault in &self.faults {
            if let Target::Rank(rank) = fault.target
                && rank >= ranks
            {
                let last = ranks - 1;
                return Err(format!("fault `{fault}` names rank {rank}, but the last is {last}"));
            }
        }
        Ok(())
    }
}
