//! Rules 15 to 17 and scenario 3: every collective, against a death and a revoke.

use futures::future::join;
use testkit::prelude::*;
use ulfm::ErrorKind::{self, ProcFailed, Revoked};
use ulfm::op::Sum;
use ulfm::{Comm, Result};

pub fn cases() -> Vec<Case> {
    let for_call = |call| {
        [
            case!(rule_15_whoever_needs_a_dead_ranks_input_raises, 5, call).loses([0]),
            case!(rule_16_nobody_waits_for_a_peer_that_left_with_an_error, 6, call).loses([3]),
            case!(scenario_03_a_revoke_releases_a_collective, 8, call),
        ]
    };
    let mut cases = Collective::ALL.map(for_call).concat();
    cases.push(case!(rule_17_acknowledging_revives_only_agree, 3).loses([1]));
    cases
}

#[derive(Clone, Copy, Debug)]
pub enum Collective {
    Barrier,
    Broadcast,
    BroadcastValue,
    Reduce,
    Allreduce,
    Scan,
    Gather,
    Allgather,
    Scatter,
    Alltoall,
}

impl Collective {
    pub const ALL: [Self; 10] = [
        Self::Barrier,
        Self::Broadcast,
        Self::BroadcastValue,
        Self::Reduce,
        Self::Allreduce,
        Self::Scan,
        Self::Gather,
        Self::Allgather,
        Self::Scatter,
        Self::Alltoall,
    ];

    /// Makes the call with `len` bytes for each rank. Data leaves rank 0 or gathers at the last.
    pub async fn call(self, comm: &Comm, len: usize) -> Result<()> {
        let (mut one, mut all) = (vec![0_u8; len], vec![0_u8; len * comm.size()]);
        let last = comm.size() - 1;
        match self {
            Self::Barrier => comm.barrier().await,
            Self::Broadcast => comm.broadcast(0, &mut one).await,
            Self::BroadcastValue => comm.broadcast_value(0, &mut one).await,
            Self::Reduce => comm.reduce(last, &mut one, Sum).await,
            Self::Allreduce => comm.allreduce(&mut one, Sum).await,
            Self::Scan => comm.scan(&mut one, Sum).await,
            Self::Gather => comm.gather(last, &one, &mut all).await,
            Self::Allgather => comm.allgather(&one, &mut all).await,
            Self::Scatter => comm.scatter(0, &all, &mut one).await,
            Self::Alltoall => comm.alltoall(&all.clone(), &mut all).await,
        }
    }

    /// Checks the outcome of a call that rank 0 never entered.
    fn check_without_rank_zero(self, comm: &Comm, kind: ErrorKind, outcome: Result<()>) {
        let only_gives =
            matches!(self, Self::Reduce | Self::Gather) && comm.rank() < comm.size() - 1;
        if only_gives {
            may_raise(kind, outcome);
        } else {
            raises(kind, outcome);
        }
    }
}

/// The lengths of an eager message and of a rendezvous.
const LENS: [usize; 2] = [1, 70_000];

async fn rule_15_whoever_needs_a_dead_ranks_input_raises(
    world: Comm,
    call: Collective,
) -> Result<()> {
    let other = world.dup().await?;
    if world.rank() == 0 {
        kill_rank(&world, 0).await;
    }
    let calls = join(call.call(&world, LENS[0]), call.call(&other, LENS[1]));
    let ((small, large), ()) = join(calls, kill_rank(&world, 0)).await;
    call.check_without_rank_zero(&world, ProcFailed, small);
    call.check_without_rank_zero(&other, ProcFailed, large);
    sync(&world).await;
    Ok(())
}

async fn rule_16_nobody_waits_for_a_peer_that_left_with_an_error(
    world: Comm,
    call: Collective,
) -> Result<()> {
    for round in 0.. {
        if world.rank() == 3 && round == 4 {
            die().await
        }
        if may_raise(ProcFailed, call.call(&world, LENS[round % 2]).await).is_none() {
            break;
        }
    }
    // A rank that has returned stays alive until all have, and does nothing to release the rest.
    sync(&world).await;
    assert!(!world.is_revoked());
    Ok(())
}

async fn rule_17_acknowledging_revives_only_agree(world: Comm) -> Result<()> {
    kill_and_detect(&world, 1).await;
    assert_eq!(world.ack_failed(usize::MAX), 1);
    for call in Collective::ALL {
        raises_failure_of(1, call.call(&world, 1).await);
    }
    raises_failure_of(1, world.dup().await);
    assert_eq!(world.agree(3).await?, 3);
    Ok(())
}

async fn scenario_03_a_revoke_releases_a_collective(world: Comm, call: Collective) -> Result<()> {
    // These two have another algorithm for a buffer of this length.
    let bulk = matches!(call, Collective::Broadcast | Collective::Allreduce).then_some(1 << 20 | 1);
    for len in LENS.into_iter().chain(bulk) {
        let comm = world.dup().await?;
        if comm.rank() == 0 {
            sync(&world).await;
            comm.revoke();
        } else {
            // The agreement starts after the call's first poll.
            let (outcome, ()) = join(call.call(&comm, len), sync(&world)).await;
            call.check_without_rank_zero(&comm, Revoked, outcome);
        }
        raises(Revoked, recv_unsent(&comm, 0).await);
    }
    Ok(())
}
