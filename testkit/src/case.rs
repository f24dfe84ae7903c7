//! A program, and the outcome that a job of it must have.

use std::fmt::Display;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use ulfm::{Comm, Result};
use ulfm_launch::Label;

use crate::death::{Cause, Death};
use crate::launch::Launch;

/// A way to run a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    /// Real processes that enter through `ulfm::run`.
    Processes,
    /// The same over several hosts, which this machine plays: two ranks to a host, unless the case
    /// says [`Case::on`].
    Hosts,
    /// The same on one host, with `--transport tcp` and a binary tree for agreement and revoke.
    Tcp,
    /// Real processes that enter through `ulfm::run_async`, in a multi-threaded tokio runtime.
    /// Their tree is binary too.
    Tokio,
    /// One real process, with no launcher.
    Bare,
    /// Real processes under Open MPI's `mpirun`.
    OpenMpi,
    /// The same, entering through `ulfm::run_async`.
    OpenMpiTokio,
    /// Real processes on Open MPI, under `ulfm run`.
    Pmix,
    /// The same over the hosts of [`Runner::Hosts`].
    PmixHosts,
    /// The simulator, with many seeds.
    Simulator,
}

impl Runner {
    pub(crate) fn needs_openmpi(self) -> bool {
        matches!(self, Self::OpenMpi | Self::OpenMpiTokio | Self::Pmix | Self::PmixHosts)
    }
}

/// `case!(function, ranks)` is a case named for its function. Any more arguments are passed to the
/// function after the world, and become part of the name.
#[macro_export]
macro_rules! case {
    ($function:ident, $ranks:expr $(, $argument:expr)*) => {
        $crate::Case::new(stringify!($function), $ranks, move |world| {
            $function(world $(, $argument)*)
        })$(.variant(format_args!("{:?}", $argument)))*
    };
}

type Program = Arc<dyn Fn(Comm) -> LocalBoxFuture<'static, Result<()>> + Send + Sync>;

/// A job, and its right outcome. Unless it says otherwise nobody dies, every rank reaches the end
/// of the program, nothing is printed and the status is 0.
#[derive(Clone)]
pub struct Case {
    /// Its part of a test's name.
    pub name: String,
    /// The size of the job.
    pub ranks: usize,
    /// `None` for a case of the C suite, whose program picks it by name.
    pub program: Option<Program>,
    /// Each of these makes a test of it.
    pub runners: Vec<Runner>,
    /// As `--fault` takes them. Each must fire.
    pub faults: Vec<String>,
    /// Who dies, in any order. Nobody else may.
    pub deaths: Vec<Death>,
    /// The options that give [`Runner::Hosts`] its hosts.
    pub cluster: String,
    /// How many processes reach the end of the program.
    pub finishers: usize,
    /// How many more may do so.
    pub optional_finishers: usize,
    /// The whole of standard output.
    pub output: String,
    /// The exit status.
    pub status: i32,
    /// The status under `mpirun`, if it is another.
    pub mpirun_status: Option<i32>,
    /// Starts and judges the job, in place of the expectations above.
    pub script: Option<fn(&Launch)>,
}

