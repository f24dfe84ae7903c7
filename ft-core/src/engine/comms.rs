//! The engine's communicators, and those that it is about to have.

use std::ops::{Deref, DerefMut};

use rustc_hash::{FxHashMap, FxHashSet};

use super::context::Context;
use super::peers::Peers;
use super::transport::Transport;
use super::wire::Frame;
use crate::backend::CommInfo;
use crate::comm_state::{CommTable, Layout};
use crate::error::{Result, revoked};
use crate::id::{CommId, ProcId};

pub(super) struct Comms {
    table: CommTable<Context>,
    arity: u64,
    /// The frames for communicators that this process is helping to make. No member can finish
    /// making one before all have begun, so any other unknown communicator is a forgotten one.
    early_frames: FxHashMap<CommId, Vec<(ProcId, Vec<u8>)>>,
    /// One entry for each communicator ever established here, to recognize a late retraction by.
    established: FxHashSet<CommId>,
}

impl Comms {
    pub fn new(arity: u64) -> Self {
        let (table, early_frames, established) = Default::default();
        Self { table, arity, early_frames, established }
    }

    /// How many children each member has in the tree of agreement and revoke.
    pub fn arity(&self) -> u64 {
        self.arity
    }

    /// Adds a communicator, and replays the frames that came before it.
    pub fn add(
        &mut self,
        id: CommId,
        layout: Layout,
        origin: Option<CommId>,
        peers: &mut Peers<impl Transport>,
    ) -> CommInfo {
        let context = Context::new(id, layout, peers.me(), origin, peers.dead(), self.arity);
        let info = context.info();
        self.table.insert(context);
        self.stop_expecting(id, peers);
        info
    }

    /// Adds a communicator that no agreement makes. It fails if a retraction has come first.
    pub fn establish(
        &mut self,
        id: CommId,
        layout: Layout,
        peers: &mut Peers<impl Transport>,
    ) -> Result<CommInfo> {
        if !self.established.insert(id) {
            return Err(revoked());
        }
        Ok(self.add(id, layout, None, peers))
    }

    /// This process has begun to make `id`, so quicker members may soon send frames on it.
    pub fn expect(&mut self, id: CommId) {
        self.early_frames.insert(id, Vec::new());
    }

    /// A communicator that was being made now exists, or never will.
    pub fn stop_expecting(&mut self, id: CommId, peers: &mut Peers<impl Transport>) {
        if let Some(frames) = self.early_frames.remove(&id) {
            peers.replay(frames);
        }
    }

    /// Where `frame` must wait, if its communicator is still being made.
    #[inline]
    pub fn early_queue(&mut self, frame: &Frame) -> Option<&mut Vec<(ProcId, Vec<u8>)>> {
        if self.early_frames.is_empty() {
            return None;
        }
        self.early_frames.get_mut(&frame.comm()?)
    }
}

impl Deref for Comms {
    type Target = CommTable<Context>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl DerefMut for Comms {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.table
    }
}
