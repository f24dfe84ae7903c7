//! Waking one of many things that a single task polls.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Wake;

use tokio::sync::mpsc::UnboundedSender;

/// Puts a key in the queue of those that need to be polled, at most once.
pub struct KeyedWaker<K> {
    key: K,
    is_queued: AtomicBool,
    queue: UnboundedSender<K>,
}

impl<K> KeyedWaker<K> {
    pub fn new(key: K, queue: UnboundedSender<K>) -> Arc<Self> {
        Arc::new(Self { key, is_queued: AtomicBool::new(false), queue })
    }

    /// Call it just before polling the key's owner, so that any later wake queues the key again.
    pub fn rearm(&self) {
        self.is_queued.store(false, SeqCst);
    }
}

impl<K: Copy> Wake for KeyedWaker<K> {
    fn wake(self: Arc<Self>) {
        if !self.is_queued.swap(true, SeqCst) {
            // The queue is closed only when its owner is ending.
            let _ = self.queue.send(self.key);
        }
    }
}
