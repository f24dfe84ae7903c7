//! The parts of a large message that could not be read in place.

use super::buffers::Buffers;
use super::wire::HEADER_LEN;

/// Each is kept in its frame until the receive ends, so that a cancelled one loses nothing.
#[derive(Default)]
pub(super) struct Chunks {
    frames: Vec<Vec<u8>>,
    /// How many bytes of the message have come.
    pub len: usize,
    /// How many frames, and how many bytes, the present receive has in its buffer.
    copied: (usize, usize),
}

impl Chunks {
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

    /// They are to go to another receive.
    pub fn rewind(&mut self) {
        self.copied = (0, 0);
    }

    pub fn recycle(self, buffers: &mut Buffers) {
        self.frames.into_iter().for_each(|frame| buffers.recycle(frame));
    }
}
