//! The library as a value, and the calls on communicators and groups.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::abort::JobHandle;
use crate::launcher::{self, Channel};
use crate::library::{self, Code, Handle, Raw, Symbols};

/// Room for the longest text that any call here writes: a port's name.
pub const MAX_TEXT: usize = 1024 + 1;

/// An `MPI_Group`.
pub struct GroupHandle(Raw);

/// What an agreement decided.
#[derive(Clone, Copy, Debug)]
pub struct Decision {
    pub flag: u32,
    /// Whether the agreement raised for a death that not every member had acknowledged.
    pub raised: bool,
}

/// The loaded library. There is one, and it is not `Sync`, so one thread calls it at a time.
pub struct Mpi {
    pub(super) symbols: &'static Symbols,
    channel: Option<Channel>,
    /// The library's switch for yielding the core in each idle call, if it is on.
    yields: Option<&'static AtomicBool>,
    not_shared: PhantomData<Cell<()>>,
}

impl Mpi {
    /// Loads the library. Call this once.
    pub fn load() -> Result<Self, String> {
        let is_ours = launcher::has_started_this_process();
        let symbols = library::load(is_ours)?;
        let channel = is_ours.then(Channel::find).transpose()?;
        Ok(Self { symbols, channel, yields: None, not_shared: PhantomData })
    }

    /// Finds two internal switches of the initialized library. The backend also works without them.
    pub fn set_switches(&mut self) {
        // SAFETY: each is a `bool` that lasts for ever, and that only calls into the library read.
        let switch = |name| unsafe { library::find(name).ok().map(|it| AtomicBool::from_ptr(it)) };
        // Finalize otherwise waits at a barrier, which hangs once a host has lost all its ranks.
        if let Some(skips_barrier) = switch("ompi_async_mpi_finalize") {
            skips_barrier.store(true, Relaxed);
        }
        self.yields = switch("opal_progress_yield_when_idle").filter(|it| it.load(Relaxed));
    }

    pub fn explain(&self, Code(code): Code) -> String {
        let (mut text, mut len) = ([0; MAX_TEXT], 0);
        let known = call!(self, MPI_Error_string(code, text.as_mut_ptr(), &mut len));
        known.map_or_else(|_| format!("code {code}"), |()| to_string(&text))
    }

    pub fn job(&self) -> JobHandle {
        JobHandle { symbols: self.symbols, channel: self.channel }
    }

    #[cold]
    pub(super) fn fatal(&self, function: &str, code: Code) -> ! {
        self.job().abort(1, Some(format!("{function} failed: {}", self.explain(code))))
    }

    pub fn world(&self) -> Handle {
        Handle(self.symbols.world)
    }

    /// This process's rank in `comm`, and its size.
    pub fn rank_and_size(&self, comm: Handle) -> (usize, usize) {
        let (rank, size) = (ask!(self, MPI_Comm_rank(comm.0)), ask!(self, MPI_Comm_size(comm.0)));
        (rank as usize, size as usize)
    }

    /// Makes the calls on `comm` return their errors.
    pub fn return_errors(&self, comm: Handle) -> Handle {
        must!(self, MPI_Comm_set_errhandler(comm.0, self.symbols.errors_return));
        comm
    }

    pub fn free(&self, mut comm: Handle) {
        if ![self.symbols.world, self.symbols.comm_self].contains(&comm.0) {
            must!(self, MPI_Comm_free(&mut comm.0));
        }
    }

    /// Lets the library work, when there is no request to test.
    pub fn progress(&self) {
        let mut found = 0;
        self.without_yield(|| ask!(self, MPI_Iprobe(0, 0, self.symbols.comm_self, &mut found)));
    }

    /// Whether the job's starter has said that there are more processes than cores.
    pub fn oversubscribed(&self) -> bool {
        self.yields.is_some()
    }

    /// Makes a nonblocking call with yielding off. A poll makes several, and the executor yields.
    #[inline]
    pub(super) fn without_yield<T>(&self, call: impl FnOnce() -> T) -> T {
        let set = |on| self.yields.iter().for_each(|yields| yields.store(on, Relaxed));
        set(false);
        let outcome = call();
        set(true);
        outcome
    }

    pub fn revoke(&self, comm: Handle) {
        // The call can fail on a member that has just died, and still have revoked.
        if let Err(code) = call!(self, MPIX_Comm_revoke(comm.0))
            && !self.is_revoked(comm)
        {
            self.fatal("MPIX_Comm_revoke", code);
        }
    }

    pub fn is_revoked(&self, comm: Handle) -> bool {
        ask!(self, MPIX_Comm_is_revoked(comm.0)) != 0
    }

    /// The ranks of the dead after the first `known`, in the order in which they became known.
    pub fn failed_after(&self, comm: Handle, known: usize) -> Vec<usize> {
        let failed = GroupHandle(ask!(self, MPIX_Comm_get_failed(comm.0)));
        let mut ranks = Vec::new();
        if self.count(&failed) > known {
            let all = self.members(comm);
            ranks.extend(self.translate(&failed, &all).into_iter().flatten().skip(known));
            self.release(all);
        }
        self.release(failed);
        ranks
    }

    pub fn acknowledge(&self, comm: Handle, count: usize) {
        let (count, mut total) = (count.min(self.rank_and_size(comm).1) as c_int, 0);
        must!(self, MPIX_Comm_ack_failed(comm.0, count, &mut total));
    }

