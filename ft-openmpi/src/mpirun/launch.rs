//! The command line that starts a child with this process's program, directory and variables.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::fs::Access;
use ulfm_core::environment::ChildSpec;

use crate::hosts::HostMap;
use crate::mpi::Command;
use crate::os::variable;

/// Open MPI passes on only the variables that start like this, so each other variable travels as
/// `NAME=value` inside one of these.
const CARRIER: &str = "OMPI_MCA_ulfm_variable_";
/// Equals `PMIX_NAMESPACE` in a child of this backend, and not in one of a plain `MPI_Comm_spawn`.
const MARK: &str = "OMPI_ULFM_CHILD";
/// The prefixes of variables that belong to one process or host, and are not passed on.
const NOT_INHERITED: [&str; 9] =
    ["OMPI_", "OPAL_", "PMIX_", "PRTE_", "SLURM", "SSH_", "HOSTNAME", "TMPDIR", "PWD"];

/// How this process was started.
struct Launch {
    program: PathBuf,
    args: Vec<OsString>,
    directory: PathBuf,
    carriers: usize,
}

static LAUNCH: OnceLock<Launch> = OnceLock::new();

/// Notes how this process was started, and packs its variables for its children.
///
/// # Safety
/// No other thread may be reading the environment, as for `MPI_Init`, which also changes it.
pub unsafe fn export_environment() {
    let is_passed_on = |name: &[u8]| {
        name.first().is_some_and(|first| !first.is_ascii_digit())
            && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !NOT_INHERITED.iter().any(|start| name.starts_with(start.as_bytes()))
    };
    let mut carriers = 0;
    for (name, value) in std::env::vars_os().filter(|(name, _)| is_passed_on(name.as_bytes())) {
        // SAFETY: the caller guarantees that no other thread reads the environment.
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

/// Whether this process was spawned by this backend, and so must merge with its parents.
pub fn is_own_child() -> bool {
    variable(MARK).is_some() && variable(MARK) == variable("PMIX_NAMESPACE")
}

fn assignment(name: &OsStr, value: &OsStr) -> OsString {
    [name, value].join(OsStr::new("="))
}

/// A shell unpacks the variables, and execs the child. No text of the user's is in its script.
pub fn command(child: &ChildSpec, host_map: &HostMap) -> Result<Command, String> {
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
        let host = host_map.find(name).ok_or_else(unknown)?;
        // To Open MPI, a host name with no count means one slot.
        let slots = to_c(format!("{name}:{}", host_map.hosts[host].slots).into())?;
        if !host_map.visited.contains(host as u64) {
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
