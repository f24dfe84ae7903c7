//! The engine's transport: rings within the node, sockets beyond it, and the log of deaths.
//! Both kinds of link are opened on demand.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::task::Waker;

use rustc_hash::FxHashMap;
use ulfm_core::RangeSet;
use ulfm_core::engine::{Event, ExposedPart, RemoteBuffer, Transport, WakePriority};
use ulfm_core::id::ProcId;

use crate::cma::Cma;
use crate::daemon_link::{DaemonLink, die};
use crate::executor::ExecutorWaker;
use crate::ring::{Reader, Writer};
use crate::segment::{Occupant, Segment, Slot};
use crate::tcp_links::TcpLinks;
use ulfm_control::rank_protocol::Welcome;

/// Freeing a ring takes longer than the rest of learning of a death, so it waits for the control
/// thread's next beat, unless there are this many.
const MAX_DEAD_RINGS: usize = 256;

/// The ring to one peer.
struct Outbound {
    slot: &'static Slot,
    serial: u32,
    ring: Writer,
    /// Frames that found the ring full. The engine's credits bound them.
    backlog: VecDeque<Vec<u8>>,
    /// How much of the first of those is written.
    written: usize,
}

/// The ring from one peer.
struct Inbound {
    peer: Occupant,
    slot: &'static Slot,
    ring: Reader,
    /// The fragments so far of a frame.
    partial: Vec<u8>,
}

pub(crate) struct RankTransport {
    segment: &'static Segment,
    me: Occupant,
    index: usize,
    slot: &'static Slot,
    daemon: Arc<DaemonLink>,
    alarm: &'static ExecutorWaker,
    cma: Cma,
    sockets: Option<TcpLinks>,
    tcp_only: bool,
    stats: bool,

    outbound: FxHashMap<ProcId, Outbound>,
    backlogged: Vec<ProcId>,
    inbound: Vec<Inbound>,
    /// The ring to read first, so that a busy one does not starve the rest.
    next_inbound: usize,
    /// The rings to and from dead peers, each with that peer's serial.
    dead_writers: Vec<(Writer, u32)>,
    dead_readers: Vec<(Reader, u32)>,

    dead: RangeSet,
    deaths_seen: u64,
    calls_seen: u32,
    mail_seen: u32,
}

impl RankTransport {
    pub fn new(
        segment: &'static Segment,
        welcome: &Welcome,
        daemon: Arc<DaemonLink>,
        alarm: &'static ExecutorWaker,
        sockets: Option<TcpLinks>,
    ) -> Self {
        let slot = segment.slot(welcome.slot);
        Self {
            segment,
            me: slot.occupant().expect("the daemon has given this process the slot"),
            index: welcome.slot,
            slot,
            daemon,
            alarm,
            cma: Cma::new(slot, rustix::process::Pid::from_raw(welcome.daemon_pid)),
            sockets,
            tcp_only: welcome.tcp_only,
            stats: welcome.stats,
            outbound: FxHashMap::default(),
            backlogged: Vec::new(),
            inbound: Vec::new(),
            next_inbound: 0,
            dead_writers: Vec::new(),
            dead_readers: Vec::new(),
            dead: welcome.bootstrap.dead.clone(),
            deaths_seen: welcome.deaths_announced,
            calls_seen: 0,
            mail_seen: 0,
        }
    }

