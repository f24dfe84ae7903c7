//! The blocking calls that make communicators.
//!
//! A negotiation has shown that every live member is in the same call, and will not revoke the
//! parent meanwhile. Open MPI can crash on a revoke of a communicator that it is still building, so
//! each creation ends with an agreement. A creation thus succeeds at all survivors or at none.

use ulfm_core::backend::{CallResult, CommInfo, RevokeScope};
use ulfm_core::comm_state::Layout;
use ulfm_core::id::CommId;
use ulfm_core::message::{Channel, Match};
use ulfm_core::{Error, Result};

use super::negotiation::Creation;
use super::state::State;
use crate::library::{Code, Handle};

impl State {
    pub(super) fn create(
        &mut self,
        comm: CommId,
        id: CommId,
        creation: Creation,
    ) -> Result<CallResult> {
        let _timing = self.view.watchdog.time("making a communicator");
        let context = &self.contexts[comm];
        let (handle, me, size) = (context.handle, context.me(), context.size());
        let mut layout = Layout::intra(context.layout().members.clone());
        let members = match creation {
            Creation::Spawn { root, request } => return self.spawn(comm, id, root, request),
            Creation::Dup => {
                layout = context.layout().clone();
                (0..size).collect()
            }
            Creation::Subset(group) => group.ranks_in(&layout.members),
            Creation::Merge { high } => {
                // Each group clears its own bit unless it is high.
                let highs = self.mpi.agree(handle, !(u32::from(!high) << context.side())).flag;
                let [first, second] = context.layout().sides();
                if highs & 0b11 == 0b01 { second.chain(first) } else { first.chain(second) }
                    .collect()
            }
            Creation::Split { color, key } => {
                let own = (i128::from(color.map_or(-1, i64::from)) << 64) + i128::from(key as u64);
                let all = self.mpi.allgather(handle, own.to_le_bytes());
                let all = self.all_succeed(comm, all)?.into_iter().map(i128::from_le_bytes);
                let same_color = all.zip(0..).filter(|(it, _)| own >= 0 && it >> 64 == own >> 64);
                let mut order: Vec<_> =
                    same_color.map(|(it, member)| (it as i64, member)).collect();
                order.sort_unstable();
                return self.finish(comm, id, order.into_iter().map(|it| it.1).collect(), true);
            }
        };
        if !members.iter().copied().eq(0..size) {
            let divides = members.len() < size;
            return self.finish(comm, id, members, divides);
        }

        // Shrink is the only call of Open MPI that copies a communicator and tolerates a death.
        let copy = self.mpi.shrink(handle);
        if self.mpi.rank_and_size(copy) != (me, size) {
            self.free_later(copy);
            return Err(self.failed_creation(comm, None));
        }
        Ok(CallResult::Comm(Some(self.derive(comm, id, copy, layout))))
    }

    /// Makes the communicator of `members`. If it `divides` the parent, some members of the parent
    /// lack it and cannot revoke it, so the parent gets a revoke proxy.
    fn finish(
        &mut self,
        comm: CommId,
        id: CommId,
        members: Vec<usize>,
        divides: bool,
    ) -> Result<CallResult> {
        let context = self.contexts.get_mut(comm).expect("it has just negotiated");
        if divides && context.revoke_proxy.is_none() {
            context.revoke_proxy = Some(self.mpi.shrink(context.handle));
        }
        let layout = Layout::intra(context.layout().of(&members).members);
        let made = self.mpi.create(context.handle, &members);
        let agreed = self.all_succeed(comm, made);
        if let (Err(_), Ok(Some(unwanted))) = (&agreed, made) {
            self.free_later(unwanted);
        }
        let id = id.derive(&[members.first().map_or(0, |&first| first as u64)]);
        Ok(CallResult::Comm(agreed?.map(|handle| self.derive(comm, id, handle, layout))))
    }

    /// Gives `own` if the call that it came from has succeeded at every live member of `comm`.
    pub(super) fn all_succeed<T>(&mut self, comm: CommId, own: Result<T, Code>) -> Result<T> {
        match (self.mpi.all(self.contexts[comm].handle, own.is_ok()), own) {
            (true, Ok(value)) => Ok(value),
            (_, own) => Err(self.failed_creation(comm, own.err())),
        }
    }

    pub(super) fn failed_creation(&mut self, comm: CommId, code: Option<Code>) -> Error {
        self.explain(comm, (Channel::Collective, Match::Any), code)
    }

    pub(super) fn derive(
        &mut self,
        comm: CommId,
        id: CommId,
        new: Handle,
        layout: Layout,
    ) -> CommInfo {
        let info = self.add(id, new, layout, Some(comm));
        if self.contexts[comm].revoked() == Some(RevokeScope::WithDerived) {
            self.revoke(id, RevokeScope::WithDerived);
        }
        info
    }

    /// The communicator of the survivors that are not `absent`, if this process is one.
    pub(super) fn shrink(
        &mut self,
        comm: CommId,
        id: CommId,
        absent: &[usize],
    ) -> Option<CommInfo> {
        let _timing = self.view.watchdog.time("shrink");
        let handle = self.contexts[comm].handle;
        loop {
            let survivors = self.mpi.shrink(handle);
            let members = self.mpi.ranks_in(survivors, handle);
            let is_present = |member: &usize| !absent.contains(member);
            let kept: Vec<_> = (0..members.len()).filter(|&it| is_present(&members[it])).collect();
            let mut new = Some(survivors);
            if kept.len() < members.len() {
                let made = self.mpi.create(survivors, &kept);
                let all_have_it = self.mpi.all(survivors, made.is_ok());
                self.free_later(survivors);
                new = made.ok().flatten();
                if !all_have_it {
                    new.into_iter().for_each(|unwanted| self.free_later(unwanted));
                    continue;
                }
            }
            let members: Vec<_> = members.into_iter().filter(is_present).collect();
            let layout = self.contexts[comm].layout().of(&members);
            return new.map(|new| self.add(id, new, layout, None));
        }
    }
}
