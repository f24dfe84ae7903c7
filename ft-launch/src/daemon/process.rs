//! One running rank, as its daemon sees it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::sync::mpsc::UnboundedSender;
use ulfm_control::rank_protocol::{FromRank, ToRank};
use ulfm_core::codec;
use ulfm_core::environment::Notice;
use ulfm_core::id::ProcId;
use ulfm_runtime::segment::Slot;

use super::freeze::Silence;
use super::link::Link;
use super::notifier::FailureNotifier;
use super::output::Lines;
use super::process_group::ProcessGroup;
use super::starter::{Started, Starter};
use super::switchboard::ConnectionBroker;
use crate::bell::KeyedWaker;
use crate::procfs::Stat;
use crate::protocol::{Exit, Report, Stream};
use crate::wire::{Source, Wire};

const WATCHER_STACK_BYTES: usize = 64 << 10;

struct Joined {
    /// The process and its progress thread, if `/proc` shows them.
    progress_thread: Option<(Pid, i32)>,
    /// Waits on the life word.
    watcher: Option<JoinHandle<()>>,
}

pub struct Process {
    pub id: ProcId,
    notifier: FailureNotifier,
    pub slot: usize,
    pub process_group: ProcessGroup,
    bell: Arc<KeyedWaker<ProcId>>,
    /// `None` once nothing more will be heard.
    wire: Option<Wire>,
    /// Where each message ends that the rank must be told of, in bytes ever queued.
    mail: VecDeque<u64>,
    outputs: [Lines; 2],
    switchboard: Option<Source>,
    /// The peers that it has asked for, until the daemon takes them.
    pub dials: Vec<ProcId>,
    joined: Option<Joined>,
    finalized: bool,
    gone: bool,
    /// Whether an injected freeze holds it.
    pub held: bool,
    /// Whether it is in the daemon's list of those whose output waits for credit.
    pub awaits_credit: bool,
    pub silence: Silence,
}

impl Process {
    pub fn new(
        id: ProcId,
        slot: usize,
        notifier: FailureNotifier,
        started: Started,
        queue: UnboundedSender<ProcId>,
    ) -> Self {
        let process = Self {
            id,
            notifier,
            slot,
            process_group: ProcessGroup::new(started.pid),
            bell: KeyedWaker::new(id, queue),
            wire: Some(started.wire),
            mail: VecDeque::new(),
            outputs: started.outputs,
            switchboard: started.switchboard,
            dials: Vec::new(),
            joined: None,
            finalized: false,
            gone: false,
            held: false,
            awaits_credit: false,
            silence: Silence::default(),
        };
        process.ring();
        process
    }

    /// Asks the daemon for attention.
    pub fn ring(&self) {
        self.bell.wake_by_ref();
    }

    /// The daemon attends to the process: whatever happens from now on rings again.
    pub fn answer_bell(&self) {
        self.bell.answer();
    }

    fn waker(&self) -> Waker {
        self.bell.clone().into()
    }

    fn shared(&self) -> &Slot {
        self.notifier.segment.slot(self.slot)
    }

    pub fn has_joined(&self) -> bool {
        self.joined.is_some()
    }

    pub fn is_gone(&self) -> bool {
        self.gone
    }

    /// Whether it is worth injecting a fault into.
    pub fn is_at_work(&self) -> bool {
        !self.gone && !self.finalized && !self.shared().life.is_dead()
    }

    /// Whether the process that joined has died.
    pub fn has_died(&self) -> bool {
        self.shared().life.is_dead()
            || self.process_group.poll_wrapped_exited(&mut Context::from_waker(&self.waker()))
    }

    pub fn send(&mut self, message: &ToRank) {
        let Some(wire) = &mut self.wire else { return };
        wire.send(message);
        if matches!(message, ToRank::Spawned(..)) {
            self.mail.push_back(wire.queued());
        }
        self.flush();
    }

    fn flush(&mut self) {
        let waker = self.waker();
        let Some(wire) = &mut self.wire else { return };
        let _ = wire.poll_flush(&mut Context::from_waker(&waker));
        while self.mail.front().is_some_and(|&end| end <= wire.written()) {
            self.mail.pop_front();
            self.notifier.segment.slot(self.slot).announce_mail();
        }
    }

    pub fn take_connections(&self, switchboard: &mut ConnectionBroker) {
        if let Some(socket) = &self.switchboard {
            switchboard.deliver(self.id, socket, &mut Context::from_waker(&self.waker()));
        }
    }

    /// Kills it. The daemon is to announce that.
    pub fn kill(&self) {
        self.shared().expect_end();
        self.process_group.signal(Signal::KILL);
    }

    /// Writes and reads some of the socket.
    pub fn poll_socket(&mut self) {
        self.flush();
        let waker = self.waker();
        let Some(wire) = &mut self.wire else { return };
        match wire.poll_fill(&mut Context::from_waker(&waker)) {
            Poll::Pending => {}
            Poll::Ready(false) => self.wire = None,
            Poll::Ready(true) => self.ring(),
        }
    }

