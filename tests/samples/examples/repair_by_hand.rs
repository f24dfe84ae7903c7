//! What `ulfm::repair` does, written with the ULFM primitives.
//!
//!     ulfm run -n 4 --fault kill:rank=1@allreduce#50 repair_by_hand
//!
//! The ranks add their numbers up, round after round. When some die, the rest repair the
//! communicator in seven steps, and the sum comes out the same.

use std::process::ExitCode;

use ulfm::op::{Max, Sum};
use ulfm::{Child, Comm, Error, Result};

const ROUNDS: u32 = 1000;

/// Tells a replacement which rank it takes over.
const TAKES_RANK: &str = "REPAIR_BY_HAND_RANK";

async fn repair(broken: &Comm) -> Result<Comm> {
    // 1. Revoke, so that nobody stays blocked.
    broken.revoke();
    loop {
        match attempt(broken).await {
            Err(error) if error.is_failure() => {}
            done => return done,
        }
    }
}

async fn attempt(broken: &Comm) -> Result<Comm> {
    // 2. Shrink. Every survivor sees the same lost ranks.
    let survivors = broken.shrink().await?;
    let lost = broken.group().difference(survivors.group()).ranks_in(broken.group());
    if lost.is_empty() {
        return Ok(survivors);
    }

    // 3. Plan: each lost rank goes back to its own host.
    let mut children = Vec::new();
    for rank in lost {
        let child = Child::same_program().env(TAKES_RANK, rank.to_string());
        children.push(child.host(&broken.host_of(rank)?));
    }

    // 4. Spawn.
    let bridge = survivors.spawn(0, &children).await?;
    unite(&bridge, false, broken.rank()).await
}

/// The steps that survivors and replacements take together.
async fn unite(bridge: &Comm, is_replacement: bool, rank: usize) -> Result<Comm> {
    // 5. Merge, survivors low.
    let merged = bridge.merge(is_replacement).await?;

    // 6. Split, with the old rank as the key.
    let repaired = merged.split(Some(0), rank as i64).await?.expect("this rank gave a color");

    // 7. Commit. If anyone died, or left above with an error, this raises everywhere.
    repaired.agree(1).await?;
    Ok(repaired)
}

/// Works until the last round or a failure, and gives the last sum.
async fn work(comm: &Comm, round: &mut u32) -> Result<usize> {
    // A replacement does not know how far the others have come.
    *round = comm.allreduce_one(*round, Max).await?;
    loop {
        let sum = comm.allreduce_one(comm.rank(), Sum).await?;
        if *round == ROUNDS {
            // Nobody may leave while others still need it for a repair.
            return comm.agree(1).await.map(|_| sum);
        }
        *round += 1;
    }
}

async fn program(world: Comm) -> Result<()> {
    let mut comm = match world.parent() {
        None => world,
        Some(bridge) => {
            let rank = std::env::var(TAKES_RANK).map_err(Error::other)?;
            match unite(bridge, true, rank.parse().map_err(Error::other)?).await {
                Ok(repaired) => repaired,
                // The survivors start again, with new children.
                Err(error) if error.is_failure() => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    };

    let mut round = 0;
    let sum = loop {
        match work(&comm, &mut round).await {
            Err(error) if error.is_failure() => comm = repair(&comm).await?,
            done => break done?,
        }
    };
    if comm.rank() == 0 {
        println!("after {round} rounds, the {} ranks add up to {sum}", comm.size());
    }
    Ok(())
}

fn main() -> ExitCode {
    ulfm::run(program)
}
