//! What a process and its descendants are doing with the machine.

use std::collections::HashMap;
use std::time::Duration;

use rustix::process::Pid;

use crate::procfs::{self, Stat};

/// A sample of what a process and its descendants use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// What they have used so far, with the children that they have reaped.
    pub processor_time: Duration,
    /// Whether a thread is running, or is waiting for a processor or a disk.
    pub is_busy: bool,
}

impl Usage {
    /// The usage of `root` and all its descendants.
    pub fn of_tree(root: Pid) -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        procfs::processes().for_each(|stat| children.entry(stat.parent).or_default().push(stat));
        let (mut unseen, mut ticks, mut is_busy) =
            (Vec::from_iter(Stat::of_process(root)), 0, false);
        while let Some(process) = unseen.pop() {
            ticks += process.used_ticks;
            is_busy = is_busy || procfs::threads(process.pid).any(|thread| thread.is_busy());
            unseen.extend(children.remove(&Some(process.pid)).unwrap_or_default());
        }
        let millis = ticks * 1000 / rustix::param::clock_ticks_per_second();
        Self { processor_time: Duration::from_millis(millis), is_busy }
    }
}
