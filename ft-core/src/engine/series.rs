//! A numbered series of agreements on one communicator, and what each is for.

use ulfm_agree::{Agreements, Contribution, MAX_IN_FLIGHT, Message, Output, Tally};

use super::peers::Peers;
use super::transport::{Transport, WakePriority};
use super::wire::Control;
use crate::backend::CallResult;
use crate::comm_state::CommState;
use crate::error::{Result, invalid};
use crate::id::{CommId, ProcId};
use crate::point::Operation;

/// An agreement that this process has begun and not seen decided.
pub(super) struct Undecided<P> {
    pub seq: u64,
    pub purpose: P,
    /// The key of the reply that the application waits on, for as long as it does.
    pub reply: Option<usize>,
}

/// The agreements on values `V`, each with a purpose `P`.
pub(super) struct Series<V: Contribution, P> {
    pub protocol: Agreements<V>,
    /// At most [`MAX_IN_FLIGHT`].
    undecided: Vec<Undecided<P>>,
}

impl<V: Contribution, P> Series<V, P> {
    pub fn new() -> Self {
        Self { protocol: Agreements::default(), undecided: Vec::new() }
    }

    /// Takes the next number. The caller then [adds](Self::add) the agreement.
    pub fn begin(&mut self) -> Result<u64> {
        self.protocol.begin().ok_or_else(|| {
            invalid(format_args!("{MAX_IN_FLIGHT} agreements are in flight on this communicator"))
        })
    }

    pub fn add(&mut self, seq: u64, purpose: P, reply: Option<usize>) {
        self.undecided.push(Undecided { seq, purpose, reply });
    }

    pub fn undecided(&self) -> &[Undecided<P>] {
        &self.undecided
    }

    pub fn find(&mut self, is_it: impl Fn(&Undecided<P>) -> bool) -> Option<&mut Undecided<P>> {
        self.undecided.iter_mut().find(|undecided| is_it(undecided))
    }

    /// Lets the agreements with the chosen replies go on with nobody waiting for them.
    pub fn detach(&mut self, is_chosen: impl Fn(usize) -> bool) {
        for undecided in self.undecided.iter_mut().filter(|it| it.reply.is_some_and(&is_chosen)) {
            undecided.reply = None;
        }
    }

    /// Sends what the protocol has to send, each message in the frame that `wrap` makes, up to the
    /// next decision.
    pub fn poll_decision(
        &mut self,
        wrap: fn(CommId, Message<V>) -> Control,
        state: &CommState,
        peers: &mut Peers<impl Transport>,
    ) -> Option<(Undecided<P>, Tally<V>)> {
        loop {
            match self.protocol.poll_output()? {
                Output::Send { to, message, is_rerouted } => {
                    let priority =
                        if is_rerouted { WakePriority::Urgent } else { WakePriority::Agreement };
                    let frame = wrap(state.id(), message);
                    peers.send_control(state.process(to as usize), priority, &frame);
                }
                Output::Decided { seq, tally } => {
                    let at = self.undecided.iter().position(|undecided| undecided.seq == seq);
                    let at = at.expect("a decision needs every live member's contribution");
                    return Some((self.undecided.remove(at), tally));
                }
            }
        }
    }
}

/// What a decision leaves for the engine to route to its other parts.
#[derive(Default)]
pub(super) struct Decision {
    /// The key of the reply that the application waits on, if it still does.
    pub reply: Option<usize>,
    /// The call that the decision ends, if it ends one, and its outcome.
    pub outcome: Option<(Operation, Result<CallResult>)>,
    /// A new communicator whose origin was revoked, with all derived from it, while it was made.
    pub revoke: Option<CommId>,
    /// The result of a shrink, on which the call goes on to wait for the confirming agreement.
    pub shrunk: Option<CommId>,
    /// Whether the decision names failed members, which may interrupt operations.
    pub has_failures: bool,
    /// The processes that it names as dead. The transport may not have announced them yet.
    pub dead: Vec<ProcId>,
    /// Whether the application observes those deaths by taking the call's outcome.
    pub reveals_dead: bool,
    /// Whether every member has freed the communicator, so that it is to be forgotten.
    pub is_closed: bool,
}
