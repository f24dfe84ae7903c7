//! The resilient loop.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ulfm_core::comm::CommExt;
use ulfm_core::environment::Notice;
use ulfm_core::error::error;
use ulfm_core::op::Min;
use ulfm_core::point::{Point, Stage};
use ulfm_core::{Comm, Error, ErrorKind, Result, codec};
use ulfm_respawn::repair;

use crate::copies::Copies;
use crate::pace;
use crate::vote::Vote;

/// How many repairs in a row may find nobody dead before the loop gives up. The application is
/// then raising a failure that no repair cures.
const MAX_IDLE_REPAIRS: u32 = 16;

/// The loop prints one text, so one key will do.
const OUTPUT_KEY: u64 = 0;

/// Whether a rank has more steps to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Call the step again.
    Again,
    /// That was this rank's last step.
    Done,
}

/// Runs a computation to its end whichever processes die, with no checkpoint file.
///
/// Every so many steps, each rank copies its state to two others, and all agree to commit that
/// version. After a failure the loop [`repair`]s the communicator, puts every rank back to the last
/// committed version, and goes on. Any two ranks can die at once, and any number one after another.
///
/// A rank holds three serialized states, and six while it commits. A program has one such loop,
/// which a replacement must reach without communicating.
#[derive(Debug)]
#[must_use]
pub struct Resilient {
    comm: Comm,
    commit_every: Option<u64>,
}

/// What a version holds for one rank.
#[derive(Serialize, Deserialize)]
struct Snapshot<S> {
    state: S,
    done: bool,
    /// The next commit is after two to this power steps, unless the user has set a number.
    level: u32,
}

/// Why a rank stopped working on a communicator.
enum Halt {
    /// It has an error that the others may not know of. They will wait for its vote.
    Raised(Error),
    /// The ranks have agreed that not all is well.
    Agreed(Vote),
    /// Every rank has this error.
    Everywhere(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Raised(error)
    }
}

/// What a rank keeps from one repair to the next.
struct Run {
    commit_every: Option<u64>,
    committed: Copies,
    /// Whether there has been a repair, and no commit since.
    recovering: bool,
    idle_repairs: u32,
}

impl Resilient {
    /// A loop over the ranks of `world`.
    pub fn new(world: Comm) -> Self {
        Self { comm: world, commit_every: None }
    }

    /// Commits after this many steps, at least 1. It must be the same at every rank. By default the
    /// loop times itself, and spends no more than about 4% on commits.
    pub fn commit_every(mut self, steps: u64) -> Self {
        self.commit_every = Some(steps.max(1));
        self
    }

    /// Makes each rank's state with `init`, calls `step` until every rank is [`Step::Done`], and
    /// then calls `finish`. The text that `finish` returns at rank 0 goes to standard output as a
    /// line, exactly once, even if rank 0 dies.
    ///
    /// Return errors with `?`. A failure is repaired, and any of the three may then be called
    /// again: whatever must be rolled back belongs in the state. Any other error ends the loop at
    /// every rank, as does the loss of all three holders of a state ([`ErrorKind::StateLost`]).
    ///
    /// Once this returns `Ok`, the job's result counts as complete: a later death fails the job only
    /// if the program goes on to communicate. So write all results in `finish`.
    pub async fn run<S: Serialize + DeserializeOwned>(
        self,
        mut init: impl AsyncFnMut(&Comm) -> Result<S>,
        mut step: impl AsyncFnMut(&Comm, &mut S) -> Result<Step>,
        mut finish: impl AsyncFnMut(&Comm, &S) -> Result<String>,
    ) -> Result<()> {
        let Self { mut comm, commit_every } = self;
        let recovering = comm.is_replacement();
        let mut run =
            Run { commit_every, committed: Copies::default(), recovering, idle_repairs: 0 };
        notify_once(&comm, Notice::LoopStarted);
        loop {
            let (vote, raised) =
                match run.until_halted(&comm, &mut init, &mut step, &mut finish).await {
                    Ok(()) => break,
                    Err(Halt::Everywhere(error)) => return Err(error),
                    Err(Halt::Agreed(vote)) => (vote, None),
                    Err(Halt::Raised(error)) => {
                        comm.revoke_with_derived();
                        let vote = if error.is_failure() { Vote::CURABLE } else { Vote::ERROR };
                        (vote.agree(&comm).await?, Some(error).filter(|error| !error.is_failure()))
                    }
                };
            if !vote.claims(Vote::CURABLE) {
                return Err(shared_error(&comm, raised).await);
            }
            comm = run.repair(&comm).await?;
        }
        comm.process().backend().excuse(comm.group());
        Ok(())
    }
}

