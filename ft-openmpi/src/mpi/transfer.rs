//! Nonblocking operations, each of which owns the memory that Open MPI works on.

use std::ffi::c_int;
use std::task::Poll;

use super::comm::{Decision, Mpi};
use crate::library::{Code, Handle, Raw, RawStatus, check};
use crate::workarounds::buffer_quarantine;

const ANY_SOURCE: c_int = -1;

/// Bodies are counted in this unit, since a count has only 31 bits.
const UNIT: usize = 16;
pub const MAX_BODY_BYTES: usize = c_int::MAX as usize * UNIT;

/// A buffer, and the request that may be working on it.
///
/// After a failure Open MPI may go on using a buffer, so it is never given one of the caller's.
/// A transfer that is dropped while its request is active leaks its buffer.
#[derive(Debug)]
pub struct Transfer<T: Send + 'static = u8> {
    buffer: Vec<T>,
    /// The buffer holds a large message that has not been [marked reusable](Self::mark_reusable).
    needs_quarantine: bool,
    request: Option<Raw>,
    status: RawStatus,
    outcome: Result<(), Code>,
}

impl<T: Send + 'static> Default for Transfer<T> {
    fn default() -> Self {
        Self {
            buffer: Vec::new(),
            needs_quarantine: false,
            request: None,
            status: RawStatus::default(),
            outcome: Ok(()),
        }
    }
}

impl<T: Send + 'static> Drop for Transfer<T> {
    fn drop(&mut self) {
        if self.is_active() {
            std::mem::forget(std::mem::take(&mut self.buffer));
        } else if self.needs_quarantine {
            buffer_quarantine::admit(std::mem::take(&mut self.buffer));
        }
    }
}

impl<T: Send + 'static> Transfer<T> {
    #[inline]
    pub fn is_active(&self) -> bool {
        self.request.is_some()
    }

    /// Call this after success on a communicator that is not revoked. Open MPI is then done.
    pub fn mark_reusable(&mut self) {
        self.needs_quarantine = false;
    }

    /// Lets the library work, and gives the outcome if there is one.
    #[inline(always)]
    pub fn test(&mut self, mpi: &Mpi) -> Poll<Result<(), Code>> {
        let Some(request) = &mut self.request else { return Poll::Ready(self.outcome) };
        let mut done = 0;
        let outcome =
            mpi.without_yield(|| call!(mpi, MPI_Test(request, &mut done, &mut self.status)));
        let is_freed = *request == mpi.symbols.no_request;
        if done == 0 && !is_freed {
            return Poll::Pending;
        } else if !is_freed {
            must!(mpi, MPI_Request_free(request));
        }
        self.request = None;
        // A wildcard receive can keep this code from before it matched.
        self.outcome = if outcome == Err(Code::PROC_FAILED_PENDING) { Ok(()) } else { outcome };
        Poll::Ready(self.outcome)
    }

    /// Starts a request on the buffer, once `prepare` has filled it or made room in it.
    #[inline]
    fn start(
        &mut self,
        prepare: impl FnOnce(&mut Vec<T>),
        post: impl FnOnce(&mut Vec<T>, &mut Raw) -> c_int,
    ) {
        assert!(!self.is_active(), "the buffer is in use");
        self.buffer.clear();
        prepare(&mut self.buffer);
        let mut request = Raw::UNSET;
        self.status.bytes = 0;
        self.outcome = check(post(&mut self.buffer, &mut request));
        self.request = self.outcome.is_ok().then_some(request);
    }
}

impl Transfer {
    /// Sends the few bytes that `write` gives.
    #[inline]
    pub fn send_frame(
        &mut self,
        mpi: &Mpi,
        (comm, to, tag): (Handle, usize, c_int),
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        self.start(write, |frame, request| {
            let (at, len, byte) = (frame.as_ptr().cast(), frame.len() as c_int, mpi.symbols.byte);
            // SAFETY: the buffer is neither touched nor freed while the request is active.
            unsafe { (mpi.symbols.MPI_Isend)(at, len, byte, to as c_int, tag, comm.0, request) }
        });
    }

