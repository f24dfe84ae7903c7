//! Starting processes off the event loop. A start can block for longer than a host may be silent.

use std::io::{self, PipeReader, PipeWriter};
use std::process::Command;
use std::sync::Arc;

use rustix::process::Rlimit;
use tokio::sync::Mutex;

use crate::launcher::child::Child;

/// It starts one at a time, and keeps each until it has exited and nobody else holds it.
#[derive(Clone)]
pub struct Starter {
    /// The user's limit on open files.
    file_limit: Rlimit,
    processes: Arc<Mutex<Vec<Arc<Child>>>>,
}

impl Starter {
    pub fn new(file_limit: Rlimit) -> Self {
        Self { file_limit, processes: Arc::default() }
    }

    /// See [`Child::start`]. If this is cancelled, the process may start all the same.
    pub async fn start(
        self,
        mut command: Command,
        is_remote: bool,
    ) -> io::Result<(Arc<Child>, PipeWriter, PipeReader)> {
        let mut processes = self.processes.lock_owned().await;
        let start = move || {
            processes.retain(|child| Arc::strong_count(child) > 1 || !child.reap());
            let (child, input, output) = Child::start(&mut command, is_remote, self.file_limit)?;
            let child = Arc::new(child);
            processes.push(child.clone());
            Ok((child, input, output))
        };
        tokio::task::spawn_blocking(start).await?
    }

    /// Gives the processes, once no start is under way.
    pub async fn finish(self) -> Vec<Arc<Child>> {
        std::mem::take(&mut *self.processes.lock().await)
    }
}
