//! The connection to the launcher, through the names of [`ulfm_control::toolkit`].
//!
//! It calls PMIx directly, whose calls any thread may make, and which takes values of any length.

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;
use ulfm_control::rank_protocol::{FromRank, ToRank};
use ulfm_control::toolkit::{MAX_VALUE_BYTES, Name};
use ulfm_core::codec;

use crate::library;

const BYTE_OBJECT: u16 = 27;

/// `pmix_value_t`, with a byte object in its union.
#[repr(C)]
struct Value {
    tag: u16,
    start: *mut u8,
    len: usize,
    rest_of_union: usize,
}

/// `pmix_info_t`.
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

/// `pmix_pdata_t`.
#[repr(C)]
struct PublishedData {
    namespace: [u8; 256],
    rank: u32,
    key: [u8; 512],
    value: Value,
}

const _: () = assert!(size_of::<Info>() == 552 && size_of::<PublishedData>() == 808);

/// It works from `MPI_Init` to `MPI_Finalize`, and gives errors outside that time.
#[derive(Clone, Copy)]
pub struct Channel {
    publish: unsafe extern "C" fn(*const Info, usize) -> c_int,
    look_up: unsafe extern "C" fn(*mut PublishedData, usize, *const c_void, usize) -> c_int,
}

impl Channel {
    /// Call it once Open MPI's library is loaded.
    pub fn find() -> Result<Self, String> {
        let hidden = |_| "this Open MPI hides its PMIx, which `ulfm run` needs: use its mpirun";
        // SAFETY: the PMIx standard fixes these signatures.
        unsafe {
            Ok(Self {
                publish: library::find("PMIx_Publish").map_err(hidden)?,
                look_up: library::find("PMIx_Lookup").map_err(hidden)?,
            })
        }
    }

    /// Once this returns, the death of this process cannot lose the message.
    pub fn send(self, message: &FromRank) -> io::Result<()> {
        let mut bytes = codec::encode(message).map_err(io::Error::other)?;
        let (start, len) = (bytes.as_mut_ptr(), bytes.len());
        if len > MAX_VALUE_BYTES {
            let cause = format!("{len} bytes are over the limit of {MAX_VALUE_BYTES}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let value = Value { tag: BYTE_OBJECT, start, len, rest_of_union: 0 };
        // SAFETY: the attribute and its bytes outlive the call, which copies them.
        check(unsafe { (self.publish)(&Info { key: key(Name::Send), flags: 0, value }, 1) })
    }

    /// Sends a message, and waits for its answer.
    pub fn ask(self, message: &FromRank) -> io::Result<ToRank> {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        self.send(message)?;
        self.look_up(Name::Receive)
    }

    pub fn look_up<T: DeserializeOwned>(self, name: Name) -> io::Result<T> {
        let value = Value { tag: 0, start: null_mut(), len: 0, rest_of_union: 0 };
        let mut data = PublishedData { namespace: [0; 256], rank: 0, key: key(name), value };
        // SAFETY: the call fills in the one entry that it is given, and keeps no pointer.
        check(unsafe { (self.look_up)(&mut data, 1, null(), 0) })?;
        let Value { tag, start, len, .. } = data.value;
        if tag != BYTE_OBJECT || start.is_null() {
            return Err(io::Error::other("the launcher's answer has no bytes"));
        }
        // SAFETY: a byte object has `len` bytes from `malloc`, which belong to the caller.
        unsafe {
            let decoded = codec::decode(std::slice::from_raw_parts(start, len));
            libc::free(start.cast());
            decoded.map_err(io::Error::other)
        }
    }
}

fn key(name: Name) -> [u8; 512] {
    let mut array = [0; 512];
    std::iter::zip(&mut array, name.key().bytes()).for_each(|(to, byte)| *to = byte);
    array
}

fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::other(format!("cannot reach the launcher: PMIx error {status}"))),
    }
}
