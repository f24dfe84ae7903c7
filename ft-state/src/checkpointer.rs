//! The stages of the resilient loop, for a program that has a loop of its own.

use serde::Serialize;
use serde::de::DeserializeOwned;
use ulfm_core::comm::CommExt;
use ulfm_core::environment::Notice;
use ulfm_core::point::{Point, Stage};
use ulfm_core::{Comm, ErrorKind, Result, codec};

use crate::placement::ReplicaPlacement;
use crate::store::Store;

/// How many other ranks hold each rank's state.
const COPIES: usize = 2;

/// One rank's part of the in-memory checkpoints.
///
/// Each call is collective, and talks on a duplicate of the communicator, so the program's own
/// messages may be in flight. After a failure the program repairs, and then restores.
#[derive(Default)]
pub struct Checkpointer {
    store: Store,
    has_committed: bool,
    /// Whether there has been a restore since the last commit.
    recovering: bool,
}

impl Checkpointer {
    /// Makes `state` the version to go back to, at every survivor or at none.
    pub async fn commit(&mut self, comm: &Comm, state: &impl Serialize) -> Result<()> {
        let comm = &comm.dup().await?;
        reached(comm, Stage::Save);
        let shared = async {
            self.store.draft(comm.rank(), Some(&()), state)?;
            self.store.share(comm, &ReplicaPlacement::of(comm, COPIES)).await
        };
        let shared = shared.await;
        reached(comm, Stage::Commit);
        agree_on_success(comm, shared).await?;
        self.store.commit(comm.size());

        let environment = comm.process().environment();
        if comm.rank() == 0 && !self.has_committed {
            environment.notify(Notice::LoopStarted);
        }
        if comm.rank() == 0 && self.recovering {
            environment.notify(Notice::Progress);
        }
        (self.has_committed, self.recovering) = (true, false);
        Ok(())
    }

    /// Rebuilds the lost copies, and gives this rank's committed state if there is a version.
    pub async fn restore<S: DeserializeOwned>(&mut self, comm: &Comm) -> Result<Option<S>> {
        let comm = &comm.dup().await?;
        reached(comm, Stage::Restore);
        let placement = ReplicaPlacement::of(comm, COPIES);
        let inventory = match self.store.take_inventory(comm, &placement).await {
            Ok(Some(inventory)) => inventory,
            Ok(None) => return Ok(None),
            Err(error) if error.kind() == ErrorKind::StateLost => {
                return Err(comm.state_lost(error));
            }
            Err(error) => return Err(error),
        };
        let (then, now) = (inventory.size(), comm.size());
        if then != now {
            let cause = format!("the state was committed by {then} ranks, and there are now {now}");
            return Err(comm.state_lost(cause));
        }
        if let Err(error) = self.store.restore(comm, &placement, &inventory).await {
            // A live rank may be waiting for a copy from this one.
            comm.revoke();
            return Err(error);
        }
        self.recovering = true;
        codec::decode(self.store.get(comm.rank()).1).map(Some)
    }

    /// Prints rank 0's `text` once in the job, and declares the result complete, at every survivor
    /// or at none.
    pub async fn finish(comm: &Comm, text: String) -> Result<()> {
        let comm = &comm.dup().await?;
        reached(comm, Stage::Finish);
        let printed = comm.print_result(&text);
        reached(comm, Stage::End);
        agree_on_success(comm, printed).await?;
        comm.process().backend().tolerate_deaths(comm.group());
        Ok(())
    }
}

fn reached(comm: &Comm, stage: Stage) {
    comm.process().reached(Point::Loop(stage));
}

/// Succeeds at every survivor if `own` is a success at every member, and otherwise at none.
async fn agree_on_success(comm: &Comm, own: Result<()>) -> Result<()> {
    if own.is_err() {
        comm.revoke();
    }
    let agreed = comm.agree(own.is_ok().into()).await;
    own?;
    if agreed? == 0 { Err(ulfm_core::error::revoked()) } else { Ok(()) }
}
