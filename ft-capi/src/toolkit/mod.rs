//! `ulfm.h`: repair in one call, and buffers that outlive their process.
//!
//! It works on [`Comm`](ulfm_core::Comm), and reaches MPI's handles only through [`binding`].
//! The library for Open MPI compiles these same files over a binding of its own.

mod report;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::ptr::slice_from_raw_parts_mut;

use serde_bytes::{ByteBuf, Bytes};
use ulfm_core::comm::CommExt;
use ulfm_respawn::{Entrance, enter, repair};
use ulfm_state::Checkpointer;

use self::report::{Published, View};
use crate::binding::{self, MpiComm, WORLD, adopt, block_on, borrow, call, on, release};
use crate::fault::{Class, Result, ensure};
use crate::pointer::Ptr;
use crate::single_threaded::SingleThreaded;

static JOINED: SingleThreaded<Cell<bool>> = SingleThreaded(Cell::new(false));
static REPORT: SingleThreaded<RefCell<Option<Published>>> = SingleThreaded(RefCell::new(None));
static VAULT: SingleThreaded<RefCell<Option<Checkpointer>>> = SingleThreaded(RefCell::new(None));
/// The caller of `ulfm_protect` keeps each buffer valid for as long as it is here.
static PROTECTED: SingleThreaded<RefCell<BTreeMap<c_int, *mut [u8]>>> =
    SingleThreaded(RefCell::new(BTreeMap::new()));

/// Without it, a replacement would never reach the survivors that wait for it.
fn check_joined() -> Result<()> {
    ensure(JOINED.get(), Class::OTHER, "ulfm_join has not been called")
}

fn with_vault<T>(work: impl FnOnce(&mut Checkpointer) -> ulfm_core::Result<T>) -> Result<T> {
    Ok(work(VAULT.borrow_mut().get_or_insert_default())?)
}

/// Copies saved buffers back, all or none.
fn put_back(saved: &BTreeMap<c_int, ByteBuf>) -> Result<()> {
    let protected = PROTECTED.borrow();
    let pairs = || protected.iter().filter_map(|(id, buffer)| Some((id, *buffer, saved.get(id)?)));
    for (id, buffer, bytes) in pairs() {
        let (room, len) = (buffer.len(), bytes.len());
        ensure(
            room == len,
            Class::TRUNCATE,
            format_args!("buffer {id} has {room} bytes, but was committed with {len}"),
        )?;
    }
    for (_, buffer, bytes) in pairs() {
        // SAFETY: it is valid, by the promise made to `ulfm_protect`, and has this length.
        unsafe { buffer.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ulfm_join(comm: Ptr<MpiComm>, is_replacement: Ptr<c_int>) -> c_int {
    on(WORLD, |_| {
        comm.check()?;
        ensure(!JOINED.replace(true), Class::OTHER, "it can be called only once")?;
        let (world, parent) = (borrow(WORLD)?, binding::parent()?);
        let process = world.process().clone();
        let bridge = parent.map(borrow).transpose()?;
        let entrance = block_on(enter(&world, bridge.as_ref().map(|bridge| &***bridge)));
        drop((world, bridge));
        parent.filter(|_| process.join_info().is_some()).map(release).transpose()?;
        is_replacement.set_if_wanted(process.is_replacement().into());
        match entrance {
            Ok(Entrance::World) => comm.set(WORLD),
            Ok(Entrance::Other(joined)) => comm.set(adopt(joined, WORLD)?),
            Ok(Entrance::NotNeeded) => binding::leave(),
            Err(error) => process.environment().abort(1, Some(error.to_string())),
        }
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ulfm_repair(comm: Ptr<MpiComm>, out: Ptr<*const View>) -> c_int {
    if comm.is_null() {
        return call(|| comm.check());
    }
    let handle = comm.get().unwrap_or(WORLD);
    if JOINED.get() {
        binding::summon(handle);
    }
    on(handle, |broken| {
        check_joined().and(check_intra(broken))?;
        let (repaired, report) = block_on(repair(broken))?;
        comm.set(adopt(repaired, handle)?)?;
        out.set_if_wanted(&REPORT.borrow_mut().insert(Published::new(&report)).view);
        release(handle)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ulfm_protect(id: c_int, buffer: *mut u8, bytes: usize) -> c_int {
    on(WORLD, |_| {
        ensure(bytes <= isize::MAX as usize, Class::COUNT, "the buffer is larger than memory")?;
        ensure(!buffer.is_null() || bytes == 0, Class::BUFFER, "the buffer is null")?;
        match bytes {
            0 => PROTECTED.borrow_mut().remove(&id),
            _ => PROTECTED.borrow_mut().insert(id, slice_from_raw_parts_mut(buffer, bytes)),
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ulfm_commit(comm: MpiComm) -> c_int {
    on(comm, |comm| {
        check_intra(comm)?;
        let protected = PROTECTED.borrow().clone();
        // SAFETY: each is valid, by the promise made to `ulfm_protect`, and is only read.
        let buffers = protected.into_iter().map(|(id, it)| (id, Bytes::new(unsafe { &*it })));
        let buffers: BTreeMap<_, _> = buffers.collect();
        with_vault(|checkpointer| block_on(checkpointer.commit(comm, &buffers)))
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ulfm_restore(comm: MpiComm, restored: Ptr<c_int>) -> c_int {
    on(comm, |comm| {
        check_intra(comm)?;
        restored.set_if_wanted(0);
        if let Some(saved) = with_vault(|checkpointer| block_on(checkpointer.restore(comm)))? {
            put_back(&saved)?;
            restored.set_if_wanted(1);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ulfm_finish(comm: MpiComm, text: Ptr<c_char>) -> c_int {
    on(comm, |comm| {
        check_intra(comm)?;
        let text = String::from_utf8_lossy(&text.text().unwrap_or_default()).into_owned();
        binding::flush_stdout();
        Ok(block_on(Checkpointer::finish(comm, text))?)
    })
}

fn check_intra(comm: &ulfm_core::Comm) -> Result<()> {
    ensure(comm.remote_group().is_none(), Class::COMM, "it does not take an intercommunicator")
}
