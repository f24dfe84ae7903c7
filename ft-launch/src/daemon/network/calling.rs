//! Calling another daemon, and telling the launcher for as long as it does not answer.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::select_ok;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::JoinSet;
use tokio::time::sleep;
use ulfm_control::protocol::{Address, Report};
use ulfm_core::id::{HostId, ProcId};

use super::context::{NetworkContext, NetworkEvent, new_socket};
use crate::clock::within;
use crate::handshake::Call;

/// How many calls to one host are under way at a time.
const MAX_CALLS: usize = 32;

/// The waits before calling again double from the first to the last.
const FIRST_RETRY: Duration = Duration::from_millis(1);
const LAST_RETRY: Duration = Duration::from_millis(100);

/// How many times a probe beats within the timeout.
const PROBE_BEATS: u32 = 2;

/// A host that ranks of this one have dialled. Dropping it ends its calls and its probe.
pub struct Peer {
    link: Arc<PeerLink>,
    tasks: JoinSet<()>,
}

impl Peer {
    pub fn new(host: HostId, address: Address, context: Arc<NetworkContext>) -> Self {
        let (resolved, overdue_state) = Default::default();
        let calls = Semaphore::new(MAX_CALLS);
        let link = Arc::new(PeerLink { host, address, context, resolved, calls, overdue_state });
        let mut tasks = JoinSet::new();
        if host != link.context.me {
            tasks.spawn(link.clone().probe());
        }
        Self { link, tasks }
    }

    pub fn dial(&mut self, rank: ProcId, peer: ProcId) {
        while self.tasks.try_join_next().is_some() {}
        let link = self.link.clone();
        self.tasks.spawn(async move {
            let _turn = link.calls.acquire().await;
            let stream = link.expect(link.call(Some((rank, peer)))).await;
            link.context.hand_over(rank, peer, stream);
        });
    }
}

struct PeerLink {
    host: HostId,
    address: Address,
    context: Arc<NetworkContext>,
    resolved: OnceCell<Vec<SocketAddr>>,
    calls: Semaphore,
    overdue_state: Mutex<Overdue>,
}

#[derive(Default)]
struct Overdue {
    /// How many answers are overdue.
    overdue: usize,
    /// Why the last try failed, if it did.
    cause: Option<io::Error>,
}

impl PeerLink {
    fn overdue_state(&self) -> MutexGuard<'_, Overdue> {
        self.overdue_state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ranks do not beat, so only this notices a link that has gone silent.
    async fn probe(self: Arc<Self>) {
        let mut stream: Option<TcpStream> = None;
        loop {
            // The first wait also keeps the probe out of the way of a repair's calls.
            sleep(self.context.timeout / PROBE_BEATS).await;
            let beat = async {
                if let Some(mut open) = stream.take()
                    && open.write_u8(0).await.is_ok()
                    && open.read_u8().await.is_ok()
                {
                    return open;
                }
                self.call(None).await
            };
            stream = Some(self.expect(beat).await);
        }
    }

    /// Waits for `answer`, and has the launcher know while it is overdue.
    async fn expect<T>(&self, answer: impl Future<Output = T>) -> T {
        let mut answer = pin!(answer);
        if let Some(answer) = within(self.context.timeout, &mut answer).await {
            return answer;
        }
        self.count_overdue(1);
        let answer = answer.await;
        self.count_overdue(-1);
        answer
    }

    fn count_overdue(&self, change: isize) {
        let mut overdue_state = self.overdue_state();
        let before = overdue_state.overdue;
        overdue_state.overdue = before.saturating_add_signed(change);
        if before == 0 {
            let cause =
                overdue_state.cause.as_ref().map_or("no answer".into(), io::Error::to_string);
            let cause = format!("port {}: {cause}", self.address.port);
            self.context.tell(NetworkEvent::Report(Report::Unreachable(self.host, cause)));
        } else if overdue_state.overdue == 0 {
            self.context.tell(NetworkEvent::Report(Report::Reachable(self.host)));
        }
    }

    /// Calls until it gets through.
    async fn call(&self, ranks: Option<(ProcId, ProcId)>) -> TcpStream {
        let call = Call { from: self.context.me, to: self.host, ranks };
        let mut wait = FIRST_RETRY;
        loop {
            match self.try_call(call).await {
                Ok(stream) => {
                    self.overdue_state().cause = None;
                    return stream;
                }
                Err(cause) => self.overdue_state().cause = Some(cause),
            }
            sleep(wait).await;
            wait = LAST_RETRY.min(wait * 2);
        }
    }

    /// A name's addresses are tried together, since some may lead nowhere.
    async fn try_call(&self, call: Call) -> io::Result<TcpStream> {
        let addresses = self.resolved.get_or_try_init(|| self.resolve()).await?;
        let connect = async |&address: &SocketAddr| {
            let socket = new_socket(address.ip(), self.context.min_fd)?;
            TcpSocket::from_std_stream(socket.into()).connect(address).await
        };
        let (mut stream, _) = select_ok(addresses.iter().map(|it| Box::pin(connect(it)))).await?;
        call.make(&self.context.key, &mut stream).await?;
        Ok(stream)
    }

    async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let Address { names, port } = &self.address;
        for name in names {
            let found: Vec<_> = lookup_host((&**name, *port)).await.into_iter().flatten().collect();
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Err(io::Error::other(format!("no address is known for {}", names.join(" or "))))
    }
}
