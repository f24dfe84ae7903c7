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
use ulfm_core::id::{HostId, ProcId};

use self::calling::Peer;
use super::starter::MinFd;
use crate::handshake::Key;
use crate::protocol::{Address, Report, Settings, link_patience};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 1 << 16;

/// What the network has for the daemon.
pub enum DeathLog {
    /// A connection for a rank of this node. Each is one that a rank of the job asked for.
    Connected { rank: ProcId, peer: ProcId, socket: OwnedFd },
    /// Something for the launcher.
    Report(Report),
}

/// What every call needs.
struct Exchange {
    key: Key,
    me: HostId,
    /// How long another daemon may take before the launcher is told.
    patience: Duration,
    floor: MinFd,
    news: UnboundedSender<DeathLog>,
}

impl Exchange {
    /// Sending fails only when the daemon is ending.
    fn tell(&self, news: DeathLog) {
        let _ = self.news.send(news);
    }

    fn hand_over(&self, rank: ProcId, peer: ProcId, stream: TcpStream) {
        if let Ok(socket) = stream.into_std() {
            self.tell(DeathLog::Connected { rank, peer, socket: socket.into() });
        }
    }
}

pub struct Network {
    runtime: Handle,
    exchange: Arc<Exchange>,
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
        floor: MinFd,
        news: UnboundedSender<DeathLog>,
    ) -> io::Result<(Self, u16)> {
        let patience = link_patience(settings.heartbeat_timeout);
        let exchange = Arc::new(Exchange { key, me: settings.me, patience, floor, news });
        let socket = if loopback_only {
            listen(Ipv4Addr::LOCALHOST.into(), floor)
        } else {
            listen(Ipv6Addr::UNSPECIFIED.into(), floor)
                .or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into(), floor))
        }?;
        let port = socket.local_addr()?.port();
        let runtime =
            runtime.take().ok_or_else(|| io::Error::other("the job needs no new port"))?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(socket)?
        };
        let answering = answering::answer_calls(listener, exchange.clone());
        let handle = runtime.handle().clone();
        thread::Builder::new().name("network".into()).spawn(move || runtime.block_on(answering))?;
        Ok((Self { runtime: handle, exchange, addresses: Vec::new(), peers: HashMap::new() }, port))
    }

    pub fn set_addresses(&mut self, addresses: Vec<Option<Address>>) {
        self.addresses = addresses;
    }

    /// Connects `rank` to `peer`, which is on `host`, unless that host is lost first.
    pub fn dial(&mut self, rank: ProcId, peer: ProcId, host: HostId) {
        let Some(Some(address)) = self.addresses.get(host) else { return };
        let _context = self.runtime.enter();
        let new = || Peer::new(host, address.clone(), self.exchange.clone());
        self.peers.entry(host).or_insert_with(new).dial(rank, peer);
    }

    /// Stops calling a host.
    pub fn forget(&mut self, host: HostId) {
        self.peers.remove(&host);
        self.addresses.get_mut(host).map(Option::take);
    }
}

fn new_socket(address: IpAddr, floor: MinFd) -> io::Result<OwnedFd> {
    let process_group = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(process_group, SocketType::STREAM, flags, None)?;
    // Accepted sockets inherit it.
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(floor.lift_if_possible(socket))
}

fn listen(address: IpAddr, floor: MinFd) -> io::Result<std::net::TcpListener> {
    let socket = new_socket(address, floor)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    rustix::net::bind(&socket, &SocketAddr::new(address, 0))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}
