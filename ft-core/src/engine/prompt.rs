//! The short way for a receive whose message is the next thing to arrive.

use super::Engine;
use super::transport::{Event, Transport};
use super::wire::{self, Channel};
use crate::id::CommId;
use crate::message::{Match, Sink, Status, Tag};

impl<T: Transport> Engine<T> {
    /// Takes one event, and if that is a small message that suits, hands it over with no request,
    /// queue or match. On `None` the receive has not begun, and is to be posted.
    #[inline]
    pub(super) fn try_recv_fast(
        &mut self,
        (comm, channel): (CommId, Channel),
        source: usize,
        tags: Match<Tag>,
        sink: &mut dyn Sink,
    ) -> Option<Status> {
        self.note_work();
        let has_deferred_free = self.contexts.has_deferred_free();
        let context = self.contexts.get_mut(comm)?;
        let is_first_in_line = context.matcher(channel).is_empty() && self.links.local.is_empty();
        let is_owing = has_deferred_free || !self.unfetched.is_empty();
        if !(is_first_in_line && !context.is_freed() && context.is_healthy()) || is_owing {
            return None;
        }
        let from = context.process(context.member(channel, source));
        let transport = &mut self.links.transport;
        let event = match transport.take_spin_budget() {
            true => transport.await_event(&mut self.frame),
            false => transport.receive(&mut self.frame),
        }?;
        if matches!(event, Event::Frame(sender) if sender == from)
            && let Some((tag, payload)) = wire::eager_on(comm, channel, &self.frame)
            && tags.accepts(tag)
            && let Ok(into) = sink.reserve(payload.len())
        {
            into.copy_from_slice(payload);
            let status = Status { source, tag, bytes: payload.len() };
            self.return_credit(from, self.frame.len());
            return Some(status);
        }
        self.handle_event(event);
        None
    }
}
