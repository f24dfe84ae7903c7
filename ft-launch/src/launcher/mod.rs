//! The launcher's event loop: it connects a [`Job`] to the daemons, the terminal and the clock.

mod checkpoint_dir;
mod child;
mod console;
mod daemon_set;
mod daemons;
mod directory_lock;
mod journal;
mod method;
mod node;
mod output_files;
mod setup;
mod slurm;
mod stand_in;
mod stdin;
mod takeover;
mod tree;

use std::fs::File;
use std::io;
use std::time::Duration;

use libc::{SIGCONT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use tokio::sync::mpsc::{Receiver, UnboundedReceiver};
use tokio::time::Instant;
use ulfm_control::event::{Event, LossCause};
use ulfm_control::injector::Injector;
use ulfm_control::job::{INQUIRY_TIME, Job};
use ulfm_control::protocol::Report;
use ulfm_control::status::EXIT_FAILURE;
use ulfm_control::verdict::Verdict;
use ulfm_core::id::HostId;

use self::checkpoint_dir::{Done, UpkeepQueue};
pub use self::child::end_with_parent;
use self::console::{Receipt, say_without_waiting};
use self::daemons::Daemons;
use self::journal::Journal;
use self::node::NodeEvent;
pub use self::setup::launch;
pub(crate) use self::slurm::is_in_slurm;
pub use self::stand_in::{STAND_IN_SUBCOMMAND, run_stand_in};
use self::takeover::JobInfo;
pub use self::takeover::{SUCCESSOR_SUBCOMMAND, run_successor};
pub use self::tree::{RELAY_SUBCOMMAND, run_relay};
use crate::clock::alarm;
use crate::drain::DrainRequests;
use crate::outcome::Outcome;
use crate::record::End;
use crate::signals::{self, Signals};

/// After a signal, how long a stuck daemon is waited for, and then a stuck reader of the output.
const PATIENCE: Duration = Duration::from_secs(1);

/// After a signal, how long the last manifest is waited for.
const UPKEEP_PATIENCE: Duration = Duration::from_secs(10);

struct Launcher {
    job: Job,
    injector: Injector,
    journal: Journal,
    daemons: Daemons,
    receipts: UnboundedReceiver<Receipt>,
    /// `None` without `--checkpoint-dir`.
    upkeep: Option<UpkeepQueue>,
    upkeep_done: UnboundedReceiver<Done>,
    signals: Signals,
    drains: DrainRequests,
    input: Receiver<Vec<u8>>,
    /// The job's clock counts from here. Time spent suspended moves it.
    epoch: Instant,
    suspended_at: Option<Instant>,
    /// When the launcher stops itself, if the daemons have not all stopped their ranks by then.
    stop_at: Option<Instant>,
    /// When to stop waiting for the daemons of a job that a signal has ended.
    deadline: Option<Instant>,
    /// With takeover on, what a new leader needs.
    takeover: Option<JobInfo>,
    /// Whether it has taken the job over.
    is_successor: bool,
}

impl Launcher {
    async fn run(mut self) -> Outcome {
        self.supervise().await;
        self.finish_upkeep().await;
        let verdict = self.job.finish();
        self.publish_events();
        let started = self.job.started_at().is_some();
        let mut outcome = self.journal.conclude(&verdict, &self.injector, started);
        let orphaned = self.orphaned_allocation();
        self.daemons.wait_for_children().await;
        let Journal { console, recorder, .. } = self.journal;
        outcome.stdout = console.close();
        let flushed = flush(self.receipts, self.signals, self.job.is_interrupted()).await;
        if let (0, Some(verdict)) = (outcome.status, flushed) {
            say_without_waiting(&verdict.to_string());
            outcome.set_verdict(&verdict);
        }
        let Outcome { status, reason, ref cause, .. } = outcome;
        if let Some(warning) = recorder.close(End { status, reason, message: cause.clone() }) {
            say_without_waiting(&format!("warning: {warning}"));
        }
        if let Some(Err(cause)) = orphaned.as_deref().map(slurm::cancel) {
            say_without_waiting(&format!("warning: cannot release the allocation: {cause}"));
        }
        outcome
    }

    /// The Slurm job whose batch script has gone with its host, so that nothing else would end it.
    fn orphaned_allocation(&self) -> Option<String> {
        let Daemons::Tree(tree) = &self.daemons else { return None };
        let is_lost = !self.job.hosts()[tree.relays.launchers_host?].alive;
        self.takeover.as_ref()?.slurm_job.clone().filter(|_| self.is_successor && is_lost)
    }

    /// Drives the job until no daemon is left.
    async fn supervise(&mut self) {
        loop {
            if self.daemons.is_deposed() {
                self.resign();
            }
            self.publish_events();
            while let Some((host, event)) = self.daemons.next_event() {
                self.handle_node_event(host, event);
                self.publish_events();
            }
            self.transmit();
            if self.job.is_over() {
                self.daemons.hang_up();
            }
            if self.daemons.is_empty() {
                return;
            }
            if self.job.is_interrupted() && self.job.stopped().is_some() {
                self.deadline.get_or_insert(Instant::now() + INQUIRY_TIME + PATIENCE);
            }
            let timeouts = [self.job.next_timeout(), self.injector.next_timeout(&self.job)];
            let timeout =
                timeouts.into_iter().flatten().min().filter(|_| self.suspended_at.is_none());
            let stop_at = self
                .stop_at
                .map(|at| if self.daemons.are_all_suspended() { self.epoch } else { at });
            tokio::select! {
                () = self.daemons.work() => {}
                Some(receipt) = self.receipts.recv() => match receipt {
                    Receipt::Written((host, order)) => self.daemons.send(host, order),
                    Receipt::Failed(cause) => self.job.stop(output_failure(&cause)),
                },
                Some(done) = self.upkeep_done.recv() => self.handle_upkeep(done),
                Some(chunk) = self.input.recv(), if self.job.wants_input() => {
                    self.job.handle_input(chunk);
                }
                signal = self.signals.next() => self.handle_signal(signal),
                (host, client) = self.drains.next() => match self.job.handle_drain(self.now(), &host) {
                    Ok(host) => self.drains.hold(self.job.hosts()[host].name.clone(), client),
                    Err(cause) => client.answer(&Err(cause)),
                },
                () = alarm(timeout.and_then(|timeout| self.epoch.checked_add(timeout))) => {
                    let now = self.now();
                    self.job.handle_timeout(now);
                    self.publish_events();
                    self.injector.fire_due(&mut self.job, now);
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
                    self.daemons.give_up();
                }
            }
        }
    }

    /// Another leader may exist, so this one must not touch the record or the checkpoints again.
    fn resign(&self) -> ! {
        let info = self.takeover.as_ref().expect("only then is a leader deposed");
        if self.job.is_interrupted() {
            let _ = info.record.request_end();
            say_without_waiting(
                "this launcher has lost the majority of the hosts. One that takes over will end the job",
            );
        }
        if self.is_successor || self.job.is_interrupted() {
            std::process::exit(
                self.job.stopped().map_or(0, Verdict::status).max(EXIT_FAILURE).into(),
            )
        }
        stand_in::become_stand_in(&info.record)
    }

    /// Waits until the last version has its manifest, and the old ones are gone.
    async fn finish_upkeep(&mut self) {
        if self.upkeep.take().is_none() {
            return;
        }
        let patience = || Instant::now() + UPKEEP_PATIENCE;
        let mut deadline = self.job.is_interrupted().then(patience);
        loop {
            tokio::select! {
                done = self.upkeep_done.recv() => match done {
                    Some(done) => self.handle_upkeep(done),
                    None => return,
                },
                signal = self.signals.next() => match signal {
                    SIGTSTP => signals::stop_self(),
                    SIGCONT | SIGUSR1 | SIGUSR2 => {}
                    SIGTERM => _ = deadline.get_or_insert_with(patience),
                    _ => break self.handle_signal(signal),
                },
                () = alarm(deadline) => break,
            }
        }
        self.journal.console.say("warning: the last checkpoint may not have reached the disk");
    }

    fn handle_upkeep(&mut self, done: Done) {
        match done {
            Done::Manifest(result) => self.job.handle_manifest(self.now(), result),
            Done::RemovalFailed(cause) => self.job.handle_removal_failure(cause),
        }
    }

    fn now(&self) -> Duration {
        self.suspended_at.unwrap_or_else(Instant::now) - self.epoch
    }

    fn handle_node_event(&mut self, host: HostId, event: NodeEvent) {
        // Output is dropped only if its node has been evicted.
        if let NodeEvent::Report(Report::Output(id, stream, bytes)) = &event {
            self.job.handle_output(self.now());
            if let Some(process) = self.job.processes().get(*id) {
                self.journal.console.output(host, *id, process.label(), *stream, bytes);
            }
            return;
        }
        tracing::debug!(host, ?event);
        let now = self.now();
        match event {
            NodeEvent::Arrived { machine, is_remote } => {
                self.job.handle_arrival(host, machine, is_remote)
            }
            NodeEvent::Report(report) => {
                self.injector.handle_report(&mut self.job, now, host, &report);
                self.job.handle_report(now, host, report);
            }
            NodeEvent::Lost(cause) => self.job.handle_loss(now, host, cause),
            NodeEvent::CutOff(cause, time) => self.job.handle_cut_off(now, host, cause, time),
            NodeEvent::Outnumbered => self.job.handle_minority(),
            NodeEvent::Fenced => self.job.handle_fenced(now, host),
        }
        self.publish_events();
        self.injector.fire_due(&mut self.job, now);
    }

    fn publish_events(&mut self) {
        while let Some(fired) = self.injector.poll_fired() {
            let host = &self.job.hosts()[fired.host].name;
            self.journal.handle_fault(fired, host);
        }
        while let Some((at, event)) = self.job.poll_event() {
            self.injector.handle_event(&self.job, &event);
            match &event {
                Event::NodeLost(lost) => {
                    let is_drained = matches!(lost.cause, LossCause::Drained(_));
                    let outcome = if is_drained { Ok } else { Err }(lost.to_string());
                    self.drains.answer(&lost.host, &outcome);
                }
                Event::NotDrained(host, cause) => self.drains.answer(host, &Err(cause.clone())),
                _ => {}
            }
            match (event, &self.upkeep) {
                (Event::Upkeep(task), Some(upkeep)) => upkeep.push(task),
                (event, _) => self.journal.handle_event(at, event),
            }
        }
    }

    fn transmit(&mut self) {
        let age = self.job.age(self.now());
        if let (Some(info), Daemons::Tree(tree)) = (&self.takeover, &mut self.daemons)
            && let Some(handover) = self.job.poll_handover()
        {
            tree.publish(info.snapshot(&tree.relays, handover, age));
        }
        while let Some(mut transmit) = self.job.poll_transmit() {
            self.injector.add_triggers(&self.job, &mut transmit);
            self.daemons.transmit(transmit);
        }
    }

    fn handle_signal(&mut self, signal: i32) {
        match signal {
            SIGTSTP if self.job.is_interrupted() => {}
            SIGTSTP => {
                self.suspended_at.get_or_insert_with(Instant::now);
                self.stop_at.get_or_insert(Instant::now() + PATIENCE);
                self.daemons.set_suspended(true);
            }
            SIGCONT => self.resume(),
            _ => {
                self.job.handle_signal(self.now(), signal);
                if self.job.is_interrupted() {
                    self.resume();
                }
            }
        }
    }

    fn resume(&mut self) {
        if let Some(since) = self.suspended_at.take() {
            self.epoch += since.elapsed();
            self.stop_at = None;
            self.daemons.set_suspended(false);
        }
    }
}

/// Waits until the output is written. Gives a verdict if some of it is lost.
async fn flush(
    mut receipts: UnboundedReceiver<Receipt>,
    mut signals: Signals,
    interrupted: bool,
) -> Option<Verdict> {
    let deadline = interrupted.then(|| Instant::now() + PATIENCE);
    let mut result = None;
    loop {
        tokio::select! {
            receipt = receipts.recv() => match receipt {
                Some(Receipt::Written(_)) => {}
                Some(Receipt::Failed(cause)) => result = Some(output_failure(&cause)),
                None => return result,
            },
            signal = signals.next() => match signal {
                SIGTSTP => signals::stop_self(),
                SIGCONT | SIGUSR1 | SIGUSR2 => {}
                SIGTERM if interrupted => {}
                _ => return Some(Verdict::Interrupted(signal)),
            },
            () = alarm(deadline) => return result,
        }
    }
}

fn output_failure(cause: &io::Error) -> Verdict {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Verdict::OutputClosed,
        _ => Verdict::OutputFailed(cause.to_string()),
    }
}
