//! The fences under way, and the addresses that processes have committed.

use std::collections::{BTreeMap, VecDeque};

use ulfm_core::id::{HostId, ProcId};

use super::Caller;
use crate::job::context::Context;
use crate::job::processes::ProcessTable;
use crate::pmi::{Fence, FenceKind, Refusal, Reply};
use crate::rank_protocol::MAX_MESSAGE_BYTES;

/// The most data that a fence gathers from all its nodes.
const MAX_FENCE_BYTES: usize = 3 * MAX_MESSAGE_BYTES;

/// The addresses of this many exited processes are kept, for peers that have not heard of the exit.
const MAX_RETIRED: usize = 1 << 16;

/// A process waits in one fence at a time, so there is at most one for each.
#[derive(Default)]
pub struct Fences {
    open: Vec<Open>,
    completed: u64,
}

struct Open {
    fence: Fence,
    /// The call and the data of each node that has entered.
    entered: BTreeMap<HostId, (Caller, Vec<u8>)>,
    /// The nodes that have a live member and have not entered, with how many they have.
    awaited: BTreeMap<HostId, usize>,
    has_dead_member: bool,
}

impl Fences {
    pub fn any_completed(&self) -> bool {
        self.completed > 0
    }

    pub fn enter(&mut self, table: &ProcessTable, caller: Caller, fence: Fence, data: Vec<u8>) {
        // A node that is in such a fence already has gone on to the next of the same kind.
        let is_next = |open: &Open| open.fence == fence && !open.entered.contains_key(&caller.host);
        let at = self.open.iter().position(is_next).unwrap_or_else(|| {
            let mut awaited = BTreeMap::new();
            let members = fence.members.ranges().flat_map(|ids| table.range(&ids));
            for member in members.filter(|it| it.is_running()) {
                *awaited.entry(member.host()).or_default() += 1;
            }
            let has_dead_member = table.has_any_ended(&fence.members);
            self.open.push(Open { fence, entered: BTreeMap::new(), awaited, has_dead_member });
            self.open.len() - 1
        });
        self.open[at].awaited.remove(&caller.host);
        self.open[at].entered.insert(caller.host, (caller, data));
    }

    /// A process on `host` has stopped running, and will enter no fence.
    pub fn note_end(&mut self, id: ProcId, host: HostId) {
        for open in self.open.iter_mut().filter(|open| open.fence.members.contains(id.0)) {
            open.has_dead_member = true;
            if let Some(live) = open.awaited.get_mut(&host) {
                *live -= 1;
                if *live == 0 {
                    open.awaited.remove(&host);
                }
            }
        }
    }

    /// Answers each fence that waits for nobody, or that a death has made hopeless.
    pub fn release(&mut self, cx: &mut Context) {
        for open in std::mem::take(&mut self.open) {
            let needs_all = matches!(open.fence.kind, FenceKind::Connect | FenceKind::Group(_));
            let parts = || open.entered.values().map(|(_, data)| data);
            let reply = if needs_all && open.has_dead_member {
                Reply::Failed(Refusal::PeerEnded)
            } else if !open.awaited.is_empty() {
                self.open.push(open);
                continue;
            } else if parts().map(Vec::len).sum::<usize>() > MAX_FENCE_BYTES {
                cx.warn(format!("a fence of the job's MPI carries over {MAX_FENCE_BYTES} bytes"));
                Reply::Failed(Refusal::Impossible)
            } else {
                self.completed += 1;
                Reply::Fenced { data: parts().flatten().copied().collect(), serial: self.completed }
            };
            Caller::reply_to_all(cx, open.entered.values().map(|(caller, _)| *caller), reply);
        }
    }
}

/// What each process has committed, which is how its peers reach it.
#[derive(Default)]
pub struct Addresses {
    committed: BTreeMap<ProcId, Vec<u8>>,
    /// A node asks for a process once.
    waiting: BTreeMap<ProcId, Vec<Caller>>,
    retired: VecDeque<ProcId>,
}

impl Addresses {
    pub fn commit(&mut self, cx: &mut Context, id: ProcId, data: Vec<u8>) {
        for caller in self.waiting.remove(&id).unwrap_or_default() {
            caller.reply(cx, Reply::Committed(data.clone()));
        }
        self.committed.insert(id, data);
    }

    pub fn fetch(&mut self, cx: &mut Context, table: &ProcessTable, caller: Caller, id: ProcId) {
        match self.committed.get(&id) {
            Some(data) => caller.reply(cx, Reply::Committed(data.clone())),
            None if table.get(id).is_some_and(|it| it.is_running()) => {
                self.waiting.entry(id).or_default().push(caller);
            }
            None => caller.reply(cx, Reply::Failed(Refusal::NotFound)),
        }
    }

    pub fn note_end(&mut self, cx: &mut Context, id: ProcId) {
        for caller in self.waiting.remove(&id).unwrap_or_default() {
            caller.reply(cx, Reply::Failed(Refusal::NotFound));
        }
        self.retired.push_back(id);
        if self.retired.len() > MAX_RETIRED
            && let Some(oldest) = self.retired.pop_front()
        {
            self.committed.remove(&oldest);
        }
    }
}
