//! Carrying out what the node's agent decides.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::process::{Signal, getpid};
use ulfm_control::liveness::rank_beat_interval;
use ulfm_control::node::{NodeIo, Remains};
use ulfm_control::protocol::{Command, Exit, Injection, Member, Order, Report};
use ulfm_control::rank_protocol::{FromRank, ToRank, Trigger, Welcome};
use ulfm_core::environment::{BootstrapInfo, Origin};
use ulfm_core::id::ProcId;
use ulfm_pmi::message::ToServer;
use ulfm_runtime::segment::Inquiry;

use super::{LocalNode, signal_of};
use crate::daemon::input::Input;
use crate::daemon::process::{Abandoned, Process};
use crate::{cpus, procfs, program};

impl NodeIo for LocalNode<'_> {
    fn report(&mut self, report: Report) {
        if let Report::Missed(injection) = report {
            self.checkpoints.sides.note_miss(injection);
        }
        self.link.report(report);
    }

    fn carry_out(&mut self, order: Order) {
        match order {
            Order::Listen { key, loopback_only } => {
                let port =
                    self.network.listen(&self.settings, key, loopback_only, self.starter.min_fd);
                self.link.report(match port {
                    Ok(port) => Report::Listening(port),
                    Err(cause) => Report::Unfit(format!("cannot listen on a TCP port: {cause}")),
                });
            }
            Order::Addresses(addresses) => self.network.addresses = addresses.to_vec(),
            Order::Place(first, hosts) => {
                self.checkpoints.sides.note_world(first.0..first.0 + hosts.len() as u64);
                self.slots.segment.place(first, hosts);
                for (rank, peer) in std::mem::take(&mut self.network.unplaced) {
                    self.dial(rank, peer);
                }
            }
            Order::HostLost(host) => {
                self.slots.segment.mark_host_lost(host);
                self.network.forget(host);
                self.hosting.note_host_lost(host);
            }
            Order::Departed(ids) => self.checkpoints.sides.handle_departures(&ids),
            Order::World(world) => self.hosting.add_world(world),
            Order::Reply(call, reply) => self.hosting.send(ToServer::Reply(call, reply)),
            Order::InjectNode(action) => self.inject_into_node(action),
            Order::Abandon => {
                self.clear(0..0);
                self.link.reset_credit();
                self.network.forget_peers();
            }
            Order::Restarts(count) => {
                self.hosting.set_generation(count);
                self.checkpoints.restarts = count;
            }
            Order::Leave => self.is_leaving = true,
            Order::RunAlone(id) => self.run_alone(id),
            Order::Signal(signal) => self.handle_signal_order(signal),
            Order::Halts(count) => self.checkpoints.notices.set_halts(count),
            Order::Credit(stream, bytes) => {
                self.link.grant(stream, bytes);
                let waiting = self.awaiting_credit.drain(..);
                waiting.filter_map(|id| self.processes.get(&id)).for_each(Process::wake);
            }
            Order::Input(bytes) => self.input.push(&bytes),
            Order::Inquire => {
                self.processes.values().for_each(|it| it.shared().inquire(Inquiry::Operations))
            }
            Order::Survey => {
                self.processes.values().for_each(|it| it.shared().inquire(Inquiry::Survey))
            }
            order => tracing::warn!(?order, "ignoring an order that is out of place"),
        }
    }

    fn reserve(&mut self, id: ProcId) {
        self.slots.occupy(id);
    }

    fn release(&mut self, id: ProcId) {
        self.hosting.handle_exit(id);
        self.checkpoints.sides.handle_exit(id);
        self.slots.vacate(id);
    }

    fn resolve(&mut self, command: &Command) -> Result<PathBuf, String> {
        program::resolve(command)
    }

    fn start(&mut self, file: &Path, command: &Command, member: &Member) -> Result<i32, String> {
        if let Some(old) = member.continues {
            return self.continue_process(old, member).map_err(|cause| cause.to_string());
        }
        let variables = self.hosting.take_variables(member, command)?;
        let mut started = self.starter.start(
            file,
            command,
            member,
            &self.slots.segment,
            &self.input,
            variables,
            &self.checkpoints.listener,
        )?;
        started.socket = self.singleton.take().or(started.socket);
        let (id, pid) = (member.id, started.pid);
        tracing::debug!(%id, pid = pid.as_raw_pid(), "started");
        self.leaders.insert(pid, id);
        if self.starter.overloads(member) {
            self.link.report(Report::Warning(
                "there are too few cores for the PE of each rank, so some are shared".into(),
            ));
        }
        if self.settings.reports_bindings {
            self.link.report(Report::Bound(id, cpus::list(self.starter.cpus_of(member))));
        }
        let (slot, notifier) = (self.slots.slot_of(id), self.notifier.clone());
        let process =
            Process::new(id, slot, notifier, started, &self.settings, self.wake_queue.clone());
        // Another MPI's rank is busy from its first moment, and then spins until the last has come.
        // With too few cores, that would hold up the start of the others.
        if self.hosting.is_oversubscribed {
            process.group.signal(Signal::STOP);
            self.held.insert(id);
        }
        self.checkpoints.add(id, process.waker());
        self.processes.insert(id, process);
        Ok(pid.as_raw_pid())
    }

    fn welcome(
        &mut self,
        me: ProcId,
        world: &Range<u64>,
        origin: Option<&Origin>,
        triggers: Vec<Trigger>,
    ) {
        let Some(process) = self.processes.get(&me) else { return };
        self.checkpoints.welcome(me, world, &triggers);
        // Under the lock, the set of the dead and the count of announcements match.
        let log = self.notifier.lock();
        let (world, origin, dead) = (world.clone(), origin.cloned(), log.announced.clone());
        let welcome = Welcome {
            bootstrap: BootstrapInfo { me, world, origin, dead },
            slot: process.slot,
            deaths_announced: self.slots.segment.deaths_announced(),
            hosts: self.settings.hosts.to_vec(),
            tcp_only: self.settings.tcp_only,
            repair: self.settings.repair,
            stats: self.settings.stats,
            heartbeat_interval: rank_beat_interval(self.settings.heartbeat_timeout),
            triggers,
            daemon_pid: getpid().as_raw_pid(),
        };
        drop(log);
        match self.processes.get_mut(&me).filter(|_| !self.settings.mpi.is_hosted()) {
            Some(process) => process.welcome(ToRank::Welcome(welcome)),
            None => self.tell(me, ToRank::Welcome(welcome)),
        }
    }

    fn tell(&mut self, id: ProcId, message: ToRank) {
        if message == ToRank::Proceed && self.checkpoints.sides.take_proceed(id) {
            return;
        }
        if self.settings.mpi.is_hosted() {
            self.hosting.send(ToServer::Tell(id, message));
        } else if let Some(process) = self.process(id) {
            process.send(&message);
        }
    }

    fn take_messages(&mut self, id: ProcId) -> Vec<Report> {
        self.serve(id, false);
        let mut messages = self.checkpoints.take_messages(id, &mut self.network);
        while let Some(process) = self.processes.get_mut(&id)
            && let Some(message) = process.next_message(self.link, self.starter.min_fd)
        {
            match message {
                Report::FromRank(_, FromRank::Dial(peer)) => self.dial(id, peer),
                Report::FromRank(_, FromRank::Reached(_) | FromRank::PrintOnce { .. }) => {
                    self.checkpoints.sides.note_main_question(id);
                    messages.push(message);
                }
                message => messages.push(message),
            }
        }
        messages
    }

    fn take_last_messages(&mut self, id: ProcId) -> Vec<Report> {
        self.serve(id, true);
        let mut messages = self.checkpoints.take_last_messages(id);
        if let Some(process) = self.processes.get_mut(&id) {
            messages.extend(process.last_messages(self.link, self.starter.min_fd));
        }
        messages
    }

    fn announce(&mut self, ended: Vec<ProcId>) {
        self.checkpoints.sides.add_departures(&ended);
        let news = self.notifier.announce(ended);
        if self.settings.mpi.is_hosted() && !news.is_empty() {
            self.hosting.send(ToServer::Died(news));
        }
        self.broker.disconnect(&self.notifier.lock().announced);
    }

    fn take_announced_crashes(&mut self) -> Vec<ProcId> {
        std::mem::take(&mut self.notifier.lock().crashes)
    }

    fn is_dead(&self, id: ProcId) -> bool {
        self.processes.get(&id).is_none_or(|process| process.shared().life.is_dead())
    }

    fn is_dying(&self, id: ProcId) -> bool {
        self.processes
            .get(&id)
            .is_some_and(|it| it.has_died() || it.group.stats().any(|stat| stat.is_dying()))
    }

    fn clear(&mut self, generation: Range<u64>) {
        // That closes the connections which wait for them.
        self.announce(generation.map(ProcId).filter(|_| !self.settings.mpi.is_hosted()).collect());
        let abandoned =
            self.abandoned.values().flat_map(|it| it.group.stats()).map(|stat| stat.pid);
        self.hosting.clear(abandoned.collect());
        self.checkpoints.clear();
        self.network.unplaced.clear();
        match Input::new() {
            Ok(input) => self.input = input,
            Err(cause) => self.link.report(Report::Unfit(format!("cannot make a pipe: {cause}"))),
        }
    }

    fn server_heartbeats(&self) -> Option<u64> {
        self.hosting.server_heartbeats()
    }

    fn kill_server(&mut self, even_if_busy: bool) {
        self.hosting.kill_server(even_if_busy);
    }

    fn kill(&mut self, id: ProcId) {
        if let Some(process) = self.process(id) {
            process.kill();
        }
    }

    fn fence(&mut self, id: ProcId) {
        if let Some(process) = self.processes.get_mut(&id) {
            // A wrapped program's status can be read from the moment that it starts to exit.
            let is_dying =
                |stat: procfs::Stat| stat.pid != process.group.leader() && stat.is_dying();
            let has_died = process.has_died()
                || (!self.settings.notifies() && process.group.stats().any(is_dying));
            process.note_crash();
            process.group.fence(has_died);
            process.wake();
        }
    }

    fn set_stopped(&mut self, id: ProcId, stopped: bool) {
        if let Some(process) = self.process(id) {
            process.group.signal(if stopped { Signal::STOP } else { Signal::CONT });
        }
    }

    fn inject(&mut self, injections: &[Injection]) {
        let _no_announcements = self.notifier.lock();
        for Injection { process, action, .. } in injections {
            if let Some(process) = self.processes.get(process) {
                process.group.signal(signal_of(*action));
            }
        }
    }

    fn heartbeats(&self, id: ProcId) -> u64 {
        self.processes.get(&id).map_or(0, |process| process.shared().heartbeats())
    }

    fn is_starved(&self, id: ProcId) -> bool {
        self.processes.get(&id).is_some_and(Process::is_starved)
    }

    fn is_busy(&self, id: ProcId) -> bool {
        self.processes.get(&id).is_some_and(Process::is_busy)
    }

    fn is_dumping_core(&self, id: ProcId) -> bool {
        let abandoned = || self.abandoned.get(&id).map(|it| &it.group);
        self.processes
            .get(&id)
            .map(|it| &it.group)
            .or_else(abandoned)
            .is_some_and(|it| it.is_dumping_core())
    }

    fn remains(&self, id: ProcId) -> Remains {
        self.processes.get(&id).map_or(Remains::Exiting, |process| process.group.remains())
    }

    fn abandon(&mut self, id: ProcId) -> Exit {
        let Some(process) = self.processes.remove(&id) else { return Exit::Unknown };
        let (exit, rest) = (process.group.dying_status(), self.close(process));
        if self.leaders.contains_key(&rest.group.leader()) {
            self.abandoned.insert(id, rest);
        }
        exit
    }

    fn finish_abandoned(&mut self, id: ProcId) {
        if let Some(Abandoned { group, .. }) = self.abandoned.get_mut(&id) {
            group.set_crash(None);
            group.signal(Signal::KILL);
        }
    }

    fn find_stopped(&self, ids: &[ProcId]) -> Vec<ProcId> {
        // This runs several times a second for a job's whole life, so it reads little of `/proc`. The daemon adopts
        // orphans, so every member of a rank's group is its descendant.
        let processes =
            ids.iter().filter(|id| !self.held.contains(id)).filter_map(|id| self.processes.get(id));
        let (known, unknown): (Vec<_>, Vec<_>) = processes.partition(|it| it.is_identified());
        let all = (!unknown.is_empty()).then(procfs::own_descendants).into_iter().flatten();
        let groups: HashSet<_> =
            all.filter(|stat| stat.is_stopped()).filter_map(|stat| stat.group).collect();
        let known = known.into_iter().filter(|it| it.group.stats().any(|stat| stat.is_stopped()));
        let unknown = unknown.into_iter().filter(|it| groups.contains(&it.group.leader()));
        known.chain(unknown).map(|it| it.id).collect()
    }
}
