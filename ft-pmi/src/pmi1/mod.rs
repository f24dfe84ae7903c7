//! The server of the PMI-1 wire protocol, as a state machine with no I/O.
//!
//! Each rank inherits a socket, sends one command at a time, and waits for its response.

mod command;
mod spawn;
mod store;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use ulfm_control::pmi::{
    Call, Calls, Fence, FenceKind, LookUp, Published, Reply, Request, Spawn, World,
};
use ulfm_control::rank_protocol::FromRank;
use ulfm_core::RangeSet;
use ulfm_core::id::ProcId;

use self::command::Command;
use self::store::{MAX_KEY_BYTES, MAX_VALUE_BYTES, Store};
use crate::message::{FromServer, ToServer, variable};
use crate::worlds::{Site, Worlds, app_numbers, id_of, ranks_on};

/// The variable that holds the number of a rank's socket.
pub const ENV_SOCKET: &str = "PMI_FD";

/// Without this, MPICH fails if it sees a variable of PMIx, such as the daemon's guard sets.
pub fn never_pmix() -> (std::ffi::OsString, std::ffi::OsString) {
    variable("MPIR_CVAR_PMI_VERSION", 1)
}

/// What the server has to say.
#[derive(Debug, PartialEq, Eq)]
pub enum Output {
    /// Write this to a rank's socket.
    Response(ProcId, String),
    /// For the daemon.
    Daemon(FromServer),
}

/// Serves one node's ranks for one generation.
pub struct Server {
    /// The file that describes the node's hardware, once there is one.
    pub topology: Option<String>,
    worlds: Worlds,
    /// By the world's number, for as long as one of its ranks is left on the node.
    stores: HashMap<u32, Store>,
    clients: HashMap<ProcId, Client>,
    /// The requests that the launcher has yet to answer. A rank has at most one.
    calls: HashMap<Call, Waiter>,
    numbers: Calls,
    /// The driver empties it after each input.
    outputs: VecDeque<Output>,
}

struct Client {
    world: u32,
    app: usize,
    /// Whether it waits for a response, and so may send nothing but an abort.
    is_waiting: bool,
    has_aborted: bool,
    /// The blocks so far of a spawn, or what was wrong with one.
    spawn: Option<Result<Spawn, String>>,
}

enum Waiter {
    Barrier(u32, Vec<ProcId>),
    /// With the name of the response.
    Rank(ProcId, &'static str),
}

impl Server {
    /// A server that knows no world yet.
    pub fn new(site: Site) -> Self {
        let (stores, clients, calls, outputs) = Default::default();
        Self {
            topology: None,
            worlds: Worlds::new(site),
            stores,
            clients,
            calls,
            numbers: Calls::default(),
            outputs,
        }
    }

    /// The next thing to pass on.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// The daemon has sent `message`.
    pub fn handle_message(&mut self, message: ToServer) {
        match message {
            ToServer::World(world) => self.register(world),
            ToServer::Reply(call, reply) => self.handle_reply(call, reply),
            // PMI-1 has no way to tell a rank anything that it has not asked.
            ToServer::Died(_) | ToServer::HostLost(_) | ToServer::Tell(..) => {}
        }
    }

    /// Carries out the whole commands at the start of what a rank has sent, and gives their length.
    pub fn handle_input(&mut self, id: ProcId, input: &[u8]) -> usize {
        let mut used = 0;
        loop {
            // MPICH puts the lines of its error message after an abort, as they are.
            if self.clients.get(&id).is_some_and(|client| client.has_aborted) {
                return input.len();
            }
            let outcome = Command::parse(&input[used..]).and_then(|parsed| match parsed {
                Some((command, len)) => self.execute(id, &command).map(|()| len),
                None => Ok(0),
            });
            match outcome {
                Ok(0) => return used,
                Ok(len) => used += len,
                Err(cause) => {
                    self.tell_daemon(FromServer::Garbled(id, cause));
                    return input.len();
                }
            }
        }
    }

