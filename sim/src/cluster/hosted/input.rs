//! Standard input, from the launcher through a node's pipe to rank 0.

use rustc_hash::FxHashMap;
use ulfm_control::protocol::Report;
use ulfm_core::id::HostId;

use super::Stage;
use crate::cluster::node::Upward;
use crate::cluster::{Cluster, Event};
use crate::id::Id;
use crate::paths::Path;
use crate::violation::Checked;

/// The input is the bytes 0, 1, 2 and so on, one to a chunk.
#[derive(Default)]
pub(super) struct Input {
    /// How many chunks the launcher has read, the empty one at the end included.
    given: u8,
    is_scheduled: bool,
    pipes: FxHashMap<HostId, Pipe>,
    /// What each holder of rank 0 has read.
    read: FxHashMap<Id, Vec<u8>>,
}

#[derive(Default)]
struct Pipe {
    bytes: Vec<u8>,
    has_ended: bool,
    /// Whether it is full, so that the daemon answers the last chunk only after a read.
    is_full: bool,
    blocked_reader: Option<Id>,
}

impl Cluster {
    /// Has the launcher read more input in a while, if the job has room for it.
    pub(in crate::cluster) fn offer_input(&mut self) {
        let (chunks, input) = (self.script().chunks, &mut self.hosted.input);
        if self.launcher.job.wants_input() && input.given <= chunks && !input.is_scheduled {
            input.is_scheduled = true;
            let time = self.now + self.timing.start.draw(&mut self.launcher.random);
            self.queue.push(time, Event::Input);
        }
    }

    pub(in crate::cluster) fn give_input(&mut self) {
        let (chunks, input) = (self.script().chunks, &mut self.hosted.input);
        input.is_scheduled = false;
        if self.launcher.job.wants_input() {
            let chunk = Vec::from_iter((input.given < chunks).then_some(input.given));
            input.given += 1;
            self.launcher.job.handle_input(chunk);
            self.follow_job();
        }
    }

    pub(in crate::cluster) fn write_pipe(&mut self, host: HostId, chunk: &[u8]) {
        let pipe = self.hosted.input.pipes.entry(host).or_default();
        let has_room = pipe.bytes.is_empty();
        pipe.bytes.extend(chunk);
        pipe.has_ended |= chunk.is_empty();
        pipe.is_full = !chunk.is_empty() && !has_room;
        if let Some(reader) = pipe.blocked_reader.take() {
            self.go_on(reader, Stage::Step);
        }
        if !chunk.is_empty() && has_room {
            self.send_upward(host, Upward::Report(Report::InputTaken));
        }
    }

    pub(in crate::cluster) fn clear_pipe(&mut self, host: HostId) {
        self.hosted.input.pipes.remove(&host);
    }

    /// Process `id` reads what is there for it. Tells whether it needs no more.
    pub(super) fn read_input(&mut self, id: Id) -> bool {
        if self.processes[id].rank != 0 {
            return true;
        }
        let (host, input) = (self.processes[id].host, &mut self.hosted.input);
        let pipe = input.pipes.entry(host).or_default();
        input.read.entry(id).or_default().append(&mut pipe.bytes);
        let has_ended = pipe.has_ended;
        if std::mem::take(&mut pipe.is_full) {
            self.send_upward(host, Upward::Report(Report::InputTaken));
        }
        let checked = self.check_input(id, has_ended);
        self.fail_if(checked);
        has_ended
    }

    pub(super) fn await_input(&mut self, id: Id) {
        let pipe = self.hosted.input.pipes.entry(self.processes[id].host).or_default();
        pipe.blocked_reader = Some(id);
    }

    fn check_input(&mut self, id: Id, has_ended: bool) -> Checked {
        let all = &self.hosted.input.read;
        let (read, whole) = (&all[&id], Vec::from_iter(0..self.script().chunks));
        demand!(
            if has_ended { *read == whole } else { whole.starts_with(read) },
            "rank 0 gets its input whole in each generation",
            "p{id} read {read:?} of {whole:?}"
        );
        if has_ended && all.values().filter(|read| !read.is_empty()).count() > 1 {
            self.count(Path::ReplayedInput);
        }
        Ok(())
    }
}
