//! The local calls on a communicator, and freeing one.

use std::rc::Rc;

use ulfm_core::Group;

use super::group;
use super::prelude::*;
use crate::abi::{CONGRUENT, IDENT, UNEQUAL};
use crate::communicator::parent;
use crate::progress;

const MAX_OBJECT_NAME: usize = 128;

fn release(handle: Ptr<MpiComm>, first: impl FnOnce(&Communicator) -> Result<()>) -> Result<()> {
    let comm = handle.get()?.get()?;
    first(&comm).and_then(|()| comm.free()).map_err(|error| error.raised_on(&comm.errhandler))?;
    handle.set(Handle::NULL)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_rank(comm: MpiComm, rank: Ptr<c_int>) -> c_int {
    on(comm, |comm| rank.set(comm.rank() as c_int))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_size(comm: MpiComm, size: Ptr<c_int>) -> c_int {
    on(comm, |comm| size.set(comm.size() as c_int))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_group(comm: MpiComm, out: Ptr<Handle<Group>>) -> c_int {
    on(comm, |comm| group::give(out, comm.group().clone()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_test_inter(comm: MpiComm, flag: Ptr<c_int>) -> c_int {
    on(comm, |comm| flag.set(comm.remote_group().is_some().into()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_remote_size(comm: MpiComm, size: Ptr<c_int>) -> c_int {
    on(comm, |comm| size.set(comm.remote()?.size() as c_int))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_remote_group(comm: MpiComm, out: Ptr<Handle<Group>>) -> c_int {
    on(comm, |comm| group::give(out, comm.remote()?.clone()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_compare(comm: MpiComm, other: MpiComm, result: Ptr<c_int>) -> c_int {
    on(comm, |comm| {
        let other = other.get()?;
        let remotes = match (comm.remote_group(), other.remote_group()) {
            (None, None) => IDENT,
            (Some(ours), Some(theirs)) => group::compare(ours, theirs),
            _ => UNEQUAL,
        };
        // The four results are numbered from the closest likeness to none.
        let closest = if Rc::ptr_eq(comm, &other) { IDENT } else { CONGRUENT };
        result.set(closest.max(remotes).max(group::compare(comm.group(), other.group())))
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_set_name(comm: MpiComm, name: Ptr<c_char>) -> c_int {
    on(comm, |comm| name.text().map(|name| drop(comm.name.replace(name))))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_get_name(comm: MpiComm, name: Ptr<c_char>, len: Ptr<c_int>) -> c_int {
    on(comm, |comm| len.set(name.set_text(&comm.name.borrow(), MAX_OBJECT_NAME)?))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_get_parent(result: Ptr<MpiComm>) -> c_int {
    call(|| result.set(parent().map_or(Handle::NULL, |parent| parent.handle())))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_free(comm: Ptr<MpiComm>) -> c_int {
    call(|| release(comm, |_| Ok(())))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_disconnect(comm: Ptr<MpiComm>) -> c_int {
    call(|| release(comm, progress::finish_sends))
}
