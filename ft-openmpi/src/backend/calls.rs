//! Queues agree, shrink and the creations on each communicator, and runs their negotiations.

use std::task::Poll;

use ulfm_core::backend::{CallResult, Request, RevokeScope};
use ulfm_core::engine::exit_reports::ExitReports;
use ulfm_core::error::{invalid, revoked};
use ulfm_core::id::{CommId, ProcId};
use ulfm_core::message::{Channel, Match};
use ulfm_core::{Error, ErrorKind, Result};

use super::context::{Context, QueuedCall, Reply};
use super::negotiation::{AGREE, CLOSE, CREATE, Creation, Negotiation, Purpose, Step};
use super::state::State;

const MAX_IN_FLIGHT: usize = 4096;

impl State {
    pub(super) fn post_call(&mut self, comm: CommId, purpose: Purpose) -> Result<Request> {
        let is_creation = matches!(purpose, Purpose::Create(_));
        if let Purpose::Create(Creation::Spawn { .. }) = purpose {
            self.report(ExitReports::report_observed);
        }
        if is_creation {
            self.check_interruption(comm, Channel::Collective, Match::Any)?;
        }
        let context = self.contexts.in_use(comm)?;
        if context.calls.len() >= MAX_IN_FLIGHT {
            let cause = format!("{MAX_IN_FLIGHT} agreements are in flight on this communicator");
            return Err(invalid(cause));
        }
        let key =
            self.replies.insert(Reply { comm, is_creation, outcome: None, reveals: Vec::new() });
        context.calls.push_back(QueuedCall { purpose, reply: Some(key) });
        self.advance_calls(comm);
        Ok(Request(key as u64))
    }

    pub(super) fn poll_call(&mut self, request: Request) -> Poll<Result<CallResult>> {
        let key = request.0 as usize;
        let Reply { comm, is_creation, .. } = self.replies[key];
        self.advance_calls(comm);
        if let Some(outcome) = self.replies[key].outcome.take() {
            let Reply { reveals, .. } = self.replies.remove(key);
            self.report(|reports| reports.observe(reveals));
            return Poll::Ready(outcome);
        }
        // A member that has seen the same failure may never ask for the creation.
        let interruption = match is_creation && self.claimed_by != Some(comm) {
            true => self.check_interruption(comm, Channel::Collective, Match::Any),
            false => self.contexts.in_use(comm).map(drop),
        };
        if let Err(error) = interruption {
            self.abandon_call(request);
            return Poll::Ready(Err(error));
        }
        Poll::Pending
    }

    pub(super) fn abandon_call(&mut self, request: Request) {
        let key = request.0 as usize;
        let Reply { comm, outcome, .. } = self.replies.remove(key);
        match (outcome, self.contexts.get_mut(comm)) {
            (Some(outcome), _) => self.answer(None, outcome),
            (None, Some(context)) => {
                context.calls.iter_mut().for_each(|it| _ = it.reply.take_if(|it| *it == key))
            }
            (None, None) => {}
        }
    }

    /// Leaves an outcome for the application. A new communicator that nobody awaits is revoked,
    /// since other members may hold it and would wait for this process.
    fn answer(&mut self, reply: Option<usize>, outcome: Result<CallResult>) {
        self.changed = true;
        match (reply, outcome) {
            (Some(key), outcome) => self.replies[key].outcome = Some(outcome),
            (None, Ok(CallResult::Comm(Some(info)))) => {
                self.revoke(info.id, RevokeScope::Alone);
                self.contexts.defer_free(info.id);
            }
            (None, _) => {}
        }
    }

    /// Takes the calls on `comm` as far as they go without waiting.
    pub(super) fn advance_calls(&mut self, comm: CommId) {
        while let Some(context) = self.contexts.get_mut(comm) {
            let Some(negotiation) = &mut context.negotiation else {
                if context.calls.is_empty() && context.is_freed() {
                    context.calls.push_back(QueuedCall { purpose: Purpose::Close, reply: None });
                } else if context.calls.is_empty() {
                    return;
                }
                self.enter_step(comm, Negotiation::new());
                continue;
            };
            let Poll::Ready(decision) = negotiation.agreement.decision(&self.mpi) else { return };
            let mut negotiation = context.negotiation.take().expect("it has just been decided");
            let step = negotiation.steps.pop_front().expect("it was that step's decision");
            negotiation.record(step, decision, context);
            if decision.raised {
                self.refresh();
            }
            if negotiation.steps.is_empty() {
                // The application observes no death until it takes the outcome.
                let reports = self.reports.take();
                self.conclude(comm, negotiation);
                self.reports = reports;
                self.withdraw_claim(comm);
            } else if step == Step::Claim {
                // Another communicator's claim gets its turn before this one is made again.
                self.withdraw_claim(comm);
                return self.enter_step(comm, negotiation);
            } else {
                self.enter_step(comm, negotiation);
            }
        }
    }

