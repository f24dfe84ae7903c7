//! The chunks so far of a rendezvous message that could not be read in place.

use super::buffers::Buffers;
use super::wire::HEADER_LEN;

/// How many CTS frames for one message may be unanswered.
const CTS_IN_FLIGHT: usize = 2;

/// A chunk is kept in its frame until the receive ends, so that a cancelled receive loses nothing.
#[derive(Default)]
pub(super) struct Chunks {
    frames: Vec<Vec<u8>>,
    /// How many bytes of the message have come.
    len: usize,
    /// How many bytes have been asked for.
    requested: usize,
    /// How many of `frames`, and how many bytes, the present receive has in its buffer.
    copied: (usize, usize),
    has_gaps: bool,
    is_repeat: bool,
}

impl Chunks {
    /// See [`is_repeat`](Self::is_repeat).
    pub fn new(is_repeat: bool) -> Box<Self> {
        Box::new(Self { is_repeat, ..Self::default() })
    }

    /// How many bytes of the message have come.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether some bytes went straight to the receive's buffer, and so are in no frame here. Only
    /// the sender then has the whole message.
    pub fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    /// Whether the message is coming again because of such gaps, and so must have none.
    pub fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    /// The offset of the next chunk to ask for, if one is due, of a message of `total` bytes.
    pub fn next_request(&mut self, total: usize, chunk_len: usize) -> Option<usize> {
        let offset = self.requested;
        if offset > self.len + (CTS_IN_FLIGHT - 1) * chunk_len || offset >= total.max(1) {
            return None;
        }
        self.requested += chunk_len;
        Some(offset)
    }

    pub fn push(&mut self, frame: Vec<u8>) {
        self.len += frame.len() - HEADER_LEN;
        self.frames.push(frame);
    }

    /// Copies the chunks that have come since the last call, so that copying overlaps the transfer.
    pub fn copy_new(&mut self, into: &mut [u8]) {
        for frame in &self.frames[self.copied.0..] {
            let (start, payload) = (self.copied.1, &frame[HEADER_LEN..]);
            into[start..][..payload.len()].copy_from_slice(payload);
            self.copied = (self.copied.0 + 1, start + payload.len());
        }
    }

    /// The next `len` bytes went straight to the receive's buffer, which has all the earlier ones.
    pub fn note_direct(&mut self, len: usize, buffers: &mut Buffers) {
        self.frames.drain(..).for_each(|frame| buffers.recycle(frame));
        self.len += len;
        (self.copied, self.has_gaps) = ((0, self.len), true);
    }

    /// The chunks are to go to another receive, whose buffer has none of them.
    pub fn rewind(&mut self) {
        self.copied = (0, 0);
    }

    pub fn recycle(self, buffers: &mut Buffers) {
        self.frames.into_iter().for_each(|frame| buffers.recycle(frame));
    }
}
