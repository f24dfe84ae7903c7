//! The life of a process, from its world communicator to its finalize.

use std::fmt::Display;

use ulfm_core::comm::CommExt;
use ulfm_core::{Comm, Result};

use crate::repair::take_over;
use crate::settings::RepairSettings;
use crate::spares::set_aside;

/// Runs `program` and finalizes.
///
/// An error is not a fault: it aborts the job, so that nothing is respawned only to fail again.
pub async fn run_program<E, Program>(world: Comm, program: impl FnOnce(Comm) -> Program)
where
    E: Display,
    Program: Future<Output = Result<(), E>>,
{
    let process = world.process().clone();
    let comm = match enter(&world, world.parent()).await {
        Ok(Entrance::World) => Some(world),
        Ok(Entrance::Other(comm)) => {
            drop(world);
            Some(comm)
        }
        Ok(Entrance::NotNeeded) => None,
        Err(error) => process.environment().abort(1, Some(error.to_string())),
    };
    if let Some(comm) = comm
        && let Err(error) = program(comm).await
    {
        process.environment().abort(1, Some(error.to_string()));
    }
    process.finalize().await;
}

/// The communicator on which a process is to run the program.
#[derive(Debug)]
pub enum Entrance {
    /// The one that it started with.
    World,
    /// That of a replacement, or of a job with spare ranks.
    Other(Comm),
    /// None: it is a spare that was never called, or its repair went on without it. It finalizes.
    NotNeeded,
}

/// What comes before the program. A replacement joins the repair that started it, through `parent`,
/// and a spare rank waits until it is needed. An error is a reason to abort the job.
pub async fn enter(world: &Comm, parent: Option<&Comm>) -> Result<Entrance> {
    let process = world.process();
    let spares = RepairSettings::of(process).spare_ranks;
    let comm = match (parent, process.join_info()) {
        (Some(bridge), Some(join_info)) => {
            let joined = take_over(bridge, join_info).await;
            joined
                .inspect_err(|error| tracing::debug!(?error, "this replacement is not needed"))
                .ok()
        }
        (None, _) if spares > 0 => Box::pin(set_aside(world, spares)).await?,
        _ => return Ok(Entrance::World),
    };
    Ok(comm.map_or(Entrance::NotNeeded, Entrance::Other))
}
