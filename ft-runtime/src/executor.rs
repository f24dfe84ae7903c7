//! Runs the program on the application thread, and drives the engine whenever it waits.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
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

const NO_SPIN: u8 = 0;
const MAY_SPIN: u8 = 1;
/// The last spin found something.
const ANSWERED: u8 = 2;

/// The executor's waker.
pub(crate) struct Alarm {
    raised: AtomicBool,
    /// Passes between the executor and the transport, on one thread, during a poll.
    spin: AtomicU8,
    doorbell: &'static Doorbell,
}

impl Alarm {
    pub fn new(doorbell: &'static Doorbell) -> Arc<Self> {
        Arc::new(Self { raised: AtomicBool::new(false), spin: AtomicU8::new(NO_SPIN), doorbell })
    }

    #[inline]
    pub fn raise(&self) {
        self.raised.store(true, Release);
        self.doorbell.wake_sleeper();
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.raised.load(Acquire)
    }

    #[inline]
    pub fn take_idleness(&self) -> bool {
        let idle = self.spin.load(Relaxed) == MAY_SPIN;
        if idle {
            self.spin.store(NO_SPIN, Relaxed);
        }
        idle
    }

    /// Spins for an idle executor until `look` finds something.
    #[inline]
    pub fn spin_for<T>(&self, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        for _ in 0..SPINS {
            if let Some(found) = look() {
                self.spin.store(ANSWERED, Relaxed);
                return Some(found);
            }
            if self.is_raised() {
                break;
            }
            std::hint::spin_loop();
        }
        self.spin.store(NO_SPIN, Relaxed);
        None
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
    pub alarm: &'static Arc<Alarm>,
    pub segment: &'static Segment,
    pub lookout: Lookout,
    /// How many cores the node's ranks share.
    pub cores: usize,
}

impl Executor {
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let waker = Waker::from(self.alarm.clone());
        let mut future = pin!(future);
        let (alarm, mut idle) = (self.alarm, false);
        loop {
            alarm.spin.store(if idle { MAY_SPIN } else { NO_SPIN }, Relaxed);
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            let made_headway = !idle || alarm.spin.load(Relaxed) == ANSWERED;
            alarm.spin.store(NO_SPIN, Relaxed);
            if let Poll::Ready(output) = poll {
                return output;
            }
            // The engine spins inside an idle poll, and hands a quick answer straight over.
            idle = made_headway && !alarm.is_raised() && self.has_core();
            if idle {
                continue;
            }
            if !alarm.is_raised() {
                alarm.doorbell.attend();
                self.wait();
                alarm.doorbell.leave();
                self.engine.with(Engine::progress);
            }
            alarm.raised.swap(false, Acquire);
        }
    }

    /// Whether spinning keeps no rank from a core. With sockets each look is a system call, beside
    /// which a yield costs little.
    #[inline]
    fn has_core(&self) -> bool {
        self.segment.running() <= self.cores && !self.lookout.exists()
    }

    /// Drives the engine until the alarm is raised.
    fn wait(&self) {
        for _ in 0..if self.has_core() { SPINS } else { 0 } {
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
        self.alarm.is_raised() || {
            self.engine.with(|engine| {
                engine.progress();
                engine.about_to_wait();
            });
            self.alarm.is_raised()
        }
    }
}
