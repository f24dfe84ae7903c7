//! A run's events, in words.

use std::collections::VecDeque;
use std::fmt::{self, Display, Write};

use ulfm_agree::Message;
use ulfm_core::engine::contribution::Vote;
use ulfm_core::engine::wire::{Channel, Control, Envelope, Frame, HEADER_LEN};

use crate::timing::Nanos;

/// How many of the latest events are kept.
const MAX_LINES: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Trace {
    lines: VecDeque<String>,
    count: usize,
}

impl Trace {
    pub fn push(&mut self, time: Nanos, event: fmt::Arguments<'_>) {
        if self.lines.len() == MAX_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(format!("{:>7}.{:03} us  {event}", time / 1000, time % 1000));
        self.count += 1;
    }

    /// The last `most` events, a line each.
    pub fn tail(&self, most: usize) -> String {
        let shown = self.lines.len().min(most);
        let mut text = String::new();
        if self.count > shown {
            let _ = writeln!(text, "  ({} earlier events)", self.count - shown);
        }
        for line in self.lines.range(self.lines.len() - shown..) {
            let _ = writeln!(text, "{line}");
        }
        text
    }
}

/// Displays a frame.
pub(crate) struct Described<'a>(pub &'a [u8]);

impl Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let payload = self.0.len().saturating_sub(HEADER_LEN);
        match Frame::decode(self.0) {
            Err(cause) => write!(f, "a corrupt frame: {cause}"),
            Ok(Frame::Eager(envelope)) => message(f, envelope, payload),
            Ok(Frame::Chunk(_)) => write!(f, "a chunk of {payload} bytes"),
            Ok(Frame::Control(Control::Rts(envelope, rts))) => {
                f.write_str("an RTS for ")?;
                message(f, envelope, rts.len)
            }
            Ok(Frame::Control(Control::Revoke(comm, _))) => write!(f, "a revoke of {comm:?}"),
            Ok(Frame::Control(Control::Vote(comm, message))) => {
                exchange(f, format_args!("agreement {comm:?}"), &message, |vote| {
                    let names =
                        [(Vote::AGREE, "agree"), (Vote::SHRINK, "shrink"), (Vote::CLOSE, "free")];
                    let calls = names.iter().filter(|(bit, _)| vote.calls & bit != 0);
                    let calls = calls.map(|(_, name)| *name).collect::<Vec<_>>().join("+");
                    format!("{calls}, flags {:x}, ", vote.flags)
                })
            }
            Ok(Frame::Control(Control::Proposal(comm, message))) => {
                exchange(f, format_args!("creation {comm:?}"), &message, |_| String::new())
            }
            Ok(Frame::Control(other)) => write!(f, "{other:?}"),
        }
    }
}

fn message(f: &mut fmt::Formatter<'_>, envelope: Envelope, len: usize) -> fmt::Result {
    let Envelope { comm, channel, tag } = envelope;
    let kind = if channel == Channel::User { "with tag" } else { "for collective" };
    write!(f, "{len} bytes {kind} {tag} on {comm:?}")
}

fn exchange<V>(
    f: &mut fmt::Formatter<'_>,
    series: fmt::Arguments<'_>,
    message: &Message<V>,
    value: impl Fn(&V) -> String,
) -> fmt::Result {
    let (what, seq, tally) = match message {
        Message::Ask { seq } => return write!(f, "a new root's question about {series}#{seq}"),
        Message::Contribute { seq, tally } => ("a contribution to", seq, tally),
        Message::Decide { seq, tally } => ("the decision of", seq, tally),
    };
    write!(f, "{what} {series}#{seq} ({}dead {:?})", value(&tally.value), tally.dead)
}
