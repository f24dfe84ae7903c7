//! What the launcher is told when a parent dies during a spawn. Each test fixes one order of events.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::future::BoxFuture;
use ulfm_core::backend::{Backend, Shape, SpawnRequest};
use ulfm_core::engine::{Engine, Event, Patience, SharedEngine, Transport};
use ulfm_core::environment::{Birth, ChildSpec, Environment, Host, Notice};
use ulfm_core::id::{CommId, HostId, ProcId};
use ulfm_core::point::Point;
use ulfm_core::{ErrorKind, RangeSet, Result};

const PARENTS: usize = 3;

type Inbox = VecDeque<(Event, Vec<u8>)>;

/// The parents' inboxes, and a launcher that only listens.
#[derive(Default)]
struct Job {
    inboxes: Mutex<[Inbox; PARENTS]>,
    notices: Mutex<Vec<Notice>>,
}

impl Job {
    fn post(&self, to: usize, event: Event, frame: Vec<u8>) {
        // The child never runs.
        if let Some(inbox) = self.inboxes.lock().unwrap().get_mut(to) {
            inbox.push_back((event, frame));
        }
    }

    /// The news overtakes whatever the dead parent has sent.
    fn announce_death(&self, dead: u64) {
        for inbox in self.inboxes.lock().unwrap().iter_mut() {
            inbox.push_front((Event::Died(ProcId(dead)), Vec::new()));
        }
    }

    fn has_heard(&self, notice: Notice) -> bool {
        self.notices.lock().unwrap().contains(&notice)
    }
}

impl Environment for Job {
    fn now(&self) -> Duration {
        Duration::ZERO
    }
    fn watches_points(&self) -> bool {
        false
    }
    fn reached(&self, _: Point) {}
    fn hosts(&self) -> Arc<[Host]> {
        Arc::default()
    }
    fn host_of(&self, _: ProcId) -> HostId {
        0
    }
    fn notify(&self, notice: Notice) {
        self.notices.lock().unwrap().push(notice);
    }
    fn print_once(&self, _: u64, text: &str) -> Result<()> {
        panic!("printed {text}")
    }
    fn abort(&self, _: i32, reason: Option<String>) -> ! {
        panic!("aborted: {reason:?}")
    }
}

struct Link(Arc<Job>, ProcId);

impl Transport for Link {
    fn send(&mut self, to: ProcId, _: Patience, header: &[u8], payload: &[u8]) {
        self.0.post(to.0 as usize, Event::Frame(self.1), [header, payload].concat());
    }
    fn receive(&mut self, frame: &mut Vec<u8>) -> Option<Event> {
        let event;
        (event, *frame) = self.0.inboxes.lock().unwrap()[self.1.0 as usize].pop_front()?;
        Some(event)
    }
    fn set_interest(&mut self, _: Patience) {}
    fn is_driver(&self, _: &Waker) -> bool {
        true
    }
    fn wake_driver(&mut self) {}
}

type Parents = [Arc<SharedEngine<Link>>; PARENTS];
type Call<'a> = BoxFuture<'a, Result<Shape>>;

fn parents(job: &Arc<Job>) -> Parents {
    std::array::from_fn(|rank| {
        let me = ProcId(rank as u64);
        let birth = Birth { me, world: 0..PARENTS as u64, origin: None, dead: RangeSet::new() };
        SharedEngine::new(Link(job.clone(), me), job.clone(), birth).0
    })
}

fn poll(call: &mut Call<'_>) -> Poll<Result<(), ErrorKind>> {
    let poll = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    poll.map(|result| result.map(drop).map_err(|error| error.kind()))
}

/// Takes a spawn to where parent 0, its root, waits for the launcher.
fn order_spawn<'a>(job: &Job, parents: &'a Parents) -> (CommId, [Call<'a>; PARENTS]) {
    let mut calls = std::array::from_fn(|rank| {
        let request = SpawnRequest { children: Ok(vec![ChildSpec::default()]), ticket: None };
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
    let parents = parents(&job);
    let (spawn, mut calls) = order_spawn(&job, &parents);
    job.announce_death(2);
    raise_and_settle(&parents[..2], &mut calls[..2]);
    assert!(job.has_heard(Notice::Discard(spawn)));
}

/// The children would wait for ever on parents that have no communicator with them.
#[test]
fn children_are_ended_if_only_a_dead_parent_adopted_them() {
    let job = Arc::default();
    let parents = parents(&job);
    let (spawn, mut calls) = order_spawn(&job, &parents);
    job.post(0, Event::Spawned(spawn, Ok(3..4)), Vec::new());
    assert_eq!(poll(&mut calls[0]), Poll::Ready(Ok(())));
    assert!(job.has_heard(Notice::Adopt(spawn)));
    job.announce_death(0);
    raise_and_settle(&parents[1..], &mut calls[1..]);
    assert!(job.has_heard(Notice::Discard(spawn)));
}
