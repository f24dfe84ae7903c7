//! Open MPI's calls, with every return code checked. The backend itself passes no pointer to C.
//!
//! A call that needs other processes gives its error code. A local call fails only if the
//! library is broken, so its error ends the job.

/// Calls a function that keeps none of the pointers that it is given.
macro_rules! call {
    ($mpi:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: the signature is the library's, the handles are live, and each pointer is to a
        // variable or slice of the caller that is as long as the other arguments say.
        $crate::library::check(unsafe { ($mpi.symbols.$function)($($argument),*) })
    };
}

/// [`call`] for a local function, whose error ends the job.
macro_rules! must {
    ($mpi:expr, $function:ident $arguments:tt) => {
        if let Err(code) = call!($mpi, $function $arguments) {
            $mpi.fatal(stringify!($function), code)
        }
    };
}

/// [`must`] for a function whose last parameter is its result. It gives that result.
macro_rules! ask {
    ($mpi:expr, $function:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        must!($mpi, $function($($argument,)* &mut result));
        result
    }};
}

mod abort;
mod comm;
mod job;
mod transfer;

pub use self::abort::{JobHandle, exit};
pub use self::comm::{Decision, GroupHandle, Mpi};
pub use self::job::Command;
pub use self::transfer::{MAX_BODY_BYTES, Transfer};
