//! Pins the bytes of the engine's frames to `PROTOCOL`.

use std::collections::BTreeSet;

use ulfm_agree::{Message, RangeSet, Tally};
use ulfm_core::backend::RevokeScope;
use ulfm_core::engine::RemoteBuffer;
use ulfm_core::engine::contribution::{Proposal, Vote};
use ulfm_core::engine::wire::{self, Channel, Control, Envelope, Frame, Rts};
use ulfm_core::group::GroupExt;
use ulfm_core::id::CommId;
use ulfm_core::launcher::SpawnFailure;
use ulfm_core::{ErrorKind, Group};

use super::assert_pinned;

const COMM: CommId = CommId(0x0102_0304_0506_0708);

/// Defines `KINDS` and `kind` from one list, so that a new kind of frame does not compile until it
/// is listed, and does not pass until it has a sample.
macro_rules! kinds {
    ($($name:literal => $pattern:pat,)*) => {
        const KINDS: &[&str] = &[$($name),*];

        fn kind(frame: &Frame) -> &'static str {
            match frame {
                $($pattern => $name,)*
            }
        }
    };
}

kinds! {
    "eager, user" => Frame::Eager(Envelope { channel: Channel::User, .. }),
    "eager, collective" => Frame::Eager(Envelope { channel: Channel::Collective, .. }),
    "chunk" => Frame::Chunk(_),
    "request to send" => Frame::Control(Control::Rts(..)),
    "clear to send" => Frame::Control(Control::Cts { .. }),
    "finished" => Frame::Control(Control::Fin { .. }),
    "credit" => Frame::Control(Control::Credit(_)),
    "revoke" => Frame::Control(Control::Revoke(_, RevokeScope::Alone)),
    "revoke with derived" => Frame::Control(Control::Revoke(_, RevokeScope::WithDerived)),
    "vote, contribute" => Frame::Control(Control::Vote(_, Message::Contribute { .. })),
    "vote, ask" => Frame::Control(Control::Vote(_, Message::Ask { .. })),
    "vote, decide" => Frame::Control(Control::Vote(_, Message::Decide { .. })),
    "proposal, contribute" => Frame::Control(Control::Proposal(_, Message::Contribute { .. })),
    "proposal, ask" => Frame::Control(Control::Proposal(_, Message::Ask { .. })),
    "proposal, decide" => Frame::Control(Control::Proposal(_, Message::Decide { .. })),
    "closed" => Frame::Control(Control::Closed(_)),
    "retract" => Frame::Control(Control::Retract(..)),
}

fn set(members: &[u64]) -> RangeSet {
    members.iter().copied().collect()
}

fn messages<V: Clone>(value: V, dead: &[u64]) -> [Message<V>; 2] {
    let tally = Tally { value, dead: set(dead), settled: 11 };
    [Message::Contribute { seq: 12, tally: tally.clone() }, Message::Decide { seq: 13, tally }]
}

fn votes() -> Vec<Message<Vote>> {
    // A vote with no failure in it has a fixed format of its own.
    let plain = Vote {
        calls: Vote::AGREE,
        flags: 0x2122_2324_2526_2728,
        acknowledged: Some(set(&[])),
        absent: set(&[]),
        creations_begun: 15,
        creations_settled: 14,
    };
    let (acknowledged, absent) = (Some(set(&[1, 2])), set(&[4]));
    let failed = Vote { calls: Vote::SHRINK, acknowledged, absent, ..plain.clone() };
    let closing = Vote { calls: Vote::CLOSE, acknowledged: None, ..plain.clone() };
    let tallies = [messages(plain, &[]), messages(failed, &[1, 2, 300]), messages(closing, &[])];
    tallies.into_iter().flatten().chain([Message::Ask { seq: 16 }]).collect()
}

fn proposals() -> Vec<Message<Proposal>> {
    let spawned = Proposal {
        signature: Some(0x3132_3334_3536_3738),
        high: [false, true],
        colors: vec![(1, 2, -3)],
        spawned: Some(Ok(20..24)),
    };
    let refused = [ErrorKind::NoRoom, ErrorKind::Spawn, ErrorKind::InvalidArgument].map(|kind| {
        let spawned = Some(Err(SpawnFailure { kind, message: "why".into() }));
        Proposal { spawned, ..Proposal::default() }
    });
    let values = [spawned, Proposal::default()].into_iter().chain(refused);
    values.flat_map(|value| messages(value, &[5])).chain([Message::Ask { seq: 17 }]).collect()
}

fn samples() -> Vec<Frame> {
    let [user, collective] = [Channel::User, Channel::Collective].map(|channel| Envelope {
        comm: COMM,
        channel,
        tag: 0x1112_1314,
    });
    let exposed = Some(RemoteBuffer { address: 0x7f00_0000_1000, epoch: 3 });
    let controls = [
        Control::Rts(user, Rts { send: 1, len: 70_000, exposed }),
        Control::Rts(collective, Rts { send: 2, len: 9_000, exposed: None }),
        Control::Cts { send: 4, transfer: 5, offset: 65_536 },
        Control::Fin { send: 6 },
        Control::Credit(300_000),
        Control::Revoke(COMM, RevokeScope::Alone),
        Control::Revoke(COMM, RevokeScope::WithDerived),
        Control::Closed(COMM),
        Control::Retract(COMM, Group::from_runs([7..9, 0..3]), Some(2)),
    ];
    let controls = controls
        .into_iter()
        .chain(votes().into_iter().map(|message| Control::Vote(COMM, message)))
        .chain(proposals().into_iter().map(|message| Control::Proposal(COMM, message)));
    let data = [Frame::Eager(user), Frame::Eager(collective), Frame::Chunk(0x4142_4344_4546_4748)];
    data.into_iter().chain(controls.map(Frame::Control)).collect()
}

fn encode(frame: &Frame) -> Vec<u8> {
    match frame {
        Frame::Eager(envelope) => wire::eager_header(*envelope).to_vec(),
        Frame::Chunk(transfer) => wire::chunk_header(*transfer).to_vec(),
        Frame::Control(control) => {
            let mut bytes = Vec::new();
            wire::encode_control(control, &mut bytes);
            bytes
        }
    }
}

#[test]
fn the_frames_are_those_of_this_protocol() {
    let samples = samples();
    assert_eq!(
        BTreeSet::from_iter(samples.iter().map(kind)),
        BTreeSet::from_iter(KINDS.iter().copied()),
        "each kind of frame needs a sample",
    );
    let mut lines = Vec::new();
    for frame in &samples {
        let bytes = encode(frame);
        assert_eq!(&Frame::decode(&bytes).unwrap(), frame);
        let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        lines.push(format!("{} # {}", hex.concat(), kind(frame)));
    }
    assert_pinned("frame", &lines);
}
