//! The seam between the engine and whatever moves its frames.

use std::ops::Range;
use std::task::Waker;

use serde::{Deserialize, Serialize};

use crate::environment::SpawnResult;
use crate::id::{CommId, ProcId};

/// How long a frame can wait while its receiver's application is busy with something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WakePriority {
    /// Not at all: other processes depend on the receiver acting on it.
    Urgent,
    /// Until the receiver takes part in an agreement.
    Agreement,
    /// Until the receiver waits for something.
    Data,
}

/// Something that has arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A frame from this process is in the buffer.
    Frame(ProcId),
    /// This process has ended. Every process hears of it in the end, and it is never wrong.
    Died(ProcId),
    /// The launcher's answer to this process's spawn order.
    Spawned(CommId, SpawnResult),
}

/// Where a peer can read a large message straight from its sender's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteBuffer {
    /// The message's address in the sender.
    pub address: u64,
    /// The loan lapses when the sender withdraws its loans, which raises this number.
    pub epoch: u64,
}

/// Some bytes of a loan.
#[derive(Clone, Debug)]
pub struct ExposedPart {
    /// The loan.
    pub exposed: RemoteBuffer,
    /// Which of its bytes.
    pub range: Range<usize>,
}

/// Reliable, ordered links to every other process, and news of their deaths. Nothing here blocks.
pub trait Transport: Send + 'static {
    /// Queues the frame made of `header` and `payload`. It arrives whole or, if either end dies,
    /// not at all. The engine bounds what it has outstanding.
    fn send(&mut self, to: ProcId, priority: WakePriority, header: &[u8], payload: &[u8]);

    /// The next event, if there is one. A frame replaces the content of `frame`.
    fn receive(&mut self, frame: &mut Vec<u8>) -> Option<Event>;

    /// Whether [`receive`](Self::receive) may have frames in hand, for which nothing would ring.
    fn has_buffered(&self) -> bool {
        false
    }

    /// Has the engine driven for frames of up to this patience, even while the application is not
    /// waiting. The engine looks for such frames itself right after this call.
    fn set_interest(&mut self, priority: WakePriority);

    /// Whether `waker` belongs to the executor that drives the engine whenever it is idle.
    fn is_driver(&self, waker: &Waker) -> bool;

    /// Wakes that executor.
    fn wake_driver(&mut self);

    /// A message of `len` bytes is being sent, for the application or for a collective.
    fn note_message(&mut self, _len: usize) {}

    /// Whether that executor polls only because it has nothing else to do, so that a short wait
    /// inside the poll delays nothing. Asking takes the permission.
    fn take_spin_budget(&mut self) -> bool {
        false
    }

    /// [`receive`](Self::receive) for an idle executor. It waits some microseconds, unless that
    /// executor is woken.
    fn await_event(&mut self, frame: &mut Vec<u8>) -> Option<Event> {
        self.receive(frame)
    }

    /// If the next frame from `from` starts with `header`, an idle executor may wait some
    /// microseconds to have its payload moved to `into`. Gives how many bytes were. The rest still
    /// comes, as a frame with the same header.
    fn await_payload(&mut self, _from: ProcId, _header: &[u8], _into: &mut [u8]) -> usize {
        0
    }

    /// Lets `data` be read in place after this call has returned, if that is possible.
    fn expose(&mut self, _data: &[u8]) -> Option<RemoteBuffer> {
        None
    }

    /// Whether `peer` could [`cma_read`](Self::cma_read) a loan.
    fn is_near(&mut self, _peer: ProcId) -> bool {
        false
    }

    /// Fills `into` from a loan made by `owner`. If this fails, `into` holds garbage.
    fn cma_read(&mut self, _lender: ProcId, _loan: RemoteBuffer, _into: &mut [u8]) -> bool {
        false
    }

    /// [`send`](Self::send), with part of a buffer that this process has lent as the payload.
    /// False if the buffer is gone.
    fn send_exposed(&mut self, _to: ProcId, _header: &[u8], _part: ExposedPart) -> bool {
        false
    }

    /// Makes peers' fetches from all earlier loans fail, including those under way.
    fn invalidate_exposed(&mut self) {}
}
