//! Rules 1 to 6: error classes, locality and handlers.

use std::sync::{Arc, Mutex};

use futures::future::join5;
use testkit::prelude::*;
use ulfm::ErrorKind::{self, InvalidArgument, ProcFailed, ProcFailedPending, Revoked};
use ulfm::{ANY_SOURCE, ANY_TAG, Comm, Error, Result};

pub fn cases() -> Vec<Case> {
    vec![
        case!(rule_01_a_death_ends_every_kind_of_wait, 4).loses([1]),
        case!(rule_02_there_are_three_classes, 2).loses([1]),
        case!(rule_03_an_outcome_is_local, 3).loses([2]),
        case!(rule_04_survivors_still_exchange_messages, 3).loses([1]),
        case!(rule_05_a_communicator_without_the_dead_reports_nothing, 4).loses([3]),
        case!(rule_06_the_handler_runs_first_and_may_list_acknowledge_and_revoke, 2).loses([1]),
        case!(rule_06_new_communicators_inherit_the_handler, 2).spawns(1),
    ]
}

async fn rule_01_a_death_ends_every_kind_of_wait(world: Comm) -> Result<()> {
    if world.rank() == 1 {
        kill_rank(&world, 1).await;
    }
    let large = pattern(0, LARGE);
    let waits = join5(
        recv_unsent(&world, 1),
        recv_unsent(&world, ANY_SOURCE),
        world.send(1, 0, &large),
        world.probe(1, ANY_TAG),
        world.barrier(),
    );
    let ((named, wildcard, send, probe, barrier), ()) = futures::join!(waits, kill_rank(&world, 1));
    for result in [named.map(drop), wildcard.map(drop), send, probe.map(drop), barrier] {
        raises_failure_of(1, result);
    }
    Ok(())
}

async fn rule_02_there_are_three_classes(world: Comm) -> Result<()> {
    kill_rank(&world, 1).await;
    assert!(raises(ProcFailed, recv_unsent(&world, 1).await).is_failure());
    let pending = world.recv::<u8>(ANY_SOURCE, 0, &mut []).wait().await;
    assert!(raises(ProcFailedPending, pending).is_failure());
    assert!(!raises(InvalidArgument, recv_unsent(&world, 2).await).is_failure());
    assert!(!Error::other("the application's own").is_failure());
    world.revoke();
    assert!(raises(Revoked, recv_unsent(&world, 0).await).is_failure());
    Ok(())
}

async fn rule_03_an_outcome_is_local(world: Comm) -> Result<()> {
    // Ranks 0 and 1 make the same call, and the victim serves only one of them.
    if world.rank() == 2 {
        signal(&world, 0).await?;
        await_signal(&world, 0).await?;
        die().await
    }
    let outcome = await_signal(&world, 2).await;
    if world.rank() == 1 {
        raises_failure_of(2, outcome);
        return Ok(());
    }
    outcome?;
    signal(&world, 2).await
}

async fn rule_04_survivors_still_exchange_messages(world: Comm) -> Result<()> {
    kill_and_detect(&world, 1).await;
    let peer = 2 - world.rank();
    for len in [1, LARGE] {
        let data = pattern(world.rank(), len);
        let sent = world.send(peer, 0, &data);
        expect_pattern(&world, peer, 0, peer, len).await;
        sent.await?;
    }
    Ok(())
}

async fn rule_05_a_communicator_without_the_dead_reports_nothing(world: Comm) -> Result<()> {
    let rest = world.split((world.rank() < 3).then_some(0), 0).await?;
    kill_and_detect(&world, 3).await;
    let rest = rest.unwrap();
    assert!(rest.get_failed().is_empty());
    assert_eq!(rest.try_probe(ANY_SOURCE, ANY_TAG)?, None);
    assert_eq!(rest.agree(5).await?, 5);
    assert_whole(&rest.dup().await?, 3).await
}

async fn rule_06_the_handler_runs_first_and_may_list_acknowledge_and_revoke(
    world: Comm,
) -> Result<()> {
    kill_rank(&world, 1).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    world.set_error_handler(move |comm, error| {
        log.lock().unwrap().push((error.clone(), failed_ranks(comm), comm.ack_failed(usize::MAX)));
        comm.revoke();
    });
    let error = raises(ProcFailed, recv_unsent(&world, 1).await);
    assert_eq!(*seen.lock().unwrap(), [(error, vec![1], 1)]);
    assert!(world.is_revoked());
    Ok(())
}

/// Sets a handler, and gives a function that takes the classes that it has seen.
pub fn record_errors(comm: &Comm) -> impl Fn() -> Vec<ErrorKind> + use<> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    comm.set_error_handler(move |_, error| log.lock().unwrap().push(error.kind()));
    move || std::mem::take(&mut *seen.lock().unwrap())
}

async fn rule_06_new_communicators_inherit_the_handler(world: Comm) -> Result<()> {
    if let Some(parents) = world.parent() {
        return parents.merge(true).await.map(drop);
    }
    let earlier = world.dup().await?;
    let seen = record_errors(&world);
    let intercomm = spawn(&world, 1).await?;
    let mut later = vec![intercomm.merge(false).await?, intercomm];
    for creation in [Creation::Dup, Creation::Split, Creation::Create, Creation::Shrink] {
        later.push(creation.call(&world).await?);
    }
    raises(InvalidArgument, signal(&earlier, 9).await);
    assert_eq!(seen(), []);
    for comm in later {
        raises(InvalidArgument, signal(&comm, 9).await);
        assert_eq!(seen(), [InvalidArgument]);
    }
    Ok(())
}
