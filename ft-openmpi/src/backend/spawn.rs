//! Spawn, at the parents and at the children.
//!
//! The two sides merge at once, and the intercommunicator that the program gets is that merged one.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use ulfm_core::backend::{CallResult, SpawnRequest};
use ulfm_core::comm_state::Layout;
use ulfm_core::environment::{ChildSpec, Notice, SpawnFailure, SpawnOrder};
use ulfm_core::error::error;
use ulfm_core::group::GroupExt;
use ulfm_core::id::CommId;
use ulfm_core::{Error, ErrorKind, Group, Result, codec};

use super::state::State;
use crate::hosts::HostMap;
use crate::job_view::Starter;
use crate::library::{Code, Handle};
use crate::mpi::{Command, Mpi};
use crate::mpirun::launch::command;
use crate::mpirun::{Inheritance, Mpirun, SPAWNED};

const MAX_CHILDREN: usize = 1 << 20;
/// How many children one spawn may put on a host that has fewer slots.
const MAX_OVERSUBSCRIBED: usize = 1024;
const MAX_HOST_NAME: usize = 256;

/// What the root of a spawn tells everyone, children included.
#[derive(Serialize, Deserialize)]
pub struct SpawnInfo {
    /// `None` under `ulfm run`.
    pub inheritance: Option<Inheritance>,
    pub host_map: HostMap,
    pub id: CommId,
    parents: Group,
    children: Range<u64>,
    /// The rank that each child takes over.
    pub takes_rank: Vec<Option<usize>>,
    pub join_info: Option<Vec<u8>>,
}

/// What only the root has, for the call by which the parents meet the children.
#[derive(Default)]
struct RootArguments {
    /// Under `mpirun`, what to spawn.
    commands: Vec<Command>,
    /// Under `ulfm run`, which has started the children, the port that they connect to.
    port: String,
}

impl SpawnInfo {
    pub fn children(&self) -> Group {
        Group::from_runs(std::iter::once(self.children.clone()))
    }

    pub fn layout(&self) -> Layout {
        Layout::inter(&self.parents, &self.children())
    }
}

/// The host of every member of `comm`, each of which gives its own.
pub fn gather_hosts(mpi: &Mpi, comm: Handle, host: &str) -> Result<Vec<String>, Code> {
    let mut own = [0; MAX_HOST_NAME];
    std::iter::zip(&mut own, host.bytes()).for_each(|(to, byte)| *to = byte);
    let name =
        |it: &[u8; MAX_HOST_NAME]| String::from_utf8_lossy(it).trim_end_matches('\0').to_owned();
    Ok(mpi.allgather(comm, own)?.iter().map(name).collect())
}

/// A child's side: the merged communicator, and what the root has said. `None` means that the
/// spawn has failed, and that this process must die, to release any peer that waits for it.
pub fn meet_parents(mpi: &Mpi, bridge: Handle, host: &str) -> Option<(Handle, SpawnInfo)> {
    let merged = mpi.merge(bridge, true).ok()?;
    let parents = mpi.rank_and_size(merged).1 - mpi.rank_and_size(mpi.world()).1;
    let (bytes, hosts) = exchange(mpi, merged, parents, Vec::new(), host).ok()?;
    let mut info: SpawnInfo = codec::decode(&bytes).ok()?;
    mpi.all_alive_and(merged, true).then_some(())?;
    info.host_map.place(&info.layout().members, &hosts);
    Some((merged, info))
}

/// Gives both sides the encoded [`SpawnInfo`], and everyone's host.
fn exchange(
    mpi: &Mpi,
    merged: Handle,
    parents: usize,
    info: Vec<u8>,
    host: &str,
) -> Result<(Vec<u8>, Vec<String>), Code> {
    let connected = match mpi.job().channel {
        Some(_) => Ok(()),
        None => mpi.connect_children(merged, parents),
    };
    let info = connected.and_then(|()| mpi.broadcast(merged, 0, info));
    let outcome = info.and_then(|it| Ok((it, gather_hosts(mpi, merged, host)?)));
    // Other members may not know of the death yet, and would wait for this one.
    if outcome.is_err() {
        mpi.revoke(merged);
    }
    outcome
}

impl State {
    pub(super) fn spawn(
        &mut self,
        comm: CommId,
        id: CommId,
        root: usize,
        request: Option<SpawnRequest>,
    ) -> Result<CallResult> {
        let _timing = self.view.watchdog.time("spawn");
        let handle = self.contexts[comm].handle;
        let (mut arguments, mut bytes) = (RootArguments::default(), Vec::new());
        if let Some(request) = request {
            let prepared = self.prepare(comm, id, request, &mut arguments);
            bytes = codec::encode(&prepared).expect("it is plain data");
        }
        let bytes = self.mpi.broadcast(handle, root, bytes);
        let bytes = self.all_succeed(comm, bytes).inspect_err(|_| self.notify(Notice::Discard(id)));
        let info: Result<SpawnInfo, SpawnFailure> = codec::decode(&bytes?)?;
        let info = info.map_err(|it| error(it.kind, it.message))?;
        // In a C program each process has its own ids for communicators. The launcher has the root's.
        let id = info.id;

        self.has_spawned = true;
        let met = self.meet_children(handle, root, &arguments, &info);
        self.notify(if met.is_ok() { Notice::Adopt(id) } else { Notice::Discard(id) });
        let (merged, hosts) = met.map_err(|code| self.spawn_error(comm, code))?;
        let has_spares = |mpirun: &Mpirun| mpirun.settings.repair.spare_ranks > 0;
        if self.view.mpirun().is_some_and(has_spares) && self.mpi.look_up(SPAWNED).is_none() {
            self.mpi.publish(SPAWNED);
        }
        self.view.host_map().place(&info.layout().members, &hosts);
        self.add_known_members(merged, &info.layout().members);
        Ok(CallResult::Comm(Some(self.derive(comm, id, merged, info.layout()))))
    }

