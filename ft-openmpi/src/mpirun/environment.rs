//! The job as one process under `mpirun` sees it.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use ulfm_control::status::exit_status;
use ulfm_core::Result;
use ulfm_core::environment::{
    Clock, FaultPoints, Host, JobControl, Notice, RepairSummary, Topology,
};
use ulfm_core::id::{HostId, ProcId};
use ulfm_core::point::{Phase, Point};

use super::{Mpirun, PRINTED, SPAWNED};
use crate::backend::OpenMpi;
use crate::job_view::JobView;
use crate::say::say;

pub struct RankEnvironment {
    pub view: Arc<JobView>,
    pub mpirun: Arc<Mpirun>,
    pub backend: Arc<OpenMpi>,
}

impl RankEnvironment {
    /// Runs `act`, unless some process has. `mpirun` keeps the record, which outlives that process.
    fn once<T>(&self, name: &str, act: impl FnOnce() -> T) -> Option<T> {
        self.backend.with_mpi(|mpi| {
            let is_new = {
                let _timing = self.view.watchdog.time("a question to mpirun");
                mpi.look_up(name).is_none()
            };
            let done = is_new.then(act)?;
            mpi.publish(name);
            Some(done)
        })?
    }
}

impl Clock for RankEnvironment {
    fn now(&self) -> Duration {
        self.mpirun.injector.age()
    }
}

impl Topology for RankEnvironment {
    fn hosts(&self) -> Arc<[Host]> {
        self.view.host_map().hosts.as_slice().into()
    }

    fn host_of(&self, process: ProcId) -> HostId {
        self.view.host_map().host_of(process)
    }
}

impl FaultPoints for RankEnvironment {
    fn watches_points(&self) -> bool {
        self.mpirun.injector.watches_points()
    }

    fn reached(&self, point: Point) {
        let is_first = |fault| self.once(&format!("ulfm-fault-{fault}"), || ()).is_some();
        self.mpirun.injector.reached(point, is_first);
    }
}

impl JobControl for RankEnvironment {
    fn note_phase(&self, phase: Option<Phase>) {
        self.view.watchdog.note_phase(phase);
    }

    /// `mpirun` takes no notices. A child whose spawn is abandoned sees a revoke, and exits.
    fn notify(&self, notice: Notice) {
        match notice {
            Notice::TookOver(rank) => *self.mpirun.injector.rank() = Some(rank),
            Notice::Repaired(summary) if !summary.lost.is_empty() => announce(&summary),
            _ => {}
        }
    }

    fn print_once(&self, text: &str) -> Result<()> {
        let print = || io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
        Ok(self.once(PRINTED, print).unwrap_or(Ok(()))?)
    }

    /// `mpirun` would exit with 0, so this aborts unless a result or a replacement may exist.
    fn note_no_worker_left(&self) {
        let is_lost = self.backend.with_mpi(|mpi| {
            let _timing = self.view.watchdog.time("a question to mpirun");
            [PRINTED, SPAWNED].iter().all(|name| mpi.look_up(name).is_none())
        });
        if is_lost == Some(true) {
            self.abort(1, Some("every working rank has died, so the job has no result".into()));
        }
    }

    fn abort(&self, code: i32, reason: Option<String>) -> ! {
        let _ = io::stdout().flush();
        self.backend.with(|state| match (state.finalized, state.has_spawned) {
            (true, _) => reason.into_iter().for_each(say),
            (false, true) => self.view.job.abort(code, reason),
            (false, false) => self.view.job.abort_by_force(code, reason),
        });
        std::process::exit(exit_status(code).into())
    }
}

fn announce(summary: &RepairSummary) {
    let verb = if summary.shrank { "shrank by" } else { "replaced" };
    let ranks: Vec<_> = summary.lost.iter().map(|lost| lost.0).collect();
    let time: Duration = summary.phases.iter().map(|phase| phase.1).sum();
    say(format_args!("{verb} ranks {ranks:?} in {time:.1?}"));
}
