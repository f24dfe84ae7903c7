//! Learning of deaths and revokes, and deciding which operations they interrupt.

use std::time::{Duration, Instant};

use ulfm_core::backend::RevokeScope;
use ulfm_core::engine::wire::Channel;
use ulfm_core::error::{failure, revoked};
use ulfm_core::id::CommId;
use ulfm_core::message::Match;
use ulfm_core::{Error, ErrorKind, Result};

use super::context::{Context, in_use};
use super::state::State;
use crate::mpi::Code;

/// How long the news of a death may lag behind an error that it caused.
const NEWS_LAG: Duration = Duration::from_secs(2);

impl State {
    /// Asks Open MPI about deaths and revokes.
    pub(super) fn refresh(&mut self) {
        let mut has_news = false;
        self.for_each_comm(|state, comm| {
            let (mpi, context) = (&state.mpi, &state.contexts[&comm]);
            let dead = mpi.failed_after(context.handle, context.dead.len());
            if context.revoke_proxy.is_some_and(|revoke_proxy| mpi.is_revoked(revoke_proxy)) {
                state.revoke(comm, RevokeScope::WithDerived);
            } else if context.revoked.is_none() && mpi.is_revoked(context.handle) {
                state.revoke(comm, RevokeScope::Alone);
            }
            if !dead.is_empty() {
                // What they had sent can still be received.
                state.take_frames(comm);
                let context = state.contexts.get_mut(&comm).expect("it is being visited");
                dead.iter().for_each(|&member| context.mark_failed(member));
                context.dead.extend(dead);
                (state.changed, has_news) = (true, true);
            }
        });
        if has_news {
            let _timing = self.site.watchdog.time("a question to mpirun");
            self.mpi.follow_abort();
        }
    }

    /// The context of `comm`, with the latest news.
    pub(super) fn fresh(&mut self, comm: CommId) -> Option<&mut Context> {
        self.progress();
        self.refresh();
        self.contexts.get_mut(&comm).map(|context| &mut **context)
    }

    /// Open MPI is told when that matters, which is as an agreement begins.
    pub(super) fn acknowledge(&mut self, comm: CommId, count: usize) -> usize {
        let Some(context) = self.fresh(comm) else { return 0 };
        context.acknowledged = context.acknowledged.max(count.min(context.failed.len()));
        context.acknowledged
    }

    pub(super) fn revoke(&mut self, comm: CommId, scope: RevokeScope) {
        let Some(context) = self.contexts.get_mut(&comm).filter(|it| it.revoked < Some(scope))
        else {
            return;
        };
        tracing::debug!(?comm, ?scope, "revoked");
        context.revoked = Some(scope);
        self.spread_revoke(comm);
        self.abandon_traffic(comm);
        if scope == RevokeScope::WithDerived {
            let derived = self.contexts.values().filter(|context| context.origin == Some(comm));
            let derived: Vec<_> = derived.map(|context| context.id).collect();
            derived.into_iter().for_each(|comm| self.revoke(comm, scope));
        }
    }

    /// Tells Open MPI, if `comm` is revoked. That waits while a communicator is being made from it,
    /// which a revoke could crash.
    pub(super) fn spread_revoke(&self, comm: CommId) {
        let context = &self.contexts[&comm];
        let Some(scope) = context.revoked.filter(|_| self.builder != Some(comm)) else { return };
        let revoke_proxy = context.revoke_proxy.filter(|_| scope == RevokeScope::WithDerived);
        for handle in revoke_proxy.into_iter().chain([context.handle]) {
            if !self.mpi.is_revoked(handle) {
                self.mpi.revoke(handle);
            }
        }
    }

    /// The error, if any, that keeps an operation with the member `peer` from waiting any longer.
    /// Any failure interrupts a collective, so nobody is left waiting for a peer that gave up.
    #[inline]
    pub(super) fn check_interruption(
        &mut self,
        comm: CommId,
        channel: Channel,
        peer: Match<usize>,
    ) -> Result<()> {
        let context = in_use(&mut self.contexts, comm)?;
        if context.is_healthy() {
            return Ok(());
        } else if context.revoked.is_some() {
            return Err(revoked());
        }
        let blame = |kind, member| Err(failure(kind, context.rank(member)));
        match (channel, peer, context.failed.get(context.acknowledged)) {
            (Channel::Collective, ..) => blame(ErrorKind::ProcFailed, context.failed[0]),
            (_, Match::Any, Some(&member)) => blame(ErrorKind::ProcFailedPending, member),
            (_, Match::Exactly(member), _) if context.has_failed(member) => {
                let error = blame(ErrorKind::ProcFailed, member);
                // Later operations that name this peer must fail too.
                self.discard_messages(comm, channel, peer);
                error
            }
            _ => Ok(()),
        }
    }

    /// For a body that Open MPI calls sent. It says so even of one that a revoke has ended.
    pub(super) fn check_not_revoked(&mut self, comm: CommId) -> Result<()> {
        if !self.mpi.is_revoked(in_use(&mut self.contexts, comm)?.handle) {
            return Ok(());
        }
        self.revoke(comm, RevokeScope::Alone);
        Err(revoked())
    }

    /// The error for a call that Open MPI has failed with `code`, whose class is not always the
    /// right one. If no death or revoke explains it, a message is lost, and so `comm` is revoked.
    #[cold]
    pub(super) fn explain(
        &mut self,
        comm: CommId,
        (channel, peer): (Channel, Match<usize>),
        code: Option<Code>,
    ) -> Error {
        let since = Instant::now();
        loop {
            self.refresh();
            if let Err(error) = self.check_interruption(comm, channel, peer) {
                return error;
            } else if since.elapsed() > NEWS_LAG {
                let cause = code.map(|code| self.mpi.explain(code));
                tracing::error!(?comm, cause, "Open MPI failed with nobody dead: revoking");
                self.revoke(comm, RevokeScope::Alone);
            }
            self.mpi.progress();
            std::thread::yield_now();
        }
    }
}
