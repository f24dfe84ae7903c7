//! A segment with one ring.

use std::io;

use crate::sync::RingMemory;

#[derive(Default)]
pub struct Segment(RingMemory);

impl Segment {
    pub fn map_ring(&self, _writer: u32, _reader: u32) -> io::Result<RingMemory> {
        Ok(self.0.clone())
    }
}
