//! Waking one of many things that a single task polls.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Wake;

use tokio::sync::mpsc::UnboundedSender;

/// Puts a key in the queue of those that need attention, at most once.
pub struct KeyedWaker<K> {
    key: K,
    rung: AtomicBool,
    queue: UnboundedSender<K>,
}

impl<K> KeyedWaker<K> {
    pub fn new(key: K, queue: UnboundedSender<K>) -> Arc<Self> {
        Arc::new(Self { key, rung: AtomicBool::new(false), queue })
    }

    /// The key is being attended to: whatever happens from now on rings again.
    pub fn answer(&self) {
        self.rung.store(false, SeqCst);
    }
}

impl<K: Copy> Wake for KeyedWaker<K> {
    fn wake(self: Arc<Self>) {
        if !self.rung.swap(true, SeqCst) {
            // The queue is closed only when its owner is ending.
            let _ = self.queue.send(self.key);
        }
    }
}
