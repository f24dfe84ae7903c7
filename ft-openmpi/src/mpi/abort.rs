//! Ending the whole job, and publishing names in `mpirun`.

use std::ffi::{CStr, CString};

use ulfm_control::rank_protocol::FromRank;
use ulfm_control::status::exit_status;

use crate::launcher::Channel;
use crate::library::{Code, Raw, Symbols};
use crate::os::await_kill;
use crate::say::say;

/// The name under which an abort's code is published.
pub const ABORTED: &str = "ulfm-aborted";
/// How long an abort may take before this process ends itself.
const ABORT_SECONDS: u32 = 10;

/// Can end the job, even while another thread is stuck inside the library. Its calls only talk to
/// the job's starter, over the PMIx connection, which has a lock of its own.
#[derive(Clone, Copy)]
pub struct JobHandle {
    pub(super) symbols: &'static Symbols,
    /// `None` under `mpirun`.
    pub channel: Option<Channel>,
}

impl JobHandle {
    fn fatal(self, function: &str, Code(code): Code) -> ! {
        say(format_args!("{function} failed with code {code}"));
        std::process::abort()
    }

    pub(super) fn info(self, entries: &[(&CStr, CString)]) -> Raw {
        let info = ask!(self, MPI_Info_create());
        for (key, value) in entries {
            must!(self, MPI_Info_set(info, key.as_ptr(), value.as_ptr()));
        }
        info
    }

    pub(super) fn publish(self, name: &str, value: &str) -> Result<(), Code> {
        let (name, value) = (to_c(name), to_c(value));
        let mut info = self.info(&[(c"persistence", c"indef".into())]);
        let outcome = call!(self, MPI_Publish_name(name.as_ptr(), info, value.as_ptr()));
        must!(self, MPI_Info_free(&mut info));
        outcome
    }

    /// Under `mpirun` this publishes the code, and exits. Each other process looks the code up when
    /// it learns of this death.
    ///
    /// `MPI_Abort` would end only those that were started with this one. In a job that has spawned,
    /// it can also hang `mpirun`, or have it exit with 0.
    pub fn abort(self, code: i32, reason: Option<String>) -> ! {
        exit(self.announce(code, reason))
    }

    /// Has `mpirun` kill those that were started with this process too, even if they are stuck.
    pub fn abort_by_force(self, code: i32, reason: Option<String>) -> ! {
        let code = self.announce(code, reason);
        // `libulfm-openmpi` replaces `MPI_Abort` with a function that leads back here.
        must!(self, PMPI_Abort(self.symbols.world, code));
        exit(code)
    }

    /// Returns only under `mpirun`.
    fn announce(self, code: i32, reason: Option<String>) -> i32 {
        if let Some(channel) = self.channel {
            let send = |reason| channel.send(&FromRank::Abort { code, reason }).is_ok();
            if !send(reason.clone()) {
                // The reason is too long, or this process has finalized.
                reason.into_iter().for_each(say);
                if !send(None) {
                    exit(exit_status(code).into());
                }
            }
            await_kill();
        }
        // SAFETY: `alarm` only sets a timer, whose signal ends the process.
        unsafe { libc::alarm(ABORT_SECONDS) };
        reason.into_iter().for_each(say);
        let code = i32::from(exit_status(code));
        if let Err(code) = self.publish(ABORTED, &code.to_string()) {
            tracing::warn!(?code, "cannot tell the other processes of the abort");
        }
        code
    }
}

pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` has no precondition. It skips exit handlers, which could wait for a thread.
    unsafe { libc::_exit(code) }
}

pub fn to_c(text: &str) -> CString {
    CString::new(text).expect("it is one of this crate's own names")
}
