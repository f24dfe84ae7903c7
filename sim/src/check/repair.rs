//! What repair promises.

use rustc_hash::FxHashMap;
use ulfm_core::comm::CommExt;
use ulfm_core::group::GroupExt;
use ulfm_core::id::CommId;
use ulfm_core::{Comm, Error, ErrorKind, Group, Result};
use ulfm_respawn::settings::{Policy, WhenExhausted};

use super::shrink::check_survivors;
use super::{Answers, Checker, members};
use crate::cluster::{Cluster, Role};
use crate::id::Id;
use crate::paths::Path;
use crate::violation::Checked;

/// A repair must outlast this many spawns that fail on live hosts.
const TOLERATED_SPAWN_FAILURES: usize = 3;

const ONE_HOLDER: &str = "each rank has exactly one live holder";

#[derive(Default)]
pub(super) struct Repairs {
    /// By the broken communicator.
    outcomes: FxHashMap<CommId, Answers<Result<CommId, ErrorKind>>>,
    /// By the repaired one.
    groups: FxHashMap<CommId, Answers<Group>>,
}

impl Checker {
    pub async fn repair(&self, broken: &Comm) -> Result<Comm> {
        let result = ulfm_respawn::repair(broken).await.map(|(repaired, _)| repaired);
        let seen = result.as_ref().map(Comm::group);
        self.hear(format_args!("gets {seen:?} from repair"), |records, cluster, id| {
            let outcomes = records.repairs.outcomes.entry(broken.id()).or_default();
            let outcome = result.as_ref().map(Comm::id).map_err(Error::kind);
            if !outcomes.add(cluster, id, outcome, "a repair has one outcome at all survivors")? {
                return Ok(());
            }
            match seen {
                Ok(new) if new.size() == broken.size() => check_whole(cluster, broken.group(), new),
                Ok(new) => check_smaller(cluster, broken.group(), new),
                Err(error) => check_excuse(cluster, broken.group(), error),
            }
        });
        result.inspect(|repaired| self.joined(repaired))
    }

    /// The caller has come out of a repair with `comm`, as a survivor or as a replacement.
    pub fn joined(&self, comm: &Comm) {
        let rank = comm.rank();
        self.hear(format_args!("is rank {rank} of {:?}", comm.id()), |records, cluster, id| {
            let holder = comm.group().member(rank);
            demand!(holder.0 as Id == id, ONE_HOLDER, "p{id} and {holder} hold rank {rank}");
            let groups = records.repairs.groups.entry(comm.id()).or_default();
            groups.add(cluster, id, comm.group().clone(), ONE_HOLDER).map(drop)
        });
    }
}

fn check_whole(cluster: &mut Cluster, old: &Group, new: &Group) -> Checked {
    let changes = members(old).zip(members(new)).enumerate().filter(|(_, (was, is))| was != is);
    let changes: Vec<_> = changes.collect();
    let host = |id: Id| cluster.processes[id].host;
    for &(rank, (was, is)) in &changes {
        demand!(cluster.has_died(was), ONE_HOLDER, "p{was} and p{is} hold rank {rank}");
        let heir = &cluster.processes[is];
        let is_heir = heir.role == Role::Replacement && heir.rank == rank;
        demand!(is_heir, ONE_HOLDER, "rank {rank} went to p{is}, {heir}");
        let follows_policy = match cluster.settings.policy {
            Policy::SameNode => host(is) == host(was) || !cluster.nodes[host(was)].is_usable(),
            Policy::SpareNode => changes.iter().all(|&(_, (lost, _))| host(lost) != host(is)),
            Policy::Shrink => false,
        };
        let (from, to) = (host(was), host(is));
        let rule = "a lost rank goes where the policy says";
        demand!(follows_policy, rule, "rank {rank} went from host {from} to host {to}");
    }
    if changes.iter().any(|&(_, (was, is))| host(was) != host(is)) {
        cluster.count(Path::MovedRank);
    }
    Ok(())
}

fn check_smaller(cluster: &mut Cluster, old: &Group, new: &Group) -> Checked {
    let settings = cluster.settings;
    let may_shrink = settings.policy == Policy::Shrink
        || (settings.when_exhausted == WhenExhausted::Shrink && is_exhausted(cluster, old));
    demand!(may_shrink, "a repair shrinks only as the policy says", "{old:?} became {new:?}");
    cluster.count(Path::ShrunkJob);
    check_survivors(cluster, old, new)
}

/// Demands that a repair of `group` had a right to end with `error`.
pub(super) fn check_excuse(cluster: &mut Cluster, group: &Group, error: &Error) -> Checked {
    let settings = cluster.settings;
    let is_excused = match error.kind() {
        ErrorKind::NoRoom => {
            settings.policy != Policy::Shrink
                && settings.when_exhausted == WhenExhausted::Fail
                && is_exhausted(cluster, group)
        }
        ErrorKind::Spawn => cluster.injector.failed_spawns() > TOLERATED_SPAWN_FAILURES,
        _ => false,
    };
    demand!(is_excused, "a repair succeeds while there is room", "it gave {error:?}");
    cluster.count(Path::FailedRepair);
    Ok(())
}

/// Whether the dead of `group` cannot all be replaced. No later death makes this false.
fn is_exhausted(cluster: &Cluster, group: &Group) -> bool {
    let Cluster { launcher, nodes, processes, settings, .. } = cluster;
    let hosts = launcher.job.hosts().iter().zip(nodes);
    let mut free: Vec<usize> =
        hosts.map(|(host, node)| if node.is_usable() { host.slots } else { 0 }).collect();
    if settings.policy == Policy::SpareNode {
        processes.iter().filter(|it| it.has_died()).for_each(|it| free[it.host] = 0);
    }
    let (dead, living): (Vec<Id>, Vec<Id>) = members(group).partition(|&id| cluster.has_died(id));
    for host in living.into_iter().map(|id| processes[id].host) {
        free[host] = free[host].saturating_sub(1);
    }
    let spawns = processes.iter().filter(|it| it.was_spawned).count() as u64;
    free.iter().sum::<usize>() < dead.len() || settings.max_repairs.is_some_and(|it| spawns >= it)
}
