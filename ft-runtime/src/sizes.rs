//! Counting a process's messages by their size.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A count for each number of bits that a size can have. No buffer has all 64.
#[repr(C)]
pub struct SizeCounts([AtomicU64; 64]);

impl SizeCounts {
    /// Only the holder of the engine calls this, so it needs no atomic addition.
    #[cold]
    pub(crate) fn count(&self, len: usize) {
        let count = &self.0[(usize::BITS - len.leading_zeros()) as usize];
        count.store(count.load(Relaxed) + 1, Relaxed);
    }

    /// The counts up to the last that is not zero. They start again from zero.
    pub fn take(&self) -> Vec<u64> {
        let used = self.0.iter().rposition(|count| count.load(Relaxed) > 0).map_or(0, |it| it + 1);
        self.0[..used].iter().map(|count| count.swap(0, Relaxed)).collect()
    }
}
