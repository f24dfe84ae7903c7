//! What the backend keeps for each operation that is under way.

use std::ffi::c_int;

use ulfm_core::Result;
use ulfm_core::backend::CallResult;
use ulfm_core::engine::matching::Message;
use ulfm_core::id::CommId;
use ulfm_core::message::{Channel, Match};

use super::negotiation::Purpose;
use crate::mpi::Transfer;

pub struct Outgoing {
    pub comm: CommId,
    pub channel: Channel,
    pub member: usize,
    pub transfer: Transfer,
    /// Receives the peer's notice that it has matched the body. Open MPI also reports a body as
    /// sent if its receiver has dropped it because of a revoke.
    pub ack: Transfer,
}

pub struct Receive {
    pub comm: CommId,
    pub channel: Channel,
    pub source: Match<usize>,
    pub message: Option<Message<Body>>,
}

pub enum Body {
    Eager(Vec<u8>),
    Rendezvous { len: usize, body_tag: c_int },
    Arriving { len: usize, transfer: Box<Transfer> },
}

impl Body {
    pub fn len(&self) -> usize {
        match self {
            Self::Eager(data) => data.len(),
            Self::Rendezvous { len, .. } | Self::Arriving { len, .. } => *len,
        }
    }
}

pub struct QueuedCall {
    pub purpose: Purpose,
    /// Where the outcome goes, while the application waits for it.
    pub reply: Option<usize>,
}

pub struct Reply {
    pub comm: CommId,
    pub is_creation: bool,
    pub outcome: Option<Result<CallResult>>,
}
