//! The first message of every send.
//!
//! Open MPI wants a receive's buffer and length up front, has only 31 bits of tag, and cannot give
//! a matched message back. So all frames go to one receive, and are matched here. A frame holds a
//! small message, or announces the *body* of a large one, which follows under a tag of its own.

use std::ffi::c_int;

use ulfm_core::message::{Channel, Tag};

/// Open MPI's tag for frames. Bodies take those after it, in turn.
pub const FRAME_TAG: c_int = 0;
const BODY_TAGS: u32 = 1 << 21;

/// The longest message that is sent without waiting for its receiver.
pub const EAGER_LIMIT: usize = 8 << 10;
pub const MAX_FRAME: usize = EAGER_LIMIT + 5;

const COLLECTIVE: u64 = 1;
const RENDEZVOUS: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub channel: Channel,
    pub tag: Tag,
    pub content: Content<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    Eager(&'a [u8]),
    Rendezvous { len: usize, body_tag: c_int },
}

/// The tag for the body with this number.
pub fn body_tag(number: u32) -> c_int {
    FRAME_TAG + 1 + (number % BODY_TAGS) as c_int
}

/// The tag of the empty message by which a receive acknowledges that it has matched that body.
pub fn ack_tag(body_tag: c_int) -> c_int {
    body_tag + BODY_TAGS as c_int
}

impl<'a> Frame<'a> {
    /// With a tag under 4,096, eight bytes take no more of Open MPI's shared memory than in C.
    #[inline]
    pub fn write(self, bytes: &mut Vec<u8>) {
        let collective = if self.channel == Channel::Collective { COLLECTIVE } else { 0 };
        let head = u64::from(self.tag) << 2 | collective;
        match self.content {
            Content::Eager(data) => {
                put(head, bytes);
                bytes.extend_from_slice(data);
            }
            Content::Rendezvous { len, body_tag } => {
                for number in [head | RENDEZVOUS, len as u64, body_tag as u64] {
                    put(number, bytes);
                }
            }
        }
    }

    #[inline]
    pub fn read(mut bytes: &'a [u8]) -> Option<Self> {
        let head = take(&mut bytes)?;
        let channel = if head & COLLECTIVE == 0 { Channel::User } else { Channel::Collective };
        let content = match head & RENDEZVOUS {
            0 => Content::Eager(bytes),
            _ => Content::Rendezvous {
                len: take(&mut bytes)?.try_into().ok()?,
                body_tag: take(&mut bytes)?.try_into().ok()?,
            },
        };
        Some(Self { channel, tag: (head >> 2).try_into().ok()?, content })
    }
}

/// Writes seven bits to a byte, lowest first.
#[inline]
fn put(mut number: u64, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline]
fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_reads_back_and_fits_its_receive() {
        let announced = Content::Rendezvous { len: 1 << 34, body_tag: body_tag(u32::MAX) };
        for content in [Content::Eager(&[]), Content::Eager(&[0xff; EAGER_LIMIT]), announced] {
            for tag in [0, 31, 32, 4096, Tag::MAX] {
                for channel in [Channel::User, Channel::Collective] {
                    let (frame, mut bytes) = (Frame { channel, tag, content }, Vec::new());
                    frame.write(&mut bytes);
                    assert!(bytes.len() <= MAX_FRAME);
                    assert_eq!(Frame::read(&bytes), Some(frame));
                }
            }
        }
        assert_eq!(Frame::read(&[0xff; 20]), None);
    }
}
