//! All that `ulfm.h` knows of the MPI beneath it: how a handle and a [`Comm`] become each other.

use std::ops::Deref;

use ulfm_core::Comm;
use ulfm_core::comm::CommExt;

use crate::communicator::{self, Communicator};
pub use crate::entry::{call, on};
use crate::environment;
pub use crate::environment::flush_stdout;
use crate::fault::{Class, Fault, Result};
pub use crate::progress::block_on;
use crate::table::Handle;

/// `MPI_Comm`.
pub type MpiComm = Handle<Communicator>;

pub const WORLD: MpiComm = Communicator::WORLD;

/// The communicator that `handle` names.
pub fn borrow(handle: MpiComm) -> Result<impl Deref<Target = impl Deref<Target = Comm>>> {
    handle.get()
}

/// A handle for `comm`, with the error handler of `like`.
pub fn adopt(comm: Comm, like: MpiComm) -> Result<MpiComm> {
    like.get()?.derive(comm).publish()
}

/// Frees a communicator, unless it is predefined.
pub fn release(handle: MpiComm) -> Result<()> {
    if handle.is_predefined() { Ok(()) } else { handle.get()?.free() }
}

/// If a repair started this process: the intercommunicator to the survivors, and their ticket.
pub fn origin() -> Result<Option<(MpiComm, Vec<u8>)>> {
    let world = WORLD.get()?;
    let Some(ticket) = world.process().ticket() else { return Ok(None) };
    let gone = || Fault::new(Class::COMM, "the parent communicator has been freed");
    Ok(Some((communicator::parent().ok_or_else(gone)?.handle(), ticket.to_vec())))
}

/// Finalizes and exits, as a replacement whose repair went on without it.
pub fn leave() -> Result<()> {
    environment::finalize()?;
    std::process::exit(0)
}
