//! Turning the names and spawns of PMIx into the launcher's requests.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use ulfm_control::pmi::{LookUp, Published, Spawn};
use ulfm_core::RangeSet;
use ulfm_core::environment::ChildSpec;
use ulfm_core::id::ProcId;

use super::abi::{self, Status};
use super::info::{Attribute, Attributes};
use crate::host_key::add_children;
use crate::open_mpi;
use crate::worlds::Worlds;

/// The first byte of a published value, which gives its type.
const TEXT: u8 = b't';
pub const BYTES: u8 = b'b';

/// The attributes of a spawn that would change where or what a child runs, by their info keys.
const REFUSED: [(&str, &str); 4] = [
    ("pmix.hostfile", "hostfile"),
    ("pmix.addhostfile", "add-hostfile"),
    ("pmix.preloadbin", "ompi_preload_binary"),
    ("pmix.preloadfiles", "ompi_preload_files"),
];

/// The one attribute of a publish that is not a directive.
pub fn datum(attributes: &Attributes) -> Result<&(String, Attribute), Status> {
    let mut data = attributes.0.iter().filter(|(key, _)| !key.starts_with("pmix."));
    data.next().filter(|_| data.next().is_none()).ok_or(abi::ERR_NOT_SUPPORTED)
}

pub fn published(
    worlds: &Worlds,
    by: ProcId,
    attributes: &Attributes,
) -> Result<(String, Published), Status> {
    let (name, value) = datum(attributes)?;
    let is_read_once =
        attributes.get("pmix.persist") == Some(&Attribute::Persistence(abi::PERSIST_FIRST_READ));
    let (kind, bytes, members) = match value {
        Attribute::Text(text) => (TEXT, text, worlds.mentioned_in(&String::from_utf8_lossy(text))),
        Attribute::Bytes(bytes) => (BYTES, bytes, RangeSet::new()),
        _ => return Err(abi::ERR_NOT_SUPPORTED),
    };
    Ok((
        name.clone(),
        Published { by, value: [&[kind], &bytes[..]].concat(), is_read_once, members },
    ))
}

/// The inverse of [`published`].
pub fn value_of(published: &Published) -> Attribute {
    match published.value.split_first() {
        Some((&TEXT, text)) => Attribute::Text(text.into()),
        Some((_, bytes)) => Attribute::Bytes(bytes.into()),
        None => Attribute::Other,
    }
}

pub fn look_up(worlds: &Worlds, by: ProcId, name: String, attributes: &Attributes) -> LookUp {
    let waits = attributes.get("pmix.wait").is_some_and(|it| *it != Attribute::Flag(false));
    let wait = match attributes.get("pmix.timeout") {
        _ if !waits => Duration::ZERO,
        Some(&Attribute::Int(seconds @ 1..)) => Duration::from_secs(seconds as u64),
        _ => Duration::MAX,
    };
    LookUp { by, owners: worlds.owner_of_port(&name).iter().map(|id| id.0).collect(), name, wait }
}

/// One command of a spawn, as libpmix has passed it.
pub struct App {
    pub program: OsString,
    /// With the program's name first.
    pub argv: Vec<OsString>,
    /// Each as `NAME=value`.
    pub env: Vec<OsString>,
    pub directory: OsString,
    pub count: usize,
    pub attributes: Attributes,
}

pub fn spawn(by: ProcId, common: &Attributes, apps: Vec<App>) -> Result<Spawn, String> {
    let mut spawn = Spawn { by, children: Vec::new(), details: Default::default() };
    for App { program, argv, env, directory, count, attributes } in apps {
        let text = |key| attributes.text(key).or(common.text(key));
        if let Some((_, key)) =
            REFUSED.iter().find(|(it, _)| attributes.get(it).or(common.get(it)).is_some())
        {
            return Err(format!("the info key `{key}` is not supported"));
        }
        let mut env =
            Vec::from_iter(env.iter().filter_map(|assignment| split_assignment(assignment)));
        for (key, attribute) in common.0.iter().chain(&attributes.0) {
            match (&**key, attribute) {
                ("pmix.envar.set", Attribute::Variable(name, value)) => {
                    env.push((name.clone(), value.clone()))
                }
                (_, Attribute::Variable(..)) => return Err(format!("`{key}` is not supported")),
                _ => {}
            }
        }
        env.retain(|(name, _)| !open_mpi::is_of_node(name));
        let directory =
            text("pmix.wdir").map(Into::into).or(Some(directory).filter(|it| !it.is_empty()));
        let args = Some(argv.into_iter().skip(1).collect());
        let child =
            ChildSpec { program: Some(program), args, directory, env, ..ChildSpec::default() };
        let hosts = text("pmix.host").or(text("pmix.addhost")).map(OsStr::to_string_lossy);
        add_children(&mut spawn.children, &child, count, hosts.as_deref())?;
        spawn.details.app_sizes.push(count);
    }
    Ok(spawn)
}

/// The two sides of `NAME=value`.
pub fn split_assignment(assignment: &OsStr) -> Option<(OsString, OsString)> {
    let mut parts = assignment.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Some((parts.next()?.into(), parts.next()?.into()))
}
