//! What an `MPI_Comm` names, and the local calls on it.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int};
use std::ops::Deref;
use std::rc::Rc;

use ulfm_core::comm::CommExt;
use ulfm_core::group::GroupExt;
use ulfm_core::id::CommId;
use ulfm_core::{Comm, Group};

use crate::abi::{CONGRUENT, IDENT, UNEQUAL};
use crate::attributes::{self, Attributes};
use crate::cartesian::Grid;
use crate::entry::{call, on};
use crate::fault::{Class, MpiError, Result, ensure};
use crate::handlers::{Action, ErrhandlerSlot};
use crate::pointer::Ptr;
use crate::single_threaded::single_threaded;
use crate::table::{Handle, object};
use crate::{group, progress};

const MAX_OBJECT_NAME: usize = 128;

/// A [`Comm`], with what MPI attaches to one.
pub struct Communicator {
    comm: Comm,
    pub route: Rc<ErrhandlerSlot>,
    pub attributes: Attributes,
    pub grid: Option<Grid>,
    /// On an intercommunicator, whether the engine counts the remote group's members first.
    pub remote_first: bool,
    name: RefCell<Vec<u8>>,
}

object!(Communicator, 0x100, COMM, "communicator");

single_threaded! { static PARENT: Cell<Handle<Communicator>> = Cell::new(Handle::NULL); }

impl Deref for Communicator {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.comm
    }
}

impl Communicator {
    pub const WORLD: Handle<Self> = Handle::predefined(0x101);
    pub const SELF: Handle<Self> = Handle::predefined(0x102);

    fn new(comm: Comm, action: Action, name: &str) -> Self {
        Self {
            comm,
            route: Rc::new(ErrhandlerSlot {
                comm: Cell::new(Handle::NULL),
                action: Cell::new(action),
            }),
            attributes: Attributes::default(),
            grid: None,
            remote_first: false,
            name: RefCell::new(name.into()),
        }
    }

    /// A communicator made from this one, with its error handler.
    pub fn derive(&self, comm: Comm) -> Self {
        Self { remote_first: self.remote_first, ..Self::new(comm, self.route.action.get(), "") }
    }

    /// Gives it a handle.
    pub fn publish(self) -> Result<Handle<Self>> {
        let route = self.route.clone();
        Handle::new(self).inspect(|&handle| route.comm.set(handle))
    }

    /// Null once the program has freed it.
    pub fn handle(&self) -> Handle<Self> {
        self.route.comm.get()
    }

    /// The group whose ranks sends and receives name.
    #[inline]
    pub fn peers(&self) -> &Group {
        self.remote_group().unwrap_or(self.group())
    }

    pub fn remote(&self) -> Result<&Group> {
        self.remote_group()
            .ok_or_else(|| MpiError::new(Class::COMM, "it needs an intercommunicator"))
    }

    pub fn check_intra(&self) -> Result<()> {
        ensure(self.remote_group().is_none(), Class::COMM, "it does not take an intercommunicator")
    }

    /// Ends its handle. The engine frees it once its last operation is complete.
    pub fn free(&self) -> Result<()> {
        self.handle().get_own()?;
        attributes::delete_all(self)?;
        self.route.comm.replace(Handle::NULL).remove()
    }
}

/// An identity for a communicator that is not made from one other, from numbers that only it has.
pub fn identity(founder: &Comm, serial: u64) -> CommId {
    CommId(0).derive(&[founder.group().member(founder.rank()).0, serial])
}

pub fn define_predefined(mut world: Comm) -> Result<()> {
    let alone =
        world.establish(identity(&world, 0), &world.group().include(&[world.rank()])?, None);
    if let Some(parent) = world.take_parent() {
        let parent = Communicator::new(parent, Action::Fatal, "MPI_COMM_PARENT");
        PARENT.set(Communicator { remote_first: true, ..parent }.publish()?);
    }
    for (handle, comm, name) in [
        (Communicator::WORLD, world, "MPI_COMM_WORLD"),
        (Communicator::SELF, alone?, "MPI_COMM_SELF"),
    ] {
        let communicator = Communicator::new(comm, Action::Fatal, name);
        communicator.route.comm.set(handle);
        handle.define(communicator);
    }
    Ok(())
}

/// The intercommunicator to the parents, if there are any and it has not been freed.
pub fn parent() -> Option<Rc<Communicator>> {
    PARENT.get().get().ok()
}

fn release(
    handle: Ptr<Handle<Communicator>>,
    first: impl FnOnce(&Communicator) -> Result<()>,
) -> Result<()> {
    let comm = handle.get()?.get()?;
    first(&comm).and_then(|()| comm.free()).map_err(|fault| fault.via(&comm.route))?;
    handle.set(Handle::NULL)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_rank(comm: Handle<Communicator>, rank: Ptr<c_int>) -> c_int {
    on(comm, |comm| rank.set(comm.rank() as c_int))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_size(comm: Handle<Communicator>, size: Ptr<c_int>) -> c_int {
    on(comm, |comm| size.set(comm.size() as c_int))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_group(comm: Handle<Communicator>, out: Ptr<Handle<Group>>) -> c_int {
    on(comm, |comm| group::give(out, comm.group().clone()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_test_inter(comm: Handle<Communicator>, flag: Ptr<c_int>) -> c_int {
    on(comm, |comm| flag.set(comm.remote_group().is_some().into()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_remote_size(comm: Handle<Communicator>, size: Ptr<c_int>) -> c_int {
    on(comm, |comm| size.set(comm.remote()?.size() as c_int))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_remote_group(
    comm: Handle<Communicator>,
    out: Ptr<Handle<Group>>,
) -> c_int {
    on(comm, |comm| group::give(out, comm.remote()?.clone()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_compare(
    comm: Handle<Communicator>,
    other: Handle<Communicator>,
    result: Ptr<c_int>,
) -> c_int {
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
extern "C-unwind" fn MPI_Comm_set_name(comm: Handle<Communicator>, name: Ptr<c_char>) -> c_int {
    on(comm, |comm| name.text().map(|name| drop(comm.name.replace(name))))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_get_name(
    comm: Handle<Communicator>,
    name: Ptr<c_char>,
    len: Ptr<c_int>,
) -> c_int {
    on(comm, |comm| len.set(name.set_text(&comm.name.borrow(), MAX_OBJECT_NAME)?))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_get_parent(result: Ptr<Handle<Communicator>>) -> c_int {
    call(|| result.set(parent().map_or(Handle::NULL, |parent| parent.handle())))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_free(comm: Ptr<Handle<Communicator>>) -> c_int {
    call(|| release(comm, |_| Ok(())))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_disconnect(comm: Ptr<Handle<Communicator>>) -> c_int {
    call(|| release(comm, progress::finish_sends))
}
