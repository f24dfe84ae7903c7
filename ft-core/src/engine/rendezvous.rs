//! The receiver's half of the rendezvous protocol: getting a matched message from its sender.
//!
//! The sender keeps the message until the FIN. The receiver sends that only once the receive has
//! ended or the engine has the whole message, so a receive that is cancelled half-way loses nothing.

use rustc_hash::FxHashMap;

use super::buffers::Buffers;
use super::chunks::Chunks;
use super::incoming::{Body, Content};
use super::peers::Peers;
use super::transport::{SpinFor, Transport, WakePriority};
use super::wire::{self, Control, Rts};
use crate::id::ProcId;
use crate::message::Sink;

/// The rendezvous messages that have matched. Each is named by the key of its receive.
#[derive(Default)]
pub(super) struct Rendezvous {
    /// The receives whose senders cannot go on until the application polls them.
    unpolled: Vec<usize>,
    /// The receive that each chunked transfer feeds.
    transfers: FxHashMap<u64, usize>,
    last_transfer: u64,
}

impl Rendezvous {
    /// The receive `key` has matched a message that is at its sender. One that can be read in place
    /// waits for the receive's poll, so that it goes straight to the application's buffer.
    pub fn begin(&mut self, key: usize, body: &mut Body, peers: &mut Peers<impl Transport>) {
        match body.content {
            Content::AtSender(Rts { exposed: Some(_), .. }) => self.unpolled.push(key),
            _ => self.stream(key, body, peers),
        }
    }

    /// The receive `key` has ended. Its message is left as another receive could take it.
    #[inline]
    pub fn end(&mut self, key: usize, body: &mut Body) {
        match body.content {
            Content::AtSender(_) => self.unpolled.retain(|&other| other != key),
            Content::Streaming { rts, transfer, .. } => {
                self.transfers.remove(&transfer);
                self.unpolled.retain(|&other| other != key);
                body.content = Content::AtSender(rts);
            }
            Content::Streamed(ref mut chunks) => chunks.rewind(),
            Content::Eager(_) | Content::ReadAhead(_) => {}
        }
    }

    /// Whether any sender waits for the application to poll a receive.
    #[inline]
    pub fn has_unpolled(&self) -> bool {
        !self.unpolled.is_empty()
    }

    /// Takes a receive for which the caller is to [`read_ahead`](Self::read_ahead).
    pub fn next_unpolled(&mut self) -> Option<usize> {
        self.unpolled.pop()
    }

    /// Reads a message into the engine's own memory, so that its sender can go on.
    pub fn read_ahead(&mut self, key: usize, body: &mut Body, peers: &mut Peers<impl Transport>) {
        if let Content::AtSender(Rts { send, len, exposed: Some(exposed) }) = body.content {
            let mut bytes = vec![0; len];
            if peers.transport().cma_read(body.from, exposed, &mut bytes) {
                body.content = Content::ReadAhead(bytes);
                return send_fin(body.from, send, peers);
            }
        }
        self.stream(key, body, peers);
    }

    /// Asks for a message in chunks, from its start.
    pub fn stream(&mut self, key: usize, body: &mut Body, peers: &mut Peers<impl Transport>) {
        self.unpolled.retain(|&other| other != key);
        let (rts, chunks) = match body.content {
            Content::AtSender(rts) => (rts, Chunks::new(false)),
            Content::Streaming { rts, .. } => (rts, Chunks::new(true)),
            _ => return,
        };
        self.last_transfer += 1;
        body.content = Content::Streaming { rts, transfer: self.last_transfer, chunks };
        self.transfers.insert(self.last_transfer, key);
        request_chunks(body, peers);
    }

    /// The receive that `transfer` feeds, unless that has ended.
    pub fn receive_of(&self, transfer: u64) -> Option<usize> {
        self.transfers.get(&transfer).copied()
    }

    pub fn handle_chunk(
        &mut self,
        key: usize,
        body: &mut Body,
        frame: Vec<u8>,
        peers: &mut Peers<impl Transport>,
    ) {
        let Content::Streaming { rts, transfer, ref mut chunks } = body.content else { return };
        chunks.push(frame);
        if chunks.len() < rts.len {
            return request_chunks(body, peers);
        }
        self.transfers.remove(&transfer);
        if chunks.has_gaps() {
            self.unpolled.push(key);
        } else {
            body.content = Content::Streamed(std::mem::take(chunks));
            send_fin(body.from, rts.send, peers);
        }
    }
}

/// Has the driver spin for the next chunk of `body`, and moves that straight to `sink`, which saves
/// a copy and half the cache. Tells whether any bytes came.
pub(super) fn recv_direct(
    body: &mut Body,
    sink: &mut dyn Sink,
    buffers: &mut Buffers,
    peers: &mut Peers<impl Transport>,
) -> bool {
    let Body { from, content: Content::Streaming { rts, transfer, ref mut chunks } } = *body else {
        return false;
    };
    if chunks.is_repeat() || peers.is_dead(from) {
        return false;
    }
    let Ok(into) = sink.reserve(rts.len) else { return false };
    chunks.copy_new(into);
    let (header, rest) = (wire::chunk_header(transfer), &mut into[chunks.len()..]);
    let (transport, mut len) = (peers.transport(), 0);
    while let Some((more, ends_frame)) =
        transport.spin(SpinFor::Chunk, |links| links.recv_direct(from, &header, &mut rest[len..]))
    {
        len += more;
        if ends_frame {
            break;
        }
    }
    if len > 0 {
        chunks.note_direct(len, buffers);
        request_chunks(body, peers);
    }
    len > 0
}

/// Sends a CTS for each chunk that is due.
fn request_chunks(body: &mut Body, peers: &mut Peers<impl Transport>) {
    let Content::Streaming { rts, transfer, ref mut chunks } = body.content else { return };
    let chunk_len = peers.transport().chunk_len(rts.len);
    while let Some(offset) = chunks.next_request(rts.len, chunk_len) {
        let cts = Control::Cts { send: rts.send, transfer, offset };
        peers.send_control(body.from, WakePriority::Urgent, &cts);
    }
}

pub(super) fn send_fin(to: ProcId, send: u64, peers: &mut Peers<impl Transport>) {
    peers.send_control(to, WakePriority::Data, &Control::Fin { send });
}
