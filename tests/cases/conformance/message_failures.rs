//! Rules 8 to 13: point-to-point messages when a peer dies.

use futures::future::join_all;
use testkit::prelude::*;
use ulfm::ErrorKind::{ProcFailed, ProcFailedPending, Revoked};
use ulfm::{ANY_SOURCE, ANY_TAG, Comm, Result};

pub fn cases() -> Vec<Case> {
    vec![
        case!(rule_08_a_named_receive_from_a_dead_peer_raises, 3).loses([2]),
        case!(rule_08_an_unfinished_send_to_a_dead_peer_raises, 3).loses([2]),
        case!(rule_09_part_of_a_message_never_arrives, 2).loses([1]),
        case!(rule_10_a_peer_that_has_failed_stays_failed, 2).loses([1]),
        case!(rule_11_starting_an_operation_raises_nothing, 2).loses([1]),
        case!(rule_12_a_blocking_wildcard_raises_while_a_failure_is_unacknowledged, 3).loses([2]),
        case!(rule_13_a_pending_wildcard_receive_stays_alive, 3).loses([2]),
        case!(rule_13_a_wildcard_receive_ends_if_its_matched_sender_dies, 2).loses([1]),
        case!(requests_awaited_together_each_get_their_own_class, 2).loses([1]),
    ]
}

async fn rule_08_a_named_receive_from_a_dead_peer_raises(world: Comm) -> Result<()> {
    let posted_before = world.recv_vec::<u8>(2, 0);
    kill_rank(&world, 2).await;
    raises_failure_of(2, posted_before.await);
    raises_failure_of(2, world.recv_value::<u8>(2, 0).await);
    Ok(())
}

async fn rule_08_an_unfinished_send_to_a_dead_peer_raises(world: Comm) -> Result<()> {
    let data = pattern(0, LARGE);
    let sent = world.send(2, 0, &data);
    kill_rank(&world, 2).await;
    raises_failure_of(2, sent.await);
    Ok(())
}

async fn rule_09_part_of_a_message_never_arrives(world: Comm) -> Result<()> {
    let lens = [1, 8 << 10, 4 << 20, 5, LARGE];
    if world.rank() == 1 {
        let messages = lens.map(|len| pattern(len, len));
        let _in_flight = messages.each_ref().map(|data| world.send(0, 0, data));
        await_signal(&world, 0).await?;
        die().await
    }
    let receives = lens.map(|_| world.recv_vec::<u8>(1, 0));
    signal(&world, 1).await?;
    for (receive, len) in receives.into_iter().zip(lens) {
        if let Some((bytes, _)) = may_raise(ProcFailed, receive.await) {
            assert_same(&bytes, &pattern(len, len));
        }
    }
    raises_failure_of(1, recv_unsent(&world, 1).await);
    Ok(())
}

async fn rule_10_a_peer_that_has_failed_stays_failed(world: Comm) -> Result<()> {
    // Not even a message that had arrived can be had afterwards.
    world.send(1 - world.rank(), 0, &[1_u8]).await?;
    world.probe(1 - world.rank(), 0).await?;
    kill_and_detect(&world, 1).await;
    for _acknowledged in [false, true] {
        raises_failure_of(1, world.recv_vec::<u8>(1, 0).await);
        raises_failure_of(1, world.probe(1, 0).await);
        raises_failure_of(1, world.try_probe(1, ANY_TAG));
        raises_failure_of(1, signal(&world, 1).await);
        world.ack_failed(usize::MAX);
    }
    Ok(())
}

async fn rule_11_starting_an_operation_raises_nothing(world: Comm) -> Result<()> {
    kill_and_detect(&world, 1).await;
    let seen = super::general::record_errors(&world);
    for kind in [ProcFailed, Revoked] {
        let (send, receive) = (world.send(1, 0, &[0_u8]), world.recv_vec::<u8>(1, 0));
        let agreement = world.agree(0);
        assert_eq!(seen(), []);
        raises(kind, send.await);
        raises(kind, receive.await);
        raises(ProcFailed, agreement.await);
        assert_eq!(seen(), [kind, kind, ProcFailed]);
        world.revoke();
    }
    Ok(())
}

async fn rule_12_a_blocking_wildcard_raises_while_a_failure_is_unacknowledged(
    world: Comm,
) -> Result<()> {
    kill_rank(&world, 2).await;
    raises_failure_of(2, recv_unsent(&world, ANY_SOURCE).await);
    raises_failure_of(2, world.probe(ANY_SOURCE, 9).await);
    raises_failure_of(2, world.try_probe(ANY_SOURCE, 9));

    // With something to match there is no error.
    let peer = 1 - world.rank();
    world.send(peer, 0, &[4_u8]).await?;
    let status = world.probe(peer, 0).await?;
    assert_eq!(world.probe(ANY_SOURCE, 0).await?, status);
    assert_eq!(world.recv_vec::<u8>(ANY_SOURCE, 0).await?, (vec![4], status));
    Ok(())
}

async fn rule_13_a_pending_wildcard_receive_stays_alive(world: Comm) -> Result<()> {
    let (mut first, mut second) = ([0_u8], [0_u8]);
    let mut cancelled = world.recv(ANY_SOURCE, 0, &mut first);
    let mut kept = world.recv(ANY_SOURCE, 0, &mut second);
    kill_rank(&world, 2).await;
    for _ in 0..2 {
        raises(ProcFailedPending, cancelled.wait().await);
        assert_eq!(raises(ProcFailedPending, kept.wait().await).failed_rank(), Some(2));
    }
    drop(cancelled);
    sync(&world).await;
    world.ack_failed(usize::MAX);
    let peer = 1 - world.rank();
    world.send(peer, 0, &[7_u8]).await?;
    assert_eq!(kept.wait().await?.source(), peer);
    drop(kept);
    assert_eq!((first, second), ([0], [7]));
    Ok(())
}

async fn rule_13_a_wildcard_receive_ends_if_its_matched_sender_dies(world: Comm) -> Result<()> {
    let (watch, data) = (world.dup().await?, pattern(0, LARGE));
    let _pending_send = (world.rank() == 1).then(|| world.send(0, 0, &data));
    if world.rank() == 0 {
        world.probe(1, 0).await?;
    }
    kill_and_detect(&watch, 1).await;
    // A backend may have got the whole message out in time.
    let mut buffer = vec![0_u8; LARGE];
    let outcome = world.recv(ANY_SOURCE, 0, &mut buffer).wait().await;
    if may_raise(ProcFailed, outcome).is_some() {
        assert_same(&buffer, &data);
    }
    Ok(())
}

async fn requests_awaited_together_each_get_their_own_class(world: Comm) -> Result<()> {
    let revoked = world.dup().await?;
    kill_rank(&world, 1).await;
    revoked.revoke();
    world.send::<u8>(0, 0, &[]).await?;
    let mut requests = [
        world.recv::<u8>(0, 0, &mut []),
        world.recv(1, 1, &mut []),
        world.recv(ANY_SOURCE, 2, &mut []),
        revoked.recv(0, 3, &mut []),
    ];
    let outcomes = join_all(requests.iter_mut().map(|request| request.wait())).await;
    let classes = Vec::from_iter(outcomes.into_iter().map(|it| it.err().map(|it| it.kind())));
    assert_eq!(classes, [None, Some(ProcFailed), Some(ProcFailedPending), Some(Revoked)]);
    Ok(())
}