    /// Passes on what the process has said.
    pub fn relay(&mut self, link: &mut Link, starter: &Starter) {
        while let Some(frame) = self.wire.as_mut().and_then(|wire| wire.next_frame().transpose()) {
            let garbled = |cause: String| Report::Garbled(self.id, cause);
            let report = match frame {
                Ok(frame) if frame.is_empty() => Report::WrongVersion(self.id),
                Ok(frame) => match codec::decode(&frame) {
                    Ok(message) => Report::Said(self.id, message),
                    Err(cause) => garbled(cause.to_string()),
                },
                Err(cause) => garbled(cause.to_string()),
            };
            match &report {
                Report::Said(_, FromRank::Dial(peer)) => {
                    self.dials.push(*peer);
                    continue;
                }
                Report::Said(_, message) => self.overhear(message, link, starter),
                _ => self.wire = None,
            }
            link.report(report);
        }
    }

    fn overhear(&mut self, message: &FromRank, link: &mut Link, starter: &Starter) {
        match *message {
            FromRank::Hello { pid, progress_tid } if self.joined.is_none() => {
                let progress_thread =
                    self.process_group.identify(pid, starter).zip(Some(progress_tid));
                self.joined = Some(Joined { progress_thread, watcher: self.watch_life() });
                self.silence = Silence::default();
            }
            FromRank::Notice(Notice::Finalized { .. }) => self.finalized = true,
            FromRank::PrintOnce { .. } => self.drain_output(Stream::Stdout, link),
            _ => {}
        }
    }

    /// Without a watcher a death is still seen, only later.
    fn watch_life(&self) -> Option<JoinHandle<()>> {
        let (notifier, id, slot, waker) = (self.notifier.clone(), self.id, self.slot, self.waker());
        let watcher = thread::Builder::new().stack_size(WATCHER_STACK_BYTES).spawn(move || {
            notifier.watch(id, slot);
            waker.wake();
        });
        watcher.inspect_err(|cause| tracing::warn!(%cause, "cannot watch a life word")).ok()
    }

    /// Passes on some output, and tells whether a stream was skipped for lack of credit.
    pub fn forward_output(&mut self, link: &mut Link) -> bool {
        let waker = self.waker();
        let mut skipped = false;
        for (stream, lines) in Stream::BOTH.into_iter().zip(&mut self.outputs) {
            if !link.has_credit(stream) {
                skipped = true;
            } else if let Poll::Ready(bytes) = lines.poll_lines(&mut Context::from_waker(&waker)) {
                link.report_output(self.id, stream, bytes);
                waker.wake_by_ref();
            }
        }
        skipped
    }

    fn drain_output(&mut self, stream: Stream, link: &mut Link) {
        link.report_output(self.id, stream, self.outputs[stream as usize].drain());
    }

    /// Relays the last words of a process that has died or been sent SIGKILL, and reports it gone.
    /// Only the wrapper of a process that finalized is left to finish.
    pub fn finish_dead(&mut self, link: &mut Link, starter: &Starter) {
        if let Some(wire) = &mut self.wire {
            wire.drain();
        }
        self.relay(link, starter);
        self.wire = None;
        self.gone = true;
        if !self.finalized {
            if self.has_died() {
                self.process_group.note_crash();
            }
            self.process_group.signal(Signal::KILL);
        }
        link.report(Report::Gone(self.id));
    }

    /// Records a look, `elapsed` after the last, and tells whether the process is frozen. One that
    /// has not joined has no heartbeat, and is silent only while `stopped`.
    pub fn is_frozen(&mut self, stopped: bool, elapsed: Duration, timeout: Duration) -> bool {
        if self.joined.is_none() && !stopped {
            self.silence = Silence::default();
            return false;
        }
        let beats = self.shared().heartbeats();
        if self.silence.observe(beats, elapsed) < timeout {
            return false;
        }
        let thread = self.joined.as_ref().and_then(|joined| joined.progress_thread);
        let stat = thread.and_then(|(pid, thread)| Stat::of_thread(pid, thread));
        // A starved thread may have had its turn just before `/proc` was read.
        !stat.is_some_and(|stat| stat.is_runnable()) && self.shared().heartbeats() == beats
    }

    pub fn poll_exit(&self) -> Option<Exit> {
        self.process_group.poll_exit(&mut Context::from_waker(&self.waker()))
    }

    /// Sends the last output of a process that has exited, and ends its watcher.
    pub fn close(mut self, link: &mut Link) {
        Stream::BOTH.into_iter().for_each(|stream| self.drain_output(stream, link));
        self.shared().life.mark_dead();
        if let Some(watcher) = self.joined.and_then(|joined| joined.watcher) {
            let _ = watcher.join();
        }
    }
}
