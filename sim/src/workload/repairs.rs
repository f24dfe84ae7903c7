//! Repairs the world until all agree that it works.

use ulfm_core::op::Sum;
use ulfm_core::{Comm, Result};

use crate::check::Checker;

pub(crate) async fn run(mut comm: Comm, checker: &Checker) -> Result<()> {
    if comm.is_replacement() {
        checker.joined(&comm);
    }
    loop {
        let size = comm.size();
        // A rank that fails here skips the agreement, and its repair must release the others.
        if let Ok(sum) = comm.allreduce_one(comm.rank() + 1, Sum).await {
            checker.communicated(&comm, Ok(sum == size * (size + 1) / 2));
            if comm.agree(0).await.is_ok() {
                return Ok(());
            }
        }
        comm = match checker.repair(&comm).await {
            Ok(repaired) => repaired,
            Err(_) => checker.shrink(&comm, 0).await?,
        };
    }
}
