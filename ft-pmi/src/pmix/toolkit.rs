//! The names that this server answers itself: those of [`ulfm_control::toolkit`], and those that
//! the preloaded library publishes.

use std::collections::{HashMap, VecDeque};

use serde::Serialize;
use ulfm_control::pmi::{Published, Refusal, Reply, Request};
use ulfm_control::rank_protocol::{EXIT_WRONG_VERSION, FromRank, ToRank};
use ulfm_control::toolkit::{Name, PREFIX};
use ulfm_core::environment::Notice;
use ulfm_core::id::ProcId;
use ulfm_core::{RangeSet, codec};

use super::abi::{self, Proc, Status};
use super::info::Attribute;
use super::requests::BYTES;
use super::state::{self, Answer, State};
use crate::message::FromServer;

/// The name that `observer.c` publishes.
const OBSERVED: &str = "ulfm.observed";

/// The name by which `fences.c` asks whether some processes all live.
const ALIVE: &str = "ulfm.alive";

/// One for each process of this node that has been welcomed, and has not ended.
pub type Mailboxes = HashMap<ProcId, Mailbox>;

#[derive(Default)]
pub struct Mailbox {
    /// The welcome, and the answer to the one question that a process has at a time.
    unread: VecDeque<ToRank>,
    /// The look-up that waits for the next message.
    reader: Option<Answer>,
}

pub fn is_reserved(name: &str) -> bool {
    name == OBSERVED || name == ALIVE || name.starts_with(PREFIX)
}

/// Passes on what `by` has published under a reserved name.
pub fn publish(state: &mut State, by: ProcId, name: &str, value: &Attribute) -> Status {
    if let (ALIVE, Attribute::Bytes(bytes)) = (name, value) {
        let members = state.identify_all(&Proc::read_array(bytes)).unwrap_or_default();
        let all_live = members.difference(&state.dead) == members;
        return if all_live { abi::OPERATION_SUCCEEDED } else { abi::ERR_UNREACH };
    }
    let message = match (Name::from_key(name), value) {
        _ if name == OBSERVED => Ok(FromRank::Notice(Notice::FailureObserved(RangeSet::new()))),
        (Some(Name::Send), Attribute::Bytes(bytes)) => codec::decode(bytes),
        (Some(_), _) => return abi::ERR_BAD_PARAM,
        (None, _) => Ok(wrong_version()),
    };
    state.send(&match message {
        Ok(message) => FromServer::Message(by, message),
        Err(cause) => FromServer::Garbled(by, cause.to_string()),
    });
    abi::OPERATION_SUCCEEDED
}

/// Answers the look-up of a reserved name, now or later.
pub fn look_up(state: &mut State, by: ProcId, name: &str, answer: Answer) -> Status {
    let reply = match Name::from_key(name) {
        Some(Name::Receive) => {
            let mailbox = state.mailboxes.entry(by).or_default();
            if mailbox.reader.is_some() {
                return abi::ERR_BAD_PARAM;
            }
            let Some(message) = mailbox.unread.pop_front() else {
                mailbox.reader = Some(answer);
                return abi::SUCCESS;
            };
            found(by, &message)
        }
        Some(Name::Placement) => match state.worlds.locate(by) {
            Some((world, _)) => found(by, &world.hosts),
            None => return abi::ERR_NOT_FOUND,
        },
        // The launcher sends the news of each lost host ahead of its reply.
        Some(Name::Hosts) => {
            return state.request(Request::RollCall, move |_| {
                let reply = found(by, &state::lock().worlds.site.hosts);
                answer(reply);
            });
        }
        Some(Name::Send) => return abi::ERR_NOT_FOUND,
        // As after any abort, the process gets no answer, and waits to be killed.
        None => {
            state.send(&FromServer::Message(by, wrong_version()));
            return abi::SUCCESS;
        }
    };
    state.answer_soon(answer, reply);
    abi::SUCCESS
}

/// Gives a process a message of its daemon's, or keeps that until the process asks.
pub fn deliver(state: &mut State, to: ProcId, message: ToRank) {
    let mailbox = state.mailboxes.entry(to).or_default();
    match mailbox.reader.take() {
        Some(answer) => state.answer_soon(answer, found(to, &message)),
        None => mailbox.unread.push_back(message),
    }
}

/// A process has died or finalized. Failing its look-up lets libpmix free the request.
pub fn forget(state: &mut State, id: ProcId) {
    if let Some(answer) = state.mailboxes.remove(&id).and_then(|mailbox| mailbox.reader) {
        state.answer_soon(answer, Reply::Failed(Refusal::PeerEnded));
    }
}

fn found(by: ProcId, value: &impl Serialize) -> Reply {
    let mut bytes = vec![BYTES];
    codec::encode_into(value, &mut bytes).expect("it is plain data");
    Reply::Found(Published { by, value: bytes, is_read_once: false, members: RangeSet::new() })
}

fn wrong_version() -> FromRank {
    let reason = "the program was built with an incompatible version of ulfm: rebuild it";
    FromRank::Abort { code: EXIT_WRONG_VERSION.into(), reason: Some(reason.into()) }
}
