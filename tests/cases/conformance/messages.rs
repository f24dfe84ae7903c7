//! Point-to-point messages when nobody dies, with rule 7.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use testkit::prelude::*;
use ulfm::ErrorKind::{Codec, InvalidArgument, Truncated};
use ulfm::{ANY_SOURCE, ANY_TAG, Comm, Result};

/// The length of the largest eager message.
const EAGER: usize = 8 << 10;

pub fn cases() -> Vec<Case> {
    vec![
        case!(rule_07_messages_match_in_the_order_sent, 3),
        case!(rule_07_receives_match_in_the_order_posted, 2),
        case!(messages_of_every_size_arrive_whole, 1).variant("to_self"),
        case!(messages_of_every_size_arrive_whole, 3).variant("in_a_ring"),
        case!(tags_and_communicators_keep_messages_apart, 2),
        case!(a_probe_describes_a_message_and_leaves_it, 2),
        case!(a_flood_past_the_credit_window_arrives_in_order, 2, 0),
        case!(a_flood_past_the_credit_window_arrives_in_order, 2, EAGER),
        case!(a_posted_receive_lets_a_large_send_finish_before_it_is_awaited, 3),
        case!(a_message_that_does_not_fit_is_truncated_and_consumed, 2),
        case!(a_rank_out_of_range_is_refused_and_harms_nothing, 2),
        case!(serde_values_arrive_and_a_wrong_type_is_an_error, 3),
    ]
}

async fn rule_07_messages_match_in_the_order_sent(world: Comm) -> Result<()> {
    // Eager messages must not overtake the rendezvous messages that wait at the sender.
    let lens = [LARGE, 1, 0, EAGER + 1, 100, LARGE, EAGER];
    let sent_by = |rank| lens.map(|len| pattern(rank, len));
    if world.rank() != 0 {
        let messages = sent_by(world.rank());
        let sends = messages.iter().zip(0..).map(|(data, tag)| world.send(0, tag, data));
        return try_join_all(sends).await.map(drop);
    }
    let mut received = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..2 * lens.len() {
        let (bytes, status) = world.recv_vec::<u8>(ANY_SOURCE, ANY_TAG).await?;
        assert_eq!(status.tag() as usize, received[status.source()].len());
        received[status.source()].push(bytes);
    }
    assert!(received[1] == sent_by(1) && received[2] == sent_by(2));
    Ok(())
}

async fn rule_07_receives_match_in_the_order_posted(world: Comm) -> Result<()> {
    let peer = 1 - world.rank();
    let first = world.recv_vec::<u8>(ANY_SOURCE, 0);
    let second = world.recv_vec::<u8>(peer, 0);
    let third = world.recv_vec::<u8>(peer, ANY_TAG);
    sync(&world).await;
    for number in 1..=3_u8 {
        world.send(peer, 0, &[number]).await?;
    }
    assert_eq!([third.await?.0, second.await?.0, first.await?.0], [[3], [2], [1]]);
    Ok(())
}

/// The ranks that this one sends to and receives from in a ring.
fn ring(comm: &Comm) -> (usize, usize) {
    ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size())
}

async fn messages_of_every_size_arrive_whole(world: Comm) -> Result<()> {
    let (next, previous) = ring(&world);
    let around = [1, 64, 4096, EAGER, 64 << 10, 256 << 10].map(|len| [len - 1, len, len + 1]);
    for len in around.into_iter().flatten().chain([(5 << 20) + 3]) {
        let (data, mut buffer) = (pattern(world.rank(), len), vec![0xee_u8; len + 2]);
        let sent = world.send(next, 7, &data);
        let status = world.recv(previous, 7, &mut buffer).await?;
        sent.await?;
        assert_eq!((status.source(), status.tag(), status.count::<u8>()), (previous, 7, len));
        assert_same(&buffer, &[pattern(previous, len), vec![0xee; 2]].concat());
    }
    Ok(())
}

async fn tags_and_communicators_keep_messages_apart(world: Comm) -> Result<()> {
    let (other, peer) = (world.dup().await?, 1 - world.rank());
    let routes = [(&other, 1, 10_u8), (&world, 1, 20), (&world, u32::MAX, 30)];
    for (comm, tag, value) in routes {
        comm.send(peer, tag, &[value]).await?;
    }
    assert_whole(&world, 2).await?;
    for (comm, tag, value) in routes.into_iter().rev() {
        assert_eq!(comm.recv_vec::<u8>(peer, tag).await?.0, [value]);
    }
    Ok(())
}

