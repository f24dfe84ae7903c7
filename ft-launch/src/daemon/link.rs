//! The daemon's end of its stream to the launcher.

use std::io;
use std::os::fd::AsFd;

use ulfm_core::id::ProcId;

use crate::protocol::{MAX_LINK_BYTES, Report, Stream};
use crate::wire::Wire;

/// How much of each output stream may be on its way before the ranks' pipes are left to fill.
const WINDOW_BYTES: isize = 1 << 20;

/// An ended process's last output is sent whatever the credit. Beyond this debt no process is
/// started, which bounds the debt.
const MAX_DEBT_BYTES: isize = 16 << 20;

/// The stream, and the credit that keeps output from crowding it.
pub struct Link {
    pub wire: Wire,
    credit: [isize; 2],
}

impl Link {
    pub fn over_stdio() -> io::Result<Self> {
        let reader = io::stdin().as_fd().try_clone_to_owned()?;
        let writer = io::stdout().as_fd().try_clone_to_owned()?;
        Ok(Self { wire: Wire::split(reader, writer, MAX_LINK_BYTES)?, credit: [WINDOW_BYTES; 2] })
    }

    pub fn report(&mut self, report: Report) {
        self.wire.send(&report);
    }

    pub fn report_output(&mut self, id: ProcId, stream: Stream, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.credit[stream as usize] -= bytes.len() as isize;
            self.report(Report::Output(id, stream, bytes));
        }
    }

    pub fn grant(&mut self, stream: Stream, bytes: usize) {
        self.credit[stream as usize] += bytes as isize;
    }

    pub fn has_credit(&self, stream: Stream) -> bool {
        self.credit[stream as usize] > 0
    }

    pub fn is_deep_in_debt(&self) -> bool {
        self.credit.iter().any(|&credit| credit < -MAX_DEBT_BYTES)
    }
}
