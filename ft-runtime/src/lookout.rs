//! A thread that rings the doorbell for the peers that cannot: those on other nodes.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use crate::control_thread::block_signals;
use crate::doorbell::Doorbell;

/// While the application thread reads the sockets itself, the lookout only gets in its way. So it
/// rests after each ring, and an urgent frame waits at most this long for the control thread.
const REST: Duration = Duration::from_millis(2);

/// The lookout of a process that has sockets.
#[derive(Clone, Default)]
pub(crate) struct Lookout(Option<Thread>);

impl Lookout {
    pub fn start(readiness: Arc<OwnedFd>, doorbell: &'static Doorbell) -> io::Result<Self> {
        let thread = thread::Builder::new().name("ulfm-lookout".to_owned()).spawn(move || {
            block_signals();
            loop {
                let _ = rustix::event::poll(&mut [PollFd::new(&readiness, PollFlags::IN)], None);
                doorbell.ring_urgently();
                thread::park_timeout(REST);
            }
        })?;
        Ok(Self(Some(thread.thread().clone())))
    }

    /// Cuts the rest short. A thread calls this once it has read the sockets dry and will sleep.
    pub fn take_over(&self) {
        if let Some(thread) = &self.0 {
            thread.unpark();
        }
    }
}
