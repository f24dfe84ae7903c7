//! Spawn, at the parents and at the children.
//!
//! The two sides merge at once, and the intercommunicator that the program gets is that merged one.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::fs::Access;
use serde::{Deserialize, Serialize};
use ulfm_core::backend::{CallResult, SpawnRequest};
use ulfm_core::environment::{ChildSpec, SpawnFailure};
use ulfm_core::error::error;
use ulfm_core::group::GroupExt;
use ulfm_core::id::CommId;
use ulfm_core::{ErrorKind, Group, Result, codec};

use super::context::Layout;
use super::state::State;
use crate::environment::SPAWNED;
use crate::hosts::Directory;
use crate::mpi::{Code, Command, Handle, Mpi};
use crate::settings::{Settings, variable};

const MAX_CHILDREN: usize = 1 << 20;
/// How many children one spawn may put on a host that has fewer slots.
const MAX_OVERSUBSCRIBED: usize = 1024;
const MAX_HOST_NAME: usize = 256;

/// Open MPI passes on only the variables that start like this, so the others travel inside them.
const CARRIER: &str = "OMPI_MCA_ulfm_variable_";
/// A child of ours has its own `PMIX_NAMESPACE` in here. One of a plain `MPI_Comm_spawn` does not.
const MARK: &str = "OMPI_ULFM_CHILD";
/// The variables that belong to one process or one host.
const PERSONAL: [&str; 9] =
    ["OMPI_", "OPAL_", "PMIX_", "PRTE_", "SLURM", "SSH_", "HOSTNAME", "TMPDIR", "PWD"];

/// How this process was started.
struct Launch {
    program: PathBuf,
    args: Vec<OsString>,
    directory: PathBuf,
    carriers: usize,
}

static LAUNCH: OnceLock<Launch> = OnceLock::new();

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
        Layout {
            members: self.parents.union(&self.children()),
            boundary: Some(self.parents.size()),
        }
    }
}

/// Notes how this process was started, and packs its variables for its children.
///
/// # Safety
/// No other thread may be reading the environment, as for `MPI_Init`, which also changes it.
pub unsafe fn export_environment() {
    let is_passed_on = |name: &[u8]| {
        name.first().is_some_and(|first| !first.is_ascii_digit())
            && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !PERSONAL.iter().any(|start| name.starts_with(start.as_bytes()))
    };
    let mut carriers = 0;
    for (name, value) in std::env::vars_os().filter(|(name, _)| is_passed_on(name.as_bytes())) {
        // SAFETY: the caller vouches for it.
        unsafe { std::env::set_var(format!("{CARRIER}{carriers}"), assignment(&name, &value)) };
        carriers += 1;
    }
    LAUNCH.get_or_init(|| Launch {
        program: std::env::current_exe().unwrap_or_default(),
        args: std::env::args_os().skip(1).collect(),
        directory: std::env::current_dir().unwrap_or_else(|_| "/".into()),
        carriers,
    });
}

/// Whether this process was spawned by this backend, and so must call [`meet_parents`].
pub fn is_own_child() -> bool {
    variable(MARK).is_some() && variable(MARK) == variable("PMIX_NAMESPACE")
}

fn assignment(name: &OsStr, value: &OsStr) -> OsString {
    [name, value].join(OsStr::new("="))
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
        let handle = self.contexts[&comm].handle;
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
        let (merged, hosts) =
            self.meet_children(handle, root, &commands, &briefing).map_err(|code| {
                self.refresh();
                let context = &self.contexts[&comm];
                match context.failed.first() {
                    Some(&member) => {
                        ulfm_core::error::failure(ErrorKind::ProcFailed, context.rank(member))
                    }
                    None => {
                        let cause =
                            code.map_or("a process failed".into(), |it| self.mpi.explain(it));
                        error(ErrorKind::Spawn, format_args!("Open MPI could not spawn: {cause}"))
                    }
                }
            })?;
        if self.site.settings.repair.spare_ranks > 0 && self.mpi.look_up(SPAWNED).is_none() {
            self.mpi.publish(SPAWNED);
        }
        self.site.directory().place(&briefing.layout().members, &hosts);
        self.get_to_know(merged, &briefing.layout().members);
        Ok(CallResult::Comm(Some(self.derive(comm, id, merged, briefing.layout()))))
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
        let parents = self.contexts[&comm].layout.members.clone();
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

/// A shell unpacks the variables, and becomes the child. The user's words are only its arguments.
fn command(child: &ChildSpec, directory: &Directory) -> Result<Command, String> {
    let launch = LAUNCH.get().expect("this process has joined");
    let place = launch.directory.join(child.directory.as_deref().unwrap_or_default());
    if !place.is_dir() {
        return Err(format!("cannot spawn: there is no directory {}", place.display()));
    }
    let program = locate(child.program.as_deref().unwrap_or(launch.program.as_ref()), &place)?;
    let inherited = if child.program.is_none() { &launch.args[..] } else { &[] };

    let unpack = (0..launch.carriers).map(|number| format!("export \"${CARRIER}{number}\"\n"));
    let set = child.env.iter().map(|_| "export \"$1\"; shift\n".to_owned());
    let start = format!("export {MARK}=\"$PMIX_NAMESPACE\"\ncd \"$1\" && shift && exec \"$@\"");
    let script: String = unpack.chain(set).chain([start]).collect();
    let mut args: Vec<OsString> = vec!["-c".into(), script.into(), "sh".into()];
    args.extend(child.env.iter().map(|(name, value)| assignment(name, value)));
    args.extend([place.into(), program.into()]);
    args.extend_from_slice(child.args.as_deref().unwrap_or(inherited));

    let mut info = Vec::new();
    if child.takes_rank.is_some() {
        // Open MPI goes on counting a dead process's slot. The planner keeps within the slots.
        info.push((c"PMIX_MAPBY", c"slot:OVERSUBSCRIBE".into()));
    }
    if let Some(name) = &child.host {
        let unknown = || format!("cannot spawn: the job has no host {name}");
        let host = directory.find(name).ok_or_else(unknown)?;
        // A name alone would mean one slot.
        let slots = to_c(format!("{name}:{}", directory.hosts[host].slots).into())?;
        if !directory.visited.contains(host as u64) {
            info.push((c"PMIX_ADD_HOST", slots.clone()));
        }
        info.push((c"host", slots));
    }
    let args = args.into_iter().map(to_c).collect::<Result<_, _>>()?;
    Ok(Command { program: c"/bin/sh".into(), args, info })
}

fn locate(program: &OsStr, directory: &std::path::Path) -> Result<PathBuf, String> {
    let mut folders = vec![PathBuf::new()];
    if !program.as_bytes().contains(&b'/') {
        folders.splice(..0, std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    }
    let mut paths = folders.into_iter().map(|folder| directory.join(folder).join(program));
    paths
        .find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
        .ok_or_else(|| format!("cannot spawn: there is no program {}", program.display()))
}

fn to_c(word: OsString) -> Result<CString, String> {
    CString::new(word.into_vec()).map_err(|_| "cannot spawn: an argument has a NUL byte".into())
}
