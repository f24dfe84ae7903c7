//! The job as one process under `ulfm run` sees it.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ulfm_control::points::PointCounter;
use ulfm_control::rank_protocol::FromRank;
use ulfm_control::toolkit::Name;
use ulfm_core::environment::{Clock, FaultPoints, Host, JobControl, Notice, Topology};
use ulfm_core::id::{HostId, ProcId};
use ulfm_core::point::{Phase, Point};
use ulfm_core::{Error, Result};

use super::{Channel, Launcher};
use crate::job_view::JobView;

pub struct RankEnvironment {
    view: Arc<JobView>,
    channel: Channel,
    points: PointCounter,
    started: Instant,
}

impl RankEnvironment {
    pub fn new(view: Arc<JobView>, launcher: &Launcher) -> Self {
        let points = PointCounter::new(&launcher.welcome);
        Self { view, channel: launcher.channel, points, started: Instant::now() }
    }
}

impl Clock for RankEnvironment {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }
}

impl Topology for RankEnvironment {
    fn hosts(&self) -> Arc<[Host]> {
        self.view.host_map().hosts.as_slice().into()
    }

    /// Open MPI can learn of a crashed node from its own connections, before the launcher does.
    fn confirmed_hosts(&self) -> Arc<[Host]> {
        match self.channel.look_up(Name::Hosts) {
            Ok(hosts) => self.view.host_map().hosts = hosts,
            Err(cause) => tracing::warn!(%cause, "cannot ask which hosts are lost"),
        }
        self.hosts()
    }

    fn host_of(&self, process: ProcId) -> HostId {
        self.view.host_map().host_of(process)
    }
}

impl FaultPoints for RankEnvironment {
    fn watches_points(&self) -> bool {
        self.points.is_needed()
    }

    /// If a question is lost, the launcher warns that its fault never fired.
    fn reached(&self, point: Point) {
        let channel = self.channel;
        self.points.reached(point, |it| channel.tell(&it), |it| _ = channel.ask(&it));
    }
}

impl JobControl for RankEnvironment {
    fn note_phase(&self, phase: Option<Phase>) {
        self.view.watchdog.note_phase(phase);
    }

    fn notify(&self, notice: Notice) {
        let tell = |notice| self.channel.tell(&FromRank::Notice(notice));
        match notice {
            // A process has finalized only when PMIx says so. Until then its peers need news of its death.
            Notice::Finalized { tolerated } if tolerated.is_empty() => {}
            Notice::Finalized { tolerated } => tell(Notice::FailureTolerated(tolerated)),
            // A shadow lacks those that died before it was made, so no shrink of it has shown them.
            Notice::Repaired(summary) if !summary.lost.is_empty() => {
                tell(Notice::FailureObserved(summary.lost.iter().map(|(_, id)| id.0).collect()));
                tell(Notice::Repaired(summary));
            }
            notice => tell(notice),
        }
    }

    fn print_once(&self, text: &str) -> Result<()> {
        let _ = io::stdout().flush();
        self.channel.ask(&FromRank::PrintOnce { text: text.to_owned() })?;
        Ok(())
    }

    fn note_recovery_failed(&self, error: &Error) {
        self.channel.tell(&FromRank::RecoveryFailed(error.kind(), error.to_string()));
    }

    fn abort(&self, code: i32, reason: Option<String>) -> ! {
        let _ = io::stdout().flush();
        self.view.job.abort(code, reason)
    }
}
