//! All that `ulfm.h` knows of the MPI beneath it: how a handle and a [`Comm`] become each other.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use ulfm_core::Comm;
use ulfm_core::comm::CommExt;
use ulfm_core::process::Process;
use ulfm_openmpi::{Runtime, say};

use crate::fault::{Class, Result, ensure, fail};
use crate::mpi::{self, NULL, SELF};
pub use crate::mpi::{MpiComm, WORLD};
use crate::single_threaded::SingleThreaded;

/// Stands for the intercommunicator to the survivors, which the program never sees.
const PARENT: MpiComm = NULL;

static SESSION: SingleThreaded<OnceCell<Session>> = SingleThreaded(OnceCell::new());

/// The calls take what is behind two pointers, as they do in the other library.
type Twin = Rc<Box<Comm>>;

struct Session {
    runtime: Runtime,
    process: Arc<Process>,
    /// The key of the attribute that tells when the program frees a handle.
    key: c_int,
    twins: RefCell<BTreeMap<MpiComm, Twin>>,
}

fn session() -> Result<&'static Session> {
    if let Some(session) = SESSION.0.get() {
        return Ok(session);
    }
    let (runtime, mut world) = Runtime::join_as_guest().or_else(|it| fail(Class::OTHER, it))?;
    // `MPI_Finalize` deletes the attributes of `MPI_COMM_SELF` before all else.
    SELF.mark(mpi::new_key(on_finalize)?)?;
    let (process, key) = (world.process().clone(), mpi::new_key(on_free)?);
    let parent = world.take_parent().map(|parent| (PARENT, parent));
    let twins = parent.into_iter().chain([(WORLD, world)]);
    let twins = RefCell::new(twins.map(|(handle, it)| (handle, Rc::new(it.into()))).collect());
    Ok(SESSION.0.get_or_init(|| Session { runtime, process, key, twins }))
}

impl Session {
    /// Tells whether `handle` had a twin.
    fn drop_twin(&self, handle: MpiComm) -> bool {
        let twin = self.twins.borrow_mut().remove(&handle);
        twin.inspect(|twin| self.runtime.separate(twin)).is_some()
    }
}

extern "C" fn on_free(handle: MpiComm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    SESSION.get().map(|session| session.drop_twin(handle));
    0
}

extern "C" fn on_finalize(_: MpiComm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    let finalize = || -> Result<()> {
        let handles: Vec<_> = session()?.twins.borrow().keys().copied().collect();
        handles.into_iter().try_for_each(release)?;
        block_on(session()?.process.finalize());
        Ok(())
    };
    finalize().map_or_else(|fault| fault.class.0, |()| 0)
}

/// Open MPI's own ends only the processes that were started with its caller. The rest would then
/// repair them.
#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Abort(comm: MpiComm, code: c_int) -> c_int {
    match SESSION.get() {
        Some(session) => session.process.environment().abort(code, None),
        None => mpi::PMPI_Abort(comm, code),
    }
}

/// Runs a function that belongs to no communicator.
pub fn call(work: impl FnOnce() -> Result<()>) -> c_int {
    enter(SELF, work)
}

/// Runs a function whose errors go to the handler of `handle`.
pub fn on(handle: MpiComm, work: impl FnOnce(&Twin) -> Result<()>) -> c_int {
    if handle.is_null() {
        return call(|| fail(Class::COMM, "the communicator is null"));
    }
    enter(handle, || work(&borrow(handle)?))
}

fn enter(handle: MpiComm, work: impl FnOnce() -> Result<()>) -> c_int {
    if !mpi::is_running() {
        say("ulfm.h works only between MPI_Init and MPI_Finalize");
        return Class::OTHER.0;
    }
    // The state here has no lock, and `MPI_Comm_free` reaches it from any thread.
    if mpi::has_concurrent_calls() {
        say("ulfm.h needs a thread level of at most MPI_THREAD_SERIALIZED");
        mpi::MPI_Comm_call_errhandler(handle, Class::OTHER.0);
        return Class::OTHER.0;
    }
    let outcome = catch_unwind(AssertUnwindSafe(work));
    let Err(fault) = outcome.unwrap_or_else(|_| std::process::abort()) else { return 0 };
    // `MPI_Error_string` knows only the class.
    if !fault.class.is_failure() {
        say(&fault.message);
    }
    let code = fault.class.0;
    drop(fault);
    mpi::MPI_Comm_call_errhandler(handle, code);
    code
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    SESSION.get().expect("a communicator has been borrowed").runtime.block_on(future)
}

/// The twin of `handle`. The first call for a handle blocks until all its live members make it.
pub fn borrow(handle: MpiComm) -> Result<Twin> {
    let Session { runtime, key, twins, .. } = session()?;
    if let Some(twin) = twins.borrow().get(&handle) {
        return Ok(twin.clone());
    }
    ensure(!handle.is_inter()?, Class::COMM, "it does not take an intercommunicator")?;
    let any = twins.borrow().get(&WORLD).cloned();
    let Some(any) = any else { return fail(Class::OTHER, "this process is finalizing") };
    let twin: Twin = Rc::new(handle.quietly(|| Ok(runtime.twin(handle.raw(), &any)?))?.into());
    handle.mark(*key)?;
    twins.borrow_mut().insert(handle, twin.clone());
    Ok(twin)
}

/// Brings the other members of `handle` to a repair. They may be needed to make its twin.
pub fn summon(handle: MpiComm) {
    if mpi::is_running() && !handle.is_null() && handle.is_inter().is_ok_and(|it| !it) {
        // The repair revokes again, and reports any error.
        let _ = handle.quietly(|| handle.revoke());
    }
}

/// A handle for `comm`, with the error handler of `like`. All its members call this together.
pub fn adopt(comm: Comm, like: MpiComm) -> Result<MpiComm> {
    let handle = MpiComm::from_raw(session()?.runtime.hand_over(comm));
    borrow(handle)?;
    handle.set_handler(like.handler()?).map(|()| handle)
}

/// Frees a communicator, unless it is predefined.
pub fn release(handle: MpiComm) -> Result<()> {
    let session = session()?;
    if handle != WORLD && session.drop_twin(handle) && ![PARENT, SELF].contains(&handle) {
        session.runtime.retire(handle.raw());
    }
    Ok(())
}

/// The intercommunicator to the survivors, if a repair started this process.
pub fn parent() -> Result<Option<MpiComm>> {
    Ok(session()?.twins.borrow().contains_key(&PARENT).then_some(PARENT))
}

/// Finalizes and exits, as a process that the job does not need.
pub fn leave() -> Result<()> {
    mpi::finalize()?;
    std::process::exit(0)
}

pub fn flush_stdout() {
    // SAFETY: null means every stream, and the C library locks each.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}
