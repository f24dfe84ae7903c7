//! Getting a matched large message from its sender.
//!
//! The sender keeps it until told that it is taken. That is said only once the receive has ended or
//! the engine has the whole message, so a receive that is cancelled half-way loses nothing.

use super::Engine;
use super::chunks::Chunks;
use super::receive::{Body, Content, Receive};
use super::transport::{Transport, WakePriority};
use super::wire::{self, Control, Rts};
use crate::message::Sink;

fn body_of(receive: &mut Receive) -> Option<&mut Body> {
    receive.matched.as_mut().map(|message| &mut message.body)
}

impl<T: Transport> Engine<T> {
    /// Reads each message that waits only for a poll into the engine, to let its sender go on.
    pub(super) fn fetch_unclaimed(&mut self) {
        while let Some(key) = self.unfetched.pop() {
            let Some(body) = body_of(&mut self.receives[key]) else { continue };
            if let Content::Offered(Rts { send, len, exposed: Some(exposed) }) = body.content {
                let mut bytes = vec![0; len];
                if self.links.transport.cma_read(body.from, exposed, &mut bytes) {
                    body.content = Content::Fetched(bytes);
                    self.links.send_control(body.from, WakePriority::Data, &Control::Fin { send });
                    continue;
                }
            }
            self.start_pulling(key);
        }
    }

    /// Asks for the message from its start.
    pub(super) fn start_pulling(&mut self, key: usize) {
        let transfer = self.next_number();
        self.unfetched.retain(|&other| other != key);
        let Some(body) = body_of(&mut self.receives[key]) else { return };
        let (offer, chunks) = match body.content {
            Content::Offered(offer) => (offer, Chunks::new(false)),
            Content::Pulling { offer, .. } => (offer, Chunks::new(true)),
            _ => return,
        };
        body.content = Content::Pulling { offer, transfer, chunks };
        self.transfers.insert(transfer, key);
        self.pull_more(key);
    }

    fn pull_more(&mut self, key: usize) {
        let Some(Body { from, content }) = body_of(&mut self.receives[key]) else { return };
        let Content::Pulling { offer, transfer, ref mut chunks } = *content else { return };
        for offset in chunks.due_pulls(offer.len) {
            let pull = Control::Cts { send: offer.send, transfer, offset };
            self.links.send_control(*from, WakePriority::Urgent, &pull);
        }
    }

    pub(super) fn handle_chunk(&mut self, transfer: u64, frame: &mut Vec<u8>) {
        let Some(&key) = self.transfers.get(&transfer) else { return };
        let receive = &mut self.receives[key];
        self.wakes.wake(&mut receive.parked);
        let Some(Body { from, content }) = body_of(receive) else { return };
        let Content::Pulling { offer: Rts { send, len, .. }, ref mut chunks, .. } = *content else {
            return;
        };
        chunks.push(self.buffers.exchange(frame));
        if chunks.len < len {
            return self.pull_more(key);
        }
        self.transfers.remove(&transfer);
        if chunks.has_gaps {
            self.unfetched.push(key);
        } else {
            *content = Content::Pulled(std::mem::take(chunks));
            self.links.send_control(*from, WakePriority::Data, &Control::Fin { send });
        }
    }

    /// For a poll that may linger: waits a moment for chunks, and has them go straight to `sink`,
    /// which saves a copy and half the cache. Tells whether any came.
    pub(super) fn land_chunks(&mut self, key: usize, sink: &mut dyn Sink) -> bool {
        let Some(Body { from, content }) = body_of(&mut self.receives[key]) else { return false };
        let Content::Pulling { offer, transfer, ref mut chunks } = *content else { return false };
        // With tasks of another executor, a message is not left to wait for its last poll.
        let is_busy =
            self.wakes.has_any() || self.wakes.parked_tasks > 0 || !self.unfetched.is_empty();
        if is_busy || chunks.is_repeat || self.dead.contains(from.0) {
            return false;
        }
        let Ok(into) = sink.reserve(offer.len) else { return false };
        chunks.copy_new(into);
        let header = wire::chunk_header(transfer);
        let landed = self.links.transport.await_payload(*from, &header, &mut into[chunks.len..]);
        if landed > 0 {
            chunks.note_landed(landed, &mut self.buffers);
            self.pull_more(key);
        }
        landed > 0
    }
}
