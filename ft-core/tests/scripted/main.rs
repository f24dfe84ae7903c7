//! Engines on links that a test drives by hand, so that each test fixes one order of events.

mod direct_receive;
mod failed_spawns;
mod revoke;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use ulfm_core::engine::{
    Driver, ExposedPart, Links, Look, Membership, MembershipEvent, RemoteBuffer, RemoteRead,
    SharedEngine, SpinFor, WakePriority,
};
use ulfm_core::environment::{
    BootstrapInfo, Clock, FaultPoints, Host, JobControl, Notice, Topology,
};
use ulfm_core::id::{HostId, ProcId};
use ulfm_core::point::Point;
use ulfm_core::{RangeSet, Result};

const RANKS: usize = 3;

#[derive(Default)]
struct Inbox {
    frames: VecDeque<(ProcId, Vec<u8>)>,
    events: VecDeque<MembershipEvent>,
}

/// The ranks' inboxes, and a launcher that only listens.
#[derive(Default)]
struct Job {
    inboxes: Mutex<[Inbox; RANKS]>,
    notices: Mutex<Vec<Notice>>,
    /// How many more bytes may go straight to a receive's buffer.
    direct_budget: Mutex<usize>,
}

impl Job {
    fn post(&self, to: usize, event: MembershipEvent) {
        self.inboxes.lock().unwrap()[to].events.push_back(event);
    }

    /// The news overtakes whatever the dead rank has sent.
    fn announce_death(&self, dead: u64) {
        (0..RANKS).for_each(|rank| self.post(rank, MembershipEvent::Died(ProcId(dead))));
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

impl Link {
    fn inbox<R>(&self, act: impl FnOnce(&mut Inbox) -> R) -> R {
        act(&mut self.0.inboxes.lock().unwrap()[self.1.0 as usize])
    }
}

impl Links for Link {
    fn send(&mut self, to: ProcId, _: WakePriority, header: &[u8], payload: &[u8]) {
        // A child never runs.
        if let Some(inbox) = self.0.inboxes.lock().unwrap().get_mut(to.0 as usize) {
            inbox.frames.push_back((self.1, [header, payload].concat()));
        }
    }
    /// An event overtakes every frame.
    fn receive(&mut self, frame: &mut Vec<u8>) -> Option<ProcId> {
        if self.has_event() {
            return None;
        }
        let from;
        (from, *frame) = self.inbox(|inbox| inbox.frames.pop_front())?;
        Some(from)
    }
    fn has_buffered(&self) -> bool {
        false
    }
    fn recv_direct(&mut self, from: ProcId, header: &[u8], into: &mut [u8]) -> Look<(usize, bool)> {
        let mut budget = self.0.direct_budget.lock().unwrap();
        self.inbox(|inbox| match inbox.frames.front_mut() {
            Some((sender, frame))
                if *sender == from && frame.starts_with(header) && *budget > 0 =>
            {
                let len = budget.min(frame.len() - header.len());
                let payload = frame.drain(header.len()..header.len() + len);
                into[..len].copy_from_slice(payload.as_slice());
                drop(payload);
                *budget -= len;
                let ends_frame = frame.len() == header.len();
                if ends_frame {
                    inbox.frames.pop_front();
                }
                Look::Found((len, ends_frame))
            }
            _ => Look::GiveUp,
        })
    }
}

impl Membership for Link {
    fn has_event(&mut self) -> bool {
        self.inbox(|inbox| !inbox.events.is_empty())
    }
    fn next_event(&mut self) -> Option<MembershipEvent> {
        self.inbox(|inbox| inbox.events.pop_front())
    }
}

impl RemoteRead for Link {
    fn expose(&mut self, _: &[u8]) -> Option<RemoteBuffer> {
        None
    }
    fn invalidate_exposed(&mut self) {}
    fn shares_node(&mut self, _: ProcId) -> bool {
        false
    }
    fn cma_read(&mut self, _: ProcId, _: RemoteBuffer, _: &mut [u8]) -> bool {
        unreachable!("nothing is exposed")
    }
    fn send_exposed(&mut self, _: ProcId, _: &[u8], _: ExposedPart) -> bool {
        unreachable!("nothing is exposed")
    }
}

impl Driver for Link {
    fn set_interest(&mut self, _: WakePriority) {}
    fn is_driver(&self, _: &Waker) -> bool {
        true
    }
    fn wake_driver(&mut self) {}
    fn take_spin_budget(&mut self) -> bool {
        true
    }
    fn spin<R>(&mut self, _: SpinFor, mut look: impl FnMut(&mut Self) -> Look<R>) -> Option<R> {
        if let Look::Found(found) = look(self) { Some(found) } else { None }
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
