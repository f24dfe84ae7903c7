//! Messages over a byte stream, without ever blocking.
//!
//! The owner polls, rather than a task for each stream, so that it can read a dying process's last
//! words at the moment it chooses.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::unix::{AsyncFd, AsyncFdReadyGuard};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};
use ulfm_core::codec;

/// The most that one read takes.
pub const CHUNK_BYTES: usize = 64 << 10;

/// A descriptor that does not block, and that the runtime watches.
pub struct Source(AsyncFd<OwnedFd>);

impl Source {
    pub fn new(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let fd = fd.into();
        rustix::io::ioctl_fionbio(&fd, true)?;
        // SAFETY: an `OwnedFd` stays open and the same, and a `Source` never replaces it.
        Ok(Self(unsafe { AsyncFd::register(fd) }?))
    }

    pub fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_read_ready(cx).map(drop)
    }

    /// Appends one read to `bytes`, and tells whether the stream goes on. An error ends it.
    pub fn poll_read(&self, cx: &mut Context<'_>, bytes: &mut BytesMut) -> Poll<bool> {
        loop {
            let Ok(mut guard) = ready!(self.0.poll_read_ready(cx)) else {
                return Poll::Ready(false);
            };
            if let Ok(read) = guard.try_io(|_| self.read(bytes)) {
                return Poll::Ready(matches!(read, Ok(1..)));
            }
        }
    }

    /// Appends what has been written so far, whether or not the runtime has noticed it. A writer
    /// that goes on cannot prolong this.
    pub fn drain(&self, bytes: &mut BytesMut) {
        let goal = bytes.len() + rustix::io::ioctl_fionread(&self.0).unwrap_or(0) as usize;
        while bytes.len() < goal && matches!(self.read(bytes), Ok(1..)) {}
    }

    fn read(&self, bytes: &mut BytesMut) -> io::Result<usize> {
        let mut chunk = [MaybeUninit::uninit(); CHUNK_BYTES];
        let (read, _) = rustix::io::read(&self.0, &mut chunk)?;
        bytes.extend_from_slice(read);
        Ok(read.len())
    }

    /// Writes `bytes` until none is left. They are dropped if the reader is gone.
    pub fn poll_write(&self, cx: &mut Context<'_>, bytes: &mut BytesMut) -> Poll<()> {
        // The first try does not wait for the runtime to learn that a new stream has room.
        let mut guard: Option<AsyncFdReadyGuard<'_, _>> = None;
        while !bytes.is_empty() {
            match rustix::io::write(self.0.as_fd(), bytes) {
                Ok(len) => bytes.advance(len),
                Err(rustix::io::Errno::AGAIN) => {
                    if let Some(mut stale) = guard.take() {
                        stale.clear_ready();
                    }
                    guard = ready!(self.0.poll_write_ready(cx)).ok();
                }
                Err(_) => bytes.clear(),
            }
        }
        Poll::Ready(())
    }
}

impl AsFd for Source {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// One end of a stream of messages. Each is its length, as four big-endian bytes, and its encoding.
pub struct Wire {
    reader: Rc<Source>,
    writer: Rc<Source>,
    framing: LengthDelimitedCodec,
    inbox: BytesMut,
    outbox: BytesMut,
    queued: u64,
}

impl Wire {
    /// A wire over one socket.
    pub fn new(socket: impl Into<OwnedFd>, max_message: usize) -> io::Result<Self> {
        let socket = Rc::new(Source::new(socket)?);
        Ok(Self::over(socket.clone(), socket, max_message))
    }

    /// A wire over a descriptor for each direction.
    pub fn split(reader: OwnedFd, writer: OwnedFd, max_message: usize) -> io::Result<Self> {
        Ok(Self::over(Rc::new(Source::new(reader)?), Rc::new(Source::new(writer)?), max_message))
    }

    fn over(reader: Rc<Source>, writer: Rc<Source>, max_message: usize) -> Self {
        let framing = LengthDelimitedCodec::builder().max_frame_length(max_message).new_codec();
        Self { reader, writer, framing, inbox: BytesMut::new(), outbox: BytesMut::new(), queued: 0 }
    }

    /// Queues a message for [`poll_flush`](Self::poll_flush).
    pub fn send(&mut self, message: &impl Serialize) {
        let bytes = codec::encode(message).expect("the protocol's types serialize");
        let len = u32::try_from(bytes.len()).unwrap_or(u32::MAX).to_be_bytes();
        self.outbox.extend_from_slice(&len);
        self.outbox.extend_from_slice(&bytes);
        self.queued += (len.len() + bytes.len()) as u64;
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.writer.poll_write(cx, &mut self.outbox)
    }

    /// How many bytes have ever been queued.
    pub fn queued(&self) -> u64 {
        self.queued
    }

    /// How many of them have been written.
    pub fn written(&self) -> u64 {
        self.queued - self.outbox.len() as u64
    }

    /// Reads once, and tells whether the stream goes on.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.reader.poll_read(cx, &mut self.inbox)
    }

    /// Reads all that has been written so far.
    pub fn drain(&mut self) {
        self.reader.drain(&mut self.inbox);
    }

    /// The encoding of the next message, if all of it has been read.
    pub fn next_frame(&mut self) -> io::Result<Option<BytesMut>> {
        self.framing.decode(&mut self.inbox)
    }

    /// The next message, if all of it has been read.
    pub fn next_message<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.next_frame()?.map(|frame| codec::decode(&frame).map_err(io::Error::other)).transpose()
    }

    /// Waits for a message, or for `None` at the stream's end, and writes the queue meanwhile.
    /// It is safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        std::future::poll_fn(|cx| {
            let _ = self.poll_flush(cx);
            loop {
                let message = self.next_message()?;
                if message.is_some() || !ready!(self.poll_fill(cx)) {
                    return Poll::Ready(Ok(message));
                }
            }
        })
        .await
    }

    /// Writes what the stream has room for now.
    pub async fn flush_some(&mut self) {
        let _ = std::future::poll_fn(|cx| Poll::Ready(self.poll_flush(cx))).await;
    }
}
