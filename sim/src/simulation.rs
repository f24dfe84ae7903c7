//! The simulator as a test sees it.

use std::ffi::OsString;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::{FutureExt, TryFutureExt};
use ulfm_control::fault::Capabilities;
use ulfm_core::Comm;
use ulfm_core::environment::Host;

use crate::executor::{Program, Run, execute, panic_message};
use crate::failure::Failure;
use crate::injection::Injection;
use crate::outcome::Outcome;
use crate::setup::{Chaos, Setup};
use crate::violation::{FailureKind, Violation};

/// Makes [`Simulation::explore`] run this seed alone.
const ENV_SEED: &str = "ULFM_SIM_SEED";

/// The most ranks that a job may start with.
pub const MAX_RANKS: usize = 1 << 20;

/// A job to simulate: its ranks, its hosts and its faults.
///
/// The seed decides every delay and every random fault, so a deterministic program does the same
/// in every run with the same seed. A simulation uses only the calling thread.
///
/// Its methods panic on a job that makes no sense, such as a misspelled fault.
#[derive(Clone, Debug)]
#[must_use]
pub struct Simulation {
    setup: Setup,
    hosts: Vec<Host>,
}

impl Simulation {
    /// A job of 1 to 1,048,576 ranks, with seed 0 and no fault, on a host `n0` that is never full.
    #[track_caller]
    pub fn new(ranks: usize) -> Self {
        assert!((1..=MAX_RANKS).contains(&ranks), "a job has 1 to {MAX_RANKS} ranks, not {ranks}");
        let only = Host { name: "n0".into(), slots: u32::MAX as usize, alive: true };
        Self { setup: Setup::new(0, ranks, [only].into()), hosts: Vec::new() }
    }

    /// Adds a host, in place of the default one. Ranks fill hosts in order, and the rest are spare.
    #[track_caller]
    pub fn host(mut self, name: &str, slots: usize) -> Self {
        assert!(self.hosts.iter().all(|host| *host.name != *name), "host `{name}` is given twice");
        self.hosts.push(Host {
            name: name.into(),
            slots: slots.min(u32::MAX as usize),
            alive: true,
        });
        self
    }

    /// Says where a lost rank goes, as `--policy` does: `same-node`, `spare-node` or `shrink`.
    #[track_caller]
    pub fn policy(mut self, policy: &str) -> Self {
        match policy.parse() {
            Ok(policy) => self.setup.settings.policy = policy,
            Err(choices) => panic!("`{policy}` is not a policy: choose {choices}"),
        }
        self
    }

    /// Says what a repair does with no room, as `--when-exhausted` does: `fail` or `shrink`.
    #[track_caller]
    pub fn when_exhausted(mut self, action: &str) -> Self {
        match action.parse() {
            Ok(action) => self.setup.settings.when_exhausted = action,
            Err(choices) => panic!("a repair with no room can do {choices}, not `{action}`"),
        }
        self
    }

    /// Limits how many repairs may start replacements, as `--max-repairs` does.
    pub fn max_repairs(mut self, repairs: u64) -> Self {
        self.setup.settings.max_repairs = Some(repairs);
        self
    }

    /// Also starts idle processes that take over lost ranks, as `--spare-ranks` does.
    pub fn spare_ranks(mut self, spares: usize) -> Self {
        self.setup.settings.spare_ranks = spares.min(MAX_RANKS);
        self
    }

    /// Sets the seed.
    pub fn seed(mut self, seed: u64) -> Self {
        self.setup.seed = seed;
        self
    }

