//! What nearly every exported function uses: its argument types, its entry and its checks.

pub use std::ffi::{c_char, c_int, c_void};

pub use crate::communicator::{Communicator, MpiComm, NewComm};
pub use crate::entry::{anytime, call, on};
pub use crate::error::{Class, MpiError, Result, ensure, fail};
pub use crate::pointer::{Ptr, natural, rank_among};
pub use crate::table::Handle;
