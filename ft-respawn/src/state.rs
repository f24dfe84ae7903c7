//! What a repair keeps between its attempts: whether to go on, and what to ask the launcher for.

use crate::settings::Policy;
use crate::settings::RepairSettings;
use serde::{Deserialize, Serialize};
use ulfm_core::backend::SpawnRequest;
use ulfm_core::comm::CommExt;
use ulfm_core::environment::{ChildSpec, SpawnFailure};
use ulfm_core::group::GroupExt;
use ulfm_core::id::HostId;
use ulfm_core::process::RepairHistory;
use ulfm_core::{Comm, Error, ErrorKind, Group, RangeSet, Result, codec};

use crate::plan::{goes_on_smaller, plan};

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

/// One survivor's part in deciding a repair.
///
/// Only the spawn's root plans, and counts spawn errors. What it finds reaches the others through
/// an agreement, so they act alike even if they know of different dead hosts.
pub(crate) struct RepairState<'a> {
    pub broken: &'a Comm,
    /// The ranks to fill. Those that live are in `broken`.
    ranks: &'a Group,
    has_begun: bool,
    /// Whether the repair settles for the survivors. It is the same at all of them.
    pub shrinks: bool,
    pub attempts: u32,
    /// The hosts that this process has asked for in this attempt, as its root.
    targets: Vec<HostId>,
    spawn_errors: u32,
}

impl<'a> RepairState<'a> {
    pub fn new(broken: &'a Comm) -> Self {
        let shrinks = RepairSettings::of(broken.process()).policy == Policy::Shrink;
        let (ranks, targets) = (broken.group(), Vec::new());
        Self { broken, ranks, has_begun: true, shrinks, attempts: 1, targets, spawn_errors: 0 }
    }

    /// For `ranks` that were lost before they had a communicator.
    pub fn before_the_program(survivors: &'a Comm, ranks: &'a Group) -> Self {
        Self { ranks, has_begun: false, ..Self::new(survivors) }
    }

    /// The ranks that `survivors` lacks. Their hosts are suspect from now on.
    pub fn note_losses(&self, survivors: &Comm) -> RangeSet {
        let lost = self.ranks.difference(survivors.group()).ranks_in(self.ranks);
        let lost: RangeSet = lost.into_iter().map(|rank| rank as u64).collect();
        let hosts = self.former_hosts(&lost);
        self.broken.process().repair_history().note_losses(hosts);
        lost
    }

    /// The root's request for a replacement of each `lost` rank.
    pub fn request(&mut self, survivors: &Comm, lost: RangeSet) -> SpawnRequest {
        let environment = self.broken.process().environment();
        let (settings, hosts) = (RepairSettings::of(self.broken.process()), environment.hosts());
        let history = self.broken.process().repair_history().clone();
        let in_use = hosts_of(survivors, 0..survivors.size() as u64);

        let planned = plan(settings, &history, &hosts, in_use, &self.former_hosts(&lost));
        self.targets = planned.clone().unwrap_or_default();
        let child = |(rank, host): (u64, HostId)| ChildSpec {
            host: Some(hosts[host].name.clone()),
            takes_rank: Some(rank as usize),
            ..ChildSpec::default()
        };
        let children = planned.map(|new_hosts| lost.iter().zip(new_hosts).map(child).collect());
        let children = children.map_err(|cause| SpawnFailure {
            kind: ErrorKind::NoRoom,
            message: format!("no room to replace ranks {lost:?}: {cause}"),
        });
        let join_info = JoinInfo { lost, history, has_begun: self.has_begun };
        let join_info = codec::encode(&join_info).expect("a ticket is plain data");
        SpawnRequest { children, join_info: Some(join_info) }
    }

    /// Agrees on what follows a failed attempt. `Ok` means another attempt.
    pub async fn after_failure(&mut self, error: Error) -> Result<()> {
        /// Nobody has seen a death or a revoke, so all have the same error.
        const SAME_ERROR: u32 = 1;
        const WORTH_RETRYING: u32 = 2;

        tracing::debug!(self.attempts, ?error, "an attempt at repair failed");
        let targets = std::mem::take(&mut self.targets);
        let vote = match error.kind() {
            _ if error.is_failure() => WORTH_RETRYING,
            ErrorKind::Spawn if self.forgives_spawn_error(&targets) => SAME_ERROR | WORTH_RETRYING,
            _ => SAME_ERROR,
        };
        let agreed = self.broken.agree(vote).await;
        let agreed = agreed.or_else(|error: Error| error.agreed_flag().ok_or(error))?;

        let settings = RepairSettings::of(self.broken.process());
        if agreed != SAME_ERROR {
            self.attempts += 1;
        } else if error.kind() == ErrorKind::NoRoom && goes_on_smaller(settings) {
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

    /// A spawn on a host that has since died is not counted, as the next plan avoids that host.
    fn forgives_spawn_error(&mut self, targets: &[HostId]) -> bool {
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