    /// Sets what [`args`](crate::args) gives the ranks and their replacements.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.setup.command.args = args.into_iter().map(Into::into).collect();
        self
    }

    /// Adds a fault. The syntax is that of `ulfm run --fault`:
    ///
    /// | Fault | Effect |
    /// |---|---|
    /// | `kill:rank=3@20us` | Whoever holds rank 3 crashes at that virtual time |
    /// | `kill:rank=any@allreduce#10` | The first rank to enter its tenth allreduce crashes |
    /// | `kill:node=n1@repair.merge` | The host crashes when a process on it gets there |
    /// | `freeze:node=any@every=1ms` | Each millisecond a host stops, and is lost for its silence |
    /// | `kill:process=8@frame#3` | The ninth process to be started crashes after sending two frames |
    /// | `fail:spawn#2` | The job's second spawn starts no child |
    #[track_caller]
    pub fn fault(mut self, fault: &str) -> Self {
        match fault.parse() {
            Ok(fault) => self.setup.faults.push(fault),
            Err(cause) => panic!("{cause}"),
        }
        self
    }

    /// Crashes up to `most` processes where the seed says, replacements included, but never the
    /// last rank. The program first runs once with no fault, to see how long it is.
    pub fn random_kills(mut self, most: usize) -> Self {
        self.setup.chaos.kills = most.min(MAX_RANKS);
        self
    }

    /// Like [`random_kills`](Self::random_kills), for whole hosts.
    pub fn random_node_kills(mut self, most: usize) -> Self {
        self.setup.chaos.node_kills = most.min(MAX_RANKS);
        self
    }

    /// Calls a run endless after this many events. A message takes about two. The default is ten
    /// million, and 10,000 more for each rank.
    pub fn max_events(mut self, events: u64) -> Self {
        self.setup.max_events = events;
        self
    }

    /// Runs the job once, with `program` as what `ulfm::run` gets in each process.
    ///
    /// A job that ends is an [`Outcome`], whatever its status. One that hangs or panics is a
    /// [`Failure`], and is then run again with fewer and fewer of its faults.
    #[track_caller]
    pub fn run<E, Running>(&self, program: impl Fn(Comm) -> Running) -> Result<Outcome, Failure>
    where
        E: Display,
        Running: Future<Output = Result<(), E>>,
    {
        let program = |world| program(world).map_err(|error| error.to_string()).boxed_local();
        run_checked(&self.prepare(&program), &program, &|_| ())
    }

    /// Runs the job with `runs` successive seeds, and stops at the first [`Failure`]. `check` sees
    /// each outcome, and fails the run by panicking.
    ///
    /// If the variable `ULFM_SIM_SEED` is set, only that seed is run.
    #[track_caller]
    pub fn explore<E, Running>(
        &self,
        runs: u64,
        program: impl Fn(Comm) -> Running,
        check: impl Fn(&Outcome),
    ) -> Result<(), Failure>
    where
        E: Display,
        Running: Future<Output = Result<(), E>>,
    {
        let program = |world| program(world).map_err(|error| error.to_string()).boxed_local();
        let setup = self.prepare(&program);
        let (first, runs) = match std::env::var(ENV_SEED).map(|seed| seed.parse()) {
            Ok(Ok(seed)) => (seed, 1),
            Ok(Err(cause)) => panic!("{ENV_SEED} is not a seed: {cause}"),
            Err(_) => (setup.seed, runs),
        };
        (0..runs).try_for_each(|nth| {
            let setup = Setup { seed: first.wrapping_add(nth), ..setup.clone() };
            run_checked(&setup, &program, &check).map(drop)
        })
    }

    #[track_caller]
    fn prepare<'a>(&self, program: Program<'a>) -> Setup {
        let mut setup = self.setup.clone();
        if !self.hosts.is_empty() {
            setup.hosts = self.hosts.as_slice().into();
        }
        let (ranks, slots) = (setup.ranks, setup.hosts.iter().map(|it| it.slots).sum::<usize>());
        let processes = ranks + setup.settings.spare_ranks;
        assert!(processes <= slots, "{processes} ranks do not fit in {slots} slots");
        let names: Vec<_> = setup.hosts.iter().map(|host| &*host.name).collect();
        let capabilities = Capabilities { ranks, hosts: Ok(&names), is_simulated: true };
        for injection in &setup.faults {
            let exists =
                !matches!(injection, Injection::Fault(it) if it.validate(&capabilities).is_err());
            assert!(exists, "the job has no such target as that of `{injection}`");
        }
        if setup.chaos != Chaos::default() {
            // The same for every seed, so that a seed means the same alone as in a series.
            let calm =
                Setup { seed: 0, faults: Vec::new(), chaos: Chaos::default(), ..setup.clone() };
            setup.chaos.horizon = execute(&calm, program).cluster.lock().injector.moments;
        }
        setup
    }
}

fn run_checked<'a>(
    setup: &Setup,
    program: Program<'a>,
    check: &dyn Fn(&Outcome),
) -> Result<Outcome, Failure> {
    let attempt = |setup: &Setup| {
        let Run { cluster, violation } = execute(setup, program);
        let outcome = Outcome::of(setup.seed, &cluster.lock());
        let violation = violation.or_else(|| {
            let payload = catch_unwind(AssertUnwindSafe(|| check(&outcome))).err()?;
            Some(Violation::new(FailureKind::Check, panic_message(&*payload)))
        });
        (Run { cluster, violation }, outcome)
    };
    let replay = || {
        let thread = std::thread::current();
        let test = thread.name().filter(|name| *name != "main").unwrap_or_default();
        format!("{ENV_SEED}={} cargo test {test}", setup.seed)
    };
    let (run, outcome) = attempt(setup);
    Failure::of(run, setup, |setup| attempt(setup).0, replay).map_or(Ok(outcome), Err)
}
