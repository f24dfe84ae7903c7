//! The receiving half of point-to-point messages.
//!
//! The application's buffer is written only while its receive is being polled. Until then a
//! message waits in a buffer of the engine or, if it is large, at its sender.

use std::task::{Poll, Waker};

use super::Engine;
use super::chunks::Chunks;
use super::matching::{Filter, Message};
use super::transport::{Transport, WakePriority};
use super::wakes::Parked;
use super::wire::{Channel, Control, Envelope, HEADER_LEN, Rts};
use crate::backend::Request;
use crate::comm_state::probe_error;
use crate::error::{ErrorKind, Result};
use crate::group::GroupExt;
use crate::id::{CommId, ProcId};
use crate::message::{Match, Sink, Status, Tag};

/// A message's sender and content.
pub(super) struct Body {
    pub from: ProcId,
    pub content: Content,
}

pub(super) enum Content {
    /// The whole frame, header included.
    Eager(Vec<u8>),
    Offered(Rts),
    /// Arriving in chunks.
    Pulling {
        offer: Rts,
        transfer: u64,
        chunks: Box<Chunks>,
    },
    Pulled(Box<Chunks>),
    /// Read in place, while nobody was polling for it.
    Fetched(Vec<u8>),
}

impl Body {
    fn len(&self) -> usize {
        match &self.content {
            Content::Eager(frame) => frame.len() - HEADER_LEN,
            Content::Offered(offer) | Content::Pulling { offer, .. } => offer.len,
            Content::Pulled(chunks) => chunks.len,
            Content::Fetched(bytes) => bytes.len(),
        }
    }
}

pub(super) struct Receive {
    pub comm: CommId,
    pub channel: Channel,
    pub filter: Filter,
    pub parked: Parked,
    /// The member number of rank 0.
    first_peer: usize,
    pub matched: Option<Message<Body>>,
}

fn status(message: &Message<Body>, first_peer: usize) -> Status {
    Status { source: message.source - first_peer, tag: message.tag, bytes: message.body.len() }
}

impl<T: Transport> Engine<T> {
    #[inline]
    pub(super) fn post_recv(
        &mut self,
        comm: CommId,
        channel: Channel,
        source: Match<usize>,
        tag: Match<Tag>,
    ) -> Request {
        self.note_work();
        let filter = Filter { source, tag };
        let mut receive =
            Receive { comm, channel, filter, parked: Parked::Nobody, first_peer: 0, matched: None };
        let entry = self.receives.vacant_entry();
        let key = entry.key();
        let matched = self.contexts.get_mut(comm).and_then(|context| {
            receive.filter.source = context.source(channel, source);
            receive.first_peer = context.member(channel, 0);
            context.matcher(channel).post(receive.filter, key)
        });
        entry.insert(receive);
        if let Some(message) = matched {
            self.matched(key, message);
        }
        Request(key as u64)
    }

    #[inline]
    pub(super) fn poll_recv(
        &mut self,
        request: Request,
        sink: &mut dyn Sink,
        waker: &Waker,
    ) -> Poll<Result<Status>> {
        let key = request.0 as usize;
        let lingers = self.may_linger(waker);
        if lingers {
            self.wakes.clear(&mut self.receives[key].parked);
            self.spin_wait(|engine| engine.receives[key].matched.is_some());
        }
        // One event at a time: a chunk is copied while it is in the cache, and no look is wasted.
        loop {
            if let Some(result) = self.try_complete(key, sink) {
                return Poll::Ready(result);
            }
            // The step also keeps a long message from holding up other news.
            let has_landed = lingers && self.land_chunks(key, sink);
            if !self.step() && !has_landed {
                break;
            }
        }
        let Receive { comm, channel, filter, ref matched, .. } = self.receives[key];
        let peer = matched.as_ref().map_or(filter.source, |message| message.source.into());
        match self.check_interruption(comm, channel, peer) {
            Ok(()) => {
                let is_driver = self.links.transport.is_driver(waker);
                self.wakes.park(&mut self.receives[key].parked, waker, is_driver);
                Poll::Pending
            }
            Err(error) => {
                if error.kind() != ErrorKind::ProcFailedPending {
                    self.remove_receive(key);
                }
                Poll::Ready(Err(error))
            }
        }
    }

    /// Ends the receive if its message can be had now.
    #[inline]
    fn try_complete(&mut self, key: usize, sink: &mut dyn Sink) -> Option<Result<Status>> {
        let receive = &mut self.receives[key];
        let message = receive.matched.as_mut()?;
        let result = match message.body.content {
            Content::Eager(ref frame) => copy(&frame[HEADER_LEN..], sink),
            Content::Fetched(ref bytes) => copy(bytes, sink),
            Content::Pulling { offer, ref mut chunks, .. } => {
                // A buffer that will not do is refused when the last chunk has come.
                chunks.copy_new(sink.reserve(offer.len).ok()?);
                (chunks.has_gaps && chunks.len == offer.len).then_some(Ok(()))?
            }
            Content::Pulled(ref mut chunks) => {
                sink.reserve(chunks.len).map(|into| chunks.copy_new(into))
            }
            Content::Offered(offer) => match (sink.reserve(offer.len), offer.exposed) {
                (Err(error), _) => Err(error),
                (Ok(into), Some(exposed)) => {
                    if !self.links.transport.cma_read(message.body.from, exposed, into) {
                        self.start_pulling(key);
                        return None;
                    }
                    Ok(())
                }
                (Ok(_), None) => unreachable!("a message with no loan is pulled once it matches"),
            },
        };
        let status = status(message, receive.first_peer);
        if let Some(message) = self.remove_receive(key) {
            self.release(message.body);
        }
        Some(result.map(|()| status))
    }

