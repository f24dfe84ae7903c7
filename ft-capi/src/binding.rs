//! All that `ulfm.h` knows of the MPI beneath it: how a handle and a [`Comm`] become each other.

use std::ops::Deref;

use ulfm_core::Comm;
use ulfm_core::comm::CommExt;

use crate::communicator::{self, Communicator};
pub use crate::entry::{call, on};
use crate::environment;
pub use crate::environment::flush_stdout;
use crate::fault::{Class, Result, ensure};
pub use crate::progress::block_on;
use crate::table::Handle;

/// `MPI_Comm`.
pub type MpiComm = Handle<Communicator>;

pub const WORLD: MpiComm = Communicator::WORLD;

/// The communicator that `handle` names.
pub fn borrow(handle: MpiComm) -> Result<impl Deref<Target = impl Deref<Target = Comm>>> {
    handle.get()
}

/// Brings the other members of `handle` to a repair, if its own revoke would come too late.
pub fn summon(_handle: MpiComm) {}

/// A handle for `comm`, with the error handler of `like`.
pub fn adopt(comm: Comm, like: MpiComm) -> Result<MpiComm> {
    like.get()?.derive(comm).publish()
}

/// Frees a communicator, unless it is predefined.
pub fn release(handle: MpiComm) -> Result<()> {
    if handle.is_predefined() { Ok(()) } else { handle.get()?.free() }
}

/// The intercommunicator to those that spawned this process, if any did.
pub fn parent() -> Result<Option<MpiComm>> {
    let parent = communicator::parent().map(|parent| parent.handle());
    let is_there = parent.is_some() || WORLD.get()?.process().join_info().is_none();
    ensure(is_there, Class::COMM, "the parent communicator has been freed")?;
    Ok(parent)
}

/// Finalizes and exits, as a process that the job does not need.
pub fn leave() -> Result<()> {
    environment::finalize()?;
    std::process::exit(0)
}