impl Run {
    /// Takes the computation from the last committed version to its end, if nothing fails.
    async fn until_halted<S: Serialize + DeserializeOwned>(
        &mut self,
        comm: &Comm,
        init: &mut impl AsyncFnMut(&Comm) -> Result<S>,
        step: &mut impl AsyncFnMut(&Comm, &mut S) -> Result<Step>,
        finish: &mut impl AsyncFnMut(&Comm, &S) -> Result<String>,
    ) -> Result<(), Halt> {
        let now = || comm.process().environment().now();
        // The application's messages and agreements must never meet the loop's.
        let work = comm.dup().await?;
        let restored = if self.recovering { self.restore(comm).await? } else { None };
        let (mut snapshot, mut all_done) = match restored {
            Some(restored) => restored,
            None => (Snapshot { state: init(&work).await?, done: false, level: 0 }, false),
        };

        let mut commit_time = Duration::ZERO;
        while !all_done {
            let started = now();
            let mut steps_left = self.commit_every.unwrap_or(1 << snapshot.level);
            while steps_left > 0 && !snapshot.done {
                reached(comm, Stage::Step);
                snapshot.done = step(&work, &mut snapshot.state).await? == Step::Done;
                steps_left -= 1;
            }
            let stepped = now();
            let level = match snapshot.done {
                true => pace::MAX_LEVEL,
                false => pace::next_level(snapshot.level, stepped - started, commit_time),
            };
            let vote = self.commit(comm, &snapshot, level).await?;
            (snapshot.level, all_done) = (vote.level(), vote.claims(Vote::DONE));
            commit_time = now() - stepped;
        }

        reached(comm, Stage::Finish);
        print_at_rank_zero(comm, finish(&work, &snapshot.state).await?)?;
        reached(comm, Stage::End);
        all_well(comm, Vote::WELL).await.map(drop)
    }

    /// Makes `snapshot` the version to go back to. Until all agree, the last one is kept.
    async fn commit<S: Serialize>(
        &mut self,
        comm: &Comm,
        snapshot: &Snapshot<S>,
        level: u32,
    ) -> Result<Vote, Halt> {
        reached(comm, Stage::Save);
        let copies = Copies::save(comm, codec::encode(snapshot)?).await?;
        reached(comm, Stage::Commit);
        let vote =
            all_well(comm, Vote::WELL.and_if(snapshot.done, Vote::DONE).and_level(level)).await?;
        self.committed = copies;
        self.idle_repairs = 0;
        if std::mem::take(&mut self.recovering) {
            notify_once(comm, Notice::Progress);
        }
        Ok(vote)
    }

    /// The last committed version and whether every rank was done in it, if there is one.
    async fn restore<S: DeserializeOwned>(
        &mut self,
        comm: &Comm,
    ) -> Result<Option<(Snapshot<S>, bool)>, Halt> {
        reached(comm, Stage::Restore);
        self.committed.restore(comm).await?;
        let snapshot: Option<Snapshot<S>> = self.committed.own().map(codec::decode).transpose()?;
        let vote = Vote::WELL
            .and_if(snapshot.is_some(), Vote::HAS_STATE)
            .and_if(snapshot.as_ref().is_some_and(|snapshot| snapshot.done), Vote::DONE)
            .and_if(self.committed.is_empty(), Vote::HOLDS_NOTHING);
        let vote = all_well(comm, vote).await?;
        if !vote.claims(Vote::HAS_STATE) && !vote.claims(Vote::HOLDS_NOTHING) {
            let cause =
                "a rank's state is lost: it died together with both ranks that held its copies";
            return Err(Halt::Everywhere(error(ErrorKind::StateLost, cause)));
        }
        Ok(snapshot.map(|snapshot| (snapshot, vote.claims(Vote::DONE))))
    }

    async fn repair(&mut self, broken: &Comm) -> Result<Comm> {
        let (repaired, report) = repair(broken).await?;
        tracing::info!(rank = repaired.rank(), "{report}");
        self.recovering = true;
        self.idle_repairs = if report.lost_ranks().is_empty() { self.idle_repairs + 1 } else { 0 };
        if self.idle_repairs > MAX_IDLE_REPAIRS {
            return Err(Error::other(
                "the loop keeps failing although no rank has died: \
                 does a step use a communicator from before a repair?",
            ));
        }
        Ok(repaired)
    }
}

/// Agrees on `vote`, and halts unless all went well at every rank.
async fn all_well(comm: &Comm, vote: Vote) -> Result<Vote, Halt> {
    let vote = vote.agree(comm).await.map_err(Halt::Everywhere)?;
    if vote.claims(Vote::WELL) { Ok(vote) } else { Err(Halt::Agreed(vote)) }
}

/// The error of the lowest rank that has one, so that whichever rank reports first names the cause.
async fn shared_error(comm: &Comm, own: Option<Error>) -> Error {
    let share = async {
        let survivors = comm.shrink().await?;
        let claim = own.as_ref().map_or(usize::MAX, |_| survivors.rank());
        let root = survivors.allreduce_one(claim, Min).await?.min(survivors.size() - 1);
        let mut cause =
            own.as_ref().map(|own| (own.kind(), format!("at rank {}: {own}", comm.rank())));
        survivors.broadcast_value(root, &mut cause).await.map(|()| cause)
    };
    match (share.await, &own) {
        (Ok(Some((kind, message))), _) => error(kind, message),
        (_, Some(own)) => own.clone(),
        (_, None) => Error::other("the loop ended with an error at another rank"),
    }
}

fn print_at_rank_zero(comm: &Comm, mut text: String) -> Result<()> {
    if comm.rank() != 0 || text.is_empty() {
        return Ok(());
    }
    if !text.ends_with('\n') {
        text.push('\n');
    }
    comm.process().environment().print_once(OUTPUT_KEY, &text)
}

fn reached(comm: &Comm, stage: Stage) {
    comm.process().reached(Point::Loop(stage));
}

/// Tells the launcher something that every rank knows.
fn notify_once(comm: &Comm, notice: Notice) {
    if comm.rank() == 0 {
        comm.process().environment().notify(notice);
    }
}
