//! Passing each report of a daemon to the part of the job that it concerns.

use std::time::Duration;

use ulfm_core::id::{HostId, ProcId};
use ulfm_state::event::Event as CheckpointEvent;

use super::bootstrap::DaemonStage;
use super::hosted::Caller;
use super::{Job, Phase};
use crate::event::{Cause, Event, LossCause};
use crate::protocol::Report;
use crate::rank_protocol::FromRank;
use crate::verdict::Verdict;

impl Job {
    /// A daemon has sent `report`. One from a node that has been evicted is ignored.
    pub fn handle_report(&mut self, now: Duration, host: HostId, report: Report) {
        self.set_time(now);
        let Self { cx, generation, link_failures, .. } = self;
        let who = |id| generation.table().get(id).map(|process| process.who(&cx.nodes));
        match report {
            _ if !cx.nodes.is_alive(host) => return,
            Report::Ready => self.set_stage(host, DaemonStage::Ready),
            Report::Listening(port) => self.set_stage(host, DaemonStage::Listening(port)),
            Report::Unfit(cause) => self.handle_loss(now, host, LossCause::Daemon(cause)),
            Report::Unreachable(other, error) => link_failures.report_link(cx, host, other, error),
            Report::Reachable(other) => link_failures.withdraw(host, other),
            Report::Pong(ping) => {
                if let Some((from, peer)) = link_failures.handle_pong(cx, host, ping) {
                    generation.fence_peer(cx, from, peer);
                }
            }
            Report::Forked(id, pid) => {
                if let Some(process) = generation.table().get(id) {
                    cx.emit(Event::Started(process.who(&cx.nodes), pid, process.command().clone()));
                }
            }
            Report::Bound(id, cpus) => {
                if let Some(who) = who(id) {
                    cx.emit(Event::Note(format!("{who} may run on CPUs {cpus}")));
                }
            }
            Report::NextProgram(id) => generation.handle_next_program(cx, id),
            Report::Sigterm => self.handle_node_sigterm(now, host),
            Report::Started(world) => generation.handle_started(cx, host, &world),
            Report::StartFailed(world, why) => {
                generation.handle_start_failure(cx, host, world, why)
            }
            Report::FromRank(id, message) => self.handle_message(id, message),
            Report::WrongVersion(id) => {
                if let Some(who) = who(id) {
                    self.stop(Verdict::WrongVersion(who));
                }
            }
            Report::Garbled(id, error) => {
                if let Some(who) = who(id) {
                    self.stop(Verdict::Garbled(who, error));
                }
            }
            Report::Frozen(id) => generation.note_cause(id, Cause::Frozen),
            Report::Ended(id) => {
                link_failures.forget_process(id);
                generation.handle_end(cx, id)
            }
            Report::DumpingCore(id) => {
                if let Some(who) = who(id) {
                    cx.emit(Event::Note(format!(
                        "{who} is writing a core, and the job will not end before it has"
                    )));
                    self.core_dumps.insert(id, host);
                }
            }
            Report::DumpedCore(id) => _ = self.core_dumps.remove(&id),
            Report::Unreaped(id) => {
                if let Some(who) = who(id) {
                    cx.warn(format!(
                        "{who} is dead, but a tracer or uninterruptible I/O keeps it from being reaped: \
                         replacements will avoid that host"
                    ));
                    cx.suspect_hosts.insert(host);
                }
            }
            Report::LocalLimit(limit) => {
                let verdict = Verdict::LocalLimit(cx.nodes.name(host), limit);
                self.stop(verdict)
            }
            Report::Exited(id, exit) => {
                self.drains.note_exit(cx.now, host, exit);
                generation.handle_exit(cx, id, exit);
                self.note_exit_in_grace(exit)
            }
            Report::Sizes(id, counts) => cx.emit(Event::Sizes(id, counts)),
            Report::InputTaken => cx.stdin.note_taken(&mut cx.nodes, host),
            Report::Present(number) => generation.handle_roll_call_answer(host, number),
            Report::Cleared => self.phase.stop_awaiting(host),
            Report::Request(call, request) => {
                generation.handle_request(cx, Caller { host, call }, request)
            }
            // Each host would otherwise be told of every rank that is killed for a restart.
            Report::Departed(_) if generation.is_ending() => {}
            Report::Departed(ids) => cx.nodes.announcements.add_departures(cx.now, &ids),
            Report::ServerLost(id) => generation.note_cause(id, Cause::ServerLost),
            Report::WrongMpi(advice) => self.stop(Verdict::NotStarted(advice)),
            Report::Warning(text) => cx.warn(format!("on {}: {text}", cx.nodes.name(host))),
            Report::Checkpoint(_, report) => {
                match report {
                    CheckpointEvent::Saved(save) => {
                        generation.note_save(save.step);
                        self.watch.note_sign(cx.now);
                    }
                    CheckpointEvent::Halted(halted) => self.halts.note(halted),
                    CheckpointEvent::Restored(_) => {
                        self.halts.are_possible = true;
                        self.drains.note_restore()
                    }
                    _ => {}
                }
                self.checkpoints.handle_report(cx, report).unwrap_or_else(|it| self.stop(it))
            }
            // These are for the node monitor, the console, the fault injector and a relay.
            Report::Beat | Report::Pausing(_) | Report::Suspended | Report::Output(..) => {}
            Report::Injected(_) | Report::Missed(_) | Report::Killed | Report::Abandoned => {}
        }
        self.advance(now);
    }

    /// The launcher ignores a process that it has declared dead or ordered killed.
    fn handle_message(&mut self, id: ProcId, message: FromRank) {
        let table = self.generation.table();
        let Some(process) = table.get(id).filter(|it| it.is_running()) else { return };
        let host_of = |peer| table.get(peer).filter(|it| it.is_active()).map(|it| it.host());
        if let FromRank::Hello { .. } = message {
            self.watch.note_join(&self.cx, process);
        }
        match message {
            FromRank::LinkBroken(peer) => {
                if let Some(host) = host_of(peer) {
                    self.link_failures.report_connection(&mut self.cx, id, peer, host);
                }
            }
            FromRank::Unanswered(peer, is_unanswered) => {
                match host_of(peer).filter(|_| is_unanswered) {
                    Some(host) => self.link_failures.note_unanswered(
                        &mut self.cx,
                        (id, peer),
                        (process.host(), host),
                    ),
                    None => self.link_failures.note_answered(id, peer),
                }
            }
            FromRank::Idle(wait) => self.watch.note_answer(id, wait),
            FromRank::Waits(waits) => {
                if let Phase::Inquiry { awaited, .. } = &mut self.phase
                    && awaited.remove(&id)
                {
                    self.cx.emit(Event::Waits(id, waits));
                }
            }
            message => self.generation.handle_message(&mut self.cx, id, message),
        }
    }
}
