//! Frames come back as they were sent, and damaged ones are errors.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use ulfm_agree::{Message, Tally};
use ulfm_core::backend::RevokeScope;
use ulfm_core::engine::RemoteBuffer;
use ulfm_core::engine::contribution::{Proposal, Vote};
use ulfm_core::engine::wire::{self, Channel, Control, Envelope, Frame, Rts};
use ulfm_core::environment::SpawnFailure;
use ulfm_core::id::CommId;
use ulfm_core::{ErrorKind, RangeSet};

/// A number of any width, since the width decides its encoding.
fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift)
}

fn comm() -> impl Strategy<Value = CommId> {
    number().prop_map(CommId)
}

fn set() -> impl Strategy<Value = RangeSet> {
    // A vote whose sets are all empty has a format of its own.
    prop_oneof![2 => Just(RangeSet::new()), 1 => vec(0..300u64, 0..8).prop_map(RangeSet::from_iter)]
}

fn envelope() -> impl Strategy<Value = Envelope> {
    (comm(), select(&[Channel::User, Channel::Collective]), any::<u32>())
        .prop_map(|(comm, channel, tag)| Envelope { comm, channel, tag })
}

fn rts() -> impl Strategy<Value = Rts> {
    let exposed = (number(), number()).prop_map(|(address, epoch)| RemoteBuffer { address, epoch });
    (number(), any::<usize>(), option::of(exposed)).prop_map(|(send, len, exposed)| Rts {
        send,
        len,
        exposed,
    })
}

prop_compose! {
    fn vote()(
        calls in 0..8u8,
        [flags, creations_begun, creations_settled] in [number(), number(), number()],
        acknowledged in option::of(set()),
        absent in set(),
    ) -> Vote {
        Vote { calls, flags, acknowledged, absent, creations_begun, creations_settled }
    }
}

fn proposal() -> impl Strategy<Value = Proposal> {
    let spawned = prop_oneof![
        (number(), number()).prop_map(|(start, end)| Ok(start..end)),
        ".{0,8}".prop_map(|message| Err(SpawnFailure { kind: ErrorKind::NoRoom, message })),
    ];
    (
        option::of(number()),
        any::<[bool; 2]>(),
        vec(any::<(u64, u32, i64)>(), 0..4),
        option::of(spawned),
    )
        .prop_map(|(signature, high, colors, spawned)| Proposal {
            signature,
            high,
            colors,
            spawned,
        })
}

fn message<S: Strategy>(value: S) -> impl Strategy<Value = Message<S::Value>> {
    (0..3, number(), value, set(), number()).prop_map(|(kind, seq, value, dead, settled)| {
        let tally = Tally { value, dead, settled };
        match kind {
            0 => Message::Contribute { seq, tally },
            1 => Message::Decide { seq, tally },
            _ => Message::Ask { seq },
        }
    })
}

fn control() -> impl Strategy<Value = Control> {
    prop_oneof![
        (envelope(), rts()).prop_map(|(envelope, rts)| Control::Rts(envelope, rts)),
        (number(), number(), any::<usize>()).prop_map(|(send, transfer, offset)| Control::Cts {
            send,
            transfer,
            offset
        }),
        number().prop_map(|send| Control::Fin { send }),
        any::<usize>().prop_map(Control::Credit),
        (comm(), select(&[RevokeScope::Alone, RevokeScope::WithDerived]))
            .prop_map(|(comm, scope)| Control::Revoke(comm, scope)),
        (comm(), message(vote())).prop_map(|(comm, message)| Control::Vote(comm, message)),
        (comm(), message(proposal())).prop_map(|(comm, message)| Control::Proposal(comm, message)),
        comm().prop_map(Control::Closed),
    ]
}

fn encoded(control: &Control) -> Vec<u8> {
    let mut bytes = b"left from an earlier frame".to_vec();
    wire::encode_control(control, &mut bytes);
    bytes
}

fn is_refused(bytes: &[u8]) -> bool {
    Frame::decode(bytes).is_err_and(|error| error.kind() == ErrorKind::Codec)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_header_is_read_only_if_whole(
        envelope in envelope(),
        transfer in number(),
        payload in vec(any::<u8>(), 0..20),
    ) {
        for (header, frame) in [
            (wire::eager_header(envelope), Frame::Eager(envelope)),
            (wire::chunk_header(transfer), Frame::Chunk(transfer)),
        ] {
            prop_assert_eq!(Frame::decode(&[&header[..], &payload].concat())?, frame);
            prop_assert!((0..header.len()).all(|len| is_refused(&header[..len])));
        }
    }

    #[test]
    fn a_control_frame_is_read_only_at_its_exact_length(control in control(), extra: u8) {
        let mut bytes = encoded(&control);
        prop_assert_eq!(Frame::decode(&bytes)?, Frame::Control(control));
        prop_assert!((0..bytes.len()).all(|len| is_refused(&bytes[..len])));
        bytes.push(extra);
        prop_assert!(is_refused(&bytes));
    }

    #[test]
    fn a_damaged_frame_is_refused_or_well_formed(control in control(), at: Index) {
        let mut bytes = encoded(&control);
        let at = at.index(bytes.len());
        for byte in 0..=u8::MAX {
            bytes[at] = byte;
            match Frame::decode(&bytes) {
                Ok(Frame::Control(read)) => {
                    prop_assert_eq!(Frame::decode(&encoded(&read))?, Frame::Control(read));
                }
                Ok(_) => prop_assert_eq!(at, 0),
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Codec),
            }
        }
    }
}
