//! The frames that engines exchange.
//!
//! Frames that carry users' bytes have a fixed header, so that they cost no serializing. So do the
//! votes of a communicator that has seen no failure. The rest are one byte of kind and a
//! [`Control`] message.

use serde::{Deserialize, Serialize};
use ulfm_agree::{Message, RangeSet, Tally};

use super::contribution::{Proposal, Vote};
use super::transport::RemoteBuffer;
use crate::backend::RevokeScope;
use crate::codec;
use crate::error::{ErrorKind, Result, error};
use crate::group::Group;
use crate::id::CommId;
use crate::message::Tag;
pub use crate::message::{Channel, Envelope};

/// The length of the header before a payload: kind, three spare bytes, tag and identity.
pub const HEADER_LEN: usize = 16;

/// The longest message that is sent without waiting for its receiver.
pub(super) const EAGER_LIMIT: usize = 8 << 10;

const EAGER_USER: u8 = 0;
const EAGER_COLLECTIVE: u8 = 1;
const CHUNK: u8 = 2;
const CONTROL: u8 = 3;
/// A plain vote has no failure in it. Its frame has the vote's calls in place of a tag, and
/// then [`VoteWords`].
const PLAIN_CONTRIBUTION: u8 = 4;
const PLAIN_DECISION: u8 = 5;

/// An agreement's number, flags, creations begun, creations settled and agreements settled.
type VoteWords = [u64; 5];

/// A request to send: it describes a rendezvous message, which waits at its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rts {
    /// The sender's number for the send.
    pub send: u64,
    /// The message's length.
    pub len: usize,
    /// Where to read it in place, if the transport can.
    pub exposed: Option<RemoteBuffer>,
}

/// A frame with no payload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Control {
    /// Takes a rendezvous message's place in the order of messages.
    Rts(Envelope, Rts),
    /// Clear to send: asks for the chunk of a rendezvous message that starts at `offset`.
    Cts {
        send: u64,
        transfer: u64,
        offset: usize,
    },
    /// The receiver is done with this rendezvous message.
    Fin {
        send: u64,
    },
    /// The receiver has room for this many more eager bytes.
    Credit(usize),
    Revoke(CommId, RevokeScope),
    /// Part of an agree, a shrink, or the closing of a freed communicator.
    Vote(CommId, Message<Vote>),
    /// Part of making a communicator from this one.
    Proposal(CommId, Message<Proposal>),
    /// Answers a vote or a proposal: every member had freed the communicator, and it is forgotten.
    Closed(CommId),
    /// The sender could not finish establishing the communicator of these members, whose second
    /// group starts at this one.
    Retract(CommId, Group, Option<usize>),
}

/// A frame's meaning. The payload of the first two starts at [`HEADER_LEN`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// A whole small message.
    Eager(Envelope),
    /// The next chunk of this transfer.
    Chunk(u64),
    /// Anything else.
    Control(Control),
}

impl Frame {
    /// Reads a frame.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if let [CONTROL, message @ ..] = bytes {
            return codec::decode(message).map(Self::Control);
        }
        let Some(&[kind, _, _, _, t0, t1, t2, t3, ref id @ ..]) = bytes.first_chunk::<HEADER_LEN>()
        else {
            return Err(error(ErrorKind::Codec, "a frame is shorter than its header"));
        };
        let (tag, id) = (Tag::from_le_bytes([t0, t1, t2, t3]), u64::from_le_bytes(*id));
        let eager = |channel| Ok(Self::Eager(Envelope { comm: CommId(id), channel, tag }));
        match kind {
            EAGER_USER => eager(Channel::User),
            EAGER_COLLECTIVE => eager(Channel::Collective),
            CHUNK => Ok(Self::Chunk(id)),
            PLAIN_CONTRIBUTION | PLAIN_DECISION => {
                let message = decode_plain_vote(kind, tag, &bytes[HEADER_LEN..]);
                let message =
                    message.ok_or_else(|| error(ErrorKind::Codec, "a vote is damaged"))?;
                Ok(Self::Control(Control::Vote(CommId(id), message)))
            }
            _ => Err(error(ErrorKind::Codec, format_args!("a frame has the unknown kind {kind}"))),
        }
    }

    /// The communicator that must exist before the frame can be handled.
    pub fn comm(&self) -> Option<CommId> {
        match self {
            Self::Eager(envelope) | Self::Control(Control::Rts(envelope, _)) => Some(envelope.comm),
            Self::Control(
                Control::Revoke(comm, _) | Control::Vote(comm, _) | Control::Proposal(comm, _),
            ) => Some(*comm),
            _ => None,
        }
    }
}

