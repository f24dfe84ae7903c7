//! The PMIx server: a process that hosts the site's libpmix, for one node and one generation.
//!
//! Its standard input is a socket to the daemon. Each message there is its length, as four big-endian
//! bytes, and its encoding. The first is a [`Config`], and the rest are those of [`crate::message`].

mod abi;
mod group;
mod info;
mod library;
mod namespace;
mod requests;
mod state;
mod toolkit;
mod upcalls;

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ulfm_control::pmi::{Call, Request, World};
use ulfm_control::protocol::MAX_LINK_BYTES;
use ulfm_core::codec;
use ulfm_core::id::ProcId;

use self::abi::Proc;
use self::info::Attribute;
use self::library::Pmix;
use self::namespace::NodeRanks;
use crate::message::{FromServer, ToServer};
use crate::open_mpi;
use crate::worlds::{Site, Worlds, id_of, ranks_on};

/// The variables that the server's libpmix gets, unless the user has set them.
pub const DEFAULTS: [(&str, &str); 2] = [
    // The stores in shared memory hold locks that a killed rank never gives up.
    ("PMIX_MCA_gds", "hash"),
    // The launcher must see a world's first fence even if the world is on one node.
    ("PMIX_MCA_pmix_server_fence_localonly_opt", "0"),
];

/// The first message to a server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    /// The libpmix to load.
    pub library: OsString,
    /// The node and the generation.
    pub site: Site,
    /// Where the server and the ranks keep their files.
    pub directory: PathBuf,
    /// Calls are numbered from here, so that a reply to an earlier server is not taken for one's own.
    pub first_call: Call,
    /// How often to send [`FromServer::Beat`].
    pub beat_interval: Duration,
}

/// Serves the daemon on standard input until that ends, and then exits.
pub fn run_server() -> io::Result<std::convert::Infallible> {
    let mut daemon = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let config: Config = receive(&mut daemon)?;
    state::install(daemon.try_clone()?, Worlds::new(config.site.clone()), config.first_call);
    let served = Server::start(config).and_then(|mut server| {
        while let Ok(message) = receive(&mut daemon) {
            server.handle(message)?;
        }
        Ok(())
    });
    if let Err(cause) = served {
        state::lock().send(&FromServer::Unfit(cause));
    }
    exit()
}

/// Exits without the handlers of libpmix and its plug-ins, whose threads still run.
fn exit() -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(0) }
}

fn receive<T: DeserializeOwned>(daemon: &mut UnixStream) -> io::Result<T> {
    let mut prefix = [0; 4];
    daemon.read_exact(&mut prefix)?;
    let mut bytes = vec![0; (u32::from_be_bytes(prefix) as usize).min(MAX_LINK_BYTES)];
    daemon.read_exact(&mut bytes)?;
    codec::decode(&bytes).map_err(io::Error::other)
}

struct Server {
    pmix: Pmix,
    config: Config,
    /// What PMIx calls this server.
    me: Proc,
    node_ranks: NodeRanks,
}

impl Server {
    fn start(config: Config) -> Result<Self, String> {
        let (pmix, site) = (Pmix::load(&config.library)?, &config.site);
        let (name, rank) = (site.name_of(0), site.me as u32);
        let attributes = vec![
            ("pmix.hname", Attribute::text(&*site.hosts[site.me].name)),
            ("pmix.srv.nspace", Attribute::text(&name)),
            ("pmix.srv.rank", Attribute::Rank(rank)),
            ("pmix.srvr.tmpdir", Attribute::text(&config.directory)),
            ("pmix.sys.tmpdir", Attribute::text(&config.directory)),
            // Ranks then need not each discover the hardware.
            ("pmix.srvr.share", Attribute::Flag(true)),
        ];
        state::lock().pmix = Some(pmix);
        pmix.start(upcalls::module(), attributes)?;
        start_heartbeats(pmix, config.beat_interval)
            .map_err(|cause| format!("cannot start a thread: {cause}"))?;
        Ok(Self { pmix, me: Proc::new(&name, rank), config, node_ranks: NodeRanks::new() })
    }

    fn handle(&mut self, message: ToServer) -> Result<(), String> {
        tracing::trace!(?message);
        match message {
            ToServer::World(world) => self.register(world)?,
            ToServer::Reply(call, reply) => {
                let answer = state::lock().answers.remove(&call);
                if let Some(answer) = answer {
                    self.pmix.on_progress_thread(move || answer(reply));
                }
            }
            ToServer::Died(ids) => ids.into_iter().for_each(|id| self.announce_death(id)),
            ToServer::HostLost(host) => state::lock().worlds.site.hosts[host].alive = false,
            ToServer::Tell(id, message) => toolkit::deliver(&mut state::lock(), id, message),
        }
        Ok(())
    }

    fn announce_death(&self, id: ProcId) {
        state::lock().dead.insert(id.0);
        toolkit::forget(&mut state::lock(), id);
        let name = state::lock().name(id);
        if let Some((namespace, rank)) = name {
            self.pmix.announce_death(&self.me, Attribute::Proc(namespace, rank));
        }
    }

    fn register(&mut self, world: World) -> Result<(), String> {
        let Config { site, directory, .. } = &self.config;
        let (name, peers) = (site.name_of(world.number), ranks_on(&world, site.me));
        let node_ranks = self.node_ranks.assign(&world);
        state::lock().worlds.add(world.clone());
        self.pmix.register_namespace(
            &name,
            peers.len(),
            namespace::attributes(site, &world, &node_ranks, directory),
        )?;
        let mut ranks = Vec::new();
        for &rank in &peers {
            let (id, client) = (id_of(&world, rank), Proc::new(&name, rank as u32));
            let mut variables = self.pmix.register_client(&client)?;
            variables.extend(open_mpi::of_rank(site, &world, rank, &peers, node_ranks[rank]));
            ranks.push((id, variables));
            if site.hosts.len() > 1 {
                let copy_out = move |data: &[u8]| {
                    state::lock().send(&FromServer::Request(0, Request::Commit(id, data.into())));
                };
                self.pmix.when_committed(&client, copy_out);
            }
        }
        state::lock().send(&FromServer::Registered(ranks));
        Ok(())
    }
}

/// Each heartbeat passes through the progress thread, and so shows that libpmix is not stuck.
fn start_heartbeats(pmix: Pmix, interval: Duration) -> io::Result<()> {
    let beat = move || loop {
        pmix.on_progress_thread(|| state::lock().send(&FromServer::Beat));
        std::thread::sleep(interval);
    };
    std::thread::Builder::new().name("beat".into()).spawn(beat).map(drop)
}
