//! How long things take in one run.

use std::time::Duration;

use ulfm_core::environment::ARITY;

use crate::random::{Random, Stream};
use crate::setup::Setup;

/// Virtual time.
pub(crate) type Nanos = u64;

pub(crate) const MICROSECOND: Nanos = 1000;

/// Half the range is the most, which leaves room for every later delay.
pub(crate) fn nanos(time: Duration) -> Nanos {
    time.as_nanos().min(u128::from(Nanos::MAX / 2)) as Nanos
}

/// A delay of at least `least`, plus up to `least << spread` more.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delay {
    least: Nanos,
    spread: u64,
}

impl Delay {
    pub fn draw(self, random: &mut Random) -> Nanos {
        let shift = random.below(self.spread + 1);
        self.least + random.below(self.least << shift)
    }
}

/// A run's delays and odds. Each is "one in so many", and 0 is never.
#[derive(Clone, Debug)]
pub(crate) struct Timing {
    /// From one process to another.
    pub frame: Delay,
    /// From a daemon's announcement of a death until one process has it.
    pub news: Delay,
    /// Until a waiting application thread runs.
    pub wake: Delay,
    /// Until a progress thread runs.
    pub control: Delay,
    /// Between a daemon and the launcher, and for a turn of either.
    pub launcher: Delay,
    /// For a daemon to start one process.
    pub fork: Delay,
    /// How long a rank, a daemon or a link may be silent.
    pub heartbeat_timeout: Nanos,
    /// For how many of those timeouts a daemon goes on without the launcher.
    pub lease: u32,
    /// Until a new process runs.
    pub start: Delay,
    /// That a process, or a link, is many times slower than the rest.
    pub slow: u64,
    /// That a dead sender's link ends before a given frame.
    pub loss: u64,
    /// That a frame comes just after the engine has looked.
    pub near_miss: u64,
    /// That a process runs on an executor of the user's, which never drives the engine.
    pub foreign_executor: u64,
    /// That a large message is exposed, and not copied.
    pub exposed: u64,
    /// The width of the tree. A narrow one gives a small job the depth of a large one.
    pub arity: u64,
    /// That an idle executor is spinning inside a poll when something arrives.
    pub spin: u64,
    /// That reading a frame also takes in those behind it, as reading a socket does.
    pub read_ahead: u64,
    /// Into how many chunks, at least, a message is cut if it is not read in place.
    pub chunks: usize,
}

impl Timing {
    pub fn of(setup: &Setup) -> Self {
        let timing = if setup.steady { Self::steady() } else { Self::varied(setup.seed) };
        // A restart's margin is a part of the lease, which a real launcher never makes shorter.
        let least = if setup.script.is_some() { Self::steady().lease } else { 0 };
        Self { lease: timing.lease.max(least), ..timing }
    }

    /// A healthy cluster, for measuring.
    fn steady() -> Self {
        let about = |least| Delay { least, spread: 0 };
        Self {
            frame: about(2 * MICROSECOND),
            news: about(100 * MICROSECOND),
            wake: about(MICROSECOND / 10),
            control: about(10 * MICROSECOND),
            launcher: about(50 * MICROSECOND),
            fork: about(MICROSECOND),
            heartbeat_timeout: 2_000_000 * MICROSECOND,
            lease: 5,
            start: about(1000 * MICROSECOND),
            slow: 0,
            loss: 2,
            near_miss: 0,
            foreign_executor: 0,
            exposed: 1,
            arity: ARITY,
            spin: 0,
            read_ahead: 0,
            chunks: 1,
        }
    }

    /// A different kind of cluster for each seed. Some orders of events need news of a death to
    /// outrun every frame and others need the opposite, so no one mixture would find them all.
    fn varied(seed: u64) -> Self {
        let mut random = Random::new(seed, Stream::Timing);
        let mut delay = |least: &[Nanos]| Delay {
            least: random.pick(least),
            spread: random.pick(&[0, 2, 4, 7]),
        };
        Self {
            frame: delay(&[MICROSECOND]),
            news: delay(&[100, MICROSECOND, 20 * MICROSECOND]),
            wake: delay(&[20, 500]),
            control: delay(&[200, 10 * MICROSECOND]),
            launcher: delay(&[100, MICROSECOND, 10 * MICROSECOND]),
            start: delay(&[MICROSECOND, 30 * MICROSECOND]),
            fork: delay(&[20, MICROSECOND]),
            heartbeat_timeout: random.pick(&[2, 20, 500]) * MICROSECOND,
            lease: random.pick(&[1, 5, 40]),
            slow: random.pick(&[0, 4, 12]),
            loss: random.pick(&[0, 1, 2, 4]),
            near_miss: random.pick(&[0, 0, 3, 10]),
            foreign_executor: random.pick(&[0, 0, 1, 3]),
            exposed: random.pick(&[0, 1, 1, 2]),
            arity: random.pick(&[2, 4, ARITY]),
            spin: random.pick(&[0, 1, 1, 3]),
            read_ahead: random.pick(&[0, 1, 3]),
            chunks: random.pick(&[1, 2, 5]),
        }
    }
}
