//! Cutting a process's output into whole lines.

use std::task::{Context, Poll};

use bytes::BytesMut;

use crate::wire::Source;

/// A line that reaches this length is passed on in parts.
const MAX_LINE_BYTES: usize = 1 << 20;

/// The reading end of a process's standard output or error.
pub struct Lines {
    pipe: Option<Source>,
    /// Read, and not yet passed on. It holds no newline between calls.
    held: BytesMut,
}

impl Lines {
    pub fn new(pipe: Source) -> Self {
        Self { pipe: Some(pipe), held: BytesMut::new() }
    }

    /// Reads once, and gives the lines that this completes, which may be none. After the pipe's
    /// end it stays pending.
    pub fn poll_lines(&mut self, cx: &mut Context<'_>) -> Poll<Vec<u8>> {
        let Some(pipe) = &self.pipe else { return Poll::Pending };
        let old = self.held.len();
        if !std::task::ready!(pipe.poll_read(cx, &mut self.held)) {
            self.pipe = None;
            return Poll::Ready(self.drain());
        }
        let len = match self.held[old..].iter().rposition(|&byte| byte == b'\n') {
            Some(last) => old + last + 1,
            None if self.held.len() >= MAX_LINE_BYTES => self.held.len(),
            None => return Poll::Ready(Vec::new()),
        };
        let rest = BytesMut::from(&self.held[len..]);
        self.held.truncate(len);
        Poll::Ready(std::mem::replace(&mut self.held, rest).into())
    }

    /// All that has been written so far, with any unfinished line.
    pub fn drain(&mut self) -> Vec<u8> {
        if let Some(pipe) = &self.pipe {
            pipe.drain(&mut self.held);
        }
        std::mem::take(&mut self.held).into()
    }
}
