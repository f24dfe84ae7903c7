//! The parts of the engine that every protocol uses.

use super::comms::Comms;
use super::exit_reports::ExitReports;
use super::peers::Peers;
use super::wakes::Wakes;

/// What the engine lends to a protocol for the length of one call.
pub(super) struct Common<T> {
    pub peers: Peers<T>,
    pub comms: Comms,
    pub wakes: Wakes,
    pub reports: ExitReports,
}
