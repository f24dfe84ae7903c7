//! Passing the node's ranks the TCP connections to their peers.

use std::collections::{HashMap, VecDeque};
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use ulfm_core::RangeSet;
use ulfm_core::id::ProcId;

use crate::wire::Source;

/// The kernel limits the descriptors in flight, and does not say when it would take more.
const RETRY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct ConnectionBroker {
    /// For each rank that has not started or is not reading, its peers' connections. There are at
    /// most two for each pair of live ranks.
    held: HashMap<ProcId, VecDeque<(ProcId, OwnedFd)>>,
}

impl ConnectionBroker {
    /// Keeps a connection until [`deliver`](Self::deliver) can pass it to `rank`.
    pub fn hold(&mut self, rank: ProcId, peer: ProcId, connection: OwnedFd) {
        self.held.entry(rank).or_default().push_back((peer, connection));
    }

    /// Closes the held connections to and from the `dead`.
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

fn pass(socket: &Source, peer: ProcId, connection: &OwnedFd) -> rustix::io::Result<usize> {
    let (id, connection) = (peer.0.to_le_bytes(), [connection.as_fd()]);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&connection));
    rustix::net::sendmsg(socket, &[IoSlice::new(&id)], &mut attached, SendFlags::NOSIGNAL)
}
