//! What `/proc` says about a process.

use std::fs;

use rustix::process::Pid;

/// Whether a file of `/proc/PID` that lists strings, such as `environ`, has this one.
pub fn has_entry(pid: Pid, file: &str, entry: &str) -> bool {
    fs::read(format!("/proc/{}/{file}", pid.as_raw_pid()))
        .is_ok_and(|list| list.split(|&byte| byte == 0).any(|it| it == entry.as_bytes()))
}

/// A field of `/proc/PID/status`, such as `State`, `Threads` or `VmRSS`, up to its first space.
pub fn proc_status(pid: Pid, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(str::to_owned)
}

/// Whether a signal has stopped the process.
pub fn is_stopped(pid: Pid) -> bool {
    proc_status(pid, "State").as_deref() == Some("T")
}

/// The processor time of all the threads of a process, in ticks of 10 ms.
pub fn cpu_ticks(pid: Pid) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
}

pub(crate) fn all_processes() -> impl Iterator<Item = Pid> {
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?))
}

pub(crate) fn describe(pid: Pid) -> String {
    let fields = ["Name", "State", "PPid"].map(|it| proc_status(pid, it).unwrap_or_default());
    let [name, state, parent] = fields;
    format!("{} {name}, in state {state}, child of {parent}", pid.as_raw_pid())
}
