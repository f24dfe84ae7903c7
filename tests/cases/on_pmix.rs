//! Which cases also run on Open MPI under `ulfm run`.
//!
//! A few do by default. With `OPENMPI_ALL=1`, every portable case does.

use testkit::{Case, Runner};

/// How the names of the few start. Each has something to say to the launcher.
const SHORT_FORM: [&str; 11] = [
    "rule_44_a_failed_spawn",
    "rule_44_children",
    "rule_47",
    "rule_49",
    "rule_50",
    "a_child_gets_its_host",
    "status_0",
    "status_is_the_code_of_an_abort::3",
    "scenario_06_a_second_death_during_repair::leader::merge",
    "scenario_08",
    "the_spare_dies_during_the_repair::spawn",
];

pub fn include(mut case: Case) -> Case {
    let is_wanted = std::env::var_os("OPENMPI_ALL").is_some()
        || SHORT_FORM.iter().any(|start| case.name.starts_with(start));
    match case.runners.first() {
        // A script starts its own job, which may look for what only our own runtime has.
        _ if !is_wanted || case.script.is_some() => {}
        Some(Runner::Processes) => case.runners.push(Runner::Pmix),
        Some(Runner::Hosts) => case.runners.push(Runner::PmixHosts),
        _ => {}
    }
    case
}
