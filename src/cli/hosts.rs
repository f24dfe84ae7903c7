//! `ulfm hosts`, and the options that say which hosts a job has.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use ulfm_respawn::hostlist::{self, HostEntry, HostList};

use crate::text::{print, read_text};

/// Room for a line for each slot of the largest machines.
const MAX_HOSTFILE_BYTES: u64 = 64 << 20;

#[derive(Args)]
pub struct HostOptions {
    /// A file that lists the hosts [default: the scheduler's allocation, if there is one]
    #[arg(long, value_name = "FILE", alias = "machinefile", conflicts_with = "host")]
    hostfile: Option<PathBuf>,

    /// The hosts and their slots, such as a:2,b or n[01-16]:8
    #[arg(long, value_name = "LIST", conflicts_with = "hostfile")]
    host: Vec<String>,

    /// Take options from a TOML file, whose keys are named as the flags. Flags win
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl HostOptions {
    /// `ulfm hosts`.
    pub fn list(&self) -> Result<u8, String> {
        let hosts = self.read_required()?;
        print(|out| hosts.iter().try_for_each(|it| writeln!(out, "{} {}", it.name, it.slots)))
    }

    /// The hosts that the options or the scheduler name. Empty if neither does.
    pub fn read(&self) -> Result<Vec<HostEntry>, String> {
        let list = if let Some(path) = &self.hostfile {
            read_file(path)?
        } else if !self.host.is_empty() {
            hostlist::read_inline("--host", &self.host.join(","))?
        } else {
            let lookup = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
            let read = |variable: &str, path: &str| {
                read_file(path.as_ref()).map_err(|cause| format!("{variable}: {cause}"))
            };
            let Some(list) = hostlist::allocation(lookup, read)? else { return Ok(Vec::new()) };
            list
        };
        for warning in &list.warnings {
            let _ = writeln!(io::stderr(), "ulfm: warning: {warning}");
        }
        Ok(list.hosts)
    }

    /// Like [`read`](Self::read), for a command that needs a list.
    pub fn read_required(&self) -> Result<Vec<HostEntry>, String> {
        Some(self.read()?).filter(|hosts| !hosts.is_empty()).ok_or_else(|| {
            "no host list: give --hostfile or --host, or run inside a scheduler's allocation".into()
        })
    }
}

fn read_file(path: &Path) -> Result<HostList, String> {
    let text = read_text(path, MAX_HOSTFILE_BYTES)?;
    hostlist::read_file(&path.display().to_string(), &text)
}
