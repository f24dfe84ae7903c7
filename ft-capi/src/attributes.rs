//! The attributes of communicators, and their keyvals.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use crate::abi::{ANY_SOURCE, PROC_NULL};
use crate::communicator::Communicator;
use crate::entry::{call, calling_back, on};
use crate::environment::session;
use crate::fault::{Class, MpiError, Result, ensure};
use crate::pointer::Ptr;
use crate::single_threaded::single_threaded;
use crate::table::Handle;
use crate::{handlers, spawn};

const TAG_UB: c_int = 501;
const IO: c_int = 502;
const HOST: c_int = 503;
const WTIME_IS_GLOBAL: c_int = 504;
const APPNUM: c_int = 505;
const LASTUSEDCODE: c_int = 506;
const UNIVERSE_SIZE: c_int = 507;
const FT: c_int = 508;
const FIRST_KEYVAL: c_int = 4096;

/// `MPI_COMM_DUP_FN`, which is a number and not a function.
const DUP_FN: usize = 1;

type Value = *mut c_void;
type Comm = Handle<Communicator>;
type CopyFn =
    unsafe extern "C-unwind" fn(Comm, c_int, Value, Value, *mut Value, *mut c_int) -> c_int;
type DeleteFn = unsafe extern "C-unwind" fn(Comm, c_int, Value, Value) -> c_int;

#[derive(Clone, Copy)]
struct Keyval {
    key: c_int,
    copy: Option<CopyFn>,
    delete: Option<DeleteFn>,
    extra: Value,
}

/// A communicator's attributes, oldest first. Each has its keyval, which may have been freed.
#[derive(Default)]
pub struct Attributes(RefCell<Vec<(Keyval, Value)>>);

single_threaded! {
    static KEYVALS: RefCell<BTreeMap<c_int, Keyval>> = RefCell::new(BTreeMap::new());
    static NEXT_KEY: Cell<c_int> = Cell::new(FIRST_KEYVAL);
    /// What the predefined attributes point to.
    static PREDEFINED: [Cell<c_int>; 8] = [const { Cell::new(0) }; 8];
}

impl Attributes {
    fn find(&self, key: c_int) -> Option<(Keyval, Value)> {
        self.0.borrow().iter().find(|(keyval, _)| keyval.key == key).copied()
    }
}

fn keyval(key: c_int) -> Result<Keyval> {
    let keyval = KEYVALS.borrow().get(&key).copied();
    keyval.ok_or_else(|| {
        MpiError::new(Class::KEYVAL, format_args!("the program has no keyval {key}"))
    })
}

fn predefined(key: c_int) -> Result<Option<Value>> {
    let hosts = || session().map(|session| session.process.environment().hosts());
    let value = match key {
        TAG_UB => c_int::MAX,
        IO => ANY_SOURCE,
        HOST => PROC_NULL,
        WTIME_IS_GLOBAL => (hosts()?.len() == 1).into(),
        APPNUM => spawn::appnum(),
        LASTUSEDCODE => handlers::last_used_code(),
        UNIVERSE_SIZE => {
            let slots: usize = hosts()?.iter().filter(|it| it.alive).map(|it| it.slots).sum();
            slots.try_into().unwrap_or(c_int::MAX)
        }
        FT => 1,
        _ => return Ok(None),
    };
    let place = &PREDEFINED[(key - TAG_UB) as usize];
    place.set(value);
    Ok(Some(place.as_ptr().cast()))
}

fn check_callback(code: c_int) -> Result<()> {
    ensure(code == 0, Class(code), "an attribute's callback failed")
}

fn delete(comm: &Communicator, key: c_int) -> Result<()> {
    let Some((keyval, value)) = comm.attributes.find(key) else { return Ok(()) };
    if let Some(delete) = keyval.delete {
        // SAFETY: the program gave this function for exactly this call.
        check_callback(calling_back(|| unsafe {
            delete(comm.handle(), key, value, keyval.extra)
        }))?;
    }
    comm.attributes.0.borrow_mut().retain(|(keyval, _)| keyval.key != key);
    Ok(())
}

/// Deletes the newest first.
pub fn delete_all(comm: &Communicator) -> Result<()> {
    let newest = || comm.attributes.0.borrow().last().map(|(keyval, _)| keyval.key);
    while let Some(key) = newest() {
        delete(comm, key)?;
    }
    Ok(())
}

/// Gives a duplicate the attributes whose keyvals say so.
pub fn copy_all(from: &Communicator, to: &Communicator) -> Result<()> {
    let originals = from.attributes.0.borrow().clone();
    for (keyval, original) in originals {
        let Some(copy) = keyval.copy else { continue };
        let (mut value, mut wanted) = (original, c_int::from(copy as usize == DUP_FN));
        if wanted == 0 {
            // SAFETY: the program gave this function for exactly this call.
            check_callback(calling_back(|| unsafe {
                copy(from.handle(), keyval.key, keyval.extra, original, &mut value, &mut wanted)
            }))?;
        }
        if wanted != 0 {
            to.attributes.0.borrow_mut().push((keyval, value));
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_create_keyval(
    copy: Option<CopyFn>,
    delete: Option<DeleteFn>,
    result: Ptr<c_int>,
    extra: Value,
) -> c_int {
    call(|| {
        let key = NEXT_KEY.get();
        ensure(key < c_int::MAX, Class::NO_MEM, "there are no keyvals left")?;
        result.set(key)?;
        NEXT_KEY.set(key + 1);
        KEYVALS.borrow_mut().insert(key, Keyval { key, copy, delete, extra });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_free_keyval(key: Ptr<c_int>) -> c_int {
    call(|| {
        let freed = keyval(key.get()?)?;
        KEYVALS.borrow_mut().remove(&freed.key);
        key.set(0)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_set_attr(comm: Comm, key: c_int, value: Value) -> c_int {
    on(comm, |comm| {
        let keyval = keyval(key)?;
        delete(comm, key)?;
        comm.attributes.0.borrow_mut().push((keyval, value));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_get_attr(
    comm: Comm,
    key: c_int,
    result: Ptr<Value>,
    flag: Ptr<c_int>,
) -> c_int {
    on(comm, |comm| match predefined(key)?.or(comm.attributes.find(key).map(|(_, value)| value)) {
        Some(value) => result.set(value).and(flag.set(1)),
        None => keyval(key).and_then(|_| flag.set(0)),
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Comm_delete_attr(comm: Comm, key: c_int) -> c_int {
    on(comm, |comm| match comm.attributes.find(key) {
        Some(_) => delete(comm, key),
        None => keyval(key).map(drop),
    })
}
