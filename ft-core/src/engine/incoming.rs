//! A message on its way to a receive, and the queues in which the two wait for each other.

use std::task::Waker;

use super::chunks::Chunks;
use super::matching::Matcher;
use super::transport::Driver;
use super::wakes::{Parked, Wakes};
use super::wire::{Channel, HEADER_LEN, Rts};
use crate::id::ProcId;

/// A message's sender and content.
pub(super) struct Body {
    pub from: ProcId,
    pub content: Content,
}

/// Where a message's bytes are.
pub(super) enum Content {
    /// In this eager frame, after its header.
    Eager(Vec<u8>),
    /// At the sender, which has sent this RTS.
    AtSender(Rts),
    /// Arriving in chunks, whose frames carry the number `transfer`.
    Streaming { rts: Rts, transfer: u64, chunks: Box<Chunks> },
    /// All in these chunks. The sender has been sent its FIN.
    Streamed(Box<Chunks>),
    /// Read in place while nobody was polling the receive. The sender has been sent its FIN.
    ReadAhead(Vec<u8>),
}

impl Body {
    pub fn len(&self) -> usize {
        match &self.content {
            Content::Eager(frame) => frame.len() - HEADER_LEN,
            Content::AtSender(rts) | Content::Streaming { rts, .. } => rts.len,
            Content::Streamed(chunks) => chunks.len(),
            Content::ReadAhead(bytes) => bytes.len(),
        }
    }
}

/// The unmatched messages and receives of one communicator, and the tasks that watch it.
#[derive(Default)]
pub(super) struct Queues {
    matchers: [Matcher<Body>; 2],
    /// The tasks that probe, or wait for a revoke. Each is here once.
    watchers: Vec<Parked>,
}

impl Queues {
    #[inline]
    pub fn matcher(&mut self, channel: Channel) -> &mut Matcher<Body> {
        &mut self.matchers[channel as usize]
    }

    pub fn watch(&mut self, waker: &Waker, wakes: &mut Wakes, driver: &impl Driver) {
        wakes.park_among(&mut self.watchers, waker, driver);
    }

    pub fn is_watched(&self) -> bool {
        !self.watchers.is_empty()
    }

    #[inline]
    pub fn wake_watchers(&mut self, wakes: &mut Wakes) {
        wakes.wake_all(&mut self.watchers);
    }
}
