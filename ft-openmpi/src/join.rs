//! Start-up: telling who started this process, checking that MPI, and meeting the other ranks.

use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ulfm_core::comm::CommExt;
use ulfm_core::comm_state::Layout;
use ulfm_core::group::GroupExt;
use ulfm_core::id::CommId;
use ulfm_core::process::Start;
use ulfm_core::{Comm, Group, codec};

use crate::backend::{OpenMpi, State, gather_hosts, meet_parents};
use crate::environment::RankEnvironment;
use crate::executor;
use crate::faults::{Injector, crash};
use crate::hosts::HostMap;
use crate::job_view::JobView;
use crate::launch::{export_environment, is_own_child};
use crate::library::{Handle, Raw};
use crate::mpi::Mpi;
use crate::say::say;
use crate::settings::{self, Settings, variable};
use crate::watchdog::Watchdog;
use crate::workarounds::stdio_holder::StdioHolder;

/// Whether Open MPI's `mpirun` started this process. Another MPI's launcher is an error, since
/// each of its processes would otherwise run as a job of one.
pub fn is_wanted() -> io::Result<bool> {
    let number = |name| variable(name).and_then(|text| text.parse::<u64>().ok());
    if variable("OMPI_COMM_WORLD_SIZE").is_some() {
        Ok(true)
    } else if number("PMI_SIZE") > Some(1) || number("PMIX_RANK") > Some(0) {
        Err(io::Error::other(
            "the launcher that started this process is not Open MPI's: use `ulfm run`, or the \
             `mpirun --with-ft ulfm` of Open MPI 5",
        ))
    } else {
        Ok(false)
    }
}

/// The runtime of a process that has joined a job of `mpirun`.
pub struct Runtime {
    backend: Arc<OpenMpi>,
}

/// What a process learns from the others when it starts.
struct StartInfo {
    settings: Settings,
    host_map: HostMap,
    age: Duration,
    /// The rank by which `ULFM_FAULT` names this process. An idle spare has none.
    rank: Option<usize>,
    world: (CommId, Group),
    parent: Option<(CommId, Handle, Layout)>,
    join_info: Option<Vec<u8>>,
    /// The communicators that only start-up used, and that are to be freed.
    temporary: Vec<Handle>,
}

impl Runtime {
    /// Initializes Open MPI, and gives the world communicator. A process can do this once.
    pub fn join() -> io::Result<(Self, Comm)> {
        let (mpi, watchdog) = prepare()?;
        // A child whose parents have died would wait in `MPI_Init` for ever.
        let timing = is_own_child().then(|| watchdog.time("start-up"));
        mpi.initialize().map_err(io::Error::other)?;
        drop(timing);
        mpi.return_errors(mpi.world());
        let (runtime, world) = Self::start(mpi, watchdog, false)?;
        executor::start_progress_thread(runtime.backend.clone())?;
        Ok((runtime, world))
    }

    /// Joins the job from inside a C program that has initialized Open MPI. The communicator is the
    /// [shadow](Self::shadow) of its `MPI_COMM_WORLD`. No progress thread is started.
    pub fn attach() -> io::Result<(Self, Comm)> {
        let (mpi, watchdog) = prepare()?;
        Self::start(mpi, watchdog, true)
    }

    fn start(mut mpi: Mpi, watchdog: Watchdog, is_attached: bool) -> io::Result<(Self, Comm)> {
        let stdio_holder = StdioHolder::start()
            .inspect_err(|cause| tracing::warn!(%cause, "cannot start the stdio holder"));
        let world = mpi.world();
        mpi.set_switches();
        if !mpi.survives_failures() {
            let cause = "this job would not survive a failure: add `--with-ft ulfm` to mpirun";
            refuse(&mpi, world, cause);
        }
        let start_info = match is_own_child().then(|| mpi.parents()).flatten() {
            None => meet_peers(&mpi, world),
            Some(bridge) => {
                let _timing = watchdog.time("start-up");
                start_as_child(&mpi, bridge).unwrap_or_else(|| crash())
            }
        };
        let StartInfo { settings, host_map, age, rank, parent, join_info, temporary, .. } =
            start_info;
        watchdog.set(settings.timeout, false);

        let (job, injector) = (mpi.job(), Injector::start(&settings, age, rank)?);
        let (host_map, repair) = (Mutex::new(host_map), settings.repair);
        let view = Arc::new(JobView { job, settings, injector, watchdog, host_map });
        let mut state = State::new(mpi, view.clone());
        state.stdio_holder = stdio_holder.ok();
        state.has_spawned = parent.is_some();
        temporary.into_iter().for_each(|handle| state.free_later(handle));
        let (id, members) = start_info.world;
        let world = match is_attached {
            true => state.shadow_world(members),
            false => state.add(id, world, Layout::intra(members), None),
        };
        let parent = parent.map(|(id, handle, layout)| {
            state.add_known_members(handle, &layout.members);
            state.add(id, handle, layout, None)
        });
        let start = Start { world, parent, join_info };
        let backend = Arc::new(OpenMpi::new(state));
        let environment = Arc::new(RankEnvironment { view, backend: backend.clone() });
        let world = ulfm_core::comm::start_world(backend.clone(), environment, start);
        repair.install(world.process());
        Ok((Self { backend }, world))
    }

