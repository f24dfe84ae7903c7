//! What the launcher is told when a parent dies during a spawn.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::future::BoxFuture;
use ulfm_core::backend::{Backend, CommInfo, SpawnRequest};
use ulfm_core::engine::{Engine, MembershipEvent, SharedEngine};
use ulfm_core::environment::{ChildSpec, Notice};
use ulfm_core::id::CommId;
use ulfm_core::{ErrorKind, Result};

use crate::{Engines, Job, Link, RANKS, engines};

type Call<'a> = BoxFuture<'a, Result<CommInfo>>;

fn poll(call: &mut Call<'_>) -> Poll<Result<(), ErrorKind>> {
    let poll = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    poll.map(|result| result.map(drop).map_err(|error| error.kind()))
}

/// Takes a spawn to where parent 0, its root, waits for the launcher.
fn order_spawn<'a>(job: &Job, parents: &'a Engines) -> (CommId, [Call<'a>; RANKS]) {
    let mut calls = std::array::from_fn(|rank| {
        let request = SpawnRequest { children: Ok(vec![ChildSpec::default()]), join_info: None };
        parents[rank].spawn(CommId::WORLD, 0, (rank == 0).then_some(request))
    });
    assert!(calls.iter_mut().rev().all(|call| poll(call).is_pending()));
    match &job.notices.lock().unwrap()[..] {
        [Notice::Spawn(order)] => (order.id, calls),
        notices => panic!("{notices:?}"),
    }
}

/// Lets the two survivors raise, and then exchange all that they have to say.
fn raise_and_settle(survivors: &[Arc<SharedEngine<Link>>], calls: &mut [Call<'_>]) {
    for call in calls {
        assert_eq!(poll(call), Poll::Ready(Err(ErrorKind::ProcFailed)));
    }
    survivors.iter().cycle().take(6).for_each(|parent| parent.with(Engine::progress));
}

/// A repair tries again at once, and needs the slots of these children.
#[test]
fn a_doomed_spawn_is_called_off_without_waiting_for_the_launcher() {
    let job = Arc::default();
    let parents = engines(&job);
    let (spawn, mut calls) = order_spawn(&job, &parents);
    job.announce_death(2);
    raise_and_settle(&parents[..2], &mut calls[..2]);
    assert!(job.has_heard(Notice::Discard(spawn)));
}

/// The children would wait for ever on parents that have no communicator with them.
#[test]
fn children_are_ended_if_only_a_dead_parent_adopted_them() {
    let job = Arc::default();
    let parents = engines(&job);
    let (spawn, mut calls) = order_spawn(&job, &parents);
    job.post(0, MembershipEvent::Spawned(spawn, Ok(3..4)));
    assert_eq!(poll(&mut calls[0]), Poll::Ready(Ok(())));
    assert!(job.has_heard(Notice::Adopt(spawn)));
    job.announce_death(0);
    raise_and_settle(&parents[1..], &mut calls[1..]);
    assert!(job.has_heard(Notice::Discard(spawn)));
}
