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

/// How many other sends and receives one poll of a wait advances. The engine moves their messages
/// even if they are not polled, at the price of a second copy. So this can be small, and a
/// wait costs the same with ten receives posted as with ten thousand.
const TRANSFERS_PER_TURN: usize = 32;

/// After this many tests in a row that found nothing, the core is offered to other ranks.
const MISSES_PER_YIELD: u32 = 32;

/// The running requests, and some that have completed since they were last polled.
pub struct Queue {
    requests: RefCell<VecDeque<Rc<Request>>>,
    /// The length at which completed ones are removed: twice what the last removal left.
    prune_at: Cell<usize>,
}

single_threaded! {
    pub static TRANSFERS: Queue = Queue::new();
    /// Nonblocking collectives, agreements and shrinks, which advance only when they are polled.
    pub static TASKS: Queue = Queue::new();
    static MISSES: Cell<u32> = Cell::new(0);
}

impl Queue {
    const fn new() -> Self {
        Self { requests: RefCell::new(VecDeque::new()), prune_at: Cell::new(0) }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.requests.borrow().is_empty()
    }

    pub fn watch(&self, request: &Rc<Request>) {
        let mut requests = self.requests.borrow_mut();
        if requests.len() >= self.prune_at.get() {
            requests.iter().for_each(|request| request.is_queued.set(request.is_running()));
            requests.retain(|request| request.is_queued.get());
            self.prune_at.set(TRANSFERS_PER_TURN.max(2 * requests.len()));
        }
        if !request.is_queued.get() && request.is_running() {
            request.is_queued.set(true);
            requests.push_back(request.clone());
        }
    }

    /// Advances up to `most` requests, in round-robin order.
    #[inline]
    fn advance(&self, most: usize, cx: &mut Context<'_>) {
        let turns = self.requests.borrow().len().min(most);
        if turns > 0 {
            self.advance_next(turns, cx);
        }
    }

    #[inline(never)]
    fn advance_next(&self, turns: usize, cx: &mut Context<'_>) {
        for _ in 0..turns {
            // The queue is not borrowed meanwhile, since the program's operator may run.
            let Some(request) = self.requests.borrow_mut().pop_front() else { return };
            request.advance(cx);
            request.is_queued.set(request.is_running());
            if request.is_queued.get() {
                self.requests.borrow_mut().push_back(request);
            }
        }
    }
}

/// Runs `poll`, and then gives the other requests their turn.
#[inline(always)]
fn poll_with_others<T>(
    poll: &mut impl FnMut(&mut Context<'_>) -> Poll<T>,
    cx: &mut Context<'_>,
) -> Poll<T> {
    let polled = poll(cx);
    TASKS.advance(usize::MAX, cx);
    if polled.is_pending() {
        TRANSFERS.advance(TRANSFERS_PER_TURN, cx);
    }
    polled
}

/// Waits until `poll` is ready.
#[inline]
pub fn wait<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    let is_alone = TASKS.is_empty() && TRANSFERS.is_empty();
    runtime().block_on_call(poll_fn(|cx| poll_with_others(&mut poll, cx)), is_alone)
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
    if let Poll::Ready(output) = poll_once(|cx| poll_with_others(&mut poll, cx)) {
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
pub fn finish_sends(comm: &Communicator) -> Result {
    let requests = TRANSFERS.requests.borrow().clone();
    for request in
        requests.iter().filter(|request| Rc::ptr_eq(&request.errhandler, &comm.errhandler))
    {
        wait(|cx| {
            request.advance(cx);
            if request.is_sending() { Poll::Pending } else { Poll::Ready(()) }
        });
    }
    Ok(())
}

/// Polls each transfer once more, then abandons every request. A send goes on from a copy.
pub fn abandon_all() {
    poll_once(|cx| TRANSFERS.advance(usize::MAX, cx));
    for queue in [&TRANSFERS, &TASKS] {
        queue.requests.take().iter().for_each(|request| request.abandon());
    }
    Request::table().clear();
}