impl Case {
    /// A case in Rust. See also [`case!`](crate::case!).
    pub fn new<Running: Future<Output = Result<()>> + 'static>(
        name: &str,
        ranks: usize,
        program: impl Fn(Comm) -> Running + Send + Sync + 'static,
    ) -> Self {
        let program: Program = Arc::new(move |world| program(world).boxed_local());
        let runners = vec![Runner::Processes, Runner::Tokio];
        Self { program: Some(program), runners, ..Self::external(name, ranks) }
    }

    /// A case whose program is not in the test binary, so that the test must start the job itself.
    pub fn external(name: &str, ranks: usize) -> Self {
        Self {
            name: name.to_owned(),
            ranks,
            program: None,
            runners: Vec::new(),
            faults: Vec::new(),
            deaths: Vec::new(),
            cluster: format!("--host n[0-{}]:2,roomy:64", ranks.div_ceil(2)),
            finishers: ranks,
            optional_finishers: 0,
            output: String::new(),
            status: 0,
            mpirun_status: None,
            script: None,
        }
    }

    /// The number of the rule that it checks, if it is named `rule_NN_...`.
    pub fn rule(&self) -> Option<u32> {
        self.name.strip_prefix("rule_")?.split_once('_')?.0.parse().ok()
    }

    /// Tells apart the cases that share a function.
    pub fn variant(mut self, name: impl Display) -> Self {
        self.name = format!("{}::{}", self.name, name.to_string().to_lowercase());
        self
    }

    /// These ranks die, and stay dead.
    pub fn loses<const N: usize>(mut self, ranks: [usize; N]) -> Self {
        self.finishers -= N;
        self.replaces(ranks)
    }

    /// These ranks die, and a repair replaces them.
    pub fn replaces<const N: usize>(mut self, ranks: [usize; N]) -> Self {
        self.deaths.extend(ranks.map(|rank| Death::of_rank(rank, Cause::KILLED)));
        self
    }

    /// This rank dies in another way than by SIGKILL, and stays dead.
    pub fn loses_by(mut self, cause: Cause, rank: usize) -> Self {
        self.finishers -= 1;
        self.deaths.push(Death::of_rank(rank, cause));
        self
    }

    /// The program starts this many children.
    pub fn spawns(mut self, children: usize) -> Self {
        self.finishers += children;
        self
    }

    /// The program starts this many children, unless a race ends them first.
    pub fn may_spawn(mut self, children: usize) -> Self {
        self.optional_finishers += children;
        self
    }

    /// This child of the first spawn dies.
    pub fn loses_child(mut self, rank: usize) -> Self {
        self.finishers -= 1;
        self.deaths.push(Death { who: Label::Child { spawn: 1, rank }, cause: Cause::KILLED });
        self
    }

    /// Has the runner kill `rank` at `point`. Declare the death with another call.
    pub fn kill_at(mut self, rank: usize, point: impl Display) -> Self {
        self.faults.push(format!("kill:rank={rank}@{point}"));
        self
    }

    /// The job prints this line.
    pub fn prints(mut self, line: impl Display) -> Self {
        self.output += &format!("{line}\n");
        self
    }

    /// The job ends with this status.
    pub fn status(mut self, status: i32) -> Self {
        self.status = status;
        self
    }

    /// The job is cut short with this status, before any process reaches its end.
    pub fn aborts(mut self, status: i32) -> Self {
        self.finishers = 0;
        self.status(status)
    }

    /// Runs it in the simulator too, if it is portable.
    pub fn simulated(mut self) -> Self {
        if self.runners.len() > 1 {
            self.runners.push(Runner::Simulator);
        }
        self
    }

    /// For a case that is not portable.
    pub fn only(mut self, runner: Runner) -> Self {
        self.runners = vec![runner];
        self
    }

    /// Runs it over TCP too, if it is portable.
    pub fn networked(mut self) -> Self {
        if self.runners.len() > 1 {
            self.runners.extend([Runner::Hosts, Runner::Tcp]);
        }
        self
    }

    /// Runs it only on these hosts. Options may follow the list.
    pub fn on(mut self, cluster: &str) -> Self {
        self.cluster = format!("--host {cluster}");
        self.only(Runner::Hosts)
    }

    /// Injects a fault into a node. These ranks are lost with it, and replaced.
    pub fn loses_node(mut self, fault: &str, ranks: impl IntoIterator<Item = usize>) -> Self {
        self.faults.push(fault.to_owned());
        self.deaths.extend(ranks.into_iter().map(|rank| Death::of_rank(rank, Cause::NodeLost)));
        self
    }

    /// For a case that must be watched or steered from outside.
    pub fn script(mut self, script: fn(&Launch)) -> Self {
        self.script = Some(script);
        self.only(Runner::Processes)
    }
}
