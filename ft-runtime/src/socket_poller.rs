//! A thread that rings the doorbell for the peers that cannot: those on other nodes.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use crate::doorbell::Doorbell;
use crate::progress_thread::block_signals;

/// While the application thread reads the sockets itself, the lookout only gets in its way. So it
/// rests until nobody has for this long, and an urgent frame waits at most twice as long.
const PAUSE: Duration = Duration::from_millis(2);

/// The lookout of a process that has sockets.
#[derive(Clone)]
pub(crate) struct SocketPoller {
    thread: Thread,
    flags: Arc<Flags>,
}

#[derive(Default)]
struct Flags {
    /// Another thread has looked at the sockets during this rest.
    looked: AtomicBool,
    /// The rest is to end.
    called: AtomicBool,
}

impl SocketPoller {
    /// `readiness` is readable whenever the sockets have work.
    pub fn start(readiness: Arc<OwnedFd>, doorbell: &'static Doorbell) -> io::Result<Self> {
        let flags = Arc::new(Flags::default());
        let seen = flags.clone();
        let thread = thread::Builder::new().name("ulfm-lookout".to_owned()).spawn(move || {
            block_signals();
            loop {
                let _ = rustix::event::poll(&mut [PollFd::new(&readiness, PollFlags::IN)], None);
                doorbell.ring_urgently();
                thread::park_timeout(PAUSE);
                while !seen.called.swap(false, SeqCst) && seen.looked.swap(false, Relaxed) {
                    thread::park_timeout(PAUSE);
                }
            }
        })?;
        Ok(Self { thread: thread.thread().clone(), flags })
    }

    #[inline]
    pub fn note_look(&self) {
        self.flags.looked.store(true, Relaxed);
    }

    /// Cuts the rest short. A thread calls this when it stops looking, and more is to come.
    pub fn resume_polling(&self) {
        self.flags.called.store(true, SeqCst);
        self.thread.unpark();
    }
}
