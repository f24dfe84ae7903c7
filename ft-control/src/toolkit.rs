//! How our own library talks to the launcher from inside a rank of Open MPI.
//!
//! Such a rank has no socket to its daemon. It speaks [`crate::rank_protocol`] by publishing and
//! looking up reserved names, which its node's PMIx server answers. Each value is a byte object
//! with a [`ulfm_core::codec`] encoding.

use crate::rank_protocol::PROTOCOL;

/// How every reserved name starts, in every version.
pub const PREFIX: &str = "ulfm.toolkit.";

/// The longest value. By default libpmix drops a connection that brings a message of over 16 MiB.
pub const MAX_VALUE_BYTES: usize = 15 << 20;

/// A reserved name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    /// Publishing it sends a `FromRank`.
    Send,
    /// Looking it up takes the process's next `ToRank`, and waits until there is one.
    Receive,
    /// Looking it up gives the `HostId` of each rank of the process's world.
    Placement,
    /// Looking it up gives every `Host`, once each node has answered a roll call or been lost.
    Hosts,
}

impl Name {
    /// The PMIx key. It has the protocol's number, so that another version is told from ours.
    pub fn key(self) -> String {
        let word = match self {
            Self::Send => "send",
            Self::Receive => "receive",
            Self::Placement => "placement",
            Self::Hosts => "hosts",
        };
        format!("{PREFIX}{PROTOCOL}.{word}")
    }

    /// The inverse of [`key`](Self::key).
    pub fn from_key(key: &str) -> Option<Self> {
        let names = [Self::Send, Self::Receive, Self::Placement, Self::Hosts];
        names.into_iter().find(|name| name.key() == key)
    }
}
