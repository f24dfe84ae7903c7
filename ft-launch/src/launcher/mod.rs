//! The launcher's I/O: it connects a [`Job`] to the daemons, the terminal and the clock.

mod child;
mod console;
mod daemon_set;
mod node;
mod route;
pub(crate) mod signals;
mod slurm;
mod stdin;

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use libc::{SIGCONT, SIGPIPE, SIGTSTP};
use tokio::sync::mpsc::{Receiver, UnboundedReceiver};
use tokio::time::Instant;
use ulfm_core::id::HostId;
use ulfm_respawn::hostlist::HostEntry;
use ulfm_runtime::segment::MAX_PROCESSES;

pub use self::child::end_with_parent;
use self::console::{Console, Receipt};
use self::daemon_set::DaemonSet;
use self::node::Event;
use self::route::Route;
use self::signals::Signals;
use crate::clock::alarm;
use crate::greeting::Machine;
use crate::handshake::Key;
use crate::job::{Effect, INQUIRY_TIME, Job, Verdict};
use crate::outcome::{EXIT_FAILURE, EXIT_USAGE, Outcome, SignalName, signal_status};
use crate::program;
use crate::protocol::{Command, Report};
use crate::record::{Reason, Recorder};
use crate::spec::JobSpec;

/// The argument with which this program must call [`run_daemon`](crate::run_daemon).
pub const DAEMON_SUBCOMMAND: &str = "daemon";

/// The same for [`run_keeper`](crate::run_keeper).
pub const KEEPER_SUBCOMMAND: &str = "keeper";

/// After a signal, how long a stuck daemon is waited for, and then a stuck reader of the output.
const GRACE: Duration = Duration::from_secs(1);

/// Runs a job to its end, and prints the launcher's messages on standard error as it goes. When it
/// returns, no process of the job is left.
///
/// SIGINT, SIGTERM and SIGHUP end the job, and SIGTSTP suspends it, if no other thread takes them.
pub fn launch(spec: JobSpec) -> Outcome {
    try_launch(&spec).unwrap_or_else(|cause| {
        let _ = writeln!(io::stderr(), "ulfm: {cause}");
        Outcome {
            status: EXIT_USAGE,
            reason: Reason::NotStarted,
            cause: Some(cause),
            ..Outcome::default()
        }
    })
}

fn try_launch(spec: &JobSpec) -> Result<Outcome, String> {
    spec.check()?;
    let directory = std::env::current_dir()
        .map_err(|cause| format!("cannot find the current directory: {cause}"))?;
    let mut command = Command {
        program: spec.program.clone(),
        args: spec.args.clone(),
        directory: directory.into(),
        env: spec.env.iter().cloned().collect(),
    };
    command.program = program::resolve(&command)?.into();
    let route = Route::choose(spec)?;
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime
            .block_on(async { io::Result::Ok(Launcher::new(spec, command, &route)?.run().await) })
    };
    run().map_err(|cause| format!("cannot start the job: {cause}"))
}

struct Launcher {
    job: Job,
    daemon_set: DaemonSet,
    console: Console,
    recorder: Recorder,
    receipts: UnboundedReceiver<Receipt>,
    signals: Signals,
    input: Receiver<Vec<u8>>,
    /// The job's clock counts from here. Time spent suspended moves it.
    epoch: Instant,
    suspended_at: Option<Instant>,
    /// When the launcher stops itself, if the daemons have not all stopped their ranks by then.
    stop_at: Option<Instant>,
    /// Whether a signal has ended the job.
    interrupted: bool,
    /// When to stop waiting for the daemons after that.
    deadline: Option<Instant>,
}

impl Launcher {
    fn new(spec: &JobSpec, command: Command, route: &Route) -> io::Result<Self> {
        let this_machine = [HostEntry::new(Machine::this().name, MAX_PROCESSES)];
        let hosts = if spec.hosts.is_empty() { &this_machine } else { &spec.hosts[..] };
        let signals = Signals::catch()?;
        let recorder = Recorder::open(spec, &command)?;
        let (mut console, receipts) = Console::open(spec)?;
        if let Some(warning) = route.warning(hosts) {
            console.say(&format!("warning: {warning}"));
        }
        Ok(Self {
            job: Job::new(spec, command, hosts, Key::random()?),
            input: stdin::read_chunks(spec.forward_stdin)?,
            daemon_set: DaemonSet::start(spec, hosts, route),
            console,
            recorder,
            receipts,
            signals,
            epoch: Instant::now(),
            suspended_at: None,
            stop_at: None,
            interrupted: false,
            deadline: None,
        })
    }

    async fn run(mut self) -> Outcome {
        self.supervise().await;
        let Self { job, mut daemon_set, mut console, mut recorder, .. } = self;
        let (mut outcome, effects) = job.finish();
        for effect in effects {
            carry_out(effect, &mut console, &mut daemon_set, &mut recorder);
        }
        daemon_set.disband().await;
        outcome.stdout = console.close();
        let flushed = flush(self.receipts, self.signals, self.interrupted).await;
        if let (0, Err((status, reason, cause))) = (outcome.status, flushed) {
            let _ = writeln!(io::stderr(), "ulfm: {cause}");
            (outcome.status, outcome.reason, outcome.cause) = (status, reason, Some(cause));
        }
        if let Some(warning) = recorder.close(&outcome) {
            let _ = writeln!(io::stderr(), "ulfm: warning: {warning}");
        }
        outcome
    }