    /// Forgets a rank that has exited.
    pub fn handle_exit(&mut self, id: ProcId) {
        if let Some(Client { world, .. }) = self.clients.remove(&id)
            && self.stores.get_mut(&world).is_some_and(Store::note_exit)
        {
            self.stores.remove(&world);
        }
    }

    fn register(&mut self, world: World) {
        let (peers, apps) = (ranks_on(&world, self.worlds.site.me), app_numbers(&world));
        let mut variables = Vec::new();
        for (local_rank, &rank) in peers.iter().enumerate() {
            let client = Client {
                world: world.number,
                app: apps[rank],
                is_waiting: false,
                has_aborted: false,
                spawn: None,
            };
            self.clients.insert(id_of(&world, rank), client);
            let mut own = vec![
                variable("PMI_RANK", rank),
                variable("PMI_SIZE", world.hosts.len()),
                variable("MPI_LOCALRANKID", local_rank),
                variable("MPI_LOCALNRANKS", peers.len()),
            ];
            own.extend(world.preput.is_some().then(|| variable("PMI_SPAWNED", 1)));
            variables.push((id_of(&world, rank), own));
        }
        if !peers.is_empty() {
            self.stores.insert(world.number, Store::new(&world, peers.len()));
            self.worlds.add(world);
        }
        self.tell_daemon(FromServer::Registered(variables));
    }

    fn execute(&mut self, id: ProcId, command: &Command<'_>) -> Result<(), String> {
        let name = command.name()?;
        let (Some(client), Some((world, _))) = (self.clients.get_mut(&id), self.worlds.locate(id))
        else {
            return Err("the process is not of this generation".into());
        };
        if client.is_waiting && name != "abort" {
            return Err(format!(
                "`{}` came before the response to the last PMI command",
                name.escape_debug()
            ));
        }
        let (site, number) = (&self.worlds.site, world.number);
        let store = self.stores.get_mut(&number).expect("a client's world has a store");
        let response = match name {
            "init" if command.text("pmi_version")? != "1" => {
                return Err("it asks for another version of PMI than 1".into());
            }
            "init" => {
                self.tell_daemon(FromServer::Joined(id));
                "response_to_init rc=0 pmi_version=1 pmi_subversion=1".into()
            }
            "get_maxes" => {
                format!(
                    "maxes rc=0 kvsname_max=256 keylen_max={MAX_KEY_BYTES} vallen_max={MAX_VALUE_BYTES}"
                )
            }
            "get_appnum" => format!("appnum rc=0 appnum={}", client.app),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname={}", site.name_of(number)),
            "get_universe_size" => {
                format!("universe_size rc=0 size={}", site.universe.max(world.hosts.len()))
            }
            "put" => match store.put(command.text("key")?, command.text("value")?) {
                true => "put_result rc=0".into(),
                false => "put_result rc=1 msg=the_store_is_full".into(),
            },
            "get" => {
                let key = command.text("key")?;
                match if key == "PMI_hwloc_xmlfile" {
                    self.topology.as_deref()
                } else {
                    store.get(key)
                } {
                    Some(value) => format!("get_result rc=0 value={value}"),
                    None => "get_result rc=1 msg=not_found".into(),
                }
            }
            "barrier_in" => {
                client.is_waiting = true;
                if let Some((ranks, puts)) = store.enter_barrier(id) {
                    let mut members = RangeSet::new();
                    members.insert_range(world.ids.clone());
                    let fence = Fence { kind: FenceKind::Barrier, members };
                    self.request(Waiter::Barrier(number, ranks), Request::Fence(fence, puts));
                }
                return Ok(());
            }
            "finalize" => {
                self.tell_daemon(FromServer::finalized(id));
                "finalize_ack rc=0".into()
            }
            "abort" => {
                client.has_aborted = true;
                let code = command.number("exitcode").unwrap_or(1);
                self.tell_daemon(FromServer::Message(id, FromRank::Abort { code, reason: None }));
                return Ok(());
            }
            "spawn" => return self.spawn(id, command),
            _ => return self.serve_name(id, name, command),
        };
        self.respond(id, &response);
        Ok(())
    }

