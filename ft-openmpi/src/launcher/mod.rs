//! A job under `ulfm run`, whose launcher places processes, injects faults and decides the status.
//!
//! Processes have the launcher's identities, and say to it what they would on our own runtime.

mod channel;
mod environment;

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ulfm_control::rank_protocol::{FromRank, ToRank, Welcome};
use ulfm_control::toolkit::Name;
use ulfm_core::environment::{Notice, SpawnFailure, SpawnOrder, SpawnResult};
use ulfm_core::group::GroupExt;
use ulfm_core::id::HostId;
use ulfm_core::{ErrorKind, Group};

pub use self::channel::Channel;
pub use self::environment::RankEnvironment;
use crate::backend::meet_parents;
use crate::hosts::HostMap;
use crate::job_view::Starter;
use crate::join::{EXIT_USAGE, Meeting, StartInfo};
use crate::library;
use crate::mpi::Mpi;
use crate::os::{await_kill, variable};
use crate::watchdog::{self, Watchdog};

/// What one process has from its launcher.
pub struct Launcher {
    channel: Channel,
    pub welcome: Box<Welcome>,
}

impl Launcher {
    pub fn notify(&self, notice: Notice) {
        self.channel.tell(&FromRank::Notice(notice));
    }

    /// Has the launcher start children whose `MPI_Init` connects to `port`, as after
    /// `MPI_Comm_spawn`. Unlike that call, an order can name ranks, and its failure has a cause.
    pub fn spawn(&self, mut order: SpawnOrder, port: &str) -> SpawnResult {
        for child in &mut order.children {
            child.env.push(("OMPI_PARENT_PORT".into(), port.into()));
        }
        let cause = match self.channel.ask(&FromRank::Notice(Notice::Spawn(order))) {
            Ok(ToRank::Spawned(_, result)) => return result,
            Ok(other) => format!("the launcher has answered {other:?}"),
            Err(cause) => cause.to_string(),
        };
        Err(SpawnFailure { kind: ErrorKind::Spawn, message: format!("cannot spawn: {cause}") })
    }
}

impl Channel {
    /// Sends a message that needs no answer. That fails after `MPI_Finalize`, when it no longer
    /// matters, or if the node's server has failed, for which the daemon kills this process.
    fn tell(self, message: &FromRank) {
        if let Err(cause) = self.send(message) {
            tracing::debug!(%cause, ?message, "not sent");
        }
    }
}

/// An `mpirun` inside a job of ours passes on `ULFM_MPI`, but gives its ranks its own namespace.
pub fn has_started_this_process() -> bool {
    variable("ULFM_MPI").as_deref() == Some("pmix")
        && variable("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("ulfm-"))
}

/// Runs `work`, whose MPI calls are this backend's. A failure that one of them meets is not thereby
/// shown to the program, so the library that `ulfm run` preloads must not report it.
pub fn unobserved<T>(work: impl FnOnce() -> T) -> T {
    let was_muted = set_observer_muted(true);
    let outcome = work();
    set_observer_muted(was_muted);
    outcome
}

/// Gives the earlier value.
pub fn set_observer_muted(is_muted: bool) -> bool {
    static SWITCH: OnceLock<Option<&AtomicBool>> = OnceLock::new();
    // SAFETY: `ft-pmi/src/observer.c` defines it as an atomic `bool`, and is never unloaded.
    let find = || unsafe {
        library::find("ulfm_observer_is_muted").ok().map(|it| AtomicBool::from_ptr(it))
    };
    SWITCH.get_or_init(find).is_some_and(|switch| switch.swap(is_muted, Relaxed))
}

/// Takes the launcher's welcome and meets the other processes, once Open MPI has been initialized.
pub fn start(mpi: &Mpi, channel: Channel, watchdog: &Watchdog) -> io::Result<StartInfo> {
    let refuse = |cause: String| -> ! { mpi.job().abort(EXIT_USAGE, Some(cause)) };
    if !mpi.survives_failures() {
        refuse("this program needs Open MPI's ULFM: add `--with-ft ulfm` to `ulfm run`".into());
    }
    let timeout = watchdog::timeout().unwrap_or_else(|cause| refuse(cause));
    let ToRank::Welcome(welcome) = channel.look_up(Name::Receive)? else {
        return Err(io::Error::other("the launcher's first message is no welcome"));
    };
    let launcher = Launcher { channel, welcome: Box::new(welcome) };
    let Welcome { bootstrap, hosts, repair, .. } = &*launcher.welcome;
    let placement: Vec<HostId> = channel.look_up(Name::Placement)?;
    let names = Vec::from_iter(placement.iter().map(|&host| hosts[host].name.to_string()));
    let host_name = names[mpi.rank_and_size(mpi.world()).0].clone();

    let meeting = if let Some(origin) = &bootstrap.origin {
        let _timing = watchdog.time("start-up");
        let meet = |bridge| Some((bridge, meet_parents(mpi, bridge, &host_name)?));
        let Some((bridge, (merged, info))) = mpi.parents().and_then(meet) else {
            launcher.notify(Notice::Discard(origin.id));
            await_kill()
        };
        Meeting::of_child(bridge, merged, info)
    } else {
        let members = Group::from_runs(std::iter::once(bootstrap.world.clone()));
        let mut host_map = HostMap::new(hosts.clone());
        host_map.place(&members, &names);
        // Open MPI does not survive a death inside `MPI_Init`, so no fault may fire before every
        // rank has left that. Unlike an agreement, a shrink raises nothing to a C program's handler.
        Meeting::initial(members, host_map, vec![mpi.shrink(mpi.world())])
    };
    let repair = *repair;
    Ok(StartInfo { meeting, starter: Starter::Launcher(launcher), repair, timeout, host_name })
}
