//! The functions of `ulfm.h`, which documents them.
#![allow(missing_docs)]

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::slice_from_raw_parts_mut;

use serde_bytes::{ByteBuf, Bytes};
use ulfm_core::Comm;
use ulfm_core::comm::CommExt;
use ulfm_respawn::{Entrance, enter, repair};
use ulfm_state::Checkpointer;

use crate::binding::MpiBinding;
use crate::error::{Class, Result, ensure, fail};
pub use crate::report::CReport;
use crate::report::OwnedReport;
use crate::single_threaded::SingleThreaded;

/// A pointer to a result. It may be null, and an error handler may write to the same variable.
pub type Out<'a, T> = Option<&'a Cell<MaybeUninit<T>>>;

const NULL_POINTER: &str = "a pointer argument is null";

struct State {
    joined: Cell<bool>,
    last_report: RefCell<Option<OwnedReport>>,
    checkpointer: RefCell<Option<Checkpointer>>,
    /// The caller of `ulfm_protect` keeps each buffer valid for as long as it is listed here.
    protected: RefCell<BTreeMap<c_int, *mut [u8]>>,
}

// SAFETY: it changes only within a binding's `work`, which runs only if the program makes one MPI
// call at a time. See `MpiBinding`.
static STATE: SingleThreaded<State> = unsafe {
    SingleThreaded::new(State {
        joined: Cell::new(false),
        last_report: RefCell::new(None),
        checkpointer: RefCell::new(None),
        protected: RefCell::new(BTreeMap::new()),
    })
};

pub fn ulfm_join<B: MpiBinding>(comm: Out<B::Handle>, is_replacement: Out<c_int>) -> c_int {
    B::call_on("ulfm_join", B::WORLD, |world| {
        ensure(comm.is_some(), Class::Arg, NULL_POINTER)?;
        ensure(!STATE.joined.replace(true), Class::Other, "it can be called only once")?;
        let process = world.process();
        let entrance = B::with_parent(|parent| B::block_on(enter(world, parent)))?;
        // The parent of a process that the program itself has spawned is the program's to free.
        if process.join_info().is_some() {
            B::free_parent()?;
        }
        write(is_replacement, process.is_replacement().into());
        match entrance {
            Ok(Entrance::World) => write(comm, B::WORLD),
            Ok(Entrance::Other(joined)) => write(comm, B::new_handle(joined, B::WORLD)?),
            Ok(Entrance::NotNeeded) => {
                B::finalize()?;
                std::process::exit(0)
            }
            Err(error) => process.environment().abort(1, Some(error.to_string())),
        }
        Ok(())
    })
}

pub fn ulfm_repair<B: MpiBinding>(
    comm: Option<&Cell<B::Handle>>,
    out: Out<*const CReport>,
) -> c_int {
    let Some(comm) = comm else { return B::call("ulfm_repair", || fail(Class::Arg, NULL_POINTER)) };
    let handle = comm.get();
    if STATE.joined.get() {
        B::before_repair(handle);
    }
    B::call_on("ulfm_repair", handle, |broken| {
        // If the program never calls `ulfm_join`, no replacement would reach the survivors.
        ensure(STATE.joined.get(), Class::Other, "ulfm_join has not been called")?;
        check_intra(broken)?;
        let (repaired, report) = B::block_on(repair(broken))?;
        comm.set(B::new_handle(repaired, handle)?);
        write(out, &STATE.last_report.borrow_mut().insert(OwnedReport::new(&report)).view);
        B::free(handle)
    })
}

/// # Safety
/// `buffer` must stay valid for `bytes` until it is replaced, or until the last commit and restore.
pub unsafe fn ulfm_protect<B: MpiBinding>(id: c_int, buffer: *mut u8, bytes: usize) -> c_int {
    B::call_on("ulfm_protect", B::WORLD, |_| {
        ensure(bytes <= isize::MAX as usize, Class::Count, "the buffer is larger than memory")?;
        ensure(!buffer.is_null() || bytes == 0, Class::Buffer, "the buffer is null")?;
        match bytes {
            0 => STATE.protected.borrow_mut().remove(&id),
            _ => STATE.protected.borrow_mut().insert(id, slice_from_raw_parts_mut(buffer, bytes)),
        };
        Ok(())
    })
}

pub fn ulfm_commit<B: MpiBinding>(comm: B::Handle) -> c_int {
    B::call_on("ulfm_commit", comm, |comm| {
        check_intra(comm)?;
        let protected = STATE.protected.borrow().clone();
        // SAFETY: the caller of `ulfm_protect` keeps each buffer valid, and they are only read.
        let buffers = protected.into_iter().map(|(id, it)| (id, Bytes::new(unsafe { &*it })));
        let buffers: BTreeMap<_, _> = buffers.collect();
        let mut checkpointer = STATE.checkpointer.borrow_mut();
        Ok(B::block_on(checkpointer.get_or_insert_default().commit(comm, &buffers))?)
    })
}

pub fn ulfm_restore<B: MpiBinding>(comm: B::Handle, restored: Out<c_int>) -> c_int {
    B::call_on("ulfm_restore", comm, |comm| {
        check_intra(comm)?;
        write(restored, 0);
        let mut checkpointer = STATE.checkpointer.borrow_mut();
        if let Some(saved) = B::block_on(checkpointer.get_or_insert_default().restore(comm))? {
            copy_back(&saved)?;
            write(restored, 1);
        }
        Ok(())
    })
}

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn ulfm_finish<B: MpiBinding>(comm: B::Handle, text: *const c_char) -> c_int {
    B::call_on("ulfm_finish", comm, |comm| {
        check_intra(comm)?;
        // SAFETY: it is not null, so it is a C string.
        let text = if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } };
        B::flush_stdout();
        Ok(B::block_on(Checkpointer::finish(comm, text.to_string_lossy().into_owned()))?)
    })
}

/// Copies the saved buffers into the protected ones: all of them or, if a size differs, none.
fn copy_back(saved: &BTreeMap<c_int, ByteBuf>) -> Result<()> {
    let protected = STATE.protected.borrow();
    let pairs = || protected.iter().filter_map(|(id, buffer)| Some((id, *buffer, saved.get(id)?)));
    if let Some((id, buffer, bytes)) = pairs().find(|(_, buffer, it)| buffer.len() != it.len()) {
        let (room, len) = (buffer.len(), bytes.len());
        let message = format!("buffer {id} has {room} bytes, but was committed with {len}");
        return fail(Class::Truncate, message);
    }
    for (_, buffer, bytes) in pairs() {
        // SAFETY: the caller of `ulfm_protect` keeps the buffer valid, and it has this length.
        unsafe { buffer.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
    }
    Ok(())
}

fn check_intra(comm: &Comm) -> Result<()> {
    ensure(comm.remote_group().is_none(), Class::Comm, "it does not take an intercommunicator")
}

fn write<T>(out: Out<T>, value: T) {
    if let Some(out) = out {
        out.set(MaybeUninit::new(value));
    }
}
