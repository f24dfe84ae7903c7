//! What a node's daemon and its server say to each other.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use ulfm_control::pmi::{Call, Reply, Request, World};
use ulfm_control::rank_protocol::{FromRank, ToRank};
use ulfm_core::id::{HostId, ProcId};

/// Variables for a rank.
pub type Variables = Vec<(OsString, OsString)>;

/// From the daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToServer {
    /// A world is about to start. `Registered` answers.
    World(World),
    /// The launcher's answer to a request.
    Reply(Call, Reply),
    /// These processes are dead: tell the ranks.
    Died(Vec<ProcId>),
    /// This host has been declared dead.
    HostLost(HostId),
    /// What the daemon would send to a rank on our own runtime.
    Tell(ProcId, ToRank),
}

/// To the daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromServer {
    /// The server is at work. The first of these says that it has started.
    Beat,
    /// The server cannot work, for this reason, and is exiting.
    Unfit(String),
    /// The node's processes of the last world may start, with these variables.
    Registered(Vec<(ProcId, Variables)>),
    /// A rank has connected. Its process id is not known.
    Joined(ProcId),
    /// A rank has done what one on our own runtime would say with this message.
    Message(ProcId, FromRank),
    /// For the launcher.
    Request(Call, Request),
    /// A rank has broken the protocol in this way.
    Garbled(ProcId, String),
    /// For the user.
    Warning(String),
}

impl FromServer {
    pub(crate) fn finalized(id: ProcId) -> Self {
        let tolerated = ulfm_core::RangeSet::new();
        Self::Message(id, FromRank::Notice(ulfm_core::environment::Notice::Finalized { tolerated }))
    }
}

pub(crate) fn variable(name: &str, value: impl ToString) -> (OsString, OsString) {
    (name.into(), value.to_string().into())
}
