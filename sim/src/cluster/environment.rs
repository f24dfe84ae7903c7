//! One process's environment and waker.
//!
//! A process that is killed inside an engine call cannot be unwound from there, because destructors
//! would meet a half-changed engine. So it falls silent at once, and is unwound at its next point
//! or dropped at its next wait. To the others that is a crash with frames still unsent.

use std::sync::{Arc, MutexGuard};
use std::task::Wake;
use std::time::Duration;

use ulfm_core::environment::{Clock, FaultPoints, Host, JobControl, Notice, Topology};
use ulfm_core::group::GroupExt;
use ulfm_core::id::{HostId, ProcId};
use ulfm_core::nodes::Nodes;
use ulfm_core::point::Point;
use ulfm_core::{Group, Result};

use super::{Cluster, Event, Id, Role, Shared};
use crate::fault::When;
use crate::paths::Path;

/// The payloads with which the simulator unwinds a process.
pub(crate) enum Stop {
    Ended,
    Spinning,
}

impl Stop {
    /// Unlike a panic, this prints nothing.
    pub fn unwind(self) -> ! {
        std::panic::resume_unwind(Box::new(self))
    }
}

/// A process's way to its cluster.
#[derive(Clone)]
pub(crate) struct Handle {
    pub cluster: Shared,
    pub id: Id,
}

impl Handle {
    /// The cluster, unless the process is dead. It is then unwound, if it is running.
    pub fn if_alive(&self) -> Option<MutexGuard<'_, Cluster>> {
        self.unwind_if_dead(self.cluster.lock())
    }

    fn unwind_if_dead<'a>(
        &self,
        cluster: MutexGuard<'a, Cluster>,
    ) -> Option<MutexGuard<'a, Cluster>> {
        if cluster.acts(self.id) {
            return Some(cluster);
        }
        if cluster.polling == Some(self.id) && !std::thread::panicking() {
            drop(cluster);
            Stop::Ended.unwind();
        }
        None
    }
}

impl Wake for Handle {
    fn wake(self: Arc<Self>) {
        self.cluster.lock().wake(self.id);
    }
}

impl Clock for Handle {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.cluster.lock().now)
    }
}

impl Topology for Handle {
    fn hosts(&self) -> Arc<[Host]> {
        self.cluster.lock().hosts_seen_by(self.id)
    }

    fn host_of(&self, process: ProcId) -> HostId {
        self.cluster.lock().processes[process.0 as Id].host
    }

    /// The answer takes memory for each member, which a large job cannot afford in one process.
    fn nodes(&self, group: &Group) -> Option<Nodes> {
        let cluster = self.cluster.lock();
        let hosts =
            (0..group.size()).map(|rank| cluster.processes[group.member(rank).0 as Id].host);
        cluster.small.then(|| Nodes::new(hosts))
    }

    fn arity(&self) -> u64 {
        self.cluster.lock().timing.arity
    }
}

impl FaultPoints for Handle {
    fn watches_points(&self) -> bool {
        true
    }

    fn reached(&self, point: Point) {
        let Some(mut cluster) = self.if_alive() else { return };
        let (id, state) = (self.id, &mut *cluster);
        let visit = state.processes[id].visit(point);
        trace!(state, "p{id} enters {point}#{visit}");
        state.maybe_inject(id, When::Point(point, visit), &[]);
        self.unwind_if_dead(cluster);
    }
}

impl JobControl for Handle {
    fn notify(&self, notice: Notice) {
        let mut cluster = self.cluster.lock();
        if cluster.acts(self.id) {
            if let Notice::TookOver(rank) = notice {
                let process = &mut cluster.processes[self.id];
                (process.role, process.rank) = (Role::Replacement, rank);
                cluster.count(Path::Takeover);
            }
            cluster.tell_launcher(self.id, Event::Notice(self.id, Box::new(notice)));
        }
    }

    fn print_once(&self, text: &str) -> Result<()> {
        if let Some(mut cluster) = self.if_alive() {
            cluster.launcher.print_once(text);
        }
        Ok(())
    }

    fn abort(&self, code: i32, reason: Option<String>) -> ! {
        if let Some(mut cluster) = self.if_alive() {
            cluster.abort(self.id, code, reason);
        }
        Stop::Ended.unwind()
    }
}
