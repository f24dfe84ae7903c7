//! The launcher's I/O: it connects a [`Job`] to the daemon, the terminal and the clock.

mod console;
mod node;
mod signals;
mod stdin;

use std::io::{self, Write};
use std::time::Duration;

use libc::{SIGCONT, SIGPIPE, SIGTSTP};
use tokio::sync::mpsc::{Receiver, UnboundedReceiver};
use tokio::time::{Instant, sleep_until};
use ulfm_core::environment::Host;
use ulfm_runtime::segment::MAX_PROCESSES;

use self::console::{Console, Receipt};
use self::node::LocalNode;
use self::signals::Signals;
use crate::job::{Effect, Job};
use crate::outcome::{EXIT_FAILURE, EXIT_USAGE, Outcome, SignalName, signal_status};
use crate::program;
use crate::protocol::{Command, Order, Report};
use crate::spec::JobSpec;
use crate::wire::Wire;

/// The argument with which this program must call [`run_daemon`](crate::run_daemon).
pub const DAEMON_SUBCOMMAND: &str = "daemon";

/// After a signal, how long a stuck daemon is waited for, and then a stuck reader of the output.
const GRACE: Duration = Duration::from_secs(1);

/// Runs a job to its end, and prints the launcher's messages on standard error as it goes. When it
/// returns, no process of the job is left.
///
/// SIGINT, SIGTERM and SIGHUP end the job, and SIGTSTP suspends it, if no other thread takes them.
pub fn launch(spec: JobSpec) -> Outcome {
    try_launch(&spec).unwrap_or_else(|cause| {
        let _ = writeln!(io::stderr(), "ulfm: {cause}");
        Outcome { status: EXIT_USAGE, cause: Some(cause), ..Outcome::default() }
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
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { io::Result::Ok(Launcher::new(spec, command)?.run().await) })
    };
    run().map_err(|cause| format!("cannot start the job: {cause}"))
}

struct Launcher {
    job: Job,
    host: Host,
    node: LocalNode,
    wire: Wire,
    console: Console,
    receipts: UnboundedReceiver<Receipt>,
    signals: Signals,
    input: Receiver<Vec<u8>>,
    wants_input: bool,
    /// The job's clock counts from here. Time spent suspended moves it.
    epoch: Instant,
    suspended_at: Option<Instant>,
    /// When to stop waiting, once a signal has ended the job.
    deadline: Option<Instant>,
}

impl Launcher {
    fn new(spec: &JobSpec, command: Command) -> io::Result<Self> {
        let signals = Signals::catch()?;
        let (console, receipts) = Console::open(spec)?;
        let input = stdin::read_chunks(spec.forward_stdin)?;
        let (node, wire) = LocalNode::start()?;
        let name = rustix::system::uname().nodename().to_string_lossy().into();
        let host = Host { name, slots: MAX_PROCESSES, alive: true };
        Ok(Self {
            job: Job::new(spec, command, host.clone()),
            host,
            node,
            wire,
            console,
            receipts,
            signals,
            input,
            wants_input: true,
            epoch: Instant::now(),
            suspended_at: None,
            deadline: None,
        })
    }

    async fn run(mut self) -> Outcome {
        let trouble = self.supervise().await.err();
        let Self { mut job, mut node, mut console, .. } = self;
        if trouble.is_some() {
            node.kill();
        }
        let ending = node.reap().err().map(|cause| cause.to_string());
        if !job.is_over() {
            let how = trouble.map(|cause| format!("was cut off: {cause}")).or(ending);
            let how = how.unwrap_or_else(|| "exited".to_owned());
            job.stop(
                EXIT_FAILURE,
                format!("the job is lost: the daemon on {} {how}", self.host.name),
            );
        }
        let (mut outcome, effects) = job.finish();
        effects.into_iter().for_each(|effect| _ = show(&mut console, effect));
        outcome.stdout = console.close();
        let flushed = flush(self.receipts, self.signals, self.deadline.is_some()).await;
        if let (0, Err((status, cause))) = (outcome.status, flushed) {
            let _ = writeln!(io::stderr(), "ulfm: {cause}");
            (outcome.status, outcome.cause) = (status, Some(cause));
        }
        outcome
    }

