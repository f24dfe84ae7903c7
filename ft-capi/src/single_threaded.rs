//! Globals for a library that one thread calls at a time.

use std::ops::Deref;

/// A global that needs no lock, since the library grants `MPI_THREAD_SERIALIZED` at most.
pub struct SingleThreaded<T>(pub T);

// SAFETY: at that level the C caller lets only one thread at a time into the library, and orders
// their calls. The few functions that any thread may call at any time use atomics instead.
unsafe impl<T> Sync for SingleThreaded<T> {}

impl<T> Deref for SingleThreaded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
