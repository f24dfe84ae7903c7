//! The cases on Open MPI, and the rules that it breaks.

use testkit::{Case, Runner};

/// The cases that also run under tokio on Open MPI, where a thread of ulfm's does the waiting.
const UNDER_TOKIO: [&str; 7] =
    ["rule_01", "rule_07", "rule_24", "rule_36", "a_dropped_send", "repair_reports", "rule_50"];

/// How a case's outcome on Open MPI differs from the one that the case expects.
enum Difference {
    /// The rule holds, but the job's exit status is this.
    Status(i32),
}

/// The start of a case's name, the difference, and its reason.
const DIFFERENCES: [(&str, Difference, &str); 1] = [(
    "rule_49_finalize_needs_no_repair::despite",
    Difference::Status(0),
    "mpirun exits 0 after a death that no survivor was told of",
)];

pub fn include(mut case: Case) -> Case {
    if !case.runners.contains(&Runner::Processes) {
        return case;
    }
    case.runners.push(Runner::OpenMpi);
    if UNDER_TOKIO.iter().any(|start| case.name.starts_with(start)) {
        case.runners.push(Runner::OpenMpiTokio);
    }
    for (_, difference, _) in DIFFERENCES.iter().filter(|it| case.name.starts_with(it.0)) {
        match *difference {
            Difference::Status(status) => case.mpirun_status = Some(status),
        }
    }
    case
}