    /// Drives the job until the daemon's stream ends.
    async fn supervise(&mut self) -> io::Result<()> {
        loop {
            while let Some(effect) = self.job.poll_effect() {
                if let Some(order) = show(&mut self.console, effect) {
                    self.wire.send(&order);
                }
            }
            self.wire.flush_some().await;
            if self.job.is_over() {
                self.node.hang_up();
            }
            let timeout = self.job.next_timeout().filter(|_| self.suspended_at.is_none());
            tokio::select! {
                report = self.wire.receive() => match report? {
                    Some(report) => self.handle_report(report),
                    None => return Ok(()),
                },
                Some(receipt) = self.receipts.recv() => match receipt {
                    Receipt::Written(order) => self.wire.send(&order),
                    Receipt::Failed(cause) => {
                        let (status, cause) = output_failure(&cause);
                        self.job.stop(status, cause);
                    }
                },
                Some(chunk) = self.input.recv(), if self.wants_input => {
                    self.wants_input = false;
                    self.wire.send(&Order::Input(chunk));
                }
                signal = self.signals.next() => self.handle_signal(signal),
                () = alarm(timeout.and_then(|timeout| self.epoch.checked_add(timeout))) => {
                    self.job.handle_timeout(self.now());
                }
                () = alarm(self.deadline) => return Err(io::ErrorKind::TimedOut.into()),
            }
        }
    }

    fn now(&self) -> Duration {
        self.suspended_at.unwrap_or_else(Instant::now) - self.epoch
    }

    fn handle_report(&mut self, report: Report) {
        if !matches!(report, Report::Output(..)) {
            tracing::debug!(?report);
        }
        match report {
            Report::InputTaken => self.wants_input = true,
            Report::Suspended if self.suspended_at.is_some() => signals::stop_self(),
            report => self.job.handle_report(self.now(), report),
        }
    }

    fn handle_signal(&mut self, signal: i32) {
        match signal {
            SIGTSTP if self.suspended_at.is_none() && self.deadline.is_none() => {
                self.suspended_at = Some(Instant::now());
                self.wire.send(&Order::Suspend);
            }
            SIGTSTP => {}
            SIGCONT => self.resume(),
            _ => {
                let (status, cause) = interruption(signal);
                self.job.stop(status, cause);
                self.deadline.get_or_insert(Instant::now() + GRACE);
                self.resume();
            }
        }
    }

    fn resume(&mut self) {
        if let Some(since) = self.suspended_at.take() {
            self.epoch += since.elapsed();
            self.wire.send(&Order::Resume);
        }
    }
}

/// Carries out an effect that is for the console, and gives back one that is for the daemon.
fn show(console: &mut Console, effect: Effect) -> Option<Order> {
    match effect {
        Effect::Order(order) => return Some(order),
        Effect::Say(message) => console.say(&message),
        Effect::Output { process, label, stream, bytes } => {
            console.output(process, label, stream, &bytes);
        }
        Effect::Print { process, text } => console.print(process, &text),
    }
    None
}

/// Waits until the output is written. An error is the status and the cause for losing some.
async fn flush(
    mut receipts: UnboundedReceiver<Receipt>,
    mut signals: Signals,
    interrupted: bool,
) -> Result<(), (u8, String)> {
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

async fn alarm(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

fn interruption(signal: i32) -> (u8, String) {
    (signal_status(signal), format!("the job was ended by {}", SignalName(signal)))
}

fn output_failure(cause: &io::Error) -> (u8, String) {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => (signal_status(SIGPIPE), "standard output was closed".into()),
        _ => (EXIT_FAILURE, format!("cannot write standard output: {cause}")),
    }
}
