//! Pairs messages with receives, in the order of each.

use std::collections::VecDeque;

use crate::message::{Match, Tag};

/// What a receive or a probe accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Filter {
    pub source: Match<usize>,
    pub tag: Match<Tag>,
}

impl Filter {
    /// Whether a message with this envelope matches.
    #[inline]
    pub fn accepts(&self, source: usize, tag: Tag) -> bool {
        self.source.accepts(source) && self.tag.accepts(tag)
    }
}

/// A message that has arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Message<B> {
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
pub struct Matcher<B> {
    receives: VecDeque<(Filter, usize)>,
    messages: VecDeque<Message<B>>,
}

impl<B> Default for Matcher<B> {
    fn default() -> Self {
        Self { receives: VecDeque::new(), messages: VecDeque::new() }
    }
}

impl<B> Matcher<B> {
    /// Whether it has neither a receive nor a message.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.receives.is_empty() && self.messages.is_empty()
    }

    /// Takes the oldest message that `filter` accepts, or else queues the receive `key`.
    #[inline]
    pub fn post(&mut self, filter: Filter, key: usize) -> Option<Message<B>> {
        let found =
            self.messages.iter().position(|message| filter.accepts(message.source, message.tag));
        if found.is_none() {
            self.receives.push_back((filter, key));
        }
        self.messages.remove(found?)
    }

    /// Gives `message` to the oldest receive that accepts it, or else queues it.
    #[inline]
    pub fn deliver(&mut self, message: Message<B>) -> Option<(usize, Message<B>)> {
        let accepts = |(filter, _): &(Filter, _)| filter.accepts(message.source, message.tag);
        match self.receives.iter().position(accepts) {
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
        self.messages.iter().find(|message| filter.accepts(message.source, message.tag))
    }

    /// Whether any receive is unmatched.
    #[inline]
    pub fn has_receives(&self) -> bool {
        !self.receives.is_empty()
    }

    /// Withdraws the unmatched receive if there is exactly one, and gives what it accepts.
    #[inline]
    pub fn take_only_receive(&mut self) -> Option<Filter> {
        if self.receives.len() != 1 {
            return None;
        }
        self.receives.pop_back().map(|(filter, _)| filter)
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Arrive {
            source: usize,
            tag: Tag,
        },
        Post(Filter),
        Cancel(usize),
        /// A receive that has matched is dropped, so its message is delivered again.
        GiveBack(usize),
        Discard(Match<usize>),
    }

    fn or_any<T: Arbitrary + Copy>(
        values: impl Strategy<Value = T>,
    ) -> impl Strategy<Value = Match<T>> {
        prop::option::of(values).prop_map(|value| value.map_or(Match::Any, Match::Exactly))
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            6 => (0..3usize, 0..3u32).prop_map(|(source, tag)| Step::Arrive { source, tag }),
            6 => (or_any(0..3usize), or_any(0..3u32))
                .prop_map(|(source, tag)| Step::Post(Filter { source, tag })),
            2 => (0..4usize).prop_map(Step::Cancel),
            3 => (0..4usize).prop_map(Step::GiveBack),
            1 => or_any(0..3usize).prop_map(Step::Discard),
        ]
    }

    fn fits(filter: Filter, message: &Message<()>) -> bool {
        [Match::Any, Match::Exactly(message.source)].contains(&filter.source)
            && [Match::Any, Match::Exactly(message.tag)].contains(&filter.tag)
    }

    /// Receives and messages in no order. Both are numbered by the step that made them.
    #[derive(Default)]
    struct Model {
        receives: Vec<(Filter, usize)>,
        messages: Vec<Message<()>>,
    }

    impl Model {
        /// Takes out the oldest pair that fits.
        fn pair(&mut self) -> Option<(usize, Message<()>)> {
            let pairs = self.receives.iter().flat_map(|&(filter, key)| {
                self.messages.iter().filter(move |it| fits(filter, it)).map(move |it| (key, it))
            });
            let (key, message) = pairs.min_by_key(|(key, message)| (*key, message.arrival))?;
            let message = message.clone();
            self.receives.retain(|&(_, other)| other != key);
            self.messages.retain(|other| *other != message);
            Some((key, message))
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_oldest_receive_gets_the_oldest_message(steps in prop::collection::vec(step(), 0..80)) {
            let (mut matcher, mut model) = (Matcher::default(), Model::default());
            let mut matched: Vec<Message<()>> = Vec::new();
            for (now, step) in steps.into_iter().enumerate() {
                let mut deliver = |message: Message<()>| {
                    model.messages.push(message.clone());
                    matcher.deliver(message)
                };
                let pair = match step {
                    Step::Arrive { source, tag } => {
                        deliver(Message { source, tag, arrival: now as u64, body: () })
                    }
                    Step::GiveBack(at) if at < matched.len() => deliver(matched.remove(at)),
                    Step::Post(filter) => {
                        model.receives.push((filter, now));
                        let peeked = matcher.peek(filter).cloned();
                        let message = matcher.post(filter, now);
                        prop_assert_eq!(&peeked, &message);
                        message.map(|message| (now, message))
                    }
                    Step::Cancel(at) if at < model.receives.len() => {
                        matcher.cancel(model.receives.remove(at).1);
                        None
                    }
                    Step::Discard(source) => {
                        let filter = Filter { source, tag: Match::Any };
                        let mut removed =
                            Vec::from_iter(model.messages.extract_if(.., |it| fits(filter, it)));
                        removed.sort_by_key(|message| message.arrival);
                        prop_assert_eq!(matcher.remove_from(source), removed);
                        None
                    }
                    Step::GiveBack(_) | Step::Cancel(_) => None,
                };
                prop_assert_eq!(&pair, &model.pair());
                matched.extend(pair.map(|(_, message)| message));
            }
        }
    }
}
