//! Engines on links that a test drives by hand, so that each test fixes one order of events.

mod direct_receive;
mod failed_spawns;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use ulfm_core::engine::{Event, SharedEngine, Transport, WakePriority};
use ulfm_core::environment::{
    BootstrapInfo, Clock, FaultPoints, Host, JobControl, Notice, Topology,
};
use ulfm_core::id::{HostId, ProcId};
use ulfm_core::point::Point;
use ulfm_core::{RangeSet, Result};

const RANKS: usize = 3;

type Inbox = VecDeque<(Event, Vec<u8>)>;

/// The ranks' inboxes, and a launcher that only listens.
#[derive(Default)]
struct Job {
    inboxes: Mutex<[Inbox; RANKS]>,
    notices: Mutex<Vec<Notice>>,
    /// How many more bytes may go straight to a receive's buffer.
    direct_budget: Mutex<usize>,
}

impl Job {
    fn post(&self, to: usize, event: Event, frame: Vec<u8>) {
        // A child never runs.
        if let Some(inbox) = self.inboxes.lock().unwrap().get_mut(to) {
            inbox.push_back((event, frame));
        }
    }

    /// The news overtakes whatever the dead rank has sent.
    fn announce_death(&self, dead: u64) {
        for inbox in self.inboxes.lock().unwrap().iter_mut() {
            inbox.push_front((Event::Died(ProcId(dead)), Vec::new()));
        }
    }

    fn has_heard(&self, notice: Notice) -> bool {
        self.notices.lock().unwrap().contains(&notice)
    }
}

impl Clock for Job {
    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

impl Topology for Job {
    fn hosts(&self) -> Arc<[Host]> {
        Arc::default()
    }

    fn host_of(&self, _: ProcId) -> HostId {
        0
    }
}

impl FaultPoints for Job {
    fn watches_points(&self) -> bool {
        false
    }

    fn reached(&self, _: Point) {}
}

impl JobControl for Job {
    fn notify(&self, notice: Notice) {
        self.notices.lock().unwrap().push(notice);
    }

    fn print_once(&self, text: &str) -> Result<()> {
        panic!("printed {text}")
    }

    fn abort(&self, _: i32, reason: Option<String>) -> ! {
        panic!("aborted: {reason:?}")
    }
}

struct Link(Arc<Job>, ProcId);

impl Transport for Link {
    fn send(&mut self, to: ProcId, _: WakePriority, header: &[u8], payload: &[u8]) {
        self.0.post(to.0 as usize, Event::Frame(self.1), [header, payload].concat());
    }
    fn receive(&mut self, frame: &mut Vec<u8>) -> Option<Event> {
        let event;
        (event, *frame) = self.0.inboxes.lock().unwrap()[self.1.0 as usize].pop_front()?;
        Some(event)
    }
    fn set_interest(&mut self, _: WakePriority) {}
    fn is_driver(&self, _: &Waker) -> bool {
        true
    }
    fn wake_driver(&mut self) {}
    fn take_spin_budget(&mut self) -> bool {
        true
    }
    fn await_payload(&mut self, from: ProcId, header: &[u8], into: &mut [u8]) -> usize {
        let inbox = &mut self.0.inboxes.lock().unwrap()[self.1.0 as usize];
        let is_wanted = |(event, frame): &&mut (Event, Vec<u8>)| {
            *event == Event::Frame(from) && frame.starts_with(header)
        };
        let Some((_, frame)) = inbox.front_mut().filter(is_wanted) else { return 0 };
        let mut direct_budget = self.0.direct_budget.lock().unwrap();
        let len = direct_budget.min(frame.len() - header.len());
        into[..len].copy_from_slice(frame.drain(header.len()..header.len() + len).as_slice());
        *direct_budget -= len;
        if frame.len() == header.len() {
            inbox.pop_front();
        }
        len
    }
}

type Engines = [Arc<SharedEngine<Link>>; RANKS];

fn engines(job: &Arc<Job>) -> Engines {
    std::array::from_fn(|rank| {
        let me = ProcId(rank as u64);
        let bootstrap =
            BootstrapInfo { me, world: 0..RANKS as u64, origin: None, dead: RangeSet::new() };
        SharedEngine::new(Link(job.clone(), me), job.clone(), bootstrap).0
    })
}
