//! Runs the program on the application thread, and drives the engine whenever it waits.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use ulfm_core::engine::{Engine, SharedEngine};

use crate::doorbell::Doorbell;
use crate::links::Links;
use crate::lookout::Lookout;
use crate::segment::Segment;

/// How many times to look for work with the core to ourselves, before offering it to others.
const SPINS: u32 = 200;
/// How long to keep looking before sleeping. Being woken costs both sides a few microseconds.
const AWAKE: Duration = Duration::from_micros(200);

/// The executor's waker.
pub(crate) struct Alarm {
    raised: AtomicBool,
    doorbell: &'static Doorbell,
}

impl Alarm {
    pub fn new(doorbell: &'static Doorbell) -> Arc<Self> {
        Arc::new(Self { raised: AtomicBool::new(false), doorbell })
    }

    #[inline]
    pub fn raise(&self) {
        self.raised.store(true, Release);
        self.doorbell.wake_sleeper();
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

/// The executor of one process. Only one thread may run it.
pub(crate) struct Executor {
    pub engine: Arc<SharedEngine<Links>>,
    pub alarm: Arc<Alarm>,
    pub segment: &'static Segment,
    pub lookout: Lookout,
    /// How many cores the node's ranks share.
    pub cores: usize,
}

impl Executor {
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let waker = Waker::from(self.alarm.clone());
        let mut future = pin!(future);
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            if !self.alarm.raised.load(Acquire) {
                self.alarm.doorbell.attend();
                self.wait();
                self.alarm.doorbell.leave();
                self.engine.with(Engine::progress);
            }
            self.alarm.raised.swap(false, Acquire);
        }
    }

    /// Drives the engine until the alarm is raised.
    fn wait(&self) {
        // With sockets each look is a system call, beside which a yield costs little.
        let has_core = self.segment.running() <= self.cores && !self.lookout.exists();
        let spins = if has_core { SPINS } else { 0 };
        for _ in 0..spins {
            if self.drive() {
                return;
            }
            std::hint::spin_loop();
        }
        let since = Instant::now();
        while !self.drive() {
            if since.elapsed() < AWAKE {
                std::thread::yield_now();
            } else {
                self.alarm.doorbell.sleep_unless(|| {
                    let raised = self.drive();
                    if !raised {
                        self.lookout.take_over();
                    }
                    raised
                });
            }
        }
    }

    #[inline]
    fn drive(&self) -> bool {
        let raised = || self.alarm.raised.load(Acquire);
        raised() || {
            self.engine.with(|engine| {
                engine.progress();
                engine.about_to_wait();
            });
            raised()
        }
    }
}
