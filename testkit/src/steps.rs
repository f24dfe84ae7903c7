//! What many cases do. Events are ordered by messages and agreements, never by time.

use std::cell::Cell;
use std::fmt::Debug;

use rustix::process::{Signal, getpid, kill_process};
use ulfm::op::Sum;
use ulfm::{Child, Comm, Error, ErrorKind, Match, Resilient, Result, Status, Step, Tag, repair};

/// The length of a rendezvous message that takes two chunks.
pub const LARGE: usize = 300_001;

/// No message has this tag.
const SILENT: Tag = Tag::MAX;
const SIGNAL: Tag = Tag::MAX - 1;

/// `mpirun` does not say who has died, so under it a victim writes this line to standard error.
pub(crate) const DEATH_NOTICE: &str = "dies as the case says\n";

/// Ends this process as a crash would: nothing is dropped or flushed.
pub async fn die<T>() -> T {
    if ulfm::sim::is_active() {
        ulfm::sim::crash()
    }
    if std::env::var_os("OMPI_COMM_WORLD_SIZE").is_some() {
        eprint!("{DEATH_NOTICE}");
    }
    kill_process(getpid(), Signal::KILL).expect("a process may signal itself");
    unreachable!("SIGKILL cannot be survived")
}

/// Checks that `result` is an error of this class, and gives the error.
#[track_caller]
pub fn raises<T>(kind: ErrorKind, result: Result<T>) -> Error {
    let Err(error) = result else { panic!("succeeded, instead of raising {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// Checks that `result` is `ProcFailed`, and names `rank`.
#[track_caller]
pub fn raises_failure_of<T>(rank: usize, result: Result<T>) {
    assert_eq!(raises(ErrorKind::ProcFailed, result).failed_rank(), Some(rank));
}

/// For a call that races with a death or a revoke: it may succeed, or raise this class.
#[track_caller]
pub fn may_raise<T>(kind: ErrorKind, result: Result<T>) -> Option<T> {
    if let Err(error) = &result {
        assert_eq!(error.kind(), kind, "{error}");
    }
    result.ok()
}

/// The agreed flag, whether or not the agreement raised.
#[track_caller]
pub fn flag_of(agreed: &Result<u32>) -> u32 {
    match agreed {
        Ok(flag) => *flag,
        Err(error) => error.agreed_flag().unwrap_or_else(|| panic!("no flag in {error:?}")),
    }
}

/// A barrier among the survivors, which no death or revoke interrupts.
pub async fn sync(comm: &Comm) {
    flag_of(&comm.agree(0).await);
}

/// Checks that every survivor passes the same `value`.
pub async fn assert_uniform(comm: &Comm, value: u32) {
    assert_eq!(flag_of(&comm.agree(value).await), value, "the ranks differ");
}

/// Waits for a message that nobody sends, so that only a death or a revoke ends the wait.
pub async fn recv_unsent(comm: &Comm, from: impl Into<Match<usize>>) -> Result<Status> {
    comm.recv::<u8>(from, SILENT, &mut []).await
}

/// Sends an empty message, which [`await_signal`] receives.
pub async fn signal(comm: &Comm, to: usize) -> Result<()> {
    comm.send::<u8>(to, SIGNAL, &[]).await
}

/// Waits for the [`signal`] of `from`.
pub async fn await_signal(comm: &Comm, from: usize) -> Result<()> {
    comm.recv::<u8>(from, SIGNAL, &mut []).await.map(drop)
}

/// Once every rank has called this, `victim` dies. The others may return before they know of it.
pub async fn kill_rank(comm: &Comm, victim: usize) {
    sync(comm).await;
    if comm.rank() == victim {
        die().await
    }
}

/// [`kill_rank`], after which this rank has raised the death.
pub async fn kill_and_detect(comm: &Comm, victim: usize) {
    kill_rank(comm, victim).await;
    raises_failure_of(victim, recv_unsent(comm, victim).await);
}

/// The ranks that `get_failed` lists, in its order.
pub fn failed_ranks(comm: &Comm) -> Vec<usize> {
    comm.get_failed().ranks_in(comm.group())
}

/// The ranks in `old` of the members of `new`.
pub fn old_ranks(new: &Comm, old: &Comm) -> Vec<usize> {
    new.group().ranks_in(old.group())
}

/// Checks that `comm` has this size, and that each rank is there and takes part.
pub async fn assert_whole(comm: &Comm, size: usize) -> Result<()> {
    let mut ranks = vec![usize::MAX; size];
    comm.allgather(&[comm.rank()], &mut ranks).await?;
    assert_eq!(ranks, Vec::from_iter(0..size));
    Ok(())
}

/// Bytes that differ with the seed and have no short period.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mix = |at: usize| (at as u32 ^ (seed as u32) << 20).wrapping_mul(0x9e37_79b1) >> 24;
    (0..len).map(|at| mix(at) as u8).collect()
}

/// Receives a message, and checks that it is this [`pattern`].
pub async fn expect_pattern(comm: &Comm, from: usize, tag: Tag, seed: usize, len: usize) {
    let (bytes, _) = comm.recv_vec::<u8>(from, tag).await.unwrap();
    assert!(bytes == pattern(seed, len), "got {} wrong bytes for {len} of {seed}", bytes.len());
}

/// Checks that `actual` is `expected`, without printing what may be megabytes.
#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(actual: &[T], expected: &[T]) {
    assert_eq!(actual.len(), expected.len());
    if let Some(at) = std::iter::zip(actual, expected).position(|(a, b)| a != b) {
        panic!("element {at} is {:?}, not {:?}", actual[at], expected[at]);
    }
}

/// Starts `count` children that run the same case.
pub async fn spawn(comm: &Comm, count: usize) -> Result<Comm> {
    comm.spawn(0, &vec![Child::same_program(); count]).await
}

/// An intercommunicator between the first ranks and `count` children, at both sides.
pub async fn spawn_intercomm(world: &Comm, count: usize) -> Result<Comm> {
    match world.parent() {
        Some(parents) => parents.dup().await,
        None => spawn(world, count).await?.dup().await,
    }
}

/// Whether this process was spawned by the case.
pub fn is_child(world: &Comm) -> bool {
    world.parent().is_some()
}

/// Repairs until all ranks agree that the communicator has `size` working members.
pub async fn repair_until_whole(mut comm: Comm, size: usize) -> Result<Comm> {
    let rank = comm.rank();
    loop {
        let checked = async {
            assert_whole(&comm, size).await?;
            comm.agree(0).await
        };
        match checked.await {
            Err(error) if error.is_failure() => comm = repair(&comm).await?.0,
            done => return done.map(|_| comm),
        }
        assert_eq!(comm.rank(), rank);
    }
}

const LOOP_STEPS: u64 = 9;

/// Where a rank of [`summing_loop`] is.
pub struct LoopPosition {
    /// Its rank.
    pub rank: usize,
    /// The steps in its state. There is a commit after every second one.
    pub steps: u64,
    /// Whether this process is not a replacement.
    pub is_original: bool,
    /// Whether this process has been put back to an earlier step.
    pub rolled_back: bool,
}

/// A resilient loop whose result needs every rank's state and each step exactly once. Each step
/// starts with `disturb`, once all ranks have entered it.
pub async fn summing_loop(
    world: Comm,
    disturb: impl AsyncFn(LoopPosition) -> Result<()>,
) -> Result<()> {
    let (latest, rolled_back) = (Cell::new(None), Cell::new(false));
    let step = async |comm: &Comm, (steps, own): &mut (u64, u64)| {
        rolled_back.set(rolled_back.get() || latest.replace(Some(*steps)) >= Some(*steps));
        // A victim dies only after it leaves this barrier, so every rank still calls `disturb`.
        let entered = comm.barrier().await;
        let (rank, is_original) = (comm.rank(), !comm.is_replacement());
        disturb(LoopPosition { rank, steps: *steps, is_original, rolled_back: rolled_back.get() })
            .await?;
        entered?;
        *own += comm.allreduce_one(*own, Sum).await? + *steps;
        *steps += 1;
        Ok(if *steps < LOOP_STEPS { Step::Again } else { Step::Done })
    };
    let init = async |comm: &Comm| {
        // Starting again would give the right result too, and so hide a lost version.
        assert!(latest.get() < Some(2), "a committed version was not restored");
        Ok((0, comm.rank() as u64))
    };
    let finish = async |comm: &Comm, &(_, own): &(u64, u64)| {
        let mut all = vec![0; comm.size()];
        comm.gather(0, &[own], &mut all).await.map(|()| format!("{all:?}"))
    };
    Resilient::new(world).commit_every(2).run(init, step, finish).await
}

/// What [`summing_loop`] prints.
pub fn summing_loop_result(ranks: u64) -> String {
    let mut all = Vec::from_iter(0..ranks);
    for step in 0..LOOP_STEPS {
        let sum: u64 = all.iter().sum();
        all.iter_mut().for_each(|own| *own += sum + step);
    }
    format!("{all:?}")
}

/// The calls that make a communicator from an intracommunicator alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creation {
    /// [`Comm::dup`].
    Dup,
    /// [`Comm::split`].
    Split,
    /// [`Comm::create`].
    Create,
    /// [`Comm::shrink`].
    Shrink,
}

impl Creation {
    /// Makes a communicator of all the ranks or, for a shrink, of all the survivors.
    pub async fn call(self, comm: &Comm) -> Result<Comm> {
        match self {
            Self::Dup => comm.dup().await,
            Self::Split => comm.split(Some(0), 0).await.map(Option::unwrap),
            Self::Create => comm.create(comm.group()).await.map(Option::unwrap),
            Self::Shrink => comm.shrink().await,
        }
    }
}
