//! A message on its way to a receive.

use super::buffers::Buffers;
use super::chunks::Chunks;
use super::peers::Peers;
use super::transport::{SpinFor, Transport, WakePriority};
use super::wire::{self, Control, HEADER_LEN, Rts};
use crate::id::ProcId;
use crate::message::Sink;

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

    /// Has the driver spin for the next chunk, and moves that straight to `sink`, which saves a
    /// copy and half the cache. Tells whether any bytes came.
    pub fn recv_direct(
        &mut self,
        sink: &mut dyn Sink,
        buffers: &mut Buffers,
        peers: &mut Peers<impl Transport>,
    ) -> bool {
        let Content::Streaming { rts, transfer, chunks } = &mut self.content else { return false };
        if chunks.is_repeat() || peers.is_dead(self.from) {
            return false;
        }
        let Ok(into) = sink.reserve(rts.len) else { return false };
        chunks.copy_new(into);
        let (header, rest) = (wire::chunk_header(*transfer), &mut into[chunks.len()..]);
        let (transport, from, mut len) = (peers.transport(), self.from, 0);
        while let Some((more, ends_frame)) =
            transport.spin(SpinFor::Chunk, |it| it.recv_direct(from, &header, &mut rest[len..]))
        {
            len += more;
            if ends_frame {
                break;
            }
        }
        if len > 0 {
            chunks.note_direct(len, buffers);
            self.request_chunks(peers);
        }
        len > 0
    }

    /// Sends a CTS for each chunk that is due.
    pub fn request_chunks(&mut self, peers: &mut Peers<impl Transport>) {
        let Content::Streaming { rts, transfer, ref mut chunks } = self.content else { return };
        let chunk_len = peers.transport().chunk_len(rts.len);
        while let Some(offset) = chunks.next_request(rts.len, chunk_len) {
            let cts = Control::Cts { send: rts.send, transfer, offset };
            peers.send_control(self.from, WakePriority::Urgent, &cts);
        }
    }
}
