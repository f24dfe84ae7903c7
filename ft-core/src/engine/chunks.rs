//! The parts of a large message that could not be read in place.

use std::iter::from_fn;

use super::buffers::Buffers;
use super::send::CHUNK_LEN;
use super::wire::HEADER_LEN;

/// How many pulls of one message may be unanswered.
const PULLS_IN_FLIGHT: usize = 2;

/// Each is kept in its frame until the receive ends, so that a cancelled one loses nothing.
#[derive(Default)]
pub(super) struct Chunks {
    frames: Vec<Vec<u8>>,
    /// How many bytes of the message have come.
    pub len: usize,
    /// How many have been asked for.
    pulled: usize,
    /// How many frames, and how many bytes, the present receive has in its buffer.
    copied: (usize, usize),
    /// Whether some went straight to that buffer, so that only the sender has the whole message.
    pub has_gaps: bool,
    /// Whether the message is coming again because of such gaps, and so must have none.
    pub is_repeat: bool,
}

impl Chunks {
    pub fn new(is_repeat: bool) -> Box<Self> {
        Box::new(Self { is_repeat, ..Self::default() })
    }

    /// The offsets of the parts to ask for now, of a message of `total` bytes.
    pub fn due_pulls(&mut self, total: usize) -> impl Iterator<Item = usize> {
        from_fn(move || {
            let offset = self.pulled;
            let is_due = offset <= self.len + (PULLS_IN_FLIGHT - 1) * CHUNK_LEN;
            (is_due && offset < total.max(1)).then(|| self.pulled += CHUNK_LEN).map(|()| offset)
        })
    }

    pub fn push(&mut self, frame: Vec<u8>) {
        self.len += frame.len() - HEADER_LEN;
        self.frames.push(frame);
    }

    /// Copies those that have come since the last call, so that copying overlaps with the transfer.
    pub fn copy_new(&mut self, into: &mut [u8]) {
        for frame in &self.frames[self.copied.0..] {
            let (start, payload) = (self.copied.1, &frame[HEADER_LEN..]);
            into[start..][..payload.len()].copy_from_slice(payload);
            self.copied = (self.copied.0 + 1, start + payload.len());
        }
    }

    /// The next `len` bytes went straight to the buffer, which has all the earlier ones.
    pub fn note_landed(&mut self, len: usize, buffers: &mut Buffers) {
        self.frames.drain(..).for_each(|frame| buffers.recycle(frame));
        self.len += len;
        (self.copied, self.has_gaps) = ((0, self.len), true);
    }

    /// They are to go to another receive.
    pub fn rewind(&mut self) {
        self.copied = (0, 0);
    }

    pub fn recycle(self, buffers: &mut Buffers) {
        self.frames.into_iter().for_each(|frame| buffers.recycle(frame));
    }
}
