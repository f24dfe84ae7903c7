//! Globals for a C library that one thread calls at a time.

/// The value of a `static` that has no lock.
pub struct SingleThreaded<T>(T);

impl<T> SingleThreaded<T> {
    /// # Safety
    /// While any thread can change the value, or anything that shares an `Rc` with it, all uses
    /// must be ordered as a lock would order them. Nothing in it may be tied to one thread.
    pub const unsafe fn new(value: T) -> Self {
        Self(value)
    }
}

// SAFETY: the caller of `new` has ruled out data races.
unsafe impl<T> Sync for SingleThreaded<T> {}

impl<T> std::ops::Deref for SingleThreaded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
