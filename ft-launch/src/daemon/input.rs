//! The job's standard input.

use std::io::{self, PipeReader};
use std::task::{Context, Poll, ready};

use bytes::BytesMut;

use crate::wire::Source;

/// One pipe for a generation, which each holder of rank 0 reads in turn. So a replacement gets what
/// was left unread.
pub struct Input {
    pub reader: PipeReader,
    writer: Option<Source>,
    /// Input that the pipe has not taken yet. The launcher waits for each chunk to be taken, so
    /// this holds at most one chunk for each time that rank 0 was placed on this node.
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
        if self.ended && self.pending.is_empty() {
            self.writer = None;
        }
    }

    /// Ready once for each push, when the pipe has taken it.
    pub fn poll_taken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(writer) = self.writer.as_ref().filter(|_| !self.pending.is_empty()) else {
            return Poll::Pending;
        };
        ready!(writer.poll_write(cx, &mut self.pending));
        if self.ended {
            self.writer = None;
        }
        Poll::Ready(())
    }
}
