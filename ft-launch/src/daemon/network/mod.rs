//! The daemon's calls to and from other daemons.
//!
//! They have a thread of their own, so that a daemon that is busy starting processes neither
//! delays a connection nor seems cut off.

mod answering;
mod calling;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::mpsc::UnboundedSender;
use ulfm_control::liveness::link_timeout;
use ulfm_control::protocol::{Address, Key, Report, Settings};
use ulfm_core::id::{HostId, ProcId};

use self::calling::Peer;
use super::starter::MinFd;

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 1 << 16;

/// What the network has for the daemon.
pub enum NetworkEvent {
    /// A connection for a rank of this node. Each is one that a rank of the job asked for.
    Connected { rank: ProcId, peer: ProcId, socket: OwnedFd },
    /// Something for the launcher.
    Report(Report),
}

/// What every call needs.
struct NetworkContext {
    key: Key,
    me: HostId,
    /// How long another daemon may take before the launcher is told.
    timeout: Duration,
    min_fd: MinFd,
    events: UnboundedSender<NetworkEvent>,
}

impl NetworkContext {
    /// Sending fails only when the daemon is ending.
    fn tell(&self, events: NetworkEvent) {
        let _ = self.events.send(events);
    }

    fn hand_over(&self, rank: ProcId, peer: ProcId, stream: TcpStream) {
        if let Ok(socket) = stream.into_std() {
            self.tell(NetworkEvent::Connected { rank, peer, socket: socket.into() });
        }
    }
}

pub struct Network {
    runtime: Handle,
    context: Arc<NetworkContext>,
    addresses: Vec<Option<Address>>,
    peers: HashMap<HostId, Peer>,
}

impl Network {
    /// Starts listening, and takes `runtime` to a new thread. Gives the port too.
    pub fn start(
        runtime: &mut Option<Runtime>,
        settings: &Settings,
        key: Key,
        loopback_only: bool,
        min_fd: MinFd,
        events: UnboundedSender<NetworkEvent>,
    ) -> io::Result<(Self, u16)> {
        let timeout = link_timeout(settings.heartbeat_timeout);
        let context = Arc::new(NetworkContext { key, me: settings.me, timeout, min_fd, events });
        let socket = if loopback_only {
            listen(Ipv4Addr::LOCALHOST.into(), min_fd)
        } else {
            listen(Ipv6Addr::UNSPECIFIED.into(), min_fd)
                .or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into(), min_fd))
        }?;
        let port = socket.local_addr()?.port();
        let runtime =
            runtime.take().ok_or_else(|| io::Error::other("the job needs no new port"))?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(socket)?
        };
        let answering = answering::answer_calls(listener, context.clone());
        let handle = runtime.handle().clone();
        thread::Builder::new().name("network".into()).spawn(move || runtime.block_on(answering))?;
        Ok((Self { runtime: handle, context, addresses: Vec::new(), peers: HashMap::new() }, port))
    }

    pub fn set_addresses(&mut self, addresses: Vec<Option<Address>>) {
        self.addresses = addresses;
    }

    /// Connects `rank` to `peer`, which is on `host`, unless that host is lost first.
    pub fn dial(&mut self, rank: ProcId, peer: ProcId, host: HostId) {
        let Some(Some(address)) = self.addresses.get(host) else { return };
        let _context = self.runtime.enter();
        let new = || Peer::new(host, address.clone(), self.context.clone());
        self.peers.entry(host).or_insert_with(new).dial(rank, peer);
    }

    /// Stops calling a host.
    pub fn forget(&mut self, host: HostId) {
        self.peers.remove(&host);
        self.addresses.get_mut(host).map(Option::take);
    }
}

fn new_socket(address: IpAddr, min_fd: MinFd) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
    // Accepted sockets inherit it.
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(min_fd.lift_if_possible(socket))
}

fn listen(address: IpAddr, min_fd: MinFd) -> io::Result<std::net::TcpListener> {
    let socket = new_socket(address, min_fd)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    rustix::net::bind(&socket, &SocketAddr::new(address, 0))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}
