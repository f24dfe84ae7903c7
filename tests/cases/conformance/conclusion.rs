//! `Comm::conclude`: one result, whoever dies.

use testkit::prelude::*;
use ulfm::{Comm, Result};

pub fn cases() -> Vec<Case> {
    let dies_at = |victim, point| {
        let case = case!(the_result_is_printed_once, 3).prints("from rank 0");
        case.variant(format_args!("rank_{victim}_dies_at_{point}")).kill_at(victim, point)
    };
    vec![
        dies_at(0, "init").loses([0]),
        dies_at(0, "agree").loses([0]),
        dies_at(2, "agree").loses([2]),
        dies_at(1, "finalize").replaces([1]),
        case!(a_dead_rank_0_cannot_be_acknowledged_away, 3).loses([0]),
    ]
}

async fn the_result_is_printed_once(mut comm: Comm) -> Result<()> {
    while let Err(error) = comm.conclude(&format!("from rank {}", comm.rank())).await {
        assert!(error.is_failure(), "{error}");
        comm = comm.shrink().await?;
    }
    Ok(())
}

async fn a_dead_rank_0_cannot_be_acknowledged_away(world: Comm) -> Result<()> {
    kill_and_detect(&world, 0).await;
    assert_eq!(world.ack_failed(usize::MAX), 1);
    raises_failure_of(0, world.conclude("never printed").await);
    Ok(())
}
