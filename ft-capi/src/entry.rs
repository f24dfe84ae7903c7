//! The way into the library from C, and the way back out.
//!
//! A handler may call MPI, `longjmp` or throw. So a call has two stages: its work, whose frames are
//! all gone by the end of [`guarded`], and then [`Raised::deliver`], beneath which there is only the
//! exported function, holding nothing but its plain arguments.

use std::any::type_name;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use crate::communicator::Communicator;
use crate::errhandler::{Action, Callback, RawComm, is_calling_back};
use crate::error::{Class, MpiError, Result};
use crate::error_codes;
use crate::session::{self, session};
use crate::table::Handle;

/// Runs a function that works even before `MPI_Init` and after `MPI_Finalize`.
#[inline(always)]
pub fn anytime<F: FnOnce() -> Result<()>>(work: F) -> c_int {
    enter(type_name::<F>(), work)
}

/// Runs a function that belongs to no communicator.
#[inline(always)]
pub fn call<F: FnOnce() -> Result<()>>(work: F) -> c_int {
    call_as(type_name::<F>(), work)
}

/// [`call`], for a caller that states the name of the C function.
#[inline(always)]
pub fn call_as(name: &'static str, work: impl FnOnce() -> Result<()>) -> c_int {
    enter(name, || session().and_then(|_| work()))
}

/// Runs a function whose errors go to the handler of `comm`.
#[inline(always)]
pub fn on<F>(comm: Handle<Communicator>, work: F) -> c_int
where
    F: FnOnce(&Rc<Communicator>) -> Result<()>,
{
    on_as(type_name::<F>(), comm, work)
}

/// [`on`], for a caller that states the name of the C function.
#[inline(always)]
pub fn on_as<F>(name: &'static str, comm: Handle<Communicator>, work: F) -> c_int
where
    F: FnOnce(&Rc<Communicator>) -> Result<()>,
{
    enter(name, || {
        let comm = comm.get().or_else(|fault| session().and(Err(fault)))?;
        work(&comm).map_err(|fault| fault.via(&comm.route))
    })
}

/// `path` is the name of the C function, or the type name of a closure inside that function.
#[inline(always)]
fn enter(path: &'static str, work: impl FnOnce() -> Result<()>) -> c_int {
    guarded(path, work).map_or(0, Raised::deliver)
}

#[inline]
fn guarded(path: &'static str, work: impl FnOnce() -> Result<()>) -> Option<Raised> {
    let outcome = AssertUnwindSafe(|| work().err().map(|fault| Raised::new(path, fault)));
    // A panic may have left anything half done, so the others are to see a failure.
    catch_unwind(outcome).unwrap_or_else(|_| session::exit_after_panic())
}

/// An error that only the program's own handler has yet to see.
#[derive(Clone, Copy)]
struct Raised {
    code: c_int,
    returned: c_int,
    handler: Option<(Callback, RawComm)>,
}

impl Raised {
    #[cold]
    fn new(path: &str, fault: MpiError) -> Self {
        let function = path.rsplit("::").find(|part| !part.starts_with('{')).unwrap_or(path);
        let (code, cause) = (fault.class().0, format!("{function}: {}", fault.0.message));
        error_codes::remember(code, cause);
        let route = fault.0.route.or_else(|| Some(Communicator::SELF.get().ok()?.route.clone()));
        let handler = match route.map(|route| (route.action.get(), route.comm.get())) {
            None | Some((Action::Fatal | Action::Abort, _)) => {
                session::abort(code, error_codes::explain(code))
            }
            Some((Action::Call(callback), comm)) if !is_calling_back() => Some((callback, comm)),
            Some(_) => None,
        };
        let returned = if fault.0.in_status { Class::IN_STATUS.0 } else { code };
        Self { code, returned, handler }
    }

    #[cold]
    fn deliver(self) -> c_int {
        if let Some((callback, mut comm)) = self.handler {
            let mut code = self.code;
            // SAFETY: the program gave this function for exactly this call.
            unsafe { callback(&raw mut comm, &raw mut code) };
        }
        self.returned
    }
}