    /// `mpirun` takes no notices. There a child whose spawn has failed sees a revoke, and exits.
    fn notify(&self, notice: Notice) {
        if let Starter::Launcher(launcher) = &self.view.starter {
            launcher.notify(notice);
        }
    }

    fn spawn_error(&mut self, comm: CommId, code: Option<Code>) -> Error {
        self.refresh();
        if let Some(member) = self.contexts[comm].failed().next() {
            return self.contexts[comm].failure_of(member);
        }
        let cause = code.map_or("a process failed".into(), |it| self.mpi.explain(it));
        error(ErrorKind::Spawn, format_args!("Open MPI could not spawn: {cause}"))
    }

    /// The parents' side of [`meet_parents`]. It fails at all of them or at none, with this
    /// process's own error if it had one.
    fn meet_children(
        &mut self,
        parents: Handle,
        root: usize,
        arguments: &RootArguments,
        info: &SpawnInfo,
    ) -> Result<(Handle, Vec<String>), Option<Code>> {
        let bridge = match self.view.starter {
            Starter::Launcher(_) => self.accept_children(parents, root, &arguments.port),
            Starter::Mpirun(_) => self.mpi.spawn(parents, root, &arguments.commands),
        };
        let bridge = self.keep_if_all_have(parents, bridge)?;
        let merged = self.mpi.merge(bridge, false);
        if merged.is_err() {
            self.mpi.revoke(bridge);
        }
        let merged = self.keep_if_all_have(parents, merged);
        self.free_later(bridge);
        let merged = merged?;

        let bytes = codec::encode(info).expect("it is plain data");
        let hosts = exchange(&self.mpi, merged, info.parents.size(), bytes, &self.view.host_name);
        let hosts = hosts.map(|it| it.1);
        match (self.mpi.all_alive_and(merged, hosts.is_ok()), hosts) {
            (true, Ok(hosts)) => Ok((merged, hosts)),
            (_, hosts) => {
                self.free_later(merged);
                Err(hosts.err())
            }
        }
    }

    /// If a child dies, the root leaves `MPI_Comm_accept` and the other parents go on waiting for it.
    /// So they make the call on a copy of their communicator, whose revoke releases them.
    fn accept_children(
        &mut self,
        parents: Handle,
        root: usize,
        port: &str,
    ) -> Result<Handle, Code> {
        let copy = self.mpi.shrink(parents);
        let bridge = match self.mpi.rank_and_size(copy) == self.mpi.rank_and_size(parents) {
            true => self.mpi.accept(copy, root, port).inspect_err(|_| self.mpi.revoke(copy)),
            false => Err(Code::PROC_FAILED),
        };
        self.free_later(copy);
        bridge
    }

    /// Gives `made` if every parent has it. If not, the children are released by a revoke.
    fn keep_if_all_have(
        &mut self,
        parents: Handle,
        made: Result<Handle, Code>,
    ) -> Result<Handle, Option<Code>> {
        match (self.mpi.all(parents, made.is_ok()), made) {
            (true, Ok(handle)) => return Ok(handle),
            (_, Ok(handle)) => {
                self.mpi.revoke(handle);
                self.free_later(handle);
            }
            (_, Err(_)) => {}
        }
        Err(made.err())
    }

    /// The root's part.
    fn prepare(
        &self,
        comm: CommId,
        id: CommId,
        SpawnRequest { children, join_info }: SpawnRequest,
        arguments: &mut RootArguments,
    ) -> Result<SpawnInfo, SpawnFailure> {
        let specs = children?;
        if specs.is_empty() {
            let message = "a spawn needs at least one child".to_owned();
            return Err(SpawnFailure { kind: ErrorKind::InvalidArgument, message });
        }
        let parents = self.contexts[comm].layout().members.clone();
        let host_map = self.view.host_map().excerpt(&parents);
        let takes_rank = specs.iter().map(|child| child.takes_rank).collect();
        let children = match &self.view.starter {
            Starter::Launcher(launcher) => {
                arguments.port = self.mpi.open_port();
                let (parents, join_info) = (parents.clone(), join_info.clone());
                let order = SpawnOrder { id, parents, children: specs, join_info };
                launcher.spawn(order, &arguments.port)?
            }
            Starter::Mpirun(_) => {
                arguments.commands = commands(&specs, &host_map)?;
                // The children's ids are derived from the spawn's, so that spawns need no shared counter.
                let first = (id.0 >> 2 | 1 << 62) & !(MAX_CHILDREN as u64 - 1);
                first..first + specs.len() as u64
            }
        };
        let inheritance = self.view.mpirun().map(Mpirun::inheritance);
        Ok(SpawnInfo { inheritance, host_map, id, parents, children, takes_rank, join_info })
    }
}

/// Checks all that it can, since under `mpirun` a spawn that fails can end the whole job.
fn commands(children: &[ChildSpec], host_map: &HostMap) -> Result<Vec<Command>, SpawnFailure> {
    let room = host_map.hosts.iter().map(|host| host.slots.max(MAX_OVERSUBSCRIBED));
    let (count, room) = (children.len(), room.sum::<usize>().min(MAX_CHILDREN));
    if count > room {
        let message = format!("no room for {count} children: the most is {room}");
        return Err(SpawnFailure { kind: ErrorKind::NoRoom, message });
    }
    (children.iter().map(|child| command(child, host_map)))
        .collect::<Result<_, _>>()
        .map_err(|message| SpawnFailure { kind: ErrorKind::Spawn, message })
}
