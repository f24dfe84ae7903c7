//! What the launcher must know of a process to decide the job's exit status.

use std::sync::Arc;

use ulfm_agree::RangeSet;

use crate::environment::Environment;
use crate::group::{Group, GroupExt};
use crate::id::{CommId, ProcId};
use crate::launcher::{Notice, Origin};

/// How far a child of the application is from working with its parents. A program that repairs by
/// hand abandons such a child, without telling the launcher, if anyone dies while it merges.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SpawnJoinState {
    /// The application spawned this process, with this intercommunicator.
    Spawned(CommId),
    /// The process has begun to merge that, and has not sent, received or shrunk since.
    Merging,
    /// It has gone on to work, or is no child of the application.
    Settled,
}

/// A backend calls this as the application uses it, and this notifies the launcher.
pub struct ExitReports {
    environment: Arc<dyn Environment>,
    /// The deaths that the application has observed, and that are not yet reported.
    observed: RangeSet,
    /// The processes whose deaths cannot fail the job, because its result is complete.
    tolerated: Option<Group>,
    spawn_join: SpawnJoinState,
    is_finalized: bool,
}

impl ExitReports {
    /// `origin` is the spawn that started the process, if one did.
    pub fn new(environment: Arc<dyn Environment>, origin: Option<&Origin>) -> Self {
        let spawn_join = match origin {
            Some(origin) if origin.join_info.is_none() => SpawnJoinState::Spawned(origin.id),
            _ => SpawnJoinState::Settled,
        };
        let observed = RangeSet::new();
        Self { environment, observed, tolerated: None, spawn_join, is_finalized: false }
    }

    pub(super) fn environment(&self) -> &Arc<dyn Environment> {
        &self.environment
    }

    /// The application has been given these deaths: in an error, in a list or by a shrink.
    pub fn observe(&mut self, dead: impl IntoIterator<Item = ProcId>) {
        for process in dead {
            self.observed.insert(process.0);
        }
    }

    /// Reports the observed deaths. This is done before a spawn, after which the job may outlive
    /// this process, and when finalizing.
    pub fn report_observed(&mut self) {
        if !self.observed.is_empty() {
            self.environment.notify(Notice::FailureObserved(std::mem::take(&mut self.observed)));
        }
    }

    /// See [`Backend::tolerate_deaths`](crate::backend::Backend::tolerate_deaths).
    pub fn tolerate(&mut self, group: Group) {
        self.tolerated = Some(group);
    }

    /// The application communicates, so the job's result is not complete after all.
    #[inline]
    pub fn note_call(&mut self) {
        self.tolerated = None;
    }

    /// The application begins to merge `comm`.
    pub fn note_merge(&mut self, comm: CommId) {
        if self.spawn_join == SpawnJoinState::Spawned(comm) {
            self.spawn_join = SpawnJoinState::Merging;
            self.environment.notify(Notice::Merging(true));
        }
    }

    /// The application sends, receives or shrinks, so the job's result may depend on what follows.
    #[inline]
    pub fn note_work(&mut self) {
        self.note_call();
        if matches!(self.spawn_join, SpawnJoinState::Merging) {
            self.end_merging();
        }
    }

    #[cold]
    fn end_merging(&mut self) {
        self.spawn_join = SpawnJoinState::Settled;
        self.environment.notify(Notice::Merging(false));
    }

    /// Makes the last report, unless that is done.
    pub fn report_finalized(&mut self) {
        if !std::mem::replace(&mut self.is_finalized, true) {
            self.report_observed();
            let tolerated = self.tolerated.take().map(|it| it.identities()).unwrap_or_default();
            self.environment.notify(Notice::Finalized { tolerated });
        }
    }
}
