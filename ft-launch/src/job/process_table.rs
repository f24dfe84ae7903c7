//! The processes that have not yet exited.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use ulfm_core::id::{HostId, ProcId};

use super::spawns::PendingDispositions;
use crate::fault::Action;
use crate::outcome::{Cause, Label};
use crate::protocol::Command;

/// What the launcher knows of a process.
pub struct Process {
    pub label: Label,
    pub command: Rc<Command>,
    pub host: HostId,
    /// Whether its whole batch has started.
    pub started: bool,
    pub joined: bool,
    pub finalized: bool,
    pub panicked: bool,
    pub frozen: bool,
    /// Why the launcher has declared it dead, if it has.
    pub fenced: Option<Cause>,
    /// Whether the launcher ended it, which is not a death.
    pub dismissed: bool,
    /// When a fault was sent its way.
    pub targeted_at: Option<Duration>,
    /// What that fault did, if it struck.
    pub injected: Option<Action>,
    /// When it was declared dead.
    pub gone_at: Option<Duration>,
    /// Whether a survivor has been told of its death.
    pub told: bool,
    /// Whether its death is harmless even if nobody is told.
    pub excused: bool,
    /// Whether it is a child that is merging with its parents, and has done no work with them.
    pub merging: bool,
    /// Its latest words on spawns that the launcher had not heard of.
    pub early_words: PendingDispositions,
}

impl Process {
    pub fn new(label: Label, command: Rc<Command>, host: HostId) -> Self {
        Self {
            label,
            command,
            host,
            fenced: None,
            started: false,
            joined: false,
            finalized: false,
            panicked: false,
            frozen: false,
            dismissed: false,
            targeted_at: None,
            injected: None,
            gone_at: None,
            told: false,
            excused: false,
            merging: false,
            early_words: PendingDispositions::new(),
        }
    }

    /// Whether it is listened to.
    pub fn is_alive(&self) -> bool {
        self.gone_at.is_none() && !self.dismissed
    }

    /// Whether it can still take part in anything.
    pub fn is_at_work(&self) -> bool {
        self.is_alive() && !self.finalized
    }

    /// Whether a fault may strike it.
    pub fn is_exposed(&self) -> bool {
        self.is_at_work() && self.targeted_at.is_none()
    }
}

pub type ProcessTable = BTreeMap<ProcId, Process>;

/// A range of identities as a range of keys.
pub fn keys(ids: &Range<u64>) -> Range<ProcId> {
    ProcId(ids.start)..ProcId(ids.end)
}