    /// A communicator with the members of `handle`, which is revoked whenever that is. All live
    /// members call it together. `any` is any communicator of this process.
    pub fn shadow(&self, handle: Raw, any: &Comm) -> ulfm_core::Result<Comm> {
        let (id, group) = self.backend.with(|state| state.make_shadow(Handle(handle)))?;
        any.establish(id, &group, None)
    }

    /// Ends the tie between `shadow` and its handle. Call it before the handle is freed.
    pub fn detach_shadow(&self, shadow: &Comm) {
        self.backend.with(|state| state.detach_shadow(shadow.id()));
    }

    /// Gives the program a communicator that has just been made.
    pub fn hand_over(&self, comm: Comm) -> Raw {
        self.backend.with(|state| state.hand_over(comm.id())).0
    }

    /// Frees a communicator of the program's, once no message can still be on its way to it.
    pub fn free_later(&self, handle: Raw) {
        self.backend.with(|state| state.free_later(Handle(handle)));
    }

    /// Runs `future` on this thread. Only one thread may do so at a time.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        executor::block_on(&self.backend, future)
    }

    /// Ends the process after a panic, as a failure that the others see.
    pub fn exit_after_panic(&self) -> ! {
        let _ = io::stdout().flush();
        crash()
    }
}

fn prepare() -> io::Result<(Mpi, Watchdog)> {
    static JOINED: AtomicBool = AtomicBool::new(false);
    if JOINED.swap(true, Relaxed) {
        return Err(io::Error::other("this process has already joined its job"));
    }
    // SAFETY: `MPI_Init` sets variables too, so a program under mpirun must already keep its other
    // threads from calling `getenv` as it starts. Rust's own accessors take a lock.
    unsafe { export_environment() };
    let mpi = Mpi::load().map_err(io::Error::other)?;
    let watchdog = Watchdog::start(mpi.job())?;
    watchdog.set(settings::timeout().unwrap_or(Duration::MAX), true);
    Ok((mpi, watchdog))
}

/// Ends a job that cannot run, which all members of `comm` do together. One of them says why.
fn refuse(mpi: &Mpi, comm: Handle, cause: &str) -> ! {
    const EXIT_USAGE: i32 = 2;
    if mpi.rank_and_size(comm).0 == 0 {
        say(cause);
    }
    mpi.all(comm, true);
    mpi.finalize();
    std::process::exit(EXIT_USAGE)
}

/// The initial processes take the settings of the lowest live rank, and exchange their host names.
fn meet_peers(mpi: &Mpi, world: Handle) -> StartInfo {
    let ((rank, size), mut temporary) = (mpi.rank_and_size(world), Vec::new());
    loop {
        let live = mpi.shrink(world);
        temporary.push(live);
        let read = || Ok::<_, String>((Settings::read(size)?, HostMap::read()?));
        let own =
            (mpi.rank_and_size(live).0 == 0).then(|| codec::encode(&read()).expect("plain data"));
        let shared = mpi.broadcast(live, 0, own.unwrap_or_default());
        let shared = shared.and_then(|bytes| Ok((bytes, gather_hosts(mpi, live)?)));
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
        return StartInfo {
            rank: Some(rank).filter(|&rank| rank < settings.workers),
            settings,
            host_map,
            age: Duration::ZERO,
            world: (CommId::WORLD, members),
            parent: None,
            join_info: None,
            temporary,
        };
    }
}

fn start_as_child(mpi: &Mpi, bridge: Handle) -> Option<StartInfo> {
    let (merged, info) = meet_parents(mpi, bridge)?;
    let rank = info.takes_rank[mpi.rank_and_size(mpi.world()).0];
    if let Some(rank) = rank {
        say(format_args!("rank {rank} has been spawned on {}", mpi.host_name()));
    }
    Some(StartInfo {
        rank,
        world: (info.id.derive(&[]), info.children()),
        parent: Some((info.id, merged, info.layout())),
        settings: info.settings,
        host_map: info.host_map,
        age: info.age,
        join_info: info.join_info,
        temporary: vec![bridge],
    })
}
