//! Chooses how many steps to take between commits.

use std::time::Duration;

/// The longest interval is two to this power.
pub(crate) const MAX_LEVEL: u32 = 24;

/// Steps should take at least this many times as long as the commit after them.
const WORK_PER_COMMIT: u32 = 25;
/// There is little point in saving less work than a repair takes.
const MIN_WORK: Duration = Duration::from_millis(5);

/// The level that this rank would like next, given that 2^`level` steps took `work`.
///
/// It rises by at most two at a time, so that a few quick first steps put little work at risk.
pub(crate) fn next_level(level: u32, work: Duration, commit: Duration) -> u32 {
    let wanted = (commit * WORK_PER_COMMIT).max(MIN_WORK).as_nanos();
    let steps = (wanted << level).div_ceil(work.as_nanos().max(1));
    steps.next_power_of_two().ilog2().min(level + 2).min(MAX_LEVEL)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn settles_where_commits_cost_at_most_four_percent() {
        let level = (0..10).fold(0, |level, _| next_level(level, MS * (1 << level), MS * 2));
        assert_eq!(1 << level, 64);
    }

    #[test]
    fn slow_steps_are_each_committed() {
        assert_eq!(next_level(5, Duration::from_secs(32), MS), 0);
    }

    #[test]
    fn instant_steps_raise_the_level_gradually_and_to_a_bound() {
        assert_eq!(next_level(3, Duration::ZERO, MS), 5);
        assert_eq!(next_level(MAX_LEVEL, Duration::ZERO, MS), MAX_LEVEL);
    }
}
