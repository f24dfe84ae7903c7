//! The blocks of a PMI-1 spawn, of which there is one for each command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use ulfm_control::pmi::Spawn;
use ulfm_core::environment::ChildSpec;

use super::command::Command;
use crate::host_key::add_children;

/// The info keys of MPICH's own launcher that would change where or what a child runs.
const REFUSED_KEYS: [&str; 4] = ["hostfile", "machinefile", "file", "path"];

/// Adds a block to `spawn`.
pub fn add_block(spawn: &mut Spawn, block: &Command<'_>) -> Result<(), String> {
    let word = |key: &str| block.bytes(key).map(|bytes| OsString::from(OsStr::from_bytes(bytes)));
    let count = |key| block.bytes(key).map_or(Ok(0), |_| block.number::<usize>(key));
    let pairs = |kind: &str, count: usize| {
        let pair = |at| {
            Ok((block.text(&format!("{kind}_key_{at}"))?, block.text(&format!("{kind}_val_{at}"))?))
        };
        (0..count).map(pair).collect::<Result<Vec<_>, String>>()
    };
    let args =
        (1..=count("argcnt")?).map(|at| word(&format!("arg{at}"))).collect::<Result<_, _>>()?;
    let mut child =
        ChildSpec { program: Some(word("execname")?), args: Some(args), ..ChildSpec::default() };
    let mut hosts = None;
    for (key, value) in pairs("info", count("info_num")?)? {
        match key {
            "host" | "hosts" => hosts = Some(value),
            "wdir" => child.directory = Some(value.into()),
            _ if REFUSED_KEYS.contains(&key) => {
                return Err(format!("the info key `{key}` is not supported"));
            }
            _ => {}
        }
    }
    let size = block.number("nprocs")?;
    add_children(&mut spawn.children, &child, size, hosts)?;
    spawn.details.app_sizes.push(size);
    let preput = pairs("preput", count("preput_num")?)?;
    if !preput.is_empty() {
        spawn.details.preput =
            preput.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    }
    Ok(())
}
