//! Runs a case on Open MPI: the test binary starts itself under `mpirun`.

use super::{Launch, finishers};
use crate::support::mpirun::{finish, mpirun};

/// `mpirun` does not say who has died, so a victim does.
const DYING: &str = "dies as the case says\n";

pub fn announce_death() {
    if std::env::var_os("OMPI_COMM_WORLD_SIZE").is_some() {
        eprint!("{DYING}");
    }
}

pub fn check(launch: &Launch) {
    let case = &launch.case;
    let job = mpirun(case.ranks).env("ULFM_FAULT", case.faults.join(","));
    let job = finish(launch.select(job).args([launch.program()]));
    assert_eq!(job.faults_fired(), case.faults.len(), "faults fired\n{job}");
    let deaths = job.stderr.matches(DYING).count() + job.faults_fired();
    assert_eq!(deaths, case.deaths.len(), "deaths\n{job}");
    let allowed = case.finishers..=case.finishers + case.optional_finishers;
    assert!(allowed.contains(&finishers(&job)), "{allowed:?} should reach the end\n{job}");
    assert_eq!(job.stdout, case.output, "{job}");
    job.assert_status(case.mpirun_status.unwrap_or(case.status));
}
