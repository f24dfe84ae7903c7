//! Drives Open MPI, which makes progress only inside its calls, and has no event to sleep on.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::backend::OpenMpi;

/// How many polls a wait makes before it starts to yield the core between them.
const SPINS: u32 = 64;
/// How long a wait goes on before it sleeps between its polls.
const AWAKE: Duration = Duration::from_millis(2);
/// A sleep lasts this fraction of the wait so far, which bounds the latency that it adds.
const SLEEP_DIVISOR: u32 = 16;
const MIN_SLEEP: Duration = Duration::from_micros(50);
const MAX_SLEEP: Duration = Duration::from_millis(10);
/// Open MPI reads its sockets, and so learns of deaths, only in some of its progress calls.
const POLLS_PER_WAKE: u32 = 10;
/// How often the progress thread polls while no task of another executor waits.
const IDLE_TICK: Duration = Duration::from_millis(50);

/// A yield that lasts this long has given the core to a busy process, for a whole time slice. The
/// kernel would preempt that process for a thread that wakes, so for `NO_YIELD` none yields.
const SLOW_YIELD: Duration = Duration::from_millis(2);
const NO_YIELD: Duration = Duration::from_millis(100);

/// Takes a waiting thread from spinning to yielding to sleeping.
#[derive(Default)]
struct Backoff {
    polls: u32,
    since: Option<Instant>,
    slow_yield: Option<Instant>,
}

impl Backoff {
    fn restart(&mut self) {
        (self.polls, self.since) = (0, None);
    }

    fn poll(&mut self, backend: &OpenMpi, is_over: impl Fn() -> bool) {
        self.polls = self.polls.saturating_add(1);
        if backend.progress(0) {
            self.since = None;
        }
        if self.polls < SPINS && !backend.oversubscribed || is_over() {
            return;
        }
        let now = Instant::now();
        let waited = now - *self.since.get_or_insert(now);
        if waited < AWAKE && self.slow_yield.is_none_or(|at| now - at > NO_YIELD) {
            thread::yield_now();
            self.slow_yield = Some(now).filter(|_| now.elapsed() > SLOW_YIELD);
            return;
        }
        thread::park_timeout((waited / SLEEP_DIVISOR).clamp(MIN_SLEEP, MAX_SLEEP));
        if backend.progress(POLLS_PER_WAKE) {
            self.since = None;
        }
    }
}

struct ExecutorWaker {
    raised: AtomicBool,
    thread: Thread,
}

impl Wake for ExecutorWaker {
    fn wake(self: Arc<Self>) {
        self.raised.store(true, Release);
        self.thread.unpark();
    }
}

/// Runs `future` on this thread. Only one thread may do so at a time.
pub fn block_on<T>(backend: &OpenMpi, future: impl Future<Output = T>) -> T {
    let signal =
        Arc::new(ExecutorWaker { raised: AtomicBool::new(false), thread: thread::current() });
    let (waker, is_raised) = (Waker::from(signal.clone()), || signal.raised.load(Acquire));
    backend.in_executor.store(true, Relaxed);
    let (mut future, mut backoff) = (pin!(future), Backoff::default());
    let output = loop {
        // A receive that spins can take a quick answer without a return to this loop.
        backend.may_spin.store(!backend.oversubscribed, Relaxed);
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            break output;
        }
        backoff.restart();
        while !is_raised() {
            backoff.poll(backend, is_raised);
        }
        signal.raised.swap(false, Acquire);
    };
    backend.may_spin.store(false, Relaxed);
    backend.in_executor.store(false, Relaxed);
    output
}

/// Starts the thread that wakes the tasks of other executors, and that passes on revokes and
/// agreements while the application computes.
pub fn start_progress_thread(backend: Arc<OpenMpi>) -> std::io::Result<()> {
    thread::Builder::new().name("ulfm-progress".into()).spawn(move || {
        backend.progress_thread.get_or_init(thread::current);
        let is_unneeded = || backend.in_executor.load(Relaxed) || !backend.has_waiters();
        let (mut backoff, mut wakes) = (Backoff::default(), 0);
        while !backend.is_finalized() {
            if is_unneeded() {
                thread::park_timeout(IDLE_TICK);
                backend.progress(POLLS_PER_WAKE);
            } else {
                let latest = backend.wakes();
                if latest != wakes {
                    wakes = latest;
                    backoff.restart();
                }
                backoff.poll(&backend, is_unneeded);
            }
        }
    })?;
    Ok(())
}
