//! The host list that the user or the scheduler has given.

use std::io::Read;

use ulfm_core::environment::Host;
use ulfm_respawn::hostlist::{self, HostEntry, HostList};

use crate::os::variable;
use crate::say::say;

const MAX_HOSTFILE_BYTES: u64 = 64 << 20;

pub fn read() -> Result<Vec<Host>, String> {
    let entries = read_list()?.map(|list| list.hosts).unwrap_or_default();
    let host = |entry: HostEntry| Host { name: entry.name.into(), slots: entry.slots, alive: true };
    Ok(entries.into_iter().map(host).collect())
}

fn read_list() -> Result<Option<HostList>, String> {
    let list = match (variable("ULFM_HOSTFILE"), variable("ULFM_HOST")) {
        (Some(_), Some(_)) => return Err("set ULFM_HOSTFILE or ULFM_HOST, not both".into()),
        (Some(path), None) => read_file("ULFM_HOSTFILE", &path)?,
        (None, Some(text)) => hostlist::read_inline("ULFM_HOST", &text)?,
        (None, None) => match hostlist::allocation(variable, read_file)? {
            Some(list) => list,
            None => return Ok(None),
        },
    };
    list.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    Ok(Some(list))
}

fn read_file(variable: &str, path: &str) -> Result<HostList, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_HOSTFILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("{variable}: cannot read {path}: {cause}"))?;
    if bytes.len() as u64 > MAX_HOSTFILE_BYTES {
        return Err(format!("{variable}: {path} is over {} MiB", MAX_HOSTFILE_BYTES >> 20));
    }
    // A byte-order mark can make it UTF-16.
    hostlist::read_file(path, &encoding_rs::UTF_8.decode(&bytes).0)
}
