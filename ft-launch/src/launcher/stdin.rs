//! Reading the launcher's standard input.
//!
//! The file is shared with the shell, so it cannot be made non-blocking. A thread reads it, and
//! nothing waits for that thread.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::sync::mpsc::{self, Receiver};

use crate::signals;
use crate::wire::CHUNK_BYTES;

/// How often a job in the background looks whether it has the terminal again.
const FOREGROUND_POLL: Duration = Duration::from_millis(200);

/// The input in chunks, of which the last is empty. Unless `forward`, that is the only one.
pub fn read_chunks(forward: bool) -> io::Result<Receiver<Vec<u8>>> {
    let (sender, chunks) = mpsc::channel(1);
    thread::Builder::new().name("stdin".into()).spawn(move || {
        // Reading the terminal from the background then fails, instead of stopping the launcher.
        signals::block(nix::sys::signal::SIGTTIN);
        loop {
            let chunk = if forward { read_chunk() } else { Vec::new() };
            let last = chunk.is_empty();
            if sender.blocking_send(chunk).is_err() || last {
                return;
            }
        }
    })?;
    Ok(chunks)
}

fn read_chunk() -> Vec<u8> {
    let (stdin, mut chunk) = (io::stdin(), Vec::with_capacity(CHUNK_BYTES));
    loop {
        match rustix::io::read(&stdin, rustix::buffer::spare_capacity(&mut chunk)) {
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None),
            Err(Errno::IO) if stdin.is_terminal() => thread::sleep(FOREGROUND_POLL),
            Ok(_) | Err(_) => return chunk,
        }
    }
}
