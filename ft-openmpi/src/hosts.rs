//! The job's hosts, and where each process runs.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use ulfm_core::environment::Host;
use ulfm_core::group::GroupExt;
use ulfm_core::id::{HostId, ProcId};
use ulfm_core::{Group, RangeSet};

/// What the planner needs. `mpirun` does not tell its own host list, so there this is the user's
/// or the scheduler's, followed by any other host on which a process turns up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostMap {
    /// A host that no list names has a slot for each process that started on it.
    pub hosts: Vec<Host>,
    /// The hosts that have run a process, and so are known to `mpirun`.
    pub visited: RangeSet,
    placement: FxHashMap<ProcId, HostId>,
}

impl HostMap {
    pub fn new(hosts: Vec<Host>) -> Self {
        Self { hosts, ..Self::default() }
    }

    /// The host that a list or a process calls `name`, with or without its domain.
    pub fn find(&self, name: &str) -> Option<HostId> {
        let is_short_for = |short: &str, long: &str| {
            long.split_once('.').is_some_and(|(start, _)| start.eq_ignore_ascii_case(short))
        };
        let names = || self.hosts.iter().map(|host| &*host.name);
        names()
            .position(|known| known.eq_ignore_ascii_case(name))
            .or_else(|| names().position(|it| is_short_for(it, name) || is_short_for(name, it)))
    }

    /// Notes that the members of `group` run on the hosts with these names.
    pub fn place(&mut self, group: &Group, names: &[String]) {
        let (mut found, known) = (FxHashMap::default(), self.hosts.len());
        for (rank, name) in names.iter().enumerate() {
            let host = *found.entry(name).or_insert_with(|| {
                self.find(name).unwrap_or_else(|| {
                    self.hosts.push(Host { name: name.as_str().into(), slots: 0, alive: true });
                    self.hosts.len() - 1
                })
            });
            if host >= known {
                self.hosts[host].slots += 1;
            }
            self.visited.insert(host as u64);
            self.placement.insert(group.member(rank), host);
        }
    }

    pub fn host_of(&self, process: ProcId) -> HostId {
        self.placement[&process]
    }

    /// A copy for the children of `parents`: every host, but the placement of the parents only.
    pub fn excerpt(&self, parents: &Group) -> Self {
        let mut excerpt = self.clone();
        excerpt.placement.retain(|&process, _| parents.rank_of(process).is_some());
        excerpt
    }
}
