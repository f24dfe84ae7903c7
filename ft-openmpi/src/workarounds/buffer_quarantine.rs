//! Delays the freeing of the buffers of large messages that failed.
//!
//! A revoke can complete a request while the peer's fragments are still on their way to or from
//! its buffer, and Open MPI never says when the last has passed. So such a buffer is kept until
//! later failures have pushed it out.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

/// The most that is kept, beside the latest buffers.
const MAX_BYTES: usize = 256 << 20;
/// How many are kept whatever their size, so that one failure's buffers do not push each other out.
const LATEST: usize = 32;

type Kept = VecDeque<(Box<dyn Send>, usize)>;

static QUARANTINE: Mutex<(Kept, usize)> = Mutex::new((VecDeque::new(), 0));

pub fn admit<T: Send + 'static>(buffer: Vec<T>) {
    let (kept, total) = &mut *QUARANTINE.lock().unwrap_or_else(PoisonError::into_inner);
    let bytes = buffer.capacity() * size_of::<T>();
    kept.push_back((Box::new(buffer), bytes));
    *total += bytes;
    while *total > MAX_BYTES && kept.len() > LATEST {
        *total -= kept.pop_front().map_or(0, |(_, bytes)| bytes);
    }
}
