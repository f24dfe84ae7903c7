//! A job under `mpirun`, whose ranks do for themselves what `ulfm run` would do for them.

mod environment;
mod faults;
mod host_list;
pub mod launch;
mod settings;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulfm_core::group::GroupExt;
use ulfm_core::{Group, codec};

pub use self::environment::RankEnvironment;
use self::faults::Injector;
use self::settings::Settings;
use crate::backend::{gather_hosts, meet_parents};
use crate::hosts::HostMap;
use crate::job_view::Starter;
use crate::join::{EXIT_USAGE, Meeting, StartInfo};
use crate::library::Handle;
use crate::mpi::Mpi;
use crate::os::crash;
use crate::say::say;
use crate::watchdog::Watchdog;

/// The name that is published once a job with spare ranks has spawned.
pub const SPAWNED: &str = "ulfm-spawned";
/// The name that is published once the result is out.
const PRINTED: &str = "ulfm-printed";

/// What one process has in place of a launcher.
pub struct Mpirun {
    pub settings: Settings,
    pub injector: Arc<Injector>,
}

/// What the root of a spawn passes on to the children.
#[derive(Serialize, Deserialize)]
pub struct Inheritance {
    settings: Settings,
    /// The time since the job's ranks started.
    age: Duration,
}

impl Mpirun {
    pub fn inheritance(&self) -> Inheritance {
        Inheritance { settings: self.settings.clone(), age: self.injector.age() }
    }
}

/// Meets the other processes, once Open MPI has been initialized.
pub fn start(mpi: &Mpi, watchdog: &Watchdog) -> io::Result<StartInfo> {
    if !mpi.survives_failures() {
        let cause = "this job would not survive a failure: add `--with-ft ulfm` to mpirun";
        refuse(mpi, mpi.world(), cause);
    }
    let Some(bridge) = launch::is_own_child().then(|| mpi.parents()).flatten() else {
        return meet_peers(mpi);
    };
    let _timing = watchdog.time("start-up");
    let (merged, mut info) = meet_parents(mpi, bridge, &mpi.host_name()).unwrap_or_else(|| crash());
    let rank = info.takes_rank[mpi.rank_and_size(mpi.world()).0];
    if let Some(rank) = rank {
        say(format_args!("rank {rank} has been spawned on {}", mpi.host_name()));
    }
    let inheritance = info.inheritance.take().expect("its parents are under mpirun too");
    start_info(mpi, Meeting::of_child(bridge, merged, info), inheritance, rank)
}

/// `rank` is that by which `ULFM_FAULT` names this process. An idle spare has none.
fn start_info(
    mpi: &Mpi,
    meeting: Meeting,
    Inheritance { settings, age }: Inheritance,
    rank: Option<usize>,
) -> io::Result<StartInfo> {
    let injector = Injector::start(&settings, age, rank)?;
    let (repair, timeout) = (settings.repair, settings.timeout);
    let starter = Starter::Mpirun(Arc::new(Mpirun { settings, injector }));
    Ok(StartInfo { meeting, starter, repair, timeout, host_name: mpi.host_name() })
}

/// The initial processes take the settings of the lowest live rank, and exchange their host names.
fn meet_peers(mpi: &Mpi) -> io::Result<StartInfo> {
    let world = mpi.world();
    let ((rank, size), mut temporary) = (mpi.rank_and_size(world), Vec::new());
    loop {
        let live = mpi.shrink(world);
        temporary.push(live);
        let read = || Ok::<_, String>((Settings::read(size)?, HostMap::new(host_list::read()?)));
        let own =
            (mpi.rank_and_size(live).0 == 0).then(|| codec::encode(&read()).expect("plain data"));
        let shared = mpi.broadcast(live, 0, own.unwrap_or_default());
        let shared =
            shared.and_then(|bytes| Ok((bytes, gather_hosts(mpi, live, &mpi.host_name())?)));
        let (true, Ok((bytes, hosts))) = (mpi.all(live, shared.is_ok()), shared) else { continue };

        let decoded = codec::decode(&bytes).map_err(|it| format!("the ranks' builds differ: {it}"));
        let (settings, mut host_map): (Settings, HostMap) =
            decoded.and_then(|read| read).unwrap_or_else(|cause| refuse(mpi, live, &cause));
        // A rank that is already dead counts as on the host of the next live rank.
        let ranks = mpi.ranks_in(live, world);
        let host =
            |rank| hosts[ranks.partition_point(|&it| it < rank).min(ranks.len() - 1)].clone();
        let members = Group::from_runs(std::iter::once(0..size as u64));
        host_map.place(&members, &Vec::from_iter((0..size).map(host)));
        let rank = Some(rank).filter(|&rank| rank < settings.workers);
        let meeting = Meeting::initial(members, host_map, temporary);
        return start_info(mpi, meeting, Inheritance { settings, age: Duration::ZERO }, rank);
    }
}

/// Ends a job that cannot run, which all members of `comm` do together. One of them says why.
fn refuse(mpi: &Mpi, comm: Handle, cause: &str) -> ! {
    if mpi.rank_and_size(comm).0 == 0 {
        say(cause);
    }
    mpi.all(comm, true);
    mpi.finalize();
    std::process::exit(EXIT_USAGE)
}
