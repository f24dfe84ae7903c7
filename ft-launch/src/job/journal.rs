//! Telling the job's record what happens.

use std::time::Duration;

use ulfm_core::ErrorKind;
use ulfm_core::id::{HostId, ProcId};

use super::process_table::Process;
use super::{Effect, Job};
use crate::fault::{Fault, Target, When};
use crate::outcome::{Cause, Death, Label, LostNode, Repair};
use crate::protocol::{Command, Exit};
use crate::record::{self, Event, MessageSizes, Reason};

pub struct Journal {
    /// What the first ranks run.
    command: Command,
    sizes: MessageSizes,
    /// The error with which recovery last gave up.
    defeat: Option<(Reason, String)>,
    /// Whether a repair has been reported since. It may be one that came just before.
    has_repaired_since: bool,
}

impl Journal {
    pub fn new(command: &Command) -> Self {
        Self {
            command: command.clone(),
            sizes: MessageSizes::default(),
            defeat: None,
            has_repaired_since: false,
        }
    }

    pub fn note_recovery_failed(&mut self, kind: ErrorKind, message: String) {
        match kind {
            ErrorKind::StateLost => self.defeat = Some((Reason::StateLost, message)),
            ErrorKind::NoRoom => self.defeat = Some((Reason::NoRoom, message)),
            _ => return,
        }
        self.has_repaired_since = false;
    }

    /// Why the program failed, given the error that it returned, if it returned one.
    pub fn blame(&self, error: Option<&str>, otherwise: Reason) -> Reason {
        let is_cause = |message| error.map_or(!self.has_repaired_since, |it| it.contains(message));
        match &self.defeat {
            Some((reason, message)) if is_cause(message) => *reason,
            _ => otherwise,
        }
    }
}

impl Job {
    pub(super) fn record(&mut self, at: Duration, event: Event) {
        self.effects.push_back(Effect::Record(at, event));
    }

    pub(super) fn record_start(&mut self, id: ProcId, pid: i32) {
        let Some(Process { label, command, host, .. }) = self.process_table.get(&id) else {
            return;
        };
        let (spawn, rank) = match *label {
            Label::Rank(rank) | Label::Spare(rank) => (None, rank),
            Label::Child { spawn, rank } => (Some(spawn), rank),
        };
        let command = (**command != self.journal.command).then(|| Box::new((&**command).into()));
        let host = self.nodes[*host].name.to_string();
        let spare = matches!(label, Label::Spare(_));
        let start = record::Start { process: id.0, rank, spare, spawn, host, pid, command };
        self.record(self.now, Event::Start(start));
    }

    pub(super) fn record_exit(&mut self, id: ProcId, process: &Process, exit: Exit) {
        let (code, signal) = match exit {
            Exit::Code(code) => (Some(code), None),
            Exit::Signal(signal) => (None, Some(signal)),
            Exit::Unknown => (None, None),
        };
        let exit = record::Exit { process: id.0, code, signal, dismissed: process.dismissed };
        self.record(self.now, Event::Exit(exit));
    }

    /// `victim` is `None` for a fault that struck the whole of `host`.
    pub(super) fn record_fault(
        &mut self,
        fault: &Fault,
        host: HostId,
        victim: Option<(ProcId, Label)>,
        at: Duration,
    ) {
        let host = self.nodes[host].name.clone();
        let target = match victim {
            Some((_, Label::Rank(rank) | Label::Spare(rank) | Label::Child { rank, .. })) => {
                Target::Rank(rank)
            }
            None => Target::Node(host.clone()),
        };
        let when = match fault.when {
            When::Every(_) => When::After(Duration::from_millis(at.as_millis() as u64)),
            when => when,
        };
        let fired = record::FiredFault {
            fault: fault.to_string(),
            replay: Fault { action: fault.action, target, when }.to_string(),
            process: victim.map(|(id, _)| id.0),
            host: host.to_string(),
        };
        self.record(at, Event::Fault(fired));
    }

    pub(super) fn record_death(&mut self, death: &Death) {
        let cause = match death.cause {
            Cause::Signal(_) => "signal",
            Cause::Exit(_) | Cause::Failed(_) => "exit",
            Cause::Panic => "panic",
            Cause::Frozen => "frozen",
            Cause::NodeLost => "node_lost",
            Cause::CutOff => "cut_off",
            Cause::Unknown => "unknown",
        };
        let (process, injected, message) = (death.process.0, death.injected, death.to_string());
        let event = record::Death { process, cause: cause.into(), injected, message };
        self.record(death.at, Event::Death(event));
    }

    pub(super) fn record_lost_node(&mut self, lost: &LostNode) {
        let loss = record::NodeLoss { host: lost.host.to_string(), message: lost.to_string() };
        self.record(lost.at, Event::NodeLost(loss));
    }

    pub(super) fn record_repair(&mut self, Repair { summary, at, .. }: &Repair) {
        self.journal.has_repaired_since = true;
        let phases = summary.phases.iter().map(|&(phase, time)| record::PhaseTime {
            name: phase.to_string(),
            seconds: record::seconds(time),
        });
        let repair = record::Repair {
            lost: summary.lost.iter().map(|(_, id)| id.0).collect(),
            shrank: summary.shrank,
            attempts: summary.attempts,
            phases: phases.collect(),
        };
        self.record(*at, Event::Repair(repair));
    }

    pub(super) fn record_sizes(&mut self, id: ProcId, counts: Vec<u64>) {
        self.journal.sizes.add(&counts);
        self.record(self.now, Event::Sizes { process: id.0, counts });
    }

    pub(super) fn show_sizes(&mut self) {
        let lines = self.journal.sizes.lines();
        if !lines.is_empty() {
            self.say(format!("messages sent, by size:\n{}", lines.join("\n")));
        }
    }
}