/// The header of a [`Frame::Eager`].
#[inline]
pub fn eager_header(envelope: Envelope) -> [u8; HEADER_LEN] {
    let kind = match envelope.channel {
        Channel::User => EAGER_USER,
        Channel::Collective => EAGER_COLLECTIVE,
    };
    header(kind, envelope.tag, envelope.comm.0)
}

/// The tag and payload of `frame`, if it is a [`Frame::Eager`] on this channel of `comm`.
#[inline]
pub fn eager_on(comm: CommId, channel: Channel, frame: &[u8]) -> Option<(Tag, &[u8])> {
    let (header, payload) = frame.split_first_chunk()?;
    let tag = (u128::from_le_bytes(*header) >> 32) as Tag;
    (*header == eager_header(Envelope { comm, channel, tag })).then_some((tag, payload))
}

/// The header of a [`Frame::Chunk`].
pub fn chunk_header(transfer: u64) -> [u8; HEADER_LEN] {
    header(CHUNK, 0, transfer)
}

#[inline]
fn header(kind: u8, tag: Tag, id: u64) -> [u8; HEADER_LEN] {
    (u128::from(kind) | u128::from(tag) << 32 | u128::from(id) << 64).to_le_bytes()
}

/// Replaces the content of `bytes` with a [`Frame::Control`].
pub fn encode_control(message: &Control, bytes: &mut Vec<u8>) {
    bytes.clear();
    if let Control::Vote(comm, vote) = message
        && let Some((kind, calls, words)) = plain_vote(vote)
    {
        bytes.extend_from_slice(&header(kind, calls.into(), comm.0));
        return bytes.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
    }
    bytes.push(CONTROL);
    codec::encode_into(message, bytes).expect("control messages are plain data, and small");
}

/// The kind, calls and words of a message whose sets are all empty.
#[inline]
fn plain_vote(message: &Message<Vote>) -> Option<(u8, u8, VoteWords)> {
    let (kind, &seq, Tally { value: vote, dead, settled }) = match message {
        Message::Contribute { seq, tally } => (PLAIN_CONTRIBUTION, seq, tally),
        Message::Decide { seq, tally } => (PLAIN_DECISION, seq, tally),
        Message::Ask { .. } => return None,
    };
    let &Vote { calls, flags, ref acknowledged, ref absent, creations_begun, creations_settled } =
        vote;
    let is_plain = acknowledged.as_ref()?.is_empty() && absent.is_empty() && dead.is_empty();
    is_plain.then_some((kind, calls, [seq, flags, creations_begun, creations_settled, *settled]))
}

#[inline]
fn decode_plain_vote(kind: u8, calls: Tag, words: &[u8]) -> Option<Message<Vote>> {
    let words: VoteWords = bytemuck::try_pod_read_unaligned(words).ok()?;
    let [seq, flags, creations_begun, creations_settled, settled] = words.map(u64::from_le);
    let (calls, acknowledged, absent) =
        (calls.try_into().ok()?, Some(RangeSet::new()), RangeSet::new());
    let value = Vote { calls, flags, acknowledged, absent, creations_begun, creations_settled };
    let tally = Tally { value, dead: RangeSet::new(), settled };
    Some(match kind {
        PLAIN_DECISION => Message::Decide { seq, tally },
        _ => Message::Contribute { seq, tally },
    })
}
