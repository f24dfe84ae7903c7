//! What `ulfm.h` needs to take and give the `MPI_Comm` of a C program.

use ulfm_core::comm::CommExt;
use ulfm_core::{Comm, Result};

use crate::Runtime;
use crate::mpi::{Handle, Raw};

impl Runtime {
    /// A communicator with the members of `handle`, which is revoked whenever that is. All live
    /// members call it together. `any` is any communicator of this process.
    pub fn shadow(&self, handle: Raw, any: &Comm) -> Result<Comm> {
        let (id, group) = self.backend.with(|state| state.make_shadow(Handle(handle)))?;
        any.establish(id, &group, None)
    }

    /// Ends the tie between `shadow` and its handle, which must come before that is freed.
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
}