    fn enter_step(&mut self, comm: CommId, mut negotiation: Negotiation) {
        if negotiation.steps[0] == Step::Claim {
            self.refresh();
            let start_timing = || self.view.watchdog.time("making a communicator");
            negotiation.timing.get_or_insert_with(start_timing);
            // The communicator with the lower id wins at every member, which prevents a livelock.
            let is_claiming =
                |it: &Context| it.negotiation.as_ref().is_some_and(Negotiation::is_claiming);
            if !self.contexts.iter().any(|it| it.id() < comm && is_claiming(it)) {
                self.claimed_by.get_or_insert(comm);
            }
        }
        let context = self.contexts.get_mut(comm).expect("it is negotiating");
        if context.is_freed() || context.acknowledged().len() > 0 {
            self.mpi.acknowledge(context.handle, context.dead_acknowledged());
        }
        let (purpose, holds_claim) = (&context.calls[0].purpose, self.claimed_by == Some(comm));
        let word = negotiation.flag(purpose, context, &context.dead, holds_claim);
        negotiation.agreement.agree(&self.mpi, context.handle, word);
        context.negotiation = Some(negotiation);
    }

    fn withdraw_claim(&mut self, comm: CommId) {
        if self.claimed_by.take_if(|claimed_by| *claimed_by == comm).is_some() {
            self.spread_revoke(comm);
            self.changed = true;
        }
    }

    /// Acts on a finished negotiation. A call that gave way to that of others is negotiated again.
    fn conclude(&mut self, comm: CommId, negotiation: Negotiation) {
        let context = self.contexts.get_mut(comm).expect("it is negotiating");
        context.calls_concluded += 1;
        let id = comm.derive(&[context.calls_concluded]);
        let call = context.calls.pop_front().expect("it was negotiated");
        negotiation.absent.iter().for_each(|&member| context.mark_failed(member));
        self.changed |= !negotiation.absent.is_empty();

        let outcome = match call.purpose {
            Purpose::Close if negotiation.purposes == CLOSE => return self.forget(comm),
            Purpose::Create(creation) if negotiation.is_healthy => self.create(comm, id, creation),
            Purpose::Create(_) => Err(self.creation_error(comm, &negotiation)),
            Purpose::Agree { .. } if !negotiation.has(CREATE) => negotiation.agreed(context),
            Purpose::Shrink | Purpose::Close if !negotiation.has(CREATE | AGREE) => {
                Ok(CallResult::Comm(self.shrink(comm, id, &negotiation.absent)))
            }
            Purpose::Close => return,
            _ => return context.calls.push_front(call),
        };
        if let Some(key) = call.reply {
            self.replies[key].reveals = self.revealed_by(comm, &outcome, &negotiation.absent);
        }
        self.answer(call.reply, outcome);
    }

    /// The deaths that the outcome of a call on `comm` shows. Some `absent` members may be alive.
    fn revealed_by(
        &self,
        comm: CommId,
        outcome: &Result<CallResult>,
        absent: &[usize],
    ) -> Vec<ProcId> {
        let context = &self.contexts[comm];
        let members = match outcome {
            Err(error) if error.kind() == ErrorKind::ProcFailed => context.dead.clone(),
            // Only a shrink makes a communicator that has no origin. Open MPI may not list yet
            // all the dead that it has left out.
            Ok(CallResult::Comm(Some(new))) if self.contexts[new.id].origin().is_none() => {
                let all = &context.layout().members;
                let left_out = all.difference(&self.contexts[new.id].layout().members);
                let is_dead = |it: &usize| !absent.contains(it) || context.dead.contains(it);
                left_out.ranks_in(all).into_iter().filter(is_dead).collect()
            }
            _ => Vec::new(),
        };
        members.into_iter().map(|member| context.process(member)).collect()
    }

    /// Why a creation did not go ahead.
    fn creation_error(&mut self, comm: CommId, negotiation: &Negotiation) -> Error {
        self.withdraw_claim(comm);
        self.refresh();
        if let Err(error) = self.check_interruption(comm, Channel::Collective, Match::Any) {
            error
        } else if negotiation.purposes == CREATE && !negotiation.signatures_match() {
            invalid("other ranks made a different call than this one, or gave it other arguments")
        } else if negotiation.purposes == CREATE {
            self.failed_creation(comm, None)
        } else {
            // The others have seen a failure that is yet to be known here, or have freed `comm`.
            self.revoke(comm, RevokeScope::Alone);
            revoked()
        }
    }
}
