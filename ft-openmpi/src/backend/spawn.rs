//! Spawn, at the parents and at the children.
//!
//! The two sides merge at once, and the intercommunicator that the program gets is that merged one.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulfm_core::backend::{CallResult, SpawnRequest};
use ulfm_core::comm_state::Layout;
use ulfm_core::environment::SpawnFailure;
use ulfm_core::error::error;
use ulfm_core::group::GroupExt;
use ulfm_core::id::CommId;
use ulfm_core::{Error, ErrorKind, Group, Result, codec};

use super::state::State;
use crate::hosts::HostMap;
use crate::job_view::SPAWNED;
use crate::launch::command;
use crate::library::{Code, Handle};
use crate::mpi::{Command, Mpi};
use crate::settings::Settings;

const MAX_CHILDREN: usize = 1 << 20;
/// How many children one spawn may put on a host that has fewer slots.
const MAX_OVERSUBSCRIBED: usize = 1024;
const MAX_HOST_NAME: usize = 256;

/// What the root of a spawn tells everyone, children included.
#[derive(Serialize, Deserialize)]
pub struct SpawnInfo {
    pub settings: Settings,
    pub host_map: HostMap,
    /// The time since the job's ranks started.
    pub age: Duration,
    pub id: CommId,
    parents: Group,
    /// The rank that each child takes over.
    pub takes_rank: Vec<Option<usize>>,
    pub join_info: Option<Vec<u8>>,
}

impl SpawnInfo {
    /// The children's ids are derived from the spawn's, so that spawns need no shared counter.
    pub fn children(&self) -> Group {
        let first = (self.id.0 >> 2 | 1 << 62) & !(MAX_CHILDREN as u64 - 1);
        Group::from_runs(std::iter::once(first..first + self.takes_rank.len() as u64))
    }

    pub fn layout(&self) -> Layout {
        Layout::inter(&self.parents, &self.children())
    }
}

/// The host of every member of `comm`.
pub fn gather_hosts(mpi: &Mpi, comm: Handle) -> Result<Vec<String>, Code> {
    let mut own = [0; MAX_HOST_NAME];
    std::iter::zip(&mut own, mpi.host_name().bytes()).for_each(|(to, byte)| *to = byte);
    let name =
        |it: &[u8; MAX_HOST_NAME]| String::from_utf8_lossy(it).trim_end_matches('\0').to_owned();
    Ok(mpi.allgather(comm, own)?.iter().map(name).collect())
}

/// A child's side: the merged communicator, and what the root has said. `None` means that the
/// spawn has failed, and that this process must die, to release any peer that waits for it.
pub fn meet_parents(mpi: &Mpi, bridge: Handle) -> Option<(Handle, SpawnInfo)> {
    let merged = mpi.merge(bridge, true).ok()?;
    let parents = mpi.rank_and_size(merged).1 - mpi.rank_and_size(mpi.world()).1;
    let (bytes, hosts) = exchange(mpi, merged, parents, Vec::new()).ok()?;
    let mut info: SpawnInfo = codec::decode(&bytes).ok()?;
    mpi.all(merged, true).then_some(())?;
    info.host_map.place(&info.layout().members, &hosts);
    Some((merged, info))
}

/// Gives both sides the encoded [`SpawnInfo`], and everyone's host.
fn exchange(
    mpi: &Mpi,
    merged: Handle,
    parents: usize,
    info: Vec<u8>,
) -> Result<(Vec<u8>, Vec<String>), Code> {
    let info = mpi.connect_children(merged, parents).and_then(|()| mpi.broadcast(merged, 0, info));
    let outcome = info.and_then(|it| Ok((it, gather_hosts(mpi, merged)?)));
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
        let (mut commands, mut bytes) = (Vec::new(), Vec::new());
        if let Some(request) = request {
            let prepared = self.prepare(comm, id, request, &mut commands);
            bytes = codec::encode(&prepared).expect("it is plain data");
        }
        let bytes = self.mpi.broadcast(handle, root, bytes);
        let info: Result<SpawnInfo, SpawnFailure> = codec::decode(&self.all_succeed(comm, bytes)?)?;
        let info = info.map_err(|it| error(it.kind, it.message))?;

        self.has_spawned = true;
        let met = self.meet_children(handle, root, &commands, &info);
        let (merged, hosts) = met.map_err(|code| self.spawn_error(comm, code))?;
        if self.view.settings.repair.spare_ranks > 0 && self.mpi.look_up(SPAWNED).is_none() {
            self.mpi.publish(SPAWNED);
        }
        self.view.host_map().place(&info.layout().members, &hosts);
        self.add_known_members(merged, &info.layout().members);
        Ok(CallResult::Comm(Some(self.derive(comm, id, merged, info.layout()))))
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
        commands: &[Command],
        info: &SpawnInfo,
    ) -> Result<(Handle, Vec<String>), Option<Code>> {
        let bridge = self.mpi.spawn(parents, root, commands);
        let bridge = self.keep_if_all_have(parents, bridge)?;
        let merged = self.mpi.merge(bridge, false);
        if merged.is_err() {
            self.mpi.revoke(bridge);
        }
        let merged = self.keep_if_all_have(parents, merged);
        self.free_later(bridge);
        let merged = merged?;

        let bytes = codec::encode(info).expect("it is plain data");
        let hosts = exchange(&self.mpi, merged, info.parents.size(), bytes).map(|it| it.1);
        match (self.mpi.all(merged, hosts.is_ok()), hosts) {
            (true, Ok(hosts)) => Ok((merged, hosts)),
            (_, hosts) => {
                self.free_later(merged);
                Err(hosts.err())
            }
        }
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

    /// The root's part. It checks all that it can, since a spawn that fails can end the whole job.
    fn prepare(
        &self,
        comm: CommId,
        id: CommId,
        SpawnRequest { children, join_info }: SpawnRequest,
        commands: &mut Vec<Command>,
    ) -> Result<SpawnInfo, SpawnFailure> {
        let children = children?;
        let parents = self.contexts[comm].layout().members.clone();
        let host_map = self.view.host_map().excerpt(&parents);
        let room = host_map.hosts.iter().map(|host| host.slots.max(MAX_OVERSUBSCRIBED));
        let (count, room) = (children.len(), room.sum::<usize>().min(MAX_CHILDREN));
        if count == 0 {
            let message = "a spawn needs at least one child".to_owned();
            return Err(SpawnFailure { kind: ErrorKind::InvalidArgument, message });
        } else if count > room {
            let message = format!("no room for {count} children: the most is {room}");
            return Err(SpawnFailure { kind: ErrorKind::NoRoom, message });
        }
        *commands = (children.iter().map(|child| command(child, &host_map)))
            .collect::<Result<_, _>>()
            .map_err(|message| SpawnFailure { kind: ErrorKind::Spawn, message })?;
        Ok(SpawnInfo {
            settings: self.view.settings.clone(),
            host_map,
            age: self.view.injector.age(),
            id,
            parents,
            takes_rank: children.iter().map(|child| child.takes_rank).collect(),
            join_info,
        })
    }
}
