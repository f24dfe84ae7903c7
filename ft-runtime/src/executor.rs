//! Runs the program on the application thread, and drives the engine whenever it waits.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use ulfm_core::engine::{Engine, SharedEngine};

use crate::doorbell::Doorbell;
use crate::segment::Segment;
use crate::socket_poller::SocketPoller;
use crate::spread::Spreader;
use crate::transport::RankTransport;

/// How many times to look for work with the core to ourselves, before offering it to others.
const SPINS: u32 = 200;
/// The same with sockets, where each look is a system call.
const SOCKET_SPINS: u32 = 50;
/// How long to keep looking before sleeping. Being woken costs both sides a few microseconds.
const AWAKE: Duration = Duration::from_micros(200);
/// With many ranks to a core, that time passes in one turn of the others. A turn costs this rank
/// less than being woken, so it also takes this many.
const TURNS: u32 = 32;

const NO_SPIN: u8 = 0;
const MAY_SPIN: u8 = 1;
/// The last spin found something.
const ANSWERED: u8 = 2;

/// The executor's waker.
pub(crate) struct ExecutorWaker {
    raised: AtomicBool,
    /// Passes between the executor and the transport, on one thread, during a poll.
    spin: AtomicU8,
    doorbell: &'static Doorbell,
    has_sockets: bool,
}

impl ExecutorWaker {
    pub fn new(doorbell: &'static Doorbell, has_sockets: bool) -> Arc<Self> {
        Arc::new(Self { raised: false.into(), spin: NO_SPIN.into(), doorbell, has_sockets })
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
    pub fn take_spin_budget(&self) -> bool {
        let idle = self.spin.load(Relaxed) == MAY_SPIN;
        if idle {
            self.spin.store(NO_SPIN, Relaxed);
        }
        idle
    }

    /// Spins for an idle executor until `look` finds something. It spins longer if that `is_due`.
    #[inline]
    pub fn spin_for<T>(&self, is_due: bool, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        for _ in 0..if self.has_sockets && !is_due { SOCKET_SPINS } else { SPINS } {
            if let Some(found) = look() {
                self.spin.store(ANSWERED, Relaxed);
                return Some(found);
            }
            if self.is_raised() {
                break;
            }
            std::hint::spin_loop();
        }
        self.stop_spinning();
        None
    }

    /// Has the executor wait, rather than poll again at once.
    #[inline]
    pub fn stop_spinning(&self) {
        self.spin.store(NO_SPIN, Relaxed);
    }
}

impl Wake for ExecutorWaker {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

/// The executor of one process. Only one thread may run it.
pub(crate) struct Executor {
    pub engine: Arc<SharedEngine<RankTransport>>,
    pub alarm: &'static Arc<ExecutorWaker>,
    /// Of `alarm`.
    pub waker: Waker,
    pub segment: &'static Segment,
    pub socket_poller: Option<SocketPoller>,
    /// How many cores the node's ranks share.
    pub cores: usize,
    pub spreader: Spreader,
}

impl Executor {
    /// If the future `is_alone`, it has no other work that a spin could delay.
    #[inline]
    pub fn block_on<T>(&self, future: impl Future<Output = T>, is_alone: bool) -> T {
        let mut future = pin!(future);
        let (alarm, mut idle) = (self.alarm, is_alone && self.has_core());
        loop {
            alarm.spin.store(if idle { MAY_SPIN } else { NO_SPIN }, Relaxed);
            let poll = future.as_mut().poll(&mut Context::from_waker(&self.waker));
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
                alarm.doorbell.begin_wait();
                self.wait();
                alarm.doorbell.end_wait();
                self.engine.with(Engine::progress);
            }
            alarm.raised.swap(false, Acquire);
        }
    }

    /// Whether spinning keeps no rank from a core.
    #[inline]
    fn has_core(&self) -> bool {
        self.segment.running() <= self.cores
    }

    /// Drives the engine until the alarm is raised.
    fn wait(&self) {
        let mut handled = 0;
        for _ in 0..if self.has_core() && !self.alarm.has_sockets { SPINS } else { 0 } {
            if self.drive(&mut handled) {
                return;
            }
            std::hint::spin_loop();
        }
        // A rank that is serving a large message is about to be needed again.
        let (mut quiet_since, mut turns, mut handled_by_then) = (Instant::now(), 0, handled);
        self.spreader.even_out(quiet_since);
        while !self.drive(&mut handled) {
            if std::mem::replace(&mut handled_by_then, handled) != handled {
                (quiet_since, turns) = (Instant::now(), 0);
            }
            if turns < TURNS || quiet_since.elapsed() < AWAKE {
                turns = TURNS.min(turns + 1);
                std::thread::yield_now();
            } else {
                let _asleep = self.spreader.clear_cpu();
                self.alarm.doorbell.sleep_unless(|| {
                    let raised = self.drive(&mut handled);
                    if let Some(socket_poller) = self.socket_poller.as_ref().filter(|_| !raised) {
                        socket_poller.resume_polling();
                    }
                    raised
                });
            }
        }
    }

    /// Tells whether the alarm is raised, and notes how many events have been `handled`.
    #[inline]
    fn drive(&self, handled: &mut u64) -> bool {
        self.alarm.is_raised() || {
            *handled = self.engine.with(|engine| {
                engine.progress();
                engine.about_to_wait();
                engine.events_handled()
            });
            self.alarm.is_raised()
        }
    }
}
