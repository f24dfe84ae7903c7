//! MPI's progress rule: whatever call a process waits in, its other operations go on.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use crate::communicator::Communicator;
use crate::error::Result;
use crate::request::Request;
use crate::session::runtime;
use crate::single_threaded::single_threaded;
use crate::table::Object;

/// How many sends and receives that nobody is waiting for get a poll each time. The engine moves
/// their messages even without one, at the price of a second copy. So this can be few, and a
/// wait costs the same with ten receives posted as with ten thousand.
const TRANSFERS_PER_TURN: usize = 32;

/// After this many tests in a row that found nothing, the core is offered to other ranks.
const MISSES_PER_YIELD: u32 = 32;

/// Running requests, and some that have ended since they were last looked at.
struct Queue {
    requests: RefCell<VecDeque<Rc<Request>>>,
    /// The length at which those are weeded out, which keeps it within twice the running ones.
    weed_at: Cell<usize>,
}

single_threaded! {
    static TRANSFERS: Queue = Queue::new();
    /// These move only when they are polled.
    static TASKS: Queue = Queue::new();
    static MISSES: Cell<u32> = Cell::new(0);
}

impl Queue {
    const fn new() -> Self {
        Self { requests: RefCell::new(VecDeque::new()), weed_at: Cell::new(0) }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.requests.borrow().is_empty()
    }

    fn watch(&self, request: &Rc<Request>) {
        let mut requests = self.requests.borrow_mut();
        if requests.len() >= self.weed_at.get() {
            requests.retain(|request| stays(request));
            self.weed_at.set(TRANSFERS_PER_TURN.max(2 * requests.len()));
        }
        if !request.is_queued.get() && stays(request) {
            requests.push_back(request.clone());
        }
    }

    /// Advances up to `most` requests, each in its turn.
    #[inline]
    fn advance(&self, most: usize, cx: &mut Context<'_>) {
        let turns = self.requests.borrow().len().min(most);
        if turns > 0 {
            self.take_turns(turns, cx);
        }
    }

    #[inline(never)]
    fn take_turns(&self, turns: usize, cx: &mut Context<'_>) {
        for _ in 0..turns {
            // The queue is not borrowed meanwhile, since the program's operator may run.
            let Some(request) = self.requests.borrow_mut().pop_front() else { return };
            request.advance(cx);
            if stays(&request) {
                self.requests.borrow_mut().push_back(request);
            }
        }
    }
}

/// Whether `request` belongs in its queue, which the caller then sees to.
fn stays(request: &Request) -> bool {
    request.is_queued.set(request.is_running());
    request.is_queued.get()
}

pub fn watch_transfer(request: &Rc<Request>) {
    TRANSFERS.watch(request);
}

pub fn watch_task(request: &Rc<Request>) {
    TASKS.watch(request);
}

#[inline]
fn advance_others(is_waiting: bool, cx: &mut Context<'_>) {
    TASKS.advance(usize::MAX, cx);
    if is_waiting {
        TRANSFERS.advance(TRANSFERS_PER_TURN, cx);
    }
}

/// Waits until `poll` is ready.
#[inline]
pub fn wait<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    let is_alone = TASKS.is_empty() && TRANSFERS.is_empty();
    let call = poll_fn(|cx| {
        let polled = poll(cx);
        advance_others(polled.is_pending(), cx);
        polled
    });
    runtime().block_on_call(call, is_alone)
}

#[inline]
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    wait(|cx| future.as_mut().poll(cx))
}

/// Runs `poll` as the executor would, once.
pub fn poll_once<T>(mut poll: impl FnMut(&mut Context<'_>) -> T) -> T {
    runtime().block_on(poll_fn(|cx| Poll::Ready(poll(cx))))
}

/// Like [`wait`], but gives `None` instead of waiting.
pub fn test<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Option<T> {
    let polled = poll_once(|cx| {
        let polled = poll(cx);
        advance_others(polled.is_pending(), cx);
        polled
    });
    if let Poll::Ready(output) = polled {
        MISSES.set(0);
        return Some(output);
    }
    MISSES.set((MISSES.get() + 1) % MISSES_PER_YIELD);
    if MISSES.get() == 0 {
        std::thread::yield_now();
    }
    None
}

/// Waits for the sends on `comm`, including those whose requests the program has freed.
pub fn finish_sends(comm: &Communicator) -> Result<()> {
    let requests = TRANSFERS.requests.borrow().clone();
    for request in requests.iter().filter(|request| Rc::ptr_eq(&request.route, &comm.route)) {
        wait(|cx| {
            request.advance(cx);
            if request.is_sending() { Poll::Pending } else { Poll::Ready(()) }
        });
    }
    Ok(())
}

/// Gives each request a last chance, and then gives it up. A send goes on from a copy.
pub fn abandon_all() {
    poll_once(|cx| TRANSFERS.advance(usize::MAX, cx));
    for queue in [&TRANSFERS, &TASKS] {
        queue.requests.take().iter().for_each(|request| request.abandon());
    }
    Request::table().clear();
}
