//! Small services of the operating system.

use rustix::process::{Signal, getpid, kill_process};

/// A variable's value, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned()).filter(|text| !text.is_empty())
}

/// Ends this process with SIGKILL, so that its peers see a failure.
pub fn crash() -> ! {
    let _ = kill_process(getpid(), Signal::KILL);
    std::process::abort()
}

/// Waits for the launcher to kill this process. An exit would be a failure, which others would repair.
pub fn await_kill() -> ! {
    loop {
        std::thread::park();
    }
}

/// The message for a variable whose value is not what is `wanted`.
pub fn bad(name: &str, text: &str, wanted: &str) -> String {
    format!("{name} is `{}`, and must be {wanted}", text.escape_debug())
}
