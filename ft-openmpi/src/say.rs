//! Messages to the user.

use std::io::Write;

/// Tells the user something, in one write, so that no other process's line can come between.
pub fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("ulfm: {message}\n").as_bytes());
}