    /// Receives up to `room` bytes from anyone.
    #[inline]
    pub fn receive_frame(&mut self, mpi: &Mpi, comm: Handle, tag: c_int, room: usize) {
        self.start(
            |frame| frame.reserve(room),
            |frame, request| {
                let (at, len, byte) = (frame.as_mut_ptr().cast(), room as c_int, mpi.symbols.byte);
                // SAFETY: the buffer has that room, and is left alone while the request is active.
                unsafe { (mpi.symbols.MPI_Irecv)(at, len, byte, ANY_SOURCE, tag, comm.0, request) }
            },
        );
    }

    /// Sends a copy of up to [`MAX_BODY_BYTES`]. It completes only once it has been matched.
    pub fn send_body(mpi: &Mpi, (comm, to, tag): (Handle, usize, c_int), data: &[u8]) -> Self {
        let (mut transfer, units) = (Self::default(), data.len().div_ceil(UNIT));
        let copy = |body: &mut Vec<u8>| {
            body.reserve_exact(units * UNIT);
            body.extend_from_slice(data);
            body.resize(units * UNIT, 0);
        };
        transfer.start(copy, |body, request| {
            let (at, len, unit) = (body.as_ptr().cast(), units as c_int, mpi.symbols.sixteen_bytes);
            // SAFETY: the buffer is neither touched nor freed while the request is active.
            unsafe { (mpi.symbols.MPI_Issend)(at, len, unit, to as c_int, tag, comm.0, request) }
        });
        transfer.needs_quarantine = true;
        transfer
    }

    /// Receives what [`Self::send_body`] sent, with up to 15 bytes after it.
    pub fn receive_body(mpi: &Mpi, (comm, from, tag): (Handle, usize, c_int), len: usize) -> Self {
        let (mut transfer, units) = (Self::default(), len.min(MAX_BODY_BYTES).div_ceil(UNIT));
        transfer.start(
            |body| body.reserve_exact(units * UNIT),
            |body, request| {
                let (at, unit) = (body.as_mut_ptr().cast(), mpi.symbols.sixteen_bytes);
                let (len, from) = (units as c_int, from as c_int);
                // SAFETY: the buffer has that room, and is left alone while the request is active.
                unsafe { (mpi.symbols.MPI_Irecv)(at, len, unit, from, tag, comm.0, request) }
            },
        );
        transfer.needs_quarantine = true;
        transfer
    }

    /// The sender and the bytes of a receive that has succeeded.
    #[inline(always)]
    pub fn received(&self) -> (usize, &[u8]) {
        let RawStatus { source, bytes, .. } = self.status;
        assert!(!self.is_active() && self.outcome.is_ok() && bytes <= self.buffer.capacity());
        // SAFETY: Open MPI has written that many bytes, and is done with them.
        (source as usize, unsafe { std::slice::from_raw_parts(self.buffer.as_ptr(), bytes) })
    }

    /// Cancels a receive. The request stays active until a test says otherwise.
    pub fn cancel(&mut self, mpi: &Mpi) {
        if let Some(request) = &mut self.request {
            must!(mpi, MPI_Cancel(request));
        }
    }

    /// The bytes of memory that the transfer holds.
    pub fn footprint(&self) -> usize {
        self.buffer.capacity() + size_of::<Self>()
    }
}

impl Transfer<u32> {
    /// Enters an agreement.
    pub fn agree(&mut self, mpi: &Mpi, comm: Handle, flag: u32) {
        self.start(
            |word| word.push(flag),
            // SAFETY: the word is neither touched nor freed while the request is active.
            |word, request| unsafe {
                (mpi.symbols.MPIX_Comm_iagree)(comm.0, word.as_mut_ptr(), request)
            },
        );
    }

    /// The outcome of that agreement.
    pub fn decision(&mut self, mpi: &Mpi) -> Poll<Decision> {
        self.test(mpi).map(|outcome| mpi.decision(self.buffer[0], outcome))
    }
}
