//! How the ranks of an evicted node come to their end, if its daemon does not hear of the eviction.

use std::time::Duration;

use ulfm_control::liveness::{beat_interval, watchdog_time};
use ulfm_core::id::HostId;

use crate::cluster::{Cause, Cluster, Event, Health};
use crate::paths::Path;
use crate::timing::nanos;

impl Cluster {
    /// The job has given `host` up, and the launcher sends it no more heartbeats.
    pub(in crate::cluster) fn start_fencing(&mut self, host: HostId) {
        let (timeout, random) = (self.timing.heartbeat_timeout, &mut self.launcher.random);
        let is_remote = self.hosted.script.is_some_and(|script| script.is_remote);
        if is_remote {
            // At worst the last heartbeat arrives now, and the watchdog sees it one interval late.
            let timeout = Duration::from_nanos(timeout);
            let time = beat_interval(Some(timeout)) + watchdog_time(timeout * self.timing.lease);
            self.queue.push(self.now + nanos(time), Event::Watchdog(host));
        }
        // The launcher kills what it runs itself. On another machine the supervisor does, and the
        // exit status of ssh may tell of that.
        if !is_remote || (self.nodes[host].health != Health::CutOff && random.one_in(2)) {
            self.queue.push(self.now + self.timing.launcher.draw(random), Event::Fenced(host));
        }
    }

    pub(in crate::cluster) fn fire_watchdog(&mut self, host: HostId) {
        if self.stop_node(host, Cause::Termination, true) {
            self.count(Path::Watchdog);
        }
    }

    pub(in crate::cluster) fn fence_node(&mut self, host: HostId) {
        if self.stop_node(host, Cause::Termination, false) {
            self.count(Path::FencedByLauncher);
        }
        self.launcher.job.handle_fenced(self.clock(), host);
        self.follow_job();
    }
}
