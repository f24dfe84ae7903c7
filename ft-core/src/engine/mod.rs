//! Our own backend: matching, revoke, agreement and collectives over a [`Transport`].

mod buffers;
mod calls;
mod chunks;
pub mod collectives;
mod context;
pub mod contribution;
mod creation;
mod establish;
mod failures;
mod fetching;
pub mod matching;
mod prompt;
mod receive;
mod revoke;
mod send;
mod shared;
mod spawn_join;
mod transport;
mod voting;
mod waits;
mod wakes;
pub mod wire;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use ulfm_agree::RangeSet;

use self::buffers::Buffers;
use self::calls::Reply;
use self::context::Context;
use self::receive::Receive;
use self::send::{Credit, Outgoing};
pub use self::shared::SharedEngine;
use self::spawn_join::SpawnJoinState;
pub use self::transport::{Event, ExposedPart, RemoteBuffer, Transport, WakePriority};
use self::wakes::{Parked, Wakes};
use self::wire::{Control, Frame};
use crate::backend::CommInfo;
use crate::comm_state::{CommTable, Layout};
use crate::environment::{BootstrapInfo, Environment};
use crate::group::{Group, GroupExt};
use crate::id::{CommId, ProcId};
use crate::process::Start;

/// The protocols of one process, as a state machine with no I/O of its own.
///
/// Operations are posted and polled through [`SharedEngine`]. Whoever owns the transport calls
/// [`progress`](Self::progress) when an event may have arrived, and
/// [`about_to_wait`](Self::about_to_wait) before the application's executor idles.
///
/// Failures are not pushed into operations. A death or a revoke only wakes them, and each works out
/// at its next poll whether it is complete, interrupted or still waiting.
pub struct Engine<T> {
    links: Links<T>,
    environment: Arc<dyn Environment>,
    arity: u64,
    contexts: CommTable<Context>,
    /// The frames for communicators that this process is helping to make. No member can finish
    /// making one before all have begun, so any other unknown communicator is a forgotten one.
    early_frames: FxHashMap<CommId, Vec<(ProcId, Vec<u8>)>>,
    /// One entry for each communicator ever established here, to tell a late retraction by.
    established: FxHashSet<CommId>,

    sends: FxHashMap<u64, Outgoing>,
    receives: Slab<Receive>,
    replies: Slab<Reply>,
    credits: FxHashMap<ProcId, Credit>,
    /// The receives whose senders wait for them to be polled.
    unfetched: Vec<usize>,
    /// The receive that each chunked transfer feeds.
    transfers: FxHashMap<u64, usize>,
    /// Numbers sends, arrivals and transfers.
    counter: u64,
    events_handled: u64,
    /// How many agreements this process has begun and not seen decided.
    open_agreements: usize,

    dead: RangeSet,
    /// Deaths that the application has been told of and the launcher has not heard so.
    told: RangeSet,
    excused: Option<Group>,
    spawn_join: SpawnJoinState,
    finalizing: Option<Parked>,
    finalized: bool,

    wakes: Wakes,
    interest: WakePriority,
    frame: Vec<u8>,
    buffers: Buffers,
}

/// The way out to every process, this one included.
struct Links<T> {
    me: ProcId,
    transport: T,
    /// Frames to handle before any from the transport: this process's own, and those that had
    /// waited for their communicator.
    local: VecDeque<(ProcId, Vec<u8>)>,
    encoded: Vec<u8>,
}

impl<T: Transport> Links<T> {
    #[inline]
    fn send(&mut self, to: ProcId, priority: WakePriority, header: &[u8], payload: &[u8]) {
        if to == self.me {
            self.local.push_back((to, [header, payload].concat()));
        } else {
            self.transport.send(to, priority, header, payload);
        }
    }

    fn send_control(&mut self, to: ProcId, priority: WakePriority, message: &Control) {
        let mut encoded = std::mem::take(&mut self.encoded);
        wire::encode_control(message, &mut encoded);
        self.send(to, priority, &encoded, &[]);
        self.encoded = encoded;
    }
}

