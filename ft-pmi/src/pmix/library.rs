//! The site's libpmix, behind calls that are safe.
//!
//! A call that waits does so for the library's progress thread, and must not be made from it.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::ptr::null_mut;
use std::sync::mpsc;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use rustix::process::{getegid, geteuid};

use super::abi::{self, Info, Module, OnCommitted, OnDone, Proc, Status, Token};
use super::info::{Arena, Attribute, slice, strings};
use super::requests::split_assignment;
use crate::message::Variables;

/// Earlier versions lay out some of the types in `abi.rs` otherwise, or lack calls.
const OLDEST_VERSION: u32 = 4;

type Attributes = Vec<(&'static str, Attribute)>;

#[derive(Clone, Copy)]
pub struct Pmix {
    init: unsafe extern "C" fn(*const Module, *const Info, usize) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
    register_namespace:
        unsafe extern "C" fn(*const u8, c_int, *const Info, usize, OnDone, Token) -> Status,
    register_client: unsafe extern "C" fn(*const Proc, u32, u32, Token, OnDone, Token) -> Status,
    deregister_client: unsafe extern "C" fn(*const Proc, OnDone, Token),
    setup_fork: unsafe extern "C" fn(*const Proc, *mut *const *const c_char) -> Status,
    request_committed: unsafe extern "C" fn(*const Proc, OnCommitted, Token) -> Status,
    notify:
        unsafe extern "C" fn(Status, *const Proc, u8, *const Info, usize, OnDone, Token) -> Status,
}

/// What libpmix is to call back, with the status of an operation.
type Continuation = Box<dyn FnOnce(Status)>;

/// Gives libpmix a callback that it calls once, on any thread, unless `call` gives a status other than
/// success. `then` runs once either way.
///
/// # Safety
/// `then` must be fit to run on another thread.
unsafe fn with_callback(then: Continuation, call: impl FnOnce(OnDone, Token) -> Status) {
    unsafe extern "C" fn run(status: Status, token: Token) {
        // SAFETY: the token is the box below, and is used once.
        unsafe { Box::from_raw(token.cast::<Continuation>())(status) }
    }
    let token = Box::into_raw(Box::new(then)).cast();
    match call(run, token) {
        abi::SUCCESS => {}
        // SAFETY: with such a status libpmix does not call back.
        status => unsafe { run(status, token) },
    }
}

impl Pmix {
    /// Loads the library for good.
    pub fn load(file: &OsStr) -> Result<Self, String> {
        let refusal = |cause: libloading::Error| format!("cannot load libpmix: {cause}");
        // SAFETY: the user or the program names the library, whose initializers are trusted as the
        // program is. Its plug-ins need its symbols to be global.
        let library =
            unsafe { Library::open(Some(file), RTLD_LAZY | RTLD_GLOBAL) }.map_err(refusal)?;
        let library = &*Box::leak(Box::new(library));
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: the type that it is given is the function's signature in every version
                // that passes the check below, and the library is never closed.
                *unsafe { library.get($name) }.map_err(refusal)?
            };
        }
        let version: extern "C" fn() -> *const c_char = find!(b"PMIx_Get_version");
        // SAFETY: it gives a static string.
        let version = unsafe { CStr::from_ptr(version()) }.to_string_lossy();
        let major = version.split(|it: char| !it.is_ascii_digit()).find(|it| !it.is_empty());
        if major.and_then(|it| it.parse().ok()) < Some(OLDEST_VERSION) {
            return Err(format!(
                "{} is {version}, and must be {OLDEST_VERSION} or later",
                file.display()
            ));
        }
        Ok(Self {
            init: find!(b"PMIx_server_init"),
            error_string: find!(b"PMIx_Error_string"),
            register_namespace: find!(b"PMIx_server_register_nspace"),
            register_client: find!(b"PMIx_server_register_client"),
            deregister_client: find!(b"PMIx_server_deregister_client"),
            setup_fork: find!(b"PMIx_server_setup_fork"),
            request_committed: find!(b"PMIx_server_dmodex_request"),
            notify: find!(b"PMIx_Notify_event"),
        })
    }

    fn check(&self, action: &str, status: Status) -> Result<(), String> {
        if matches!(status, abi::SUCCESS | abi::OPERATION_SUCCEEDED) {
            return Ok(());
        }
        // SAFETY: it takes any status, and gives a static string.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(format!("libpmix cannot {action}: {}", cause.to_string_lossy()))
    }

    fn wait(&self, action: &str, call: impl FnOnce(OnDone, Token) -> Status) -> Result<(), String> {
        let (sender, outcome) = mpsc::channel();
        // SAFETY: a sender may be used on any thread.
        unsafe { with_callback(Box::new(move |status| _ = sender.send(status)), call) };
        self.check(action, outcome.recv().unwrap_or(abi::ERROR))
    }

    /// Starts the server. Call it once.
    pub fn start(&self, module: Module, attributes: Attributes) -> Result<(), String> {
        let (infos, len) = Box::leak(Box::<Arena>::default()).list(attributes);
        // SAFETY: the module is at least as long as that of any version, and all is leaked.
        self.check("start", unsafe { (self.init)(Box::leak(Box::new(module)), infos, len) })
    }

    pub fn register_namespace(
        &self,
        name: &str,
        local_size: usize,
        attributes: Attributes,
    ) -> Result<(), String> {
        let (name, mut arena) = (abi::terminated::<256>(name), Arena::default());
        let (infos, len) = arena.list(attributes);
        // SAFETY: the name and the arena outlive the operation, which `wait` waits for.
        self.wait("register a world", |done, token| unsafe {
            (self.register_namespace)(name.as_ptr(), local_size as c_int, infos, len, done, token)
        })
    }

    /// Lets a process connect as `client`, and gives the variables that it needs for that.
    pub fn register_client(&self, client: &Proc) -> Result<Variables, String> {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        // SAFETY: `client` outlives the operation, which `wait` waits for.
        self.wait("register a rank", |done, token| unsafe {
            (self.register_client)(client, user, group, null_mut(), done, token)
        })?;
        let mut list = std::ptr::null();
        // SAFETY: the call makes `list` an array like `argv`, all from `malloc`, which is the caller's.
        let assignments = unsafe {
            self.check("prepare a rank", (self.setup_fork)(client, &raw mut list))?;
            let assignments = strings(list);
            slice(list, assignments.len())
                .iter()
                .for_each(|&text| libc::free(text.cast_mut().cast()));
            libc::free(list.cast_mut().cast());
            assignments
        };
        Ok(assignments.iter().filter_map(|assignment| split_assignment(assignment)).collect())
    }

    /// Calls `then` with what the local `client` commits, if it ever does.
    pub fn when_committed(&self, client: &Proc, then: impl FnOnce(&[u8]) + Send + 'static) {
        type Then = Box<dyn FnOnce(&[u8]) + Send>;
        unsafe extern "C" fn run(status: Status, data: *const u8, len: usize, token: Token) {
            // SAFETY: the token is the box below, which comes back once, and the data is valid
            // during the call.
            let (then, data) = unsafe { (Box::from_raw(token.cast::<Then>()), slice(data, len)) };
            if status == abi::SUCCESS {
                then(data);
            }
        }
        let token = Box::into_raw(Box::<Then>::new(Box::new(then))).cast();
        // SAFETY: the call copies `client`.
        unsafe { (self.request_committed)(client, run, token) };
    }

    /// Tells the node's ranks that `victim` is dead.
    pub fn announce_death(&self, server: &Proc, victim: Attribute) {
        let mut arena = Arena::default();
        let (infos, len) = arena.list(vec![("pmix.evproc", victim)]);
        // SAFETY: the call copies `server`, and the arena lives until it calls back. An arena holds
        // only plain data, which any thread may drop.
        unsafe {
            with_callback(Box::new(move |_| drop(arena)), |done, token| {
                (self.notify)(
                    abi::ERR_PROC_TERM_WO_SYNC,
                    server,
                    abi::RANGE_LOCAL,
                    infos,
                    len,
                    done,
                    token,
                )
            });
        }
    }

    /// Runs `task` on the progress thread, after whatever has been asked of the library so far.
    ///
    /// Some of the library's callbacks queue a reply with no lock, and from another thread that can
    /// lose it. PMIx has no call for changing threads, so this deregisters a client that does not exist.
    pub fn on_progress_thread(&self, task: impl FnOnce() + Send + 'static) {
        let client = &Proc::new("ulfm-nobody", 0);
        // SAFETY: `task` is `Send`. The call copies `client`, and always calls back.
        unsafe {
            with_callback(Box::new(|_| task()), |done, token| {
                (self.deregister_client)(client, done, token);
                abi::SUCCESS
            });
        }
    }
}
