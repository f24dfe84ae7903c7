//! Runs your program in a deterministic simulator, to test it against rare orders of failures.
//!
//! Every rank runs on the calling thread, in virtual time, with the same protocols and the same
//! repair as in a real job. A seed decides every delay and every crash, so a failure can be
//! replayed. This module needs the cargo feature `sim`.
//!
//! ```
//! use ulfm::sim::Simulation;
//! use ulfm::{Comm, Resilient, Step, op::Sum};
//!
//! async fn program(world: Comm) -> ulfm::Result<()> {
//!     Resilient::new(world)
//!         .run(
//!             async |_| Ok(0),
//!             async |comm, total| {
//!                 *total += comm.allreduce_one(1u64, Sum).await?;
//!                 Ok(if *total < 40 { Step::Again } else { Step::Done })
//!             },
//!             async |_, total| Ok(total.to_string()),
//!         )
//!         .await
//! }
//!
//! Simulation::new(4).random_kills(2).explore(200, program, |outcome| {
//!     assert_eq!((outcome.status(), outcome.output()), (0, "40\n"));
//! })?;
//! # Ok::<(), ulfm::sim::Failure>(())
//! ```
//!
//! The ranks share this process's statics, files and real clock, and the simulator does not control
//! those. A crash unwinds the rank, so the test must be built with `panic = "unwind"`, the default.

pub use ulfm_sim::{
    Death, Failure, FailureKind, Outcome, Simulation, args, compute, crash, is_active, now,
    println, var,
};
