//! One process of the job that checks ulfm's own library.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use ulfm::op::Sum;
use ulfm::{Comm, repair};

use crate::text::count;

/// The job of a check: a sum that needs every rank, repeated until it succeeds.
pub fn run_rank() -> ExitCode {
    ulfm::run(async |mut comm| {
        let mut took = Duration::ZERO;
        loop {
            match add_up(&comm, took).await {
                Err(error) if error.is_failure() => {
                    let (repaired, report) = repair(&comm).await?;
                    (comm, took) = (repaired, report.total_time());
                }
                done => return done,
            }
        }
    })
}

async fn add_up(comm: &Comm, took: Duration) -> ulfm::Result<()> {
    let size = comm.size();
    if comm.allreduce_one(comm.rank(), Sum).await? != size * (size - 1) / 2 {
        return Err(ulfm::Error::other("the sum of the ranks is wrong"));
    }
    let hosts: BTreeSet<_> = (0..size).map(|rank| comm.host_of(rank)).collect::<Result<_, _>>()?;
    let hosts = count(hosts.len(), "host");
    comm.conclude(&format!("killed one of {size} ranks on {hosts}, and replaced it in {took:.1?}"))
        .await
}