    /// Drives the job until no daemon is left.
    async fn supervise(&mut self) {
        loop {
            while let Some((host, event)) = self.daemon_set.next_event() {
                self.handle_event(host, event);
            }
            while let Some(effect) = self.job.poll_effect() {
                carry_out(effect, &mut self.console, &mut self.daemon_set, &mut self.recorder);
            }
            if self.job.is_over() {
                self.daemon_set.hang_up();
            }
            if self.daemon_set.is_empty() {
                return;
            }
            let timeout = self.job.next_timeout().filter(|_| self.suspended_at.is_none());
            let stop_at =
                self.stop_at.map(|at| if self.daemon_set.is_still() { self.epoch } else { at });
            tokio::select! {
                () = self.daemon_set.work() => {}
                Some(receipt) = self.receipts.recv() => match receipt {
                    Receipt::Written((host, order)) => self.daemon_set.send(host, &order),
                    Receipt::Failed(cause) => {
                        let (status, reason, cause) = output_failure(&cause);
                        self.job.stop(status, reason, cause);
                    }
                },
                Some(chunk) = self.input.recv(), if self.job.wants_input() => {
                    self.job.handle_input(chunk);
                }
                signal = self.signals.next() => self.handle_signal(signal),
                () = alarm(timeout.and_then(|timeout| self.epoch.checked_add(timeout))) => {
                    self.job.handle_timeout(self.now());
                }
                () = alarm(stop_at) => {
                    self.stop_at = None;
                    signals::stop_self();
                    // With no shell above, as under `ssh -t`, the kernel refuses the stop and nobody
                    // sends SIGCONT. A scheduler, whose jobs have no terminal, does send it.
                    if File::open("/dev/tty").is_ok() {
                        self.resume();
                    }
                }
                () = alarm(self.deadline) => {
                    self.deadline = None;
                    self.daemon_set.give_up();
                }
            }
        }
    }

    fn now(&self) -> Duration {
        self.suspended_at.unwrap_or_else(Instant::now) - self.epoch
    }

    fn handle_event(&mut self, host: HostId, event: Event) {
        if !matches!(event, Event::Report(Report::Output(..))) {
            tracing::debug!(host, ?event);
        }
        match event {
            Event::Arrived { machine, is_remote } => {
                self.job.handle_arrival(host, machine, is_remote)
            }
            Event::Report(report) => self.job.handle_report(self.now(), host, report),
            Event::Lost(cause) => self.job.handle_loss(self.now(), host, cause),
        }
    }

    fn handle_signal(&mut self, signal: i32) {
        match signal {
            SIGTSTP if self.interrupted => {}
            SIGTSTP => {
                self.suspended_at.get_or_insert_with(Instant::now);
                self.stop_at.get_or_insert(Instant::now() + GRACE);
                self.daemon_set.set_suspended(true);
            }
            SIGCONT => self.resume(),
            _ => {
                let (status, _, cause) = interruption(signal);
                self.job.interrupt(self.now(), status, cause);
                self.interrupted = true;
                self.deadline.get_or_insert(Instant::now() + INQUIRY_TIME + GRACE);
                self.resume();
            }
        }
    }

    fn resume(&mut self) {
        if let Some(since) = self.suspended_at.take() {
            self.epoch += since.elapsed();
            self.stop_at = None;
            self.daemon_set.set_suspended(false);
        }
    }
}

fn carry_out(
    effect: Effect,
    console: &mut Console,
    daemon_set: &mut DaemonSet,
    recorder: &mut Recorder,
) {
    match effect {
        Effect::Order(host, order) => daemon_set.send(host, &order),
        Effect::Evict(host) => daemon_set.evict(host),
        Effect::Record(at, event) => recorder.write(at, event),
        Effect::Say(message) => console.say(&message),
        Effect::Output { host, process, label, stream, bytes } => {
            console.output(host, process, label, stream, &bytes);
        }
        Effect::Print { host, process, text } => console.print(host, process, &text),
    }
}

/// Waits until the output is written. An error is the status and the cause for losing some.
async fn flush(
    mut receipts: UnboundedReceiver<Receipt>,
    mut signals: Signals,
    interrupted: bool,
) -> Result<(), Verdict> {
    let deadline = interrupted.then(|| Instant::now() + GRACE);
    let mut result = Ok(());
    loop {
        tokio::select! {
            receipt = receipts.recv() => match receipt {
                Some(Receipt::Written(_)) => {}
                Some(Receipt::Failed(cause)) => result = Err(output_failure(&cause)),
                None => return result,
            },
            signal = signals.next() => match signal {
                SIGTSTP => signals::stop_self(),
                SIGCONT => {}
                _ => return Err(interruption(signal)),
            },
            () = alarm(deadline) => return result,
        }
    }
}

fn interruption(signal: i32) -> Verdict {
    (
        signal_status(signal),
        Reason::Interrupted,
        format!("the job was ended by {}", SignalName(signal)),
    )
}

fn output_failure(cause: &io::Error) -> Verdict {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => {
            (signal_status(SIGPIPE), Reason::Other, "standard output was closed".into())
        }
        _ => (EXIT_FAILURE, Reason::Other, format!("cannot write standard output: {cause}")),
    }
}
