//! The report of a repair, in the form that C reads.

use std::ffi::{CString, c_char, c_int};

use ulfm_core::point::Phase;
use ulfm_respawn::Report;

/// `ulfm_report`, as `ulfm.h` declares it. Fields may be added only at the end.
#[repr(C)]
pub struct CReport {
    text: *const c_char,
    lost_count: c_int,
    lost_ranks: *const c_int,
    new_hosts: *const *const c_char,
    lost_host_count: c_int,
    lost_hosts: *const *const c_char,
    shrank: c_int,
    attempts: c_int,
    seconds: f64,
    phase_seconds: [f64; 16],
}

/// In the order of `ULFM_PHASE_*`.
const PHASES: [Phase; 7] = [
    Phase::Revoke,
    Phase::Shrink,
    Phase::Plan,
    Phase::Spawn,
    Phase::Merge,
    Phase::Split,
    Phase::Commit,
];

/// A [`CReport`], with the memory that it points to.
pub struct OwnedReport {
    pub view: CReport,
    _memory: (Vec<c_int>, Vec<*const c_char>, Vec<CString>),
}

impl OwnedReport {
    pub fn new(report: &Report) -> Self {
        let (lost, lost_hosts) = (report.lost_ranks(), report.lost_hosts());
        let mut strings = Vec::new();
        let mut keep = |text: &str| {
            strings.push(CString::new(text).unwrap_or_default());
            strings[strings.len() - 1].as_ptr()
        };
        let text = keep(&report.to_string());
        let hosts = lost.iter().map(|&rank| report.new_host(rank));
        let hosts = hosts.chain(lost_hosts.iter().copied().map(Some));
        let hosts: Vec<_> = hosts.map(|host| host.map_or(std::ptr::null(), &mut keep)).collect();
        let ranks: Vec<_> = lost.iter().map(|&rank| rank as c_int).collect();
        let view = CReport {
            text,
            lost_count: ranks.len() as c_int,
            lost_ranks: ranks.as_ptr(),
            new_hosts: hosts.as_ptr(),
            lost_host_count: lost_hosts.len() as c_int,
            lost_hosts: hosts[ranks.len()..].as_ptr(),
            shrank: report.shrank().into(),
            attempts: report.attempts() as c_int,
            seconds: report.total_time().as_secs_f64(),
            phase_seconds: std::array::from_fn(|at| {
                PHASES.get(at).map_or(0.0, |&phase| report.time_in(phase).as_secs_f64())
            }),
        };
        Self { view, _memory: (ranks, hosts, strings) }
    }
}
