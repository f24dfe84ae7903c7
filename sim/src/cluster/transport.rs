//! One process's transport.

use std::sync::{Arc, MutexGuard};
use std::task::Waker;

use ulfm_core::engine::{self, ExposedPart, RemoteBuffer, Transport, WakePriority};
use ulfm_core::id::ProcId;

use super::environment::{Handle, Stop};
use super::{Cluster, Id};

/// How often a program may look for a frame in vain without awaiting, which lets no time pass.
const MAX_IDLE_LOOKS: u64 = 3_000_000;

pub(crate) struct Links {
    /// It is also the waker of the process's executor.
    pub handle: Arc<Handle>,
    /// Whether that executor drives the engine.
    pub driven: bool,
}

impl Links {
    fn cluster(&self) -> (MutexGuard<'_, Cluster>, Id) {
        (self.handle.cluster.lock(), self.handle.id)
    }
}

impl Transport for Links {
    fn send(&mut self, to: ProcId, priority: WakePriority, header: &[u8], payload: &[u8]) {
        let (mut cluster, id) = self.cluster();
        cluster.send(id, to.0 as Id, priority, [header, payload].concat());
    }

    fn receive(&mut self, frame: &mut Vec<u8>) -> Option<engine::Event> {
        let (mut cluster, id) = self.cluster();
        let event = if cluster.acts(id) { cluster.receive(id, frame) } else { None };
        cluster.idle_looks += u64::from(event.is_none());
        if cluster.idle_looks > MAX_IDLE_LOOKS && !std::thread::panicking() {
            cluster.idle_looks = 0;
            drop(cluster);
            Stop::Spinning.unwind();
        }
        event
    }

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

    fn expose(&mut self, data: &[u8]) -> Option<RemoteBuffer> {
        let (mut cluster, id) = self.cluster();
        cluster.expose(id, data)
    }

    fn is_near(&mut self, peer: ProcId) -> bool {
        let (cluster, id) = self.cluster();
        cluster.processes[id].host == cluster.processes[peer.0 as Id].host
    }

    fn cma_read(&mut self, owner: ProcId, exposed: RemoteBuffer, into: &mut [u8]) -> bool {
        self.cluster().0.cma_read(owner.0 as Id, exposed, into)
    }

    fn send_exposed(&mut self, to: ProcId, header: &[u8], part: ExposedPart) -> bool {
        let payload = {
            let (cluster, id) = self.cluster();
            cluster.processes[id].port.reread(part.exposed, part.range)
        };
        self.send(to, WakePriority::Data, header, &payload);
        true
    }

    fn invalidate_exposed(&mut self) {
        let (mut cluster, id) = self.cluster();
        cluster.processes[id].port.invalidate_exposed();
    }
}