async fn a_probe_describes_a_message_and_leaves_it(world: Comm) -> Result<()> {
    let peer = 1 - world.rank();
    for len in [24, 8 * LARGE] {
        assert_eq!(world.try_probe(ANY_SOURCE, ANY_TAG)?, None);
        sync(&world).await;
        let data = pattern(0, len);
        let sent = world.send(peer, 5, &data);
        let status = world.probe(ANY_SOURCE, ANY_TAG).await?;
        assert_eq!((status.source(), status.tag(), status.count::<u64>()), (peer, 5, len / 8));
        assert_eq!(world.try_probe(peer, 5)?, Some(status));
        assert_eq!(world.try_probe(peer, 6)?, None);
        expect_pattern(&world, peer, 5, 0, len).await;
        sent.await?;
    }
    Ok(())
}

async fn a_flood_past_the_credit_window_arrives_in_order(world: Comm, len: usize) -> Result<()> {
    // An empty message is charged about 128 bytes.
    let count = (3 << 19) / (len + 128);
    let (peer, data) = (1 - world.rank(), pattern(0, len));
    let sends: Vec<_> = (0..count).map(|tag| world.send(peer, tag as u32, &data)).collect();
    // Neither agreements nor collectives may be stuck behind the flood.
    sync(&world).await;
    assert_whole(&world, 2).await?;
    for tag in 0..count {
        let (bytes, status) = world.recv_vec::<u8>(peer, ANY_TAG).await?;
        assert!(status.tag() as usize == tag && bytes == data, "message {tag} is wrong");
    }
    for send in sends {
        send.await?;
    }
    Ok(())
}

async fn a_posted_receive_lets_a_large_send_finish_before_it_is_awaited(world: Comm) -> Result<()> {
    let (next, previous) = ring(&world);
    let (data, mut buffer) = (pattern(world.rank(), LARGE), vec![0_u8; LARGE]);
    for with_barrier in [false, true, false] {
        buffer.fill(0);
        let receive = world.recv(previous, 0, &mut buffer);
        world.send(next, 0, &data).await?;
        if with_barrier {
            world.barrier().await?;
        }
        receive.await?;
        assert_same(&buffer, &pattern(previous, LARGE));
    }
    Ok(())
}

async fn a_message_that_does_not_fit_is_truncated_and_consumed(world: Comm) -> Result<()> {
    for len in [9, LARGE] {
        for seed in 0..3 {
            match (world.rank(), seed) {
                (0, _) => world.send(1, 0, &pattern(seed, len)).await?,
                (_, 0) => drop(raises(Truncated, world.recv(0, 0, &mut vec![0_u8; len - 1]).await)),
                (_, 1) => drop(raises(Truncated, world.recv_vec::<u32>(0, 0).await)),
                _ => expect_pattern(&world, 0, 0, seed, len).await,
            }
        }
    }
    Ok(())
}

async fn a_rank_out_of_range_is_refused_and_harms_nothing(world: Comm) -> Result<()> {
    for rank in [2, usize::MAX] {
        let error = raises(InvalidArgument, world.send(rank, 0, &[0_u8]).await);
        assert!(error.to_string().contains(&format!("no rank {rank}")), "{error}");
        raises(InvalidArgument, world.send_value(rank, 0, "text").await);
        raises(InvalidArgument, recv_unsent(&world, rank).await);
        raises(InvalidArgument, world.recv_value::<u8>(rank, 0).await);
        raises(InvalidArgument, world.probe(rank, 0).await);
        raises(InvalidArgument, world.try_probe(rank, 0));
        raises(InvalidArgument, world.host_of(rank));
    }
    assert_whole(&world, 2).await
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    name: String,
    parts: BTreeMap<usize, Option<Vec<u8>>>,
}

async fn serde_values_arrive_and_a_wrong_type_is_an_error(world: Comm) -> Result<()> {
    let (next, previous) = ring(&world);
    for len in [0, LARGE] {
        let record = |rank| Record {
            name: format!("größe {rank}"),
            parts: [(0, None), (9, Some(pattern(rank, len)))].into(),
        };
        let sent = world.send_value(next, 0, &record(world.rank()));
        let (value, status) = world.recv_value::<Record>(ANY_SOURCE, 0).await?;
        assert!(value == record(previous) && status.source() == previous);
        sent.await?;

        let mut value = record(world.rank());
        world.broadcast_value(1, &mut value).await?;
        assert!(value == record(1));
    }
    // As a length, this would be far more than there is memory.
    world.send_value(next, 1, &(u64::MAX / 2)).await?;
    raises(Codec, world.recv_value::<String>(previous, 1).await);
    Ok(())
}
