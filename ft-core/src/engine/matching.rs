//! Pairs messages with receives, in the order of each.

use std::collections::VecDeque;

use crate::message::{Match, Tag};

/// What a receive or a probe accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Filter {
    pub source: Match<usize>,
    pub tag: Match<Tag>,
}

impl Filter {
    #[inline]
    fn accepts<B>(&self, message: &Message<B>) -> bool {
        self.source.accepts(message.source) && self.tag.accepts(message.tag)
    }
}

/// A message that has arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Message<B> {
    pub source: usize,
    pub tag: Tag,
    /// Rises with each arrival, so that a message can be put back in its place.
    pub arrival: u64,
    pub body: B,
}

/// The unmatched receives and messages of one channel. No receive in it accepts a message in it.
///
/// Receives are as many as the application has posted. Messages are bounded by each sender's
/// credit, plus one for each send that it has waiting.
#[derive(Debug)]
pub(super) struct Matcher<B> {
    receives: VecDeque<(Filter, usize)>,
    messages: VecDeque<Message<B>>,
}

impl<B> Default for Matcher<B> {
    fn default() -> Self {
        Self { receives: VecDeque::new(), messages: VecDeque::new() }
    }
}

impl<B> Matcher<B> {
    /// Takes the oldest message that `filter` accepts, or else queues the receive `key`.
    #[inline]
    pub fn post(&mut self, filter: Filter, key: usize) -> Option<Message<B>> {
        let found = self.messages.iter().position(|message| filter.accepts(message));
        if found.is_none() {
            self.receives.push_back((filter, key));
        }
        self.messages.remove(found?)
    }

    /// Gives `message` to the oldest receive that accepts it, or else queues it.
    #[inline]
    pub fn deliver(&mut self, message: Message<B>) -> Option<(usize, Message<B>)> {
        match self.receives.iter().position(|(filter, _)| filter.accepts(&message)) {
            Some(at) => self.receives.remove(at).map(|(_, key)| (key, message)),
            None => {
                let at = self.messages.partition_point(|queued| queued.arrival < message.arrival);
                self.messages.insert(at, message);
                None
            }
        }
    }

    /// The message that a receive with `filter` would take.
    pub fn peek(&self, filter: Filter) -> Option<&Message<B>> {
        self.messages.iter().find(|message| filter.accepts(message))
    }

    /// Withdraws an unmatched receive.
    pub fn cancel(&mut self, key: usize) {
        self.receives.retain(|&(_, queued)| queued != key);
    }

    /// Takes out all the messages from `source`.
    pub fn remove_from(&mut self, source: Match<usize>) -> VecDeque<Message<B>> {
        let (removed, kept) =
            self.messages.drain(..).partition(|message| source.accepts(message.source));
        self.messages = kept;
        removed
    }
}
