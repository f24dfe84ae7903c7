//! The job's standard input.

use std::io::{self, PipeReader};
use std::task::{Context, Poll, ready};

use bytes::BytesMut;

use crate::wire::Source;

/// One pipe that each holder of rank 0 reads in turn, so a replacement gets what was left unread.
pub struct Input {
    pub reader: PipeReader,
    writer: Option<Source>,
    /// One message for each time that rank 0 came here, since the launcher waits for each to be taken.
    pending: BytesMut,
    ended: bool,
}

impl Input {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self {
            reader,
            writer: Some(Source::new(writer)?),
            pending: BytesMut::new(),
            ended: false,
        })
    }

    /// Queues `bytes`, or ends the input if there are none.
    pub fn push(&mut self, bytes: &[u8]) {
        self.ended |= bytes.is_empty();
        self.pending.extend_from_slice(bytes);
        self.writer.take_if(|_| self.ended && self.pending.is_empty());
    }

    /// Ready once for each push, when the pipe has taken it.
    pub fn poll_taken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(writer) = self.writer.as_ref().filter(|_| !self.pending.is_empty()) else {
            return Poll::Pending;
        };
        ready!(writer.poll_write(cx, &mut self.pending));
        self.writer.take_if(|_| self.ended);
        Poll::Ready(())
    }
}
