//! What a repair keeps between its attempts: whether to go on, and what to ask the launcher for.

use serde::{Deserialize, Serialize};
use ulfm_core::backend::SpawnRequest;
use ulfm_core::comm::CommExt;
use ulfm_core::environment::{ChildSpec, SpawnFailure};
use ulfm_core::group::GroupExt;
use ulfm_core::id::HostId;
use ulfm_core::{Comm, Error, ErrorKind, Group, RangeSet, Result, codec};

use crate::history::RepairHistory;
use crate::plan::{Decision, decide, shrinks_without_room};
use crate::settings::{Policy, RepairSettings};

/// The rank, among the survivors, that plans and is the root of the spawn.
pub(crate) const ROOT: usize = 0;

/// How often replacements may fail to start on live hosts before the repair gives up.
const MAX_SPAWN_ERRORS: u32 = 4;

/// What a repair tells its replacements.
#[derive(Serialize, Deserialize)]
pub(crate) struct JoinInfo {
    pub lost: RangeSet,
    pub history: RepairHistory,
    /// Whether the program had begun on the lost ranks.
    pub has_begun: bool,
}

/// One survivor's state across the attempts of a repair.
///
/// Only the root of the spawn plans and counts spawn errors. The other survivors learn its result
/// through an agreement, so all act alike even if they know of different dead hosts.
pub(crate) struct RepairState<'a> {
    broken: &'a Comm,
    /// The ranks to fill. The live ones are members of `broken`.
    ranks: &'a Group,
    /// Whether the program had begun on those ranks.
    has_begun: bool,
    /// Whether the repair goes on with the survivors only. All survivors have the same value.
    shrinks: bool,
    needs_revoke: bool,
    attempts: u32,
    /// At the root, the hosts that this attempt spawns on.
    targets: Vec<HostId>,
    spawn_errors: u32,
}

impl<'a> RepairState<'a> {
    pub fn new(broken: &'a Comm) -> Self {
        Self {
            broken,
            ranks: broken.group(),
            has_begun: true,
            shrinks: RepairSettings::of(broken.process()).policy == Policy::Shrink,
            needs_revoke: true,
            attempts: 1,
            targets: Vec::new(),
            spawn_errors: 0,
        }
    }

    /// For `ranks` that were lost before the program began. All `survivors` are already repairing,
    /// so none needs a revoke.
    pub fn before_the_program(survivors: &'a Comm, ranks: &'a Group) -> Self {
        Self { ranks, has_begun: false, needs_revoke: false, ..Self::new(survivors) }
    }

    pub fn broken(&self) -> &'a Comm {
        self.broken
    }

    pub fn shrinks(&self) -> bool {
        self.shrinks
    }

    /// Whether this attempt starts with a revoke. Only the first one can.
    pub fn needs_revoke(&self) -> bool {
        self.needs_revoke
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Gives the ranks that `survivors` lacks, and records their hosts as suspect.
    pub fn note_losses(&self, survivors: &Comm) -> RangeSet {
        let lost = self.ranks.difference(survivors.group()).ranks_in(self.ranks);
        let lost: RangeSet = lost.into_iter().map(|rank| rank as u64).collect();
        let hosts = self.former_hosts(&lost);
        RepairHistory::with(self.broken.process(), |history| history.note_losses(hosts));
        lost
    }

    /// At the root, which is rank 0 of `survivors`, the request to replace the `lost` ranks.
    pub fn plan_spawn(&mut self, survivors: &Comm, lost: &RangeSet) -> Option<SpawnRequest> {
        if survivors.rank() != ROOT {
            return None;
        }
        let process = self.broken.process();
        let (settings, hosts) = (RepairSettings::of(process), process.environment().hosts());
        let history = RepairHistory::with(process, |history| history.clone());
        let in_use = hosts_of(survivors, 0..survivors.size() as u64);

        let children = match decide(settings, &history, &hosts, in_use, &self.former_hosts(lost)) {
            Decision::Replace(new_hosts) => {
                self.targets = new_hosts;
                let child = |(rank, &host): (u64, &HostId)| ChildSpec {
                    host: Some(hosts[host].name.clone()),
                    takes_rank: Some(rank as usize),
                    ..ChildSpec::default()
                };
                Ok(lost.iter().zip(&self.targets).map(child).collect())
            }
            // The spawn carries this error to every survivor, and `after_failure` acts on it.
            Decision::Shrink(cause) | Decision::Fail(cause) => Err(SpawnFailure {
                kind: ErrorKind::NoRoom,
                message: format!("no room to replace ranks {lost:?}: {cause}"),
            }),
        };
        let join_info = JoinInfo { lost: lost.clone(), history, has_begun: self.has_begun };
        let join_info = codec::encode(&join_info).expect("the join info is plain data");
        Some(SpawnRequest { children, join_info: Some(join_info) })
    }

    /// Agrees on what follows a failed attempt. `Ok` means another attempt.
    pub async fn after_failure(&mut self, error: Error) -> Result<()> {
        /// No survivor has seen a death or a revoke, so all have the same error.
        const SAME_ERROR: u32 = 1;
        /// No survivor has an error that another attempt would only repeat.
        const WORTH_RETRYING: u32 = 2;

        tracing::debug!(self.attempts, ?error, "an attempt at repair failed");
        self.needs_revoke = false;
        let targets = std::mem::take(&mut self.targets);
        let flag = match error.kind() {
            _ if error.is_failure() => WORTH_RETRYING,
            ErrorKind::Spawn if self.count_spawn_error(&targets) => SAME_ERROR | WORTH_RETRYING,
            _ => SAME_ERROR,
        };
        let agreed = self.broken.agree(flag).await;
        let agreed = agreed.or_else(|error: Error| error.agreed_flag().ok_or(error))?;

        let settings = RepairSettings::of(self.broken.process());
        if agreed != SAME_ERROR {
            self.attempts += 1;
        } else if error.kind() == ErrorKind::NoRoom && shrinks_without_room(settings) {
            self.shrinks = true;
        } else {
            return Err(error);
        }
        Ok(())
    }

    fn former_hosts(&self, lost: &RangeSet) -> Vec<HostId> {
        let environment = self.broken.process().environment();
        lost.iter().map(|rank| environment.host_of(self.ranks.member(rank as usize))).collect()
    }

    /// Tells whether to try again. Only the root has `targets`, and counts. A spawn on a host that
    /// has since died is not counted, as the next plan avoids that host.
    fn count_spawn_error(&mut self, targets: &[HostId]) -> bool {
        if targets.is_empty() {
            return true;
        }
        let hosts = self.broken.process().environment().hosts();
        if targets.iter().any(|&host| !hosts[host].alive) {
            return true;
        }
        self.spawn_errors += 1;
        self.spawn_errors < MAX_SPAWN_ERRORS
    }
}

/// The host of each of these ranks.
pub(crate) fn hosts_of(comm: &Comm, ranks: impl Iterator<Item = u64>) -> Vec<HostId> {
    let environment = comm.process().environment();
    ranks.map(|rank| environment.host_of(comm.group().member(rank as usize))).collect()
}
