//! The life of a process, from its world communicator to its finalize.

use std::fmt::Display;

use ulfm_core::Comm;
use ulfm_core::comm::CommExt;

use crate::repair::take_over;

/// Runs `program` and finalizes. A replacement first joins the repair that started it.
///
/// An error is not a fault: it aborts the job, so that nothing is respawned only to fail again.
pub async fn run_program<E, Program>(world: Comm, program: impl FnOnce(Comm) -> Program)
where
    E: Display,
    Program: Future<Output = Result<(), E>>,
{
    let process = world.process().clone();
    let joined = match process.ticket() {
        Some(ticket) => {
            let siblings = world;
            take_over(siblings.parent().expect("a replacement was spawned"), ticket).await
        }
        None => Ok(world),
    };
    match joined {
        Ok(world) => {
            if let Err(error) = program(world).await {
                process.environment().abort(1, Some(error.to_string()));
            }
        }
        Err(error) => tracing::debug!(?error, "the repair went on without this replacement"),
    }
    process.finalize().await;
}
