//! What `/proc` says about processes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;

use rustix::process::Pid;

use crate::pidfd::Pidfd;

/// The longest chain of parents that is followed. A reused id could make one circular.
const MAX_ANCESTORS: usize = 256;

/// The most descendants whose children are looked for, for the same reason.
const MAX_DESCENDANTS: usize = 1 << 16;

/// The kernel's flag for a task that a signal has killed.
const PF_SIGNALED: u32 = 0x400;

/// Part of a process's or a thread's `stat` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub pid: Pid,
    state: char,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    pub threads: i32,
    /// When it started, in clock ticks since the boot.
    pub start_ticks: u64,
    /// Its processor time in clock ticks, with that of the children that it has reaped.
    pub used_ticks: u64,
    /// The status that `wait` will give. It is 0 until the process starts to exit.
    pub wait_status: i32,
    /// Whether SIGKILL has been sent to it, and it has yet to run.
    is_killed: bool,
    /// Whether it has taken a fatal signal.
    is_signalled: bool,
}

impl Stat {
    pub fn of_process(pid: Pid) -> Option<Self> {
        Self::parse(pid, &fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?)
    }

    pub fn of_thread(pid: Pid, thread: i32) -> Option<Self> {
        Self::parse(pid, &fs::read(format!("/proc/{}/task/{thread}/stat", pid.as_raw_pid())).ok()?)
    }

    fn parse(pid: Pid, text: &[u8]) -> Option<Self> {
        // The second field is the program's name, in brackets, and may hold any bytes.
        let rest = str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<_> = rest.split_whitespace().collect();
        let number = |field: usize| fields.get(field - 3)?.parse::<i32>().ok();
        let id = |field| number(field).and_then(positive_pid);
        Some(Self {
            pid,
            state: fields.first()?.chars().next()?,
            parent: id(4),
            group: id(5),
            session: id(6),
            threads: number(20)?,
            start_ticks: fields.get(22 - 3)?.parse().ok()?,
            used_ticks: fields.get(14 - 3..=17 - 3)?.iter().flat_map(|it| it.parse::<u64>()).sum(),
            wait_status: number(52).unwrap_or(0),
            is_signalled: fields
                .get(9 - 3)?
                .parse::<u32>()
                .is_ok_and(|flags| flags & PF_SIGNALED != 0),
            is_killed: number(31).is_some_and(|pending| pending & 1 << (libc::SIGKILL - 1) != 0),
        })
    }

    /// The same process as it is now, unless it has been reaped.
    pub fn reread(&self) -> Option<Self> {
        Self::of_process(self.pid).filter(|now| now.start_ticks == self.start_ticks)
    }

    pub fn is_runnable(&self) -> bool {
        self.state == 'R'
    }

    /// Whether it is running, or waiting for a processor or a disk.
    pub fn is_busy(&self) -> bool {
        matches!(self.state, 'R' | 'D')
    }

    pub fn is_stopped(&self) -> bool {
        self.state == 'T'
    }

    /// Whether it has been killed, or has begun to exit with a failure, or has exited.
    pub fn is_dying(&self) -> bool {
        // The status of a process that is stopped or traced gives the signal that stopped it.
        self.is_killed
            || self.has_exited()
            || (self.wait_status != 0 && !matches!(self.state, 'T' | 't'))
    }

    /// Whether the kernel is writing its core. Linux says so from version 4.15.
    pub fn is_dumping_core(&self) -> bool {
        let status =
            || fs::read(format!("/proc/{}/status", self.pid.as_raw_pid())).unwrap_or_default();
        self.is_signalled
            && status().split(|&byte| byte == b'\n').any(|line| line == b"CoreDumping:\t1")
    }

    /// Whether every thread has exited.
    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }

    /// This process, its parent, and so on.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        // If the parent has gone since `stat` was read, another has adopted the process.
        let adopter = |stat: &Self| Self::of_process(stat.reread()?.parent?);
        let next = move |stat: &Self| Self::of_process(stat.parent?).or_else(|| adopter(stat));
        std::iter::successors(Some(self), next).take(MAX_ANCESTORS)
    }
}

pub fn positive_pid(raw: i32) -> Option<Pid> {
    Pid::from_raw(raw.max(0))
}

/// Every process of the machine.
pub fn processes() -> impl Iterator<Item = Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        Stat::of_process(positive_pid(entry.file_name().to_str()?.parse().ok()?)?)
    })
}

/// At least the descendants of this process, but for one whose elder sibling exits meanwhile. Only a kernel without
/// `CONFIG_PROC_CHILDREN` needs every process of the machine to be read for that.
pub fn own_descendants() -> Vec<Stat> {
    if !Path::new("/proc/thread-self/children").exists() {
        return processes().collect();
    }
    let mut found = children(rustix::process::getpid());
    for at in 0..MAX_DESCENDANTS {
        let Some(parent) = found.get(at) else { break };
        found.extend(children(parent.pid));
    }
    found
}

fn children(parent: Pid) -> Vec<Stat> {
    let threads = fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())).into_iter().flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("children")).ok());
    let stat = |word: &str| Stat::of_process(positive_pid(word.parse().ok()?)?);
    String::from_iter(lists).split_whitespace().filter_map(stat).collect()
}

/// Whether a process has mapped a file whose name starts in one of these ways.
pub fn has_mapped(pid: Pid, starts: &[&str]) -> bool {
    let maps = fs::File::open(format!("/proc/{}/maps", pid.as_raw_pid())).into_iter();
    maps.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok)).any(|line| {
        let name = line.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        starts.iter().any(|start| name.starts_with(start.as_bytes()))
    })
}

/// Every thread of a process.
pub fn threads(pid: Pid) -> impl Iterator<Item = Stat> {
    let entries = fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())).into_iter().flatten();
    entries.filter_map(move |it| Stat::of_thread(pid, it.ok()?.file_name().to_str()?.parse().ok()?))
}

/// A pidfd for `pid`, if it or an ancestor passes `test`. The pidfd is opened before the test, so a
/// signal through it cannot reach an unrelated process that has reused the id.
pub fn open_descendant(pid: Pid, test: impl Fn(Stat) -> bool) -> Option<Pidfd> {
    let pidfd = Pidfd::open(pid).ok()?;
    Stat::of_process(pid)?.lineage().any(test).then_some(pidfd)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        let filler = "9 ".repeat(45);
        let text = [b"7 (a) R 1 \xff) T 2 3 4 ".as_slice(), filler.as_bytes(), b"11\n"];
        let stat = Stat::parse(Pid::INIT, &text.concat()).unwrap();
        assert!(stat.is_stopped());
        assert_eq!([stat.parent, stat.group, stat.session], [2, 3, 4].map(positive_pid));
        assert_eq!(stat.wait_status, 11);
    }

    #[test]
    fn a_grandchild_is_a_descendant() {
        use std::process::{Command, Stdio};
        let mut shell = Command::new("sh");
        shell
            .args(["-c", "sh -c 'echo $$; read _'; :"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut shell = shell.spawn().unwrap();
        let line = BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let found = Vec::from_iter(own_descendants().iter().map(|it| it.pid.to_string()));
        shell.wait().unwrap();
        assert!(found.contains(&line) && line != shell.id().to_string());
    }

    #[test]
    fn a_lineage_goes_on_through_whoever_has_adopted_an_orphan() {
        let me = Stat::of_process(rustix::process::getpid()).unwrap();
        let stale = Stat { parent: positive_pid(i32::MAX), ..me };
        assert_eq!(stale.lineage().nth(1).map(|it| it.pid), me.parent);
    }
}