    /// The ring to `peer`, unless it is dead or on another node.
    #[inline]
    fn connect(&mut self, peer: ProcId) -> Option<&mut Outbound> {
        let vacant = match self.outbound.entry(peer) {
            Entry::Occupied(open) => return Some(open.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let over_tcp = self.tcp_only || self.sockets.as_ref().is_some_and(|it| it.reaches(peer));
        if over_tcp || self.dead.contains(peer.0) {
            return None;
        }
        let (slot, Occupant { serial, .. }) = self.segment.slots().iter().find_map(|slot| {
            slot.occupant().filter(|occupant| occupant.id == peer).map(|occupant| (slot, occupant))
        })?;
        let ring = Writer::open(self.segment, self.me.serial, serial)
            .unwrap_or_else(|cause| die(format_args!("cannot map the ring to {peer}: {cause}")));
        slot.new_writers[self.index / 64].fetch_or(1 << (self.index % 64), SeqCst);
        slot.rings_opened.fetch_add(1, SeqCst);
        Some(vacant.insert(Outbound { slot, serial, ring, backlog: VecDeque::new(), written: 0 }))
    }

    /// Opens the rings of the peers that have connected.
    #[cold]
    fn accept(&mut self) {
        self.calls_seen = self.slot.rings_opened.load(SeqCst);
        for (word, callers) in self.slot.new_writers.iter().enumerate() {
            let bits = if callers.load(SeqCst) == 0 { 0 } else { callers.swap(0, SeqCst) };
            for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
                // If the caller's slot has since changed hands, this opens a ring a little early.
                let slot = self.segment.slot(word * 64 + bit);
                let Some(peer) = slot.occupant() else { continue };
                if self.dead.contains(peer.id.0) {
                    self.segment.free_ring(peer.serial, self.me.serial);
                } else if self.inbound.iter().all(|inbound| inbound.peer != peer) {
                    let ring = Reader::open(self.segment, peer.serial, self.me.serial)
                        .unwrap_or_else(|cause| {
                            die(format_args!("cannot map the ring from {}: {cause}", peer.id))
                        });
                    self.inbound.push(Inbound { peer, slot, ring, partial: Vec::new() });
                }
            }
        }
    }

    #[inline]
    fn read_frame(&mut self, frame: &mut Vec<u8>) -> Option<ProcId> {
        let count = self.inbound.len();
        for index in (self.next_inbound..count).chain(0..self.next_inbound.min(count)) {
            let inbound = &mut self.inbound[index];
            while let Some(fragment) = inbound.ring.read(&mut inbound.partial) {
                if fragment.wake_writer {
                    inbound.slot.doorbell.ring_urgently();
                }
                if fragment.last {
                    frame.clear();
                    std::mem::swap(frame, &mut inbound.partial);
                    self.next_inbound = index + 1;
                    return Some(inbound.peer.id);
                }
            }
        }
        None
    }

    fn flush_backlogs(&mut self) {
        self.backlogged
            .retain(|peer| self.outbound.get_mut(peer).is_some_and(|outbound| !outbound.flush()));
    }

    #[cold]
    fn next_death(&mut self) -> ProcId {
        let peer = self
            .segment
            .death(self.deaths_seen)
            .unwrap_or_else(|| die("this process fell too far behind the news of deaths"));
        if peer == self.me.id {
            die("this process has been declared dead");
        }
        self.deaths_seen += 1;
        self.dead.insert(peer.0);
        if let Some(sockets) = &mut self.sockets {
            sockets.disconnect(peer);
        }
        if let Some(Outbound { ring, serial, .. }) = self.outbound.remove(&peer) {
            self.dead_writers.push((ring, serial));
        }
        if let Some(at) = self.inbound.iter().position(|inbound| inbound.peer.id == peer) {
            let Inbound { ring, peer, .. } = self.inbound.swap_remove(at);
            self.dead_readers.push((ring, peer.serial));
        }
        if self.dead_writers.len() + self.dead_readers.len() >= MAX_DEAD_RINGS {
            self.free_dead_rings();
        }
        peer
    }

    /// Whether any socket has been ready since the last call.
    pub fn take_socket_activity(&mut self) -> bool {
        self.sockets.as_mut().is_some_and(|sockets| std::mem::take(&mut sockets.was_ready))
    }

    pub fn free_dead_rings(&mut self) {
        for reader in self.dead_writers.drain(..).map(|(_, serial)| serial) {
            self.segment.free_ring(self.me.serial, reader);
        }
        for writer in self.dead_readers.drain(..).map(|(_, serial)| serial) {
            self.segment.free_ring(writer, self.me.serial);
        }
    }
}

impl Outbound {
    /// Writes what fits of the backlog, and tells whether that was all.
    fn flush(&mut self) -> bool {
        let before = (self.backlog.len(), self.written);
        while let Some(frame) = self.backlog.front() {
            let mut rest = [&frame[self.written..], &[]];
            if !self.ring.write(&mut rest) {
                self.written = frame.len() - rest[0].len();
                break;
            }
            self.backlog.pop_front();
            self.written = 0;
        }
        // An urgent frame may be among these, or be stuck behind them.
        if before != (self.backlog.len(), self.written) {
            self.slot.doorbell.ring_urgently();
        }
        self.backlog.is_empty()
    }
}

impl Transport for RankTransport {
    #[inline]
    fn note_message(&mut self, len: usize) {
        if self.stats {
            self.slot.sizes.count(len);
        }
    }

