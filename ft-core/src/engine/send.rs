//! The sending half of point-to-point messages.
//!
//! A small message goes at once, as long as the receiver has granted credit for it. Any other is
//! offered, and stays with its sender until a receive has matched it. So a receiver's memory is
//! bounded whatever its peers do.

use std::task::{Poll, Waker};

use super::Engine;
use super::transport::{ExposedPart, RemoteBuffer, Transport, WakePriority};
use super::wakes::Parked;
use super::wire::{self, Channel, Control, Envelope, Rts};
use crate::backend::{Request, RevokeScope};
use crate::error::Result;
use crate::id::ProcId;

/// The longest message that is sent without waiting for its receiver.
pub(super) const EAGER_LIMIT: usize = 8 << 10;
/// How much a process may have sent to one peer and not yet had received.
const CREDIT_WINDOW: usize = 1 << 20;
/// What an eager message costs on top of its frame, for its place in the receiver's queue.
const MESSAGE_OVERHEAD: usize = 112;
/// An offered message that cannot be read in place is asked for in chunks of this length. A socket
/// takes one in a single call, in little more than half the time of four shorter calls.
pub(super) const CHUNK_LEN: usize = 1 << 20;

/// The eager bytes between this process and one peer.
#[derive(Debug, Default)]
pub(super) struct Credit {
    /// Sent to the peer, and not yet credited back.
    spent: usize,
    /// Received from the peer, and not yet credited back.
    owed: usize,
}

/// An offered message.
pub(super) struct Outgoing {
    pub envelope: Envelope,
    pub to: ProcId,
    pub member: usize,
    pub parked: Parked,
    /// Nobody will poll it.
    pub abandoned: bool,
    content: Content,
}

enum Content {
    /// Still in the application's buffer, which only the transport can read.
    Lent(RemoteBuffer, usize),
    Copied(Vec<u8>),
    Fin,
}

impl<T: Transport> Engine<T> {
    #[inline]
    pub(super) fn post_send(
        &mut self,
        envelope: Envelope,
        rank: usize,
        data: &[u8],
    ) -> Result<Option<Request>> {
        self.post_message(envelope, rank, data, data.len() <= EAGER_LIMIT)
    }

    /// Unless it `may_buffer`, the send completes only once a receive has matched it.
    #[inline]
    pub(super) fn post_message(
        &mut self,
        envelope: Envelope,
        rank: usize,
        data: &[u8],
        may_buffer: bool,
    ) -> Result<Option<Request>> {
        self.note_work();
        let context = self.contexts.in_use(envelope.comm)?;
        let member = context.member(envelope.channel, rank);
        let to = context.process(member);
        // A collective may still pass on what it has after a third member's death.
        if context.revoked().is_some() || context.has_failed(member) {
            self.check_interruption(envelope.comm, envelope.channel, member.into())?;
        }
        self.links.transport.note_message(data.len());
        if may_buffer && self.spend_credit(to, wire::HEADER_LEN + data.len()) {
            self.links.send(to, WakePriority::Data, &wire::eager_header(envelope), data);
            return Ok(None);
        }

        let (is_near, is_own) = (self.links.transport.is_near(to), to == self.links.me);
        let exposed = if is_own { None } else { self.links.transport.expose(data) };
        let content = exposed.map_or_else(
            || Content::Copied(data.to_vec()),
            |exposed| Content::Lent(exposed, data.len()),
        );
        let send = self.next_number();
        let parked = Parked::Nobody;
        self.sends
            .insert(send, Outgoing { envelope, to, member, parked, abandoned: false, content });
        let offer = Control::Rts(
            envelope,
            Rts { send, len: data.len(), exposed: exposed.filter(|_| is_near) },
        );
        self.links.send_control(to, WakePriority::Data, &offer);
        Ok(Some(Request(send)))
    }

