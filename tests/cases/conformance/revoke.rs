//! Rules 23 to 27: revoke.

use futures::FutureExt;
use futures::future::join;
use testkit::prelude::*;
use ulfm::ErrorKind::Revoked;
use ulfm::{ANY_SOURCE, ANY_TAG, Comm, Result};

use super::collective_failures::Collective;

pub fn cases() -> Vec<Case> {
    vec![
        case!(rule_23_a_revoke_reaches_everyone_despite_deaths, 12).loses([0, 1, 2, 5]),
        case!(rule_23_a_revoke_reaches_both_groups, 2).spawns(3),
        case!(rule_23_a_dying_ranks_revoke_reaches_all_or_none, 8, 0).loses([0]),
        case!(rule_23_a_dying_ranks_revoke_reaches_all_or_none, 8, 7).loses([7]),
        case!(rule_24_a_revoke_interrupts_pending_operations, 3),
        case!(rule_24_later_operations_raise_at_once, 2),
        case!(rule_25_revoked_wins_over_a_dead_peer, 2).loses([1]),
        case!(rule_26_is_revoked_tells_what_is_known_here, 3),
        case!(rule_27_a_revoke_touches_one_communicator_and_may_be_repeated, 4),
        case!(rule_27_revoking_a_new_communicator_does_not_fail_its_creation, 6),
    ]
}

async fn rule_23_a_revoke_reaches_everyone_despite_deaths(world: Comm) -> Result<()> {
    sync(&world).await;
    match world.rank() {
        0 | 1 | 2 | 5 => die().await,
        11 => world.revoke(),
        _ => {}
    }
    raises(Revoked, recv_unsent(&world, 11).await);
    assert_eq!(world.shrink().await?.size(), 8);
    Ok(())
}

async fn rule_23_a_revoke_reaches_both_groups(world: Comm) -> Result<()> {
    let intercomm = spawn_intercomm(&world, 3).await?;
    if is_child(&world) && world.rank() == 2 {
        intercomm.revoke();
    }
    raises(Revoked, recv_unsent(&intercomm, 0).await);
    Ok(())
}

async fn rule_23_a_dying_ranks_revoke_reaches_all_or_none(
    world: Comm,
    victim: usize,
) -> Result<()> {
    let comm = world.dup().await?;
    sync(&world).await;
    if world.rank() == victim {
        comm.revoke();
        die().await
    }
    raises_failure_of(victim, recv_unsent(&world, victim).await);
    let reached_none = flag_of(&world.agree(u32::from(!comm.is_revoked())).await) == 1;
    if !reached_none {
        raises(Revoked, recv_unsent(&comm, 3).await);
    }
    Ok(())
}

async fn rule_24_a_revoke_interrupts_pending_operations(world: Comm) -> Result<()> {
    let (next, large) = ((world.rank() + 1) % 3, pattern(0, LARGE));
    let mut wildcard = world.recv::<u8>(ANY_SOURCE, 1, &mut []);
    let revoke = async {
        sync(&world).await;
        if world.rank() == 1 {
            world.revoke();
        }
    };
    let (send, probe) = (world.send(next, 0, &large), world.probe(next, 1));
    let (send, named, wildcard, probe, ()) =
        futures::join!(send, recv_unsent(&world, next), wildcard.wait(), probe, revoke);
    for outcome in [send, named.map(drop), wildcard.map(drop), probe.map(drop)] {
        raises(Revoked, outcome);
    }
    Ok(())
}

async fn rule_24_later_operations_raise_at_once(world: Comm) -> Result<()> {
    fn at_once<T>(call: impl Future<Output = Result<T>>) {
        raises(Revoked, call.now_or_never().expect("it does not wait"));
    }
    world.revoke();
    for peer in 0..2 {
        at_once(signal(&world, peer));
        at_once(recv_unsent(&world, peer));
        at_once(world.probe(peer, ANY_TAG));
        raises(Revoked, world.try_probe(peer, ANY_TAG));
    }
    for call in Collective::ALL {
        at_once(call.call(&world, 1));
    }
    for creation in [Creation::Dup, Creation::Split, Creation::Create] {
        at_once(creation.call(&world));
    }
    at_once(spawn(&world, 1));
    assert_eq!(world.agree(6).await?, 6);
    assert_whole(&world.shrink().await?, 2).await
}

async fn rule_25_revoked_wins_over_a_dead_peer(world: Comm) -> Result<()> {
    let large = pattern(0, LARGE);
    let (send, receive) = (world.send(1, 0, &large), world.recv_vec::<u8>(1, 1));
    kill_and_detect(&world, 1).await;
    world.revoke();
    let (send, receive) = join(send, receive).await;
    raises(Revoked, send);
    raises(Revoked, receive);
    raises(Revoked, signal(&world, 1).await);
    raises(Revoked, world.barrier().await);
    Ok(())
}

async fn rule_26_is_revoked_tells_what_is_known_here(world: Comm) -> Result<()> {
    assert!(!world.is_revoked());
    sync(&world).await;
    if world.rank() == 2 {
        world.revoke();
    } else {
        raises(Revoked, recv_unsent(&world, 2).await);
    }
    assert!(world.is_revoked());
    Ok(())
}

async fn rule_27_a_revoke_touches_one_communicator_and_may_be_repeated(world: Comm) -> Result<()> {
    let (revoked, sibling) = (world.dup().await?, world.dup().await?);
    let derived = revoked.dup().await?;
    sync(&world).await;
    revoked.revoke();
    revoked.revoke();
    sync(&revoked).await;
    for comm in [&world, &sibling, &derived] {
        assert_whole(comm, 4).await?;
        assert!(!comm.is_revoked());
    }
    Ok(())
}

async fn rule_27_revoking_a_new_communicator_does_not_fail_its_creation(world: Comm) -> Result<()> {
    for creation in [Creation::Dup, Creation::Split, Creation::Create, Creation::Shrink] {
        for revoker in 0..world.size() {
            let new = creation.call(&world).await?;
            if world.rank() == revoker {
                new.revoke();
            }
            raises(Revoked, recv_unsent(&new, revoker).await);
        }
    }
    Ok(())
}