    #[inline]
    fn send(&mut self, to: ProcId, priority: WakePriority, header: &[u8], payload: &[u8]) {
        let Some(outbound) = self.connect(to) else {
            if let Some(sockets) = self.sockets.as_mut().filter(|_| !self.dead.contains(to.0)) {
                sockets.send(to, header, payload);
            }
            return;
        };
        let mut rest = [header, payload];
        if !outbound.backlog.is_empty() {
            outbound.backlog.push_back(rest.concat());
            outbound.flush();
        } else if outbound.ring.write(&mut rest) {
            outbound.slot.doorbell.ring(priority as u32);
        } else {
            outbound.backlog.push_back(rest.concat());
            outbound.slot.doorbell.ring_urgently();
            if !self.backlogged.contains(&to) {
                self.backlogged.push(to);
            }
        }
    }

    #[inline]
    fn receive(&mut self, frame: &mut Vec<u8>) -> Option<Event> {
        if !self.backlogged.is_empty() {
            self.flush_backlogs();
        }
        // Read first, so that whatever a peer sent before it died is delivered before its death.
        let deaths_announced = self.segment.deaths_announced();
        if self.slot.rings_opened.load(Acquire) != self.calls_seen {
            self.accept();
        }
        let peer = self.read_frame(frame);
        if let Some(peer) = peer.or_else(|| self.sockets.as_mut()?.receive(frame, &self.dead)) {
            return Some(Event::Frame(peer));
        }
        if self.deaths_seen < deaths_announced {
            return Some(Event::Died(self.next_death()));
        }
        if self.slot.mail.load(Acquire) == self.mail_seen {
            return None;
        }
        let (id, result) = self.daemon.take_spawned()?;
        self.mail_seen = self.mail_seen.wrapping_add(1);
        Some(Event::Spawned(id, result))
    }

    #[inline]
    fn has_buffered(&self) -> bool {
        self.sockets.as_ref().is_some_and(TcpLinks::has_buffered)
    }

    fn set_interest(&mut self, priority: WakePriority) {
        self.slot.doorbell.set_interest(priority as u32);
        if let (WakePriority::Data, Some(sockets)) = (priority, &self.sockets) {
            sockets.socket_poller.resume_polling();
        }
    }

    #[inline]
    fn is_driver(&self, waker: &Waker) -> bool {
        std::ptr::addr_eq(waker.data(), self.alarm)
    }

    #[inline]
    fn wake_driver(&mut self) {
        self.alarm.raise();
    }

    #[inline]
    fn take_spin_budget(&mut self) -> bool {
        self.alarm.take_spin_budget()
    }

    #[inline]
    fn await_event(&mut self, frame: &mut Vec<u8>) -> Option<Event> {
        self.alarm.spin_for(false, || self.receive(frame))
    }

    fn await_payload(&mut self, from: ProcId, header: &[u8], into: &mut [u8]) -> usize {
        let Some(sockets) = &mut self.sockets else { return 0 };
        let mut moved = 0;
        loop {
            let next = self.alarm.spin_for(true, || {
                let outcome = sockets.recv_direct(from, header, &mut into[moved..]);
                (outcome != Some((0, false))).then_some(outcome)
            });
            let (more, is_over) = next.flatten().unwrap_or((0, true));
            moved += more;
            if moved == 0 {
                self.alarm.stop_spinning();
            }
            if is_over {
                return moved;
            }
        }
    }

    fn expose(&mut self, data: &[u8]) -> Option<RemoteBuffer> {
        self.cma.expose(data)
    }

    fn is_near(&mut self, peer: ProcId) -> bool {
        peer != self.me.id && self.connect(peer).is_some()
    }

    fn cma_read(&mut self, owner: ProcId, exposed: RemoteBuffer, into: &mut [u8]) -> bool {
        let inbound = self.inbound.iter().find(|inbound| inbound.peer.id == owner);
        inbound.is_some_and(|inbound| self.cma.cma_read(owner, inbound.slot, exposed, into))
    }

    fn send_exposed(&mut self, to: ProcId, header: &[u8], part: ExposedPart) -> bool {
        let lack = self.sockets.as_mut().and_then(|it| it.send_exposed(to, header, &part));
        if lack == Some(0) {
            return true;
        }
        let mut payload = vec![0; part.range.len()];
        let is_there = self.cma.read_own(&part, &mut payload);
        match (&mut self.sockets, lack) {
            // A frame that has been begun must be ended, whatever with.
            (Some(sockets), Some(lack)) => sockets.queue_end(to, header, &payload, lack),
            _ if is_there => self.send(to, WakePriority::Data, header, &payload),
            _ => {}
        }
        is_there
    }

    fn invalidate_exposed(&mut self) {
        self.cma.invalidate();
    }
}