impl<T: Transport> Engine<T> {
    fn new(
        transport: T,
        environment: Arc<dyn Environment>,
        bootstrap: BootstrapInfo,
    ) -> (Self, Start) {
        let BootstrapInfo { me, world, origin, dead } = bootstrap;
        let mut engine = Self {
            links: Links { me, transport, local: VecDeque::new(), encoded: Vec::new() },
            arity: environment.arity(),
            environment,
            contexts: CommTable::default(),
            early_frames: FxHashMap::default(),
            established: FxHashSet::default(),
            sends: FxHashMap::default(),
            receives: Slab::new(),
            replies: Slab::new(),
            credits: FxHashMap::default(),
            unfetched: Vec::new(),
            transfers: FxHashMap::default(),
            counter: 0,
            events_handled: 0,
            open_agreements: 0,
            dead,
            told: RangeSet::new(),
            excused: None,
            spawn_join: match &origin {
                Some(origin) if origin.join_info.is_none() => SpawnJoinState::Spawned(origin.id),
                _ => SpawnJoinState::Settled,
            },
            finalizing: None,
            finalized: false,
            wakes: Wakes::default(),
            interest: WakePriority::Urgent,
            frame: Vec::new(),
            buffers: Buffers::default(),
        };
        let world = Group::from_runs([world]);
        let world_id = origin.as_ref().map_or(CommId::WORLD, |origin| origin.id.derive(&[]));
        let parent = origin.as_ref().map(|origin| {
            engine.add_context(origin.id, Layout::inter(&origin.parents, &world), None)
        });
        let world = engine.add_context(world_id, Layout::intra(world), None);
        (engine, Start { world, parent, join_info: origin.and_then(|origin| origin.join_info) })
    }

    /// The transport.
    pub fn transport(&mut self) -> &mut T {
        &mut self.links.transport
    }

    /// A count that rises whenever the engine has had something to do.
    pub fn events_handled(&self) -> u64 {
        self.events_handled
    }

    /// Whether anything waits for frames that are not urgent, with nobody to drive the engine.
    pub fn has_interest(&self) -> bool {
        self.interest > WakePriority::Urgent
    }

    /// Handles everything that has arrived.
    pub fn progress(&mut self) {
        while self.step() {}
    }

    /// Does one thing of those that [`progress`](Self::progress) does, if any is left.
    #[inline]
    fn step(&mut self) -> bool {
        match self.contexts.next_deferred_free() {
            Some(comm) => self.free(comm),
            None => return self.handle_next(T::receive),
        }
        true
    }

    /// Handles one event, and tells whether there was one.
    #[inline]
    fn handle_next(&mut self, receive: impl FnOnce(&mut T, &mut Vec<u8>) -> Option<Event>) -> bool {
        if let Some((from, mut frame)) = self.links.local.pop_front() {
            self.handle_frame(from, &mut frame);
            return true;
        }
        let event = receive(&mut self.links.transport, &mut self.frame);
        event.map(|event| self.handle_event(event)).is_some()
    }

    /// Handles what the transport has just given.
    #[inline]
    fn handle_event(&mut self, event: Event) {
        self.events_handled += 1;
        match event {
            // Whoever is declared dead is never listened to again.
            Event::Frame(from) if self.dead.contains(from.0) => {}
            Event::Frame(from) => {
                let mut frame = std::mem::take(&mut self.frame);
                self.handle_frame(from, &mut frame);
                self.frame = frame;
            }
            Event::Died(process) => self.handle_deaths([process]),
            Event::Spawned(id, result) => self.handle_spawned(id, result),
        }
    }

    /// Whether the poll that has this waker may [`spin_wait`](Self::spin_wait).
    #[inline]
    fn may_linger(&mut self, waker: &Waker) -> bool {
        self.links.transport.is_driver(waker) && self.links.transport.take_spin_budget()
    }

