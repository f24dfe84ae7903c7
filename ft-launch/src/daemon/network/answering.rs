//! Taking calls on a port that anyone can reach.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use super::context::NetworkContext;
use crate::clock::within;
use crate::handshake::PendingHandshake;

/// How many connections may have shown nothing yet. A new one pushes out the oldest, so silent
/// strangers cannot keep anyone out. A daemon that is pushed out calls again.
const MAX_UNKNOWN: usize = 128;

/// How long one of those is kept.
const UNKNOWN_TIME: Duration = Duration::from_secs(5);

/// How many calls may have been answered and not yet confirmed.
const MAX_UNCONFIRMED: usize = 1024;

/// How many times the link timeout one of those is given. Its caller may already be using it.
const CONFIRMATION_TIMEOUTS: u32 = 16;

/// The wait after a failure to accept, which most often means that descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(10);

pub async fn answer_calls(listener: TcpListener, context: Arc<NetworkContext>) {
    let unconfirmed = Arc::new(Semaphore::new(MAX_UNCONFIRMED));
    let mut unknown = VecDeque::<AbortHandle>::new();
    loop {
        let accepted = accept(&listener, &context).await;
        unknown.retain(|task| !task.is_finished());
        if (unknown.len() == MAX_UNKNOWN || accepted.is_err())
            && let Some(oldest) = unknown.pop_front()
        {
            oldest.abort();
        }
        if let Ok(stream) = accepted {
            let task = tokio::spawn(screen(stream, context.clone(), unconfirmed.clone()));
            unknown.push_back(task.abort_handle());
            // A flood of connections must not keep the last one from being heard.
            tokio::task::yield_now().await;
        } else {
            tokio::time::sleep(ACCEPT_RETRY).await;
        }
    }
}

async fn accept(listener: &TcpListener, context: &NetworkContext) -> io::Result<TcpStream> {
    let socket = listener.accept().await?.0.into_std()?;
    TcpStream::from_std(context.min_fd.lift_if_possible(socket.into()).into())
}

/// Moves a call that shows the job's key to a task that strangers cannot push out.
async fn screen(mut stream: TcpStream, context: Arc<NetworkContext>, unconfirmed: Arc<Semaphore>) {
    let heard =
        within(UNKNOWN_TIME, PendingHandshake::hear(&context.key, context.me, &mut stream)).await;
    let (Some(Ok(handshake)), Ok(permit)) = (heard, unconfirmed.try_acquire_owned()) else {
        return;
    };
    tokio::spawn(async move {
        let time = context.timeout.saturating_mul(CONFIRMATION_TIMEOUTS);
        let answered = within(time, handshake.answer(&context.key, &mut stream)).await;
        drop(permit);
        match answered.and_then(Result::ok).map(|call| call.ranks) {
            Some(Some((peer, rank))) => context.hand_over(rank, peer, stream),
            Some(None) => _ = echo(stream).await,
            None => {}
        }
    });
}

/// Serves a probe.
async fn echo(mut stream: TcpStream) -> io::Result<()> {
    loop {
        let beat = stream.read_u8().await?;
        stream.write_u8(beat).await?;
    }
}