    fn serve_name(&mut self, by: ProcId, verb: &str, command: &Command<'_>) -> Result<(), String> {
        let name = || command.text("service").map(str::to_owned);
        let (response, request) = match verb {
            "publish_name" => {
                let (value, members) = (command.text("port")?.into(), RangeSet::new());
                let value = Published { by, value, is_read_once: false, members };
                ("publish_result", Request::Publish(name()?, value))
            }
            "lookup_name" => {
                let (wait, owners) = (Duration::ZERO, RangeSet::new());
                ("lookup_result", Request::LookUp(LookUp { by, name: name()?, wait, owners }))
            }
            "unpublish_name" => ("unpublish_result", Request::Unpublish(name()?)),
            _ => return Err(format!("PMI-1 has no command `{}`", verb.escape_debug())),
        };
        self.request(Waiter::Rank(by, response), request);
        Ok(())
    }

    fn spawn(&mut self, by: ProcId, block: &Command<'_>) -> Result<(), String> {
        let is_last = block.number::<usize>("spawnssofar")? >= block.number("totspawns")?;
        let client = self.clients.get_mut(&by).expect("the caller has found it");
        let new = || Ok(Spawn { by, children: Vec::new(), details: Default::default() });
        let spawn = client.spawn.take().unwrap_or_else(new);
        match spawn.and_then(|mut spawn| spawn::add_block(&mut spawn, block).map(|()| spawn)) {
            spawn if !is_last => client.spawn = Some(spawn),
            Ok(spawn) => self.request(Waiter::Rank(by, "spawn_result"), Request::Spawn(spawn)),
            Err(cause) => {
                self.tell_daemon(FromServer::Warning(format!("cannot spawn: {cause}")));
                self.respond(by, "spawn_result rc=1");
            }
        }
        Ok(())
    }

    fn request(&mut self, waiter: Waiter, request: Request) {
        if let Waiter::Rank(id, _) = waiter
            && let Some(client) = self.clients.get_mut(&id)
        {
            client.is_waiting = true;
        }
        let call = self.numbers.number(&request);
        self.calls.insert(call, waiter);
        self.tell_daemon(FromServer::Request(call, request));
    }

    fn handle_reply(&mut self, call: Call, reply: Reply) {
        match (self.calls.remove(&call), reply) {
            (Some(Waiter::Barrier(world, ranks)), Reply::Fenced { data, .. }) => {
                self.stores.get_mut(&world).into_iter().for_each(|store| store.merge(&data));
                ranks.into_iter().for_each(|id| self.respond(id, "barrier_out rc=0"));
            }
            (Some(Waiter::Barrier(_, ranks)), _) => {
                ranks.into_iter().for_each(|id| self.respond(id, "barrier_out rc=1"));
            }
            (Some(Waiter::Rank(id, name)), Reply::Found(Published { value, .. })) => {
                self.respond(id, &format!("{name} rc=0 port={}", String::from_utf8_lossy(&value)));
            }
            (Some(Waiter::Rank(id, name)), reply) => {
                self.respond(
                    id,
                    &format!("{name} rc={}", u8::from(matches!(reply, Reply::Failed(_)))),
                );
            }
            (None, _) => {}
        }
    }

    fn respond(&mut self, id: ProcId, response: &str) {
        if let Some(client) = self.clients.get_mut(&id) {
            client.is_waiting = false;
            self.outputs.push_back(Output::Response(id, format!("cmd={response}\n")));
        }
    }

    fn tell_daemon(&mut self, message: FromServer) {
        self.outputs.push_back(Output::Daemon(message));
    }
}
