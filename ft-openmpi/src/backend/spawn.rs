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
use crate::hosts::Directory;
use crate::launch::command;
use crate::library::{Code, Handle};
use crate::mpi::{Command, Mpi};
use crate::settings::Settings;
use crate::site::SPAWNED;

const MAX_CHILDREN: usize = 1 << 20;
/// How many children one spawn may put on a host that has fewer slots.
const MAX_OVERSUBSCRIBED: usize = 1024;
const MAX_HOST_NAME: usize = 256;

/// What the root of a spawn tells everyone, children included.
#[derive(Serialize, Deserialize)]
pub struct Briefing {
    pub settings: Settings,
    pub directory: Directory,
    /// The time since the job's ranks started.
    pub age: Duration,
    pub id: CommId,
    parents: Group,
    /// The rank that each child takes over.
    pub takes_rank: Vec<Option<usize>>,
    pub join_info: Option<Vec<u8>>,
}

impl Briefing {
    /// Their identities come from the spawn's, so that no two spawns need to agree on them.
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
/// spawn has failed, and that this process must die, since some may be waiting for it.
pub fn meet_parents(mpi: &Mpi, bridge: Handle) -> Option<(Handle, Briefing)> {
    let merged = mpi.merge(bridge, true).ok()?;
    let parents = mpi.place(merged).1 - mpi.place(mpi.world()).1;
    let (bytes, hosts) = exchange(mpi, merged, parents, Vec::new()).ok()?;
    let mut briefing: Briefing = codec::decode(&bytes).ok()?;
    mpi.all(merged, true).then_some(())?;
    briefing.directory.place(&briefing.layout().members, &hosts);
    Some((merged, briefing))
}

/// Gives both sides the parents' briefing, and everyone's host.
fn exchange(
    mpi: &Mpi,
    merged: Handle,
    parents: usize,
    briefing: Vec<u8>,
) -> Result<(Vec<u8>, Vec<String>), Code> {
    let briefing =
        mpi.connect_family(merged, parents).and_then(|()| mpi.broadcast(merged, 0, briefing));
    // Some may not have heard of the death yet.
    briefing.and_then(|it| Ok((it, gather_hosts(mpi, merged)?))).inspect_err(|_| mpi.revoke(merged))
}

impl State {
    pub(super) fn spawn(
        &mut self,
        comm: CommId,
        id: CommId,
        root: usize,
        request: Option<SpawnRequest>,
    ) -> Result<CallResult> {
        let _timing = self.site.watchdog.time("spawn");
        let handle = self.contexts[comm].handle;
        let (mut commands, mut bytes) = (Vec::new(), Vec::new());
        if let Some(request) = request {
            let prepared = self.prepare(comm, id, request, &mut commands);
            bytes = codec::encode(&prepared).expect("a briefing is plain data");
        }
        let bytes = self.mpi.broadcast(handle, root, bytes);
        let briefing: Result<Briefing, SpawnFailure> =
            codec::decode(&self.all_succeed(comm, bytes)?)?;
        let briefing = briefing.map_err(|it| error(it.kind, it.message))?;

        self.has_family = true;
        let met = self.meet_children(handle, root, &commands, &briefing);
        let (merged, hosts) = met.map_err(|code| self.spawn_error(comm, code))?;
        if self.site.settings.repair.spare_ranks > 0 && self.mpi.look_up(SPAWNED).is_none() {
            self.mpi.publish(SPAWNED);
        }
        self.site.directory().place(&briefing.layout().members, &hosts);
        self.get_to_know(merged, &briefing.layout().members);
        Ok(CallResult::Comm(Some(self.derive(comm, id, merged, briefing.layout()))))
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
        briefing: &Briefing,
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

        let bytes = codec::encode(briefing).expect("a briefing is plain data");
        let hosts = exchange(&self.mpi, merged, briefing.parents.size(), bytes).map(|it| it.1);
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
    ) -> Result<Briefing, SpawnFailure> {
        let children = children?;
        let parents = self.contexts[comm].layout().members.clone();
        let directory = self.site.directory().excerpt(&parents);
        let room = directory.hosts.iter().map(|host| host.slots.max(MAX_OVERSUBSCRIBED));
        let (count, room) = (children.len(), room.sum::<usize>().min(MAX_CHILDREN));
        if count == 0 {
            let message = "a spawn needs at least one child".to_owned();
            return Err(SpawnFailure { kind: ErrorKind::InvalidArgument, message });
        } else if count > room {
            let message = format!("no room for {count} children: the most is {room}");
            return Err(SpawnFailure { kind: ErrorKind::NoRoom, message });
        }
        *commands = (children.iter().map(|child| command(child, &directory)))
            .collect::<Result<_, _>>()
            .map_err(|message| SpawnFailure { kind: ErrorKind::Spawn, message })?;
        Ok(Briefing {
            settings: self.site.settings.clone(),
            directory,
            age: self.site.injector.age(),
            id,
            parents,
            takes_rank: children.iter().map(|child| child.takes_rank).collect(),
            join_info,
        })
    }
}
