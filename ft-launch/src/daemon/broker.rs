//! Connecting the node's ranks to their peers.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use ulfm_control::protocol::{Address, Key, Settings};
use ulfm_core::RangeSet;
use ulfm_core::id::{HostId, ProcId};

use super::network::{Network, NetworkEvent};
use super::starter::MinFd;
use crate::wire::Source;

/// The kernel limits the descriptors in flight, and does not say when it would take more.
const RETRY: Duration = Duration::from_millis(10);

/// Its lists have at most two entries for each pair of live ranks.
pub struct ConnectionBroker {
    /// The network's runtime, until the network starts.
    runtime: Option<Runtime>,
    network: Option<Network>,
    sender: UnboundedSender<NetworkEvent>,
    events: UnboundedReceiver<NetworkEvent>,
    /// Who wants whom, where the launcher has not yet said which host the latter is on.
    unplaced: Vec<(ProcId, ProcId)>,
    /// For each rank that has not started or is not reading, its peers' connections.
    held: HashMap<ProcId, VecDeque<(ProcId, OwnedFd)>>,
}

impl ConnectionBroker {
    pub fn new(uses_tcp: bool) -> io::Result<Self> {
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, (sender, events)) =
            (uses_tcp.then(runtime).transpose()?, mpsc::unbounded_channel());
        let (network, unplaced, held) = Default::default();
        Ok(Self { runtime, network, sender, events, unplaced, held })
    }

    /// Starts the network, and gives its port.
    pub fn listen(
        &mut self,
        settings: &Settings,
        key: Key,
        loopback_only: bool,
        min_fd: MinFd,
    ) -> io::Result<u16> {
        let events = self.sender.clone();
        let (network, port) =
            Network::start(&mut self.runtime, settings, key, loopback_only, min_fd, events)?;
        self.network = Some(network);
        Ok(port)
    }

    /// It is safe to cancel.
    pub async fn next_event(&mut self) -> Option<NetworkEvent> {
        self.events.recv().await
    }

    pub fn set_addresses(&mut self, addresses: Vec<Option<Address>>) {
        if let Some(network) = &mut self.network {
            network.set_addresses(addresses);
        }
    }

    pub fn forget_host(&mut self, host: HostId) {
        if let Some(network) = &mut self.network {
            network.forget(host);
        }
    }

    /// Connects `rank` to `peer`. If the peer's `host` is not known yet, the request is kept.
    pub fn dial(&mut self, rank: ProcId, peer: ProcId, host: Option<HostId>) {
        match (&mut self.network, host) {
            (None, _) => {}
            (Some(network), Some(host)) => network.dial(rank, peer, host),
            (Some(_), None) => self.unplaced.push((rank, peer)),
        }
    }

    pub fn take_unplaced(&mut self) -> Vec<(ProcId, ProcId)> {
        std::mem::take(&mut self.unplaced)
    }

    /// Keeps a connection until [`deliver`](Self::deliver) can pass it to `rank`.
    pub fn hold(&mut self, rank: ProcId, peer: ProcId, connection: OwnedFd) {
        self.held.entry(rank).or_default().push_back((peer, connection));
    }

    /// Drops what is held for the dead, or from them.
    pub fn disconnect(&mut self, dead: &RangeSet) {
        self.held.retain(|rank, connections| {
            connections.retain(|(peer, _)| !dead.contains(peer.0));
            !dead.contains(rank.0) && !connections.is_empty()
        });
    }

    /// Passes on as many of the connections for `rank` as its `socket` takes.
    pub fn deliver(&mut self, rank: ProcId, socket: &Source, cx: &mut Context<'_>) {
        let Some(connections) = self.held.get_mut(&rank) else { return };
        while let Some((peer, connection)) = connections.front() {
            match socket.poll_with_room(cx, || pass(socket, *peer, connection)) {
                Poll::Pending => return,
                // A rank that has closed its end is dying, or will never join.
                Poll::Ready(Ok(_) | Err(Errno::PIPE | Errno::CONNRESET)) => connections.pop_front(),
                Poll::Ready(Err(_)) => {
                    let waker = cx.waker().clone();
                    tokio::spawn(async {
                        tokio::time::sleep(RETRY).await;
                        waker.wake();
                    });
                    return;
                }
            };
        }
        self.held.remove(&rank);
    }
}

impl Drop for ConnectionBroker {
    /// One runtime may not wait for another.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn pass(socket: &Source, peer: ProcId, connection: &OwnedFd) -> rustix::io::Result<usize> {
    let (id, connection) = (peer.0.to_le_bytes(), [connection.as_fd()]);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&connection));
    rustix::net::sendmsg(socket, &[IoSlice::new(&id)], &mut attached, SendFlags::NOSIGNAL)
}
