//! One process's transport: the whole of the engine's seam, with seeded choices.
//!
//! No virtual time passes inside a poll. So a spin is modelled from its end: when something has
//! arrived for an idle executor, the executor may be given a poll with the spin budget, as if it had
//! been spinning inside that poll all along.

use std::sync::{Arc, MutexGuard};
use std::task::Waker;

use ulfm_core::engine::{
    CHUNK_LEN, Driver, ExposedPart, Links, Look, Membership, MembershipEvent, RemoteBuffer,
    RemoteRead, SpinFor, WakePriority,
};
use ulfm_core::id::ProcId;

use super::Cluster;
use super::environment::{Handle, Stop};
use crate::id::Id;
use crate::paths::Path;

/// How often a program may look for a frame in vain without awaiting, which lets no time pass.
const MAX_IDLE_LOOKS: u64 = 3_000_000;
/// How often a spin looks. A frame that one look has just missed is there for the next.
const SPINS: usize = 2;

pub(crate) struct SimTransport {
    /// It is also the waker of the process's executor.
    pub handle: Arc<Handle>,
    /// Whether that executor drives the engine.
    pub driven: bool,
}

impl SimTransport {
    fn cluster(&self) -> (MutexGuard<'_, Cluster>, Id) {
        (self.handle.cluster.lock(), self.handle.id)
    }
}

impl Cluster {
    /// Draws whether the next poll of process `id` gets the spin budget.
    pub(crate) fn open_spin_budget(&mut self, id: Id) -> bool {
        let process = &mut self.processes[id];
        process.port.may_spin = process.attends() && process.random.one_in(self.timing.spin);
        process.port.may_spin
    }

    /// Takes the spin budget, and tells whether it was there.
    pub(crate) fn take_spin_budget(&mut self, id: Id) -> bool {
        std::mem::take(&mut self.processes[id].port.may_spin)
    }
}

impl Links for SimTransport {
    fn send(&mut self, to: ProcId, priority: WakePriority, header: &[u8], payload: &[u8]) {
        let (mut cluster, id) = self.cluster();
        cluster.send(id, to.0 as Id, priority, [header, payload].concat());
    }

    fn receive(&mut self, frame: &mut Vec<u8>) -> Option<ProcId> {
        let (mut cluster, id) = self.cluster();
        let from = if cluster.acts(id) { cluster.receive_frame(id, frame) } else { None };
        cluster.idle_looks += u64::from(from.is_none());
        if cluster.idle_looks > MAX_IDLE_LOOKS && !std::thread::panicking() {
            cluster.idle_looks = 0;
            drop(cluster);
            Stop::Spinning.unwind();
        }
        from.map(|from| ProcId(from as u64))
    }

    fn has_buffered(&self) -> bool {
        let (mut cluster, id) = self.cluster();
        let has_buffered = cluster.acts(id) && cluster.processes[id].port.has_buffered();
        if has_buffered {
            cluster.count(Path::BufferedFrame);
        }
        has_buffered
    }

    fn recv_direct(&mut self, from: ProcId, header: &[u8], into: &mut [u8]) -> Look<(usize, bool)> {
        let (mut cluster, id) = self.cluster();
        if cluster.acts(id) {
            cluster.recv_direct(id, from.0 as Id, header, into)
        } else {
            Look::GiveUp
        }
    }

    /// Even a short message comes in several chunks, and a long one in no more than it really would.
    fn chunk_len(&self, len: usize) -> usize {
        len.div_ceil(self.cluster().0.timing.chunks).clamp(1, CHUNK_LEN)
    }

    fn note_fast_receive(&mut self) {
        self.cluster().0.count(Path::FastReceive);
    }
}

impl Membership for SimTransport {
    fn has_event(&mut self) -> bool {
        let (cluster, id) = self.cluster();
        cluster.acts(id) && cluster.processes[id].port.has_event()
    }

    fn next_event(&mut self) -> Option<MembershipEvent> {
        let (mut cluster, id) = self.cluster();
        cluster.receive_event(id)
    }
}

impl RemoteRead for SimTransport {
    fn expose(&mut self, data: &[u8]) -> Option<RemoteBuffer> {
        let (mut cluster, id) = self.cluster();
        cluster.expose(id, data)
    }

    fn invalidate_exposed(&mut self) {
        let (mut cluster, id) = self.cluster();
        cluster.processes[id].port.invalidate_exposed();
    }

    fn shares_node(&mut self, peer: ProcId) -> bool {
        let (cluster, id) = self.cluster();
        cluster.processes[id].host == cluster.processes[peer.0 as Id].host
    }

    fn cma_read(&mut self, owner: ProcId, exposed: RemoteBuffer, into: &mut [u8]) -> bool {
        self.cluster().0.cma_read(owner.0 as Id, exposed, into)
    }

    fn send_exposed(&mut self, to: ProcId, header: &[u8], part: ExposedPart) -> bool {
        let payload = {
            let (cluster, id) = self.cluster();
            cluster.processes[id].port.read_own(part.exposed, part.range)
        };
        self.send(to, WakePriority::Data, header, &payload);
        true
    }
}

impl Driver for SimTransport {
    fn set_interest(&mut self, priority: WakePriority) {
        let (mut cluster, id) = self.cluster();
        cluster.processes[id].port.interest = priority;
    }

    fn is_driver(&self, waker: &Waker) -> bool {
        self.driven && std::ptr::addr_eq(waker.data(), Arc::as_ptr(&self.handle))
    }

    fn wake_driver(&mut self) {
        let (mut cluster, id) = self.cluster();
        cluster.wake(id);
    }

    fn take_spin_budget(&mut self) -> bool {
        let (mut cluster, id) = self.cluster();
        cluster.take_spin_budget(id)
    }

    fn spin<R>(&mut self, _: SpinFor, mut look: impl FnMut(&mut Self) -> Look<R>) -> Option<R> {
        for _ in 0..SPINS {
            match look(self) {
                Look::Found(found) => {
                    self.cluster().0.count(Path::SpinWait);
                    return Some(found);
                }
                Look::NotYet => {}
                Look::GiveUp => break,
            }
        }
        None
    }
}
