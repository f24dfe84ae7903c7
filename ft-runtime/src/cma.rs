//! Exposed buffers: rendezvous messages that the kernel reads from the sender's own memory, by
//! cross-memory attach (CMA) for a receiver on this node, or into a socket.
//!
//! Only the kernel ever follows an exposed address. If the buffer is gone, because a future was
//! forgotten, the read fails or yields other bytes, and neither process is harmed.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use rustix::process::{PTracer, Pid};
use ulfm_core::engine::{ExposedPart, RemoteBuffer};
use ulfm_core::id::ProcId;

use crate::segment::Slot;

/// One process's exposed buffers, and its reads of others'.
pub(crate) struct Cma {
    slot: &'static Slot,
    /// Whether the system call works at all. A container may forbid it.
    enabled: bool,
}

impl Cma {
    /// Call before sending anything. The descendants of `daemon` may then read this process.
    pub fn new(slot: &'static Slot, daemon: Option<Pid>) -> Self {
        let namespace = std::fs::metadata("/proc/self/ns/pid").map(|link| link.ino());
        slot.pid.store(std::process::id(), Relaxed);
        slot.pid_namespace.store(*namespace.as_ref().unwrap_or(&0), Relaxed);
        if let Some(daemon) = daemon {
            // This fails where Yama is absent, and so is not needed.
            let _ = rustix::process::set_ptracer(PTracer::ProcessID(daemon));
        }
        let probe = [1];
        let enabled =
            namespace.is_ok() && read_memory(std::process::id(), address_of(&probe), &mut [0]);
        Self { slot, enabled }
    }

    pub fn expose(&self, data: &[u8]) -> Option<RemoteBuffer> {
        self.enabled.then(|| RemoteBuffer {
            address: address_of(data),
            epoch: self.slot.expose_epoch.load(Relaxed),
        })
    }

    /// Makes peers' reads fail from now on. The fence orders that before any reuse of a buffer.
    pub fn invalidate(&self) {
        self.slot.expose_epoch.fetch_add(1, SeqCst);
        fence(SeqCst);
    }

    /// Reads from a buffer that this process has exposed and not invalidated.
    pub fn read_own(&self, part: &ExposedPart, into: &mut [u8]) -> bool {
        read_memory(std::process::id(), start_of(part), into)
    }

    /// Reads a buffer exposed by `owner`, which is or was in `slot`.
    pub fn read(&self, owner: ProcId, slot: &Slot, exposed: RemoteBuffer, into: &mut [u8]) -> bool {
        // The pid names the owner only while the owner lives, and only in the same pid namespace.
        let is_valid = || {
            slot.expose_epoch.load(SeqCst) == exposed.epoch
                && slot.pid_namespace.load(Relaxed) == self.slot.pid_namespace.load(Relaxed)
                && !slot.life.is_dead()
                && slot.occupant().is_some_and(|occupant| occupant.id == owner)
        };
        let pid = slot.pid.load(Relaxed);
        let read = is_valid() && read_memory(pid, exposed.address, into);
        // The owner may have invalidated its buffer during the copy.
        fence(SeqCst);
        read && is_valid()
    }
}

fn start_of(part: &ExposedPart) -> u64 {
    part.exposed.address + part.range.start as u64
}

fn address_of(data: &[u8]) -> u64 {
    data.as_ptr().expose_provenance() as u64
}

/// Fills `into` from the memory of process `pid`.
fn read_memory(pid: u32, mut address: u64, mut into: &mut [u8]) -> bool {
    // One call moves at most 2 GiB.
    while !into.is_empty() {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec {
            iov_base: std::ptr::with_exposed_provenance_mut(address as usize),
            iov_len: into.len(),
        };
        // SAFETY: the kernel writes only to `into`, which is exclusively borrowed, and itself
        // checks the remote range.
        let read = unsafe { libc::process_vm_readv(pid as libc::pid_t, &local, 1, &remote, 1, 0) };
        if read <= 0 {
            return false;
        }
        address += read as u64;
        into = &mut into[read as usize..];
    }
    true
}

/// Writes `head`, and then `exposed`, to a socket without blocking. Gives how many bytes it took.
pub(crate) fn write_exposed(
    socket: BorrowedFd<'_>,
    head: [&[u8]; 2],
    exposed: &ExposedPart,
) -> Option<usize> {
    let part = |address: u64, iov_len: usize| libc::iovec {
        iov_base: std::ptr::with_exposed_provenance_mut(address as usize),
        iov_len,
    };
    let [first, second] = head.map(|bytes| part(address_of(bytes), bytes.len()));
    let mut parts = [first, second, part(start_of(exposed), exposed.range.len())];
    // SAFETY: a `msghdr` of zeros is an empty message.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: the kernel only reads, and itself checks the exposed range.
    usize::try_from(unsafe { libc::sendmsg(socket.as_raw_fd(), &raw const message, flags) }).ok()
}
