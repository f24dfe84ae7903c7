//! Chooses how many steps to take between commits.

use std::time::Duration;

/// The longest interval is two to this power.
pub(crate) const MAX_LEVEL: u32 = 24;

/// Steps should take at least this many times as long as their commit.
const WORK_PER_COMMIT: u32 = 50;
/// There is little point in saving less work than a repair takes.
const MIN_WORK: Duration = Duration::from_millis(5);
/// About how much longer than wanted an interval comes out: it is rounded up to a power of two,
/// and follows the rank whose commit was held up longest.
const OVERSHOOT: f64 = 3.0;

/// What a rank measured over one interval.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// The interval was two to this power steps.
    pub level: u32,
    /// The time in those steps.
    pub work: Duration,
    /// The time that the commit kept the rank from them.
    pub commit: Duration,
    /// The time since the last repair, if there has been one.
    pub calm: Option<Duration>,
}

impl Timing {
    /// The level that this rank would like next. It rises by at most two at a time, so that a few
    /// quick first steps put little work at risk.
    pub fn next_level(self) -> u32 {
        let mut wanted = self.commit * WORK_PER_COMMIT;
        if let Some(calm) = self.calm {
            // Young's optimum, √(2 × cost × time between failures), taking the calm so far to be
            // half over. So commits are frequent while failures are.
            let optimum = (4.0 * self.commit.as_secs_f64() * calm.as_secs_f64()).sqrt();
            wanted = wanted.min(Duration::from_secs_f64(optimum / OVERSHOOT));
        }
        let steps =
            (wanted.max(MIN_WORK).as_nanos() << self.level).div_ceil(self.work.as_nanos().max(1));
        steps.next_power_of_two().ilog2().min(self.level + 2).min(MAX_LEVEL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// The interval that steps of 1 ms and commits of 2 ms settle at.
    fn settled(calm: Option<Duration>) -> u32 {
        let next =
            |level, _| Timing { level, work: MS * (1 << level), commit: MS * 2, calm }.next_level();
        1 << (0..10).fold(0, next)
    }

    #[test]
    fn with_no_failure_commits_cost_at_most_two_percent() {
        assert_eq!(settled(None), 128);
    }

    #[test]
    fn commits_are_frequent_after_a_failure_and_grow_rare_again() {
        assert_eq!(settled(Some(MS * 100)), 16);
        assert_eq!(settled(Some(Duration::from_secs(60))), 128);
    }

    #[test]
    fn slow_steps_are_each_committed() {
        let timing = Timing { level: 5, work: Duration::from_secs(32), commit: MS, calm: None };
        assert_eq!(timing.next_level(), 0);
    }

    #[test]
    fn instant_steps_raise_the_level_gradually_and_to_a_bound() {
        let next =
            |level| Timing { level, work: Duration::ZERO, commit: MS, calm: None }.next_level();
        assert_eq!((next(3), next(MAX_LEVEL)), (5, MAX_LEVEL));
    }
}
