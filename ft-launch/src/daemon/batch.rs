//! Starting a batch one process at a time, so that deaths are handled in between.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;

use rustix::process::getpid;
use ulfm_control::rank_protocol::{ToRank, Trigger, Welcome};
use ulfm_core::environment::{BootstrapInfo, Origin};
use ulfm_core::id::ProcId;

use super::process::Process;
use super::{Daemon, freeze};
use crate::program;
use crate::protocol::{Batch, Command, Exit, Member, Report};

/// A batch that has its slots, and has not all started.
pub struct Starting {
    world: Range<u64>,
    origin: Option<Origin>,
    /// Whether other hosts have part of the world.
    spans_hosts: bool,
    commands: Vec<(PathBuf, Command)>,
    waiting: VecDeque<(Member, usize)>,
    /// They are welcomed only when all have started, so that none joins a batch that then fails.
    started: Vec<(ProcId, Vec<Trigger>)>,
}

impl Daemon {
    pub(super) fn admit(&mut self, batch: Batch) {
        let Batch { world, origin, commands, members } = batch;
        let spans_hosts = (members.len() as u64) < world.end - world.start;
        let waiting = members.into_iter().map(|member| {
            let slot = self.slots.occupy(member.id);
            (member, slot)
        });
        let waiting = waiting.collect();
        let mut batch = Starting {
            world,
            origin,
            spans_hosts,
            commands: Vec::new(),
            waiting,
            started: Vec::new(),
        };
        for command in commands {
            match program::resolve(&command) {
                Ok(file) => batch.commands.push((file, command)),
                Err(cause) => return self.fail(batch, cause),
            }
        }
        self.starting.push_back(batch);
    }

    pub(super) fn can_start(&self) -> bool {
        !self.starting.is_empty() && !self.suspended && !self.link.is_deep_in_debt()
    }

    /// Starts one process. Batches take turns, so that a repair need not wait for a large one.
    pub(super) fn start_next(&mut self) {
        let Some(mut batch) = self.starting.pop_front() else { return };
        if let Some((member, slot)) = batch.waiting.pop_front() {
            let (file, command) = &batch.commands[member.command];
            let id = member.id;
            match self.starter.start(file, command, &member, &self.slots.segment, &self.input) {
                Ok(started) => {
                    tracing::debug!(%id, pid = started.pid.as_raw_pid(), "started");
                    self.link.report(Report::Forked(id, started.pid.as_raw_pid()));
                    self.leaders.insert(started.pid, id);
                    let process =
                        Process::new(id, slot, self.notifier.clone(), started, self.bell.clone());
                    self.processes.insert(id, process);
                    batch.started.push((id, member.triggers));
                }
                Err(cause) => {
                    batch.waiting.push_front((member, slot));
                    return self.fail(batch, cause);
                }
            }
        }
        if !batch.waiting.is_empty() {
            return self.starting.push_back(batch);
        }
        self.link.report(Report::Started(batch.world.clone()));
        if batch.spans_hosts {
            self.unwelcomed.push(batch);
        } else {
            self.welcome(batch);
        }
    }

    pub(super) fn welcome_world(&mut self, world: &Range<u64>) {
        if let Some(at) = self.unwelcomed.iter().position(|batch| batch.world == *world) {
            let batch = self.unwelcomed.swap_remove(at);
            self.welcome(batch);
        }
    }

    /// Drops the batches that were called off before their welcome.
    pub(super) fn forget_dead_batches(&mut self) {
        let lives = |(id, _): &(ProcId, _)| self.processes.contains_key(id);
        self.unwelcomed.retain(|batch| batch.started.iter().any(lives));
    }

    fn welcome(&mut self, batch: Starting) {
        let Starting { world, origin, started, .. } = batch;
        for (me, triggers) in started {
            let Some(process) = self.processes.get_mut(&me) else { continue };
            let news = self.notifier.news();
            let dead = news.announced.clone();
            process.send(&ToRank::Welcome(Welcome {
                bootstrap: BootstrapInfo { me, world: world.clone(), origin: origin.clone(), dead },
                slot: process.slot,
                deaths_announced: self.slots.segment.deaths_announced(),
                hosts: self.settings.hosts.clone(),
                tcp_only: self.settings.tcp_only,
                repair: self.settings.repair,
                stats: self.settings.stats,
                heartbeat_interval: freeze::heartbeat_interval(self.settings.heartbeat_timeout),
                triggers,
                daemon_pid: getpid().as_raw_pid(),
            }));
        }
    }

    fn fail(&mut self, batch: Starting, cause: String) {
        self.link.report(Report::StartFailed(batch.world, cause));
        self.kill(&batch.started.iter().map(|(id, _)| *id).collect::<Vec<_>>());
        self.write_off(batch.waiting.into());
    }

    /// Calls off the start of any of `ids` that are still waiting.
    pub(super) fn cancel_starts(&mut self, ids: &[ProcId]) {
        let mut cancelled = Vec::new();
        for batch in &mut self.starting {
            let (dropped, kept): (Vec<_>, _) =
                batch.waiting.drain(..).partition(|(member, _)| ids.contains(&member.id));
            batch.waiting = kept.into();
            cancelled.extend(dropped);
        }
        self.write_off(cancelled);
    }

    fn write_off(&mut self, unstarted: Vec<(Member, usize)>) {
        self.unannounced.extend(unstarted.iter().map(|(member, _)| member.id));
        self.announce();
        for (Member { id, .. }, slot) in unstarted {
            self.slots.vacate(slot);
            self.link.report(Report::Gone(id));
            self.link.report(Report::Exited(id, Exit::Unknown));
        }
    }
}