    pub(super) fn poll_send(
        &mut self,
        Request(number): Request,
        waker: &Waker,
    ) -> Poll<Result<()>> {
        self.progress();
        let Outgoing { envelope, member, ref content, .. } = self.sends[&number];
        let result = match content {
            Content::Fin => Ok(()),
            _ => match self.check_interruption(envelope.comm, envelope.channel, member.into()) {
                Err(error) => Err(error),
                Ok(()) => {
                    let send = self.sends.get_mut(&number).expect("it was there a moment ago");
                    self.wakes.park(&mut send.parked, waker, self.links.transport.is_driver(waker));
                    return Poll::Pending;
                }
            },
        };
        self.remove_send(number);
        Poll::Ready(result)
    }

    pub(super) fn abandon_send(&mut self, Request(number): Request, data: &[u8]) {
        let Some(send) = self.sends.get_mut(&number) else { return };
        let wanted = send.envelope.channel == Channel::User
            && !self.dead.contains(send.to.0)
            && self
                .contexts
                .get(send.envelope.comm)
                .is_some_and(|context| context.revoked().is_none());
        if !wanted || matches!(send.content, Content::Fin) {
            return self.remove_send(number);
        }
        send.abandoned = true;
        self.wakes.clear(&mut send.parked);
        if let Content::Lent(..) = send.content {
            send.content = Content::Copied(data.to_vec());
            self.links.transport.invalidate_exposed();
        }
    }

    fn remove_send(&mut self, number: u64) {
        if let Some(mut send) = self.sends.remove(&number) {
            self.wakes.clear(&mut send.parked);
            if let Content::Lent(..) = send.content {
                self.links.transport.invalidate_exposed();
            }
        }
    }

    /// A pull for a send that is gone goes unanswered: whatever interrupted the send interrupts
    /// the receive too.
    pub(super) fn handle_pull(&mut self, number: u64, transfer: u64, offset: usize) {
        let Some(send) = self.sends.get(&number) else { return };
        let len = match send.content {
            Content::Copied(ref data) => data.len(),
            Content::Lent(_, len) => len,
            Content::Fin => return,
        };
        let header = wire::chunk_header(transfer);
        // An empty message that found no credit still takes one empty chunk.
        let range = offset.min(len)..len.min(offset + CHUNK_LEN);
        if let Content::Copied(data) = &send.content {
            self.links.send(send.to, WakePriority::Data, &header, &data[range]);
        } else if let Content::Lent(exposed, _) = send.content
            && !self.links.transport.send_exposed(send.to, &header, ExposedPart { exposed, range })
        {
            tracing::error!("the buffer of a forgotten send is gone: revoking");
            self.revoke(send.envelope.comm, RevokeScope::Alone);
        }
    }

    pub(super) fn handle_taken(&mut self, number: u64) {
        if let Some(send) = self.sends.get_mut(&number) {
            send.content = Content::Fin;
            self.wakes.wake(&mut send.parked);
            if send.abandoned {
                self.remove_send(number);
            }
        }
    }

    #[inline]
    fn spend_credit(&mut self, to: ProcId, frame_len: usize) -> bool {
        let cost = frame_len + MESSAGE_OVERHEAD;
        let spend = |credit: &mut Credit| {
            let enough = credit.spent + cost <= CREDIT_WINDOW;
            credit.spent += if enough { cost } else { 0 };
            enough
        };
        spend(self.credits.entry(to).or_default()) || {
            // A process that only sends has had no reason to read its credit.
            self.progress();
            self.credits.get_mut(&to).is_some_and(spend)
        }
    }

    /// An eager frame from `from` is no longer in memory.
    #[inline]
    pub(super) fn return_credit(&mut self, from: ProcId, frame_len: usize) {
        if self.dead.contains(from.0) {
            return;
        }
        let credit = self.credits.entry(from).or_default();
        credit.owed += frame_len + MESSAGE_OVERHEAD;
        if credit.owed >= CREDIT_WINDOW / 8 {
            let owed = std::mem::take(&mut credit.owed);
            self.links.send_control(from, WakePriority::Data, &Control::Credit(owed));
        }
    }

    pub(super) fn handle_credit(&mut self, from: ProcId, bytes: usize) {
        if let Some(credit) = self.credits.get_mut(&from) {
            credit.spent = credit.spent.saturating_sub(bytes);
        }
    }
}
