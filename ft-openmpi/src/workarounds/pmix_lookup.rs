//! Makes `mpirun` send an answer that it has queued and left unsent.
//!
//! PMIx 5.0.8 queues the answer to a look-up from a thread that does not own the connection. If
//! the owning thread has just sent a notice of a death, it takes the queue for empty and stops
//! sending. The next message for the same process restarts it, so a *reminder* is any new look-up.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crate::library;

/// Each later wait is twice as long, so a busy `mpirun` gets only a few reminders.
const FIRST_WAIT: Duration = Duration::from_millis(200);

type Opaque = *const c_void;
type Answered = extern "C" fn(c_int, Opaque, usize, Opaque);
type LookUp = unsafe extern "C" fn(*const *const c_char, Opaque, usize, Answered, Opaque) -> c_int;

/// Makes a call that waits for `mpirun`, and sends reminders for as long as it does.
pub fn with_reminders<T>(question: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_asking, answered) = channel::<()>();
        let remind_until_answered = move || {
            let mut wait = FIRST_WAIT;
            while answered.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                tracing::info!(?wait, "reminding mpirun of a question");
                remind();
                wait = wait.saturating_mul(2);
            }
        };
        let thread = std::thread::Builder::new().name("ulfm-reminder".into());
        if let Err(cause) = thread.spawn_scoped(scope, remind_until_answered) {
            tracing::warn!(%cause, "cannot start the thread that reminds mpirun");
        }
        question()
    })
}

/// Calls PMIx directly, since Open MPI's look-up blocks, and raises an error for an unknown name.
fn remind() {
    extern "C" fn ignore(_: c_int, _: Opaque, _: usize, _: Opaque) {}
    // SAFETY: the PMIx standard fixes this signature.
    let Ok(look_up) = (unsafe { library::find::<LookUp>("PMIx_Lookup_nb") }) else {
        return tracing::warn!("cannot remind mpirun of a question: PMIx is hidden");
    };
    const NAMES: &[*const c_char] = &[c"ulfm-reminder".as_ptr(), null()];
    // SAFETY: any thread may make the call. The list ends with a null, and outlives the answer.
    let code = unsafe { look_up(NAMES.as_ptr(), null(), 0, ignore, null()) };
    if code != 0 {
        tracing::warn!(code, "cannot remind mpirun of a question");
    }
}
