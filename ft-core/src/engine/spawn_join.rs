//! Telling the launcher while a child of the application is joining its parents.
//!
//! A program that repairs by hand gives such a child up, without a word, if anyone dies meanwhile.

use super::Engine;
use super::transport::Transport;
use crate::environment::Notice;
use crate::id::CommId;

/// How far a process is from working with its parents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SpawnJoinState {
    /// The application spawned it, with this intercommunicator.
    Spawned(CommId),
    /// It has begun to merge that, and has not sent, received or shrunk since.
    Merging,
    Settled,
}

impl<T: Transport> Engine<T> {
    pub(super) fn note_merge(&mut self, comm: CommId) {
        if self.spawn_join == SpawnJoinState::Spawned(comm) {
            self.spawn_join = SpawnJoinState::Merging;
            self.environment.notify(Notice::Merging(true));
        }
    }

    /// The application sends, receives or shrinks, so the job's result may depend on what follows.
    #[inline]
    pub(super) fn note_work(&mut self) {
        self.excused = None;
        if matches!(self.spawn_join, SpawnJoinState::Merging) {
            self.end_merging();
        }
    }

    #[cold]
    fn end_merging(&mut self) {
        self.spawn_join = SpawnJoinState::Settled;
        self.environment.notify(Notice::Merging(false));
    }
}
