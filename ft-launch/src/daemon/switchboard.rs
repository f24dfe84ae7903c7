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
use ulfm_core::RangeSet;
use ulfm_core::id::ProcId;

use super::Daemon;
use super::network::{DeathLog, Network};
use crate::handshake::Key;
use crate::protocol::Report;
use crate::wire::Source;

/// The kernel limits the descriptors in flight, and does not say when it would take more.
const RETRY: Duration = Duration::from_millis(10);

/// Its lists have at most two entries for each pair of live ranks.
pub struct ConnectionBroker {
    /// The network's runtime, until the network starts.
    runtime: Option<Runtime>,
    pub network: Option<Network>,
    sender: UnboundedSender<DeathLog>,
    pub news: UnboundedReceiver<DeathLog>,
    /// Who wants whom, where the launcher has not yet said which host the latter is on.
    unplaced: Vec<(ProcId, ProcId)>,
    /// For each rank that has not started or is not reading, its peers' connections.
    held: HashMap<ProcId, VecDeque<(ProcId, OwnedFd)>>,
}

impl ConnectionBroker {
    pub fn new(uses_tcp: bool) -> io::Result<Self> {
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, (sender, news)) =
            (uses_tcp.then(runtime).transpose()?, mpsc::unbounded_channel());
        let (network, unplaced, held) = Default::default();
        Ok(Self { runtime, network, sender, news, unplaced, held })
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

impl Daemon {
    pub(super) fn listen(&mut self, key: Key, loopback_only: bool) {
        let ConnectionBroker { runtime, network, sender, .. } = &mut self.switchboard;
        let (floor, news) = (self.starter.floor, sender.clone());
        let started = Network::start(runtime, &self.settings, key, loopback_only, floor, news);
        self.link.report(match started {
            Ok((started, port)) => {
                *network = Some(started);
                Report::Listening(port)
            }
            Err(cause) => Report::Unfit(format!("cannot listen on a TCP port: {cause}")),
        });
    }

    pub(super) fn dial(&mut self, rank: ProcId, peer: ProcId) {
        let Some(network) = &mut self.switchboard.network else { return };
        match self.slots.segment.host_of(peer) {
            _ if self.notifier.has_announced_either(rank, peer) => {}
            Some(host) => network.dial(rank, peer, host),
            None => self.switchboard.unplaced.push((rank, peer)),
        }
    }

    pub(super) fn dial_the_newly_placed(&mut self) {
        for (rank, peer) in std::mem::take(&mut self.switchboard.unplaced) {
            self.dial(rank, peer);
        }
    }

    pub(super) fn take_news(&mut self, news: DeathLog) {
        match news {
            DeathLog::Report(report) => self.link.report(report),
            DeathLog::Connected { rank, peer, .. }
                if self.notifier.has_announced_either(rank, peer) => {}
            DeathLog::Connected { rank, peer, socket } => {
                self.switchboard.held.entry(rank).or_default().push_back((peer, socket));
                if let Some(process) = self.processes.get(&rank) {
                    process.take_connections(&mut self.switchboard);
                }
            }
        }
    }
}