    pub(super) fn abandon_recv(&mut self, request: Request) {
        let key = request.0 as usize;
        let Receive { comm, channel, .. } = self.receives[key];
        if let Some(message) = self.remove_receive(key) {
            self.deliver(comm, channel, message);
        }
    }

    /// Forgets a receive, and gives back the message that it had matched.
    #[inline]
    fn remove_receive(&mut self, key: usize) -> Option<Message<Body>> {
        let mut receive = self.receives.remove(key);
        self.wakes.clear(&mut receive.parked);
        let Some(mut message) = receive.matched else {
            self.contexts.get_mut(receive.comm)?.matcher(receive.channel).cancel(key);
            return None;
        };
        match message.body.content {
            Content::Offered(_) => self.unfetched.retain(|&other| other != key),
            Content::Pulling { offer, transfer, .. } => {
                self.transfers.remove(&transfer);
                self.unfetched.retain(|&other| other != key);
                message.body.content = Content::Offered(offer);
            }
            Content::Pulled(ref mut chunks) => chunks.rewind(),
            Content::Eager(_) | Content::Fetched(_) => {}
        }
        Some(message)
    }

    pub(super) fn poll_probe(
        &mut self,
        comm: CommId,
        source: Match<usize>,
        tag: Match<Tag>,
        waker: Option<&Waker>,
    ) -> Poll<Result<Status>> {
        self.progress();
        let context = self.contexts.in_use(comm)?;
        let (source, first_peer) =
            (context.source(Channel::User, source), context.member(Channel::User, 0));
        if let Some(message) = context.matcher(Channel::User).peek(Filter { source, tag }) {
            return Poll::Ready(Ok(status(message, first_peer)));
        }
        self.check_interruption(comm, Channel::User, source).map_err(probe_error)?;
        if let (Some(waker), Some(context)) = (waker, self.contexts.get_mut(comm)) {
            self.wakes.park_among(
                &mut context.probes,
                waker,
                self.links.transport.is_driver(waker),
            );
        }
        Poll::Pending
    }

    #[inline]
    pub(super) fn handle_eager(&mut self, from: ProcId, envelope: Envelope, frame: Vec<u8>) {
        self.arrived(envelope, Body { from, content: Content::Eager(frame) });
    }

    pub(super) fn handle_offer(&mut self, from: ProcId, envelope: Envelope, offer: Rts) {
        self.arrived(envelope, Body { from, content: Content::Offered(offer) });
    }

    #[inline]
    fn arrived(&mut self, Envelope { comm, channel, tag }: Envelope, body: Body) {
        match self
            .contexts
            .get(comm)
            .and_then(|context| context.layout().members.rank_of(body.from))
        {
            Some(source) => {
                let arrival = self.next_number();
                self.deliver(comm, channel, Message { source, tag, arrival, body });
            }
            None => self.release(body),
        }
    }

    #[inline]
    fn deliver(&mut self, comm: CommId, channel: Channel, message: Message<Body>) {
        match self.contexts.get_mut(comm) {
            Some(context) if context.accepts_messages() => {
                match context.matcher(channel).deliver(message) {
                    Some((key, message)) => self.matched(key, message),
                    None => self.wakes.wake_all(&mut context.probes),
                }
            }
            _ => self.discard(comm, message.body),
        }
    }

    #[inline]
    fn matched(&mut self, key: usize, message: Message<Body>) {
        let offer = match message.body.content {
            Content::Offered(offer) => Some(offer),
            _ => None,
        };
        let receive = &mut self.receives[key];
        receive.matched = Some(message);
        self.wakes.wake(&mut receive.parked);
        match offer {
            Some(Rts { exposed: Some(_), .. }) => self.unfetched.push(key),
            Some(_) => self.start_pulling(key),
            None => {}
        }
    }

    /// Drops the unmatched messages from `source`.
    pub(super) fn discard_messages(
        &mut self,
        comm: CommId,
        channel: Channel,
        source: Match<usize>,
    ) {
        if let Some(context) = self.contexts.get_mut(comm) {
            for message in context.matcher(channel).remove_from(source) {
                self.discard(comm, message.body);
            }
        }
    }

    /// Drops a message that will never be received.
    fn discard(&mut self, comm: CommId, body: Body) {
        let revoked = self.contexts.get(comm).is_some_and(|context| context.revoked().is_some());
        // A sender that waits must see the revoke, not success.
        if !(revoked && matches!(body.content, Content::Offered(_))) {
            self.release(body);
        }
    }

    /// Lets the sender know that this process is done with a message.
    #[inline]
    fn release(&mut self, Body { from, content }: Body) {
        match content {
            Content::Eager(frame) => {
                self.return_credit(from, frame.len());
                self.buffers.recycle(frame);
            }
            Content::Offered(Rts { send, .. })
            | Content::Pulling { offer: Rts { send, .. }, .. } => {
                self.links.send_control(from, WakePriority::Data, &Control::Fin { send });
            }
            Content::Pulled(chunks) => chunks.recycle(&mut self.buffers),
            Content::Fetched(_) => {}
        }
    }
}

#[inline]
fn copy(bytes: &[u8], sink: &mut dyn Sink) -> Result<()> {
    sink.reserve(bytes.len()).map(|into| into.copy_from_slice(bytes))
}