    /// Blocks until the live members have agreed.
    pub fn agree(&self, comm: Handle, mut flag: u32) -> Decision {
        let outcome = call!(self, MPIX_Comm_agree(comm.0, &mut flag));
        self.decision(flag, outcome)
    }

    /// Agrees on whether `holds` is true at every live member.
    pub fn all(&self, comm: Handle, holds: bool) -> bool {
        self.agree(comm, holds.into()).flag == 1
    }

    /// [`all`](Self::all), and whether no member has died.
    pub fn all_alive_and(&self, comm: Handle, holds: bool) -> bool {
        let Decision { flag, raised } = self.agree(comm, holds.into());
        flag == 1 && !raised
    }

    pub(super) fn decision(&self, flag: u32, outcome: Result<(), Code>) -> Decision {
        match outcome {
            Ok(()) | Err(Code::PROC_FAILED) => Decision { flag, raised: outcome.is_err() },
            Err(code) => self.fatal("MPIX_Comm_agree", code),
        }
    }

    /// Blocks until every survivor has the new communicator, so that it is safe to revoke.
    pub fn shrink(&self, comm: Handle) -> Handle {
        let survivors = Handle(ask!(self, MPIX_Comm_shrink(comm.0)));
        self.agree(self.return_errors(survivors), 0);
        survivors
    }

    /// A communicator of these ranks, if this process is one. Others may pass disjoint lists.
    pub fn create(&self, comm: Handle, ranks: &[usize]) -> Result<Option<Handle>, Code> {
        let ranks: Vec<_> = ranks.iter().map(|&rank| rank as c_int).collect();
        let (all, mut new) = (self.members(comm), Raw::default());
        let chosen = ask!(self, MPI_Group_incl(all.0, count_of(&ranks), ranks.as_ptr()));
        let outcome = call!(self, MPI_Comm_create(comm.0, chosen, &mut new));
        self.release(all);
        self.release(GroupHandle(chosen));
        outcome.map(|()| self.made(new))
    }

    pub fn merge(&self, bridge: Handle, high: bool) -> Result<Handle, Code> {
        let mut merged = Handle(Raw::default());
        call!(self, MPI_Intercomm_merge(bridge.0, high.into(), &mut merged.0))?;
        Ok(self.return_errors(merged))
    }

    pub(super) fn made(&self, comm: Raw) -> Option<Handle> {
        (comm != self.symbols.no_comm).then(|| self.return_errors(Handle(comm)))
    }

    /// The root's bytes. Members that know of a death may fail while others succeed.
    pub fn broadcast(&self, comm: Handle, root: usize, mut data: Vec<u8>) -> Result<Vec<u8>, Code> {
        let share = |data: &mut [u8]| {
            let (at, len) = (data.as_mut_ptr().cast(), count_of(data));
            call!(self, MPI_Bcast(at, len, self.symbols.byte, root as c_int, comm.0))
        };
        let mut len = data.len().to_ne_bytes();
        share(&mut len)?;
        data.resize(usize::from_ne_bytes(len), 0);
        share(&mut data).map(|()| data)
    }

    /// Every member's `own`, in rank order.
    pub fn allgather<const N: usize>(
        &self,
        comm: Handle,
        own: [u8; N],
    ) -> Result<Vec<[u8; N]>, Code> {
        let mut all = vec![[0; N]; self.rank_and_size(comm).1];
        let (from, to) = (own.as_ptr().cast(), all.as_mut_ptr().cast());
        let (len, byte) = (count_of(&own), self.symbols.byte);
        call!(self, MPI_Allgather(from, len, byte, to, len, byte, comm.0)).map(|()| all)
    }

    pub fn members(&self, comm: Handle) -> GroupHandle {
        GroupHandle(ask!(self, MPI_Comm_group(comm.0)))
    }

    /// Appends to `members` those of `comm` that it lacks.
    pub fn extend(&self, members: &mut GroupHandle, comm: Handle) {
        let more = self.members(comm);
        let union = GroupHandle(ask!(self, MPI_Group_union(members.0, more.0)));
        self.release(more);
        self.release(std::mem::replace(members, union));
    }

    /// The rank in `to` of each member of `from`.
    pub fn translate(&self, from: &GroupHandle, to: &GroupHandle) -> Vec<Option<usize>> {
        let ranks: Vec<_> = (0..self.count(from) as c_int).collect();
        let (mut found, len) = (ranks.clone(), count_of(&ranks));
        let (given, out) = (ranks.as_ptr(), found.as_mut_ptr());
        must!(self, MPI_Group_translate_ranks(from.0, len, given, to.0, out));
        found.into_iter().map(|rank| rank.try_into().ok()).collect()
    }

    /// The rank in `whole` of each member of `part`.
    pub fn ranks_in(&self, part: Handle, whole: Handle) -> Vec<usize> {
        let (part, whole) = (self.members(part), self.members(whole));
        let ranks = self.translate(&part, &whole).into_iter().flatten().collect();
        self.release(part);
        self.release(whole);
        ranks
    }

    fn count(&self, members: &GroupHandle) -> usize {
        ask!(self, MPI_Group_size(members.0)) as usize
    }

    pub fn release(&self, mut members: GroupHandle) {
        if members.0 != self.symbols.empty_group {
            must!(self, MPI_Group_free(&mut members.0));
        }
    }
}

pub fn count_of<T>(items: &[T]) -> c_int {
    items.len().try_into().expect("only bodies are this long")
}

pub fn to_string(text: &[c_char]) -> String {
    let bytes: Vec<u8> = text.iter().take_while(|&&it| it != 0).map(|&it| it as u8).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