    /// Waits a moment inside a poll, for as long as nothing else becomes ready. An answer that
    /// comes at once then costs no wake-up and no trip through the executor.
    #[inline]
    fn spin_wait(&mut self, is_ready: impl Fn(&Self) -> bool) {
        // This thread is looking, so nobody need call the progress thread. `flush` undoes it.
        if self.interest == WakePriority::Agreement {
            self.interest = WakePriority::Urgent;
            self.links.transport.set_interest(WakePriority::Urgent);
        }
        while !is_ready(self)
            && !self.wakes.has_any()
            && self.unfetched.is_empty()
            && self.handle_next(T::await_event)
        {}
    }

    /// The application's executor has nothing to do, so a matched large message that nobody is
    /// polling for must not keep its sender waiting.
    #[inline]
    pub fn about_to_wait(&mut self) {
        if !self.wakes.driver && !self.unfetched.is_empty() {
            self.fetch_unclaimed();
        }
    }

    /// Handles a frame, and may take its buffer.
    fn handle_frame(&mut self, from: ProcId, bytes: &mut Vec<u8>) {
        let frame = match Frame::decode(bytes) {
            Ok(frame) => frame,
            Err(cause) => {
                self.environment.abort(1, Some(format!("a corrupt frame from {from}: {cause}")))
            }
        };
        if !self.early_frames.is_empty()
            && let Some(early) = frame.comm().and_then(|comm| self.early_frames.get_mut(&comm))
        {
            early.push((from, bytes.clone()));
            return;
        }
        match frame {
            Frame::Eager(envelope) => {
                let frame = self.buffers.exchange(bytes);
                self.handle_eager(from, envelope, frame);
            }
            Frame::Chunk(transfer) => self.handle_chunk(transfer, bytes),
            Frame::Control(Control::Rts(envelope, offer)) => {
                self.handle_offer(from, envelope, offer)
            }
            Frame::Control(Control::Cts { send, transfer, offset }) => {
                self.handle_pull(send, transfer, offset)
            }
            Frame::Control(Control::Fin { send }) => self.handle_taken(send),
            Frame::Control(Control::Credit(bytes)) => self.handle_credit(from, bytes),
            Frame::Control(Control::Revoke(comm, scope)) => self.handle_revoke(from, comm, scope),
            Frame::Control(Control::Vote(comm, message)) => self.handle_vote(from, comm, message),
            Frame::Control(Control::Proposal(comm, message)) => {
                self.handle_proposal(from, comm, message)
            }
            Frame::Control(Control::Closed(comm)) => self.handle_closed(comm),
            Frame::Control(Control::Retract(comm, members, boundary)) => {
                self.handle_retract(comm, members, boundary)
            }
        }
    }

    /// Runs at the end of every call, so that nothing is left waiting for the next one.
    #[inline]
    fn flush(&mut self) {
        loop {
            if self.wakes.parked_tasks > 0 && !self.unfetched.is_empty() {
                // Another executor does not say when it is idle.
                self.fetch_unclaimed();
            }
            let interest = match (self.wakes.parked_tasks, self.open_agreements) {
                (0, 0) => WakePriority::Urgent,
                (0, _) => WakePriority::Agreement,
                _ => WakePriority::Data,
            };
            let widened = interest > self.interest;
            if interest != self.interest {
                self.interest = interest;
                self.links.transport.set_interest(interest);
            }
            if !widened && self.links.local.is_empty() && !self.links.transport.has_buffered() {
                break;
            }
            self.progress();
        }
        if std::mem::take(&mut self.wakes.driver) {
            self.links.transport.wake_driver();
        }
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Brings a communicator into being, and replays the frames that came before it.
    fn add_context(&mut self, id: CommId, layout: Layout, origin: Option<CommId>) -> CommInfo {
        let context = Context::new(id, layout, self.links.me, origin, &self.dead, self.arity);
        let info = context.info();
        self.contexts.insert(context);
        self.stop_expecting(id);
        info
    }

    /// A communicator that was being made now exists, or never will.
    fn stop_expecting(&mut self, id: CommId) {
        // They go first, because later frames from their senders may be queued already.
        for early in self.early_frames.remove(&id).into_iter().flatten().rev() {
            self.links.local.push_front(early);
        }
    }
}
