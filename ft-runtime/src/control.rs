//! What a rank and its node's daemon say to each other over their socket.
//!
//! The daemon starts a rank with one end of a Unix stream socket and the node's [`Segment`] open,
//! and names both in [`ENV_CONTROL`]. Each message is its length, as four big-endian bytes, and
//! then its [`codec`] encoding.
//!
//! In a job that uses TCP, a rank also inherits a *switchboard*: one end of a Unix seqpacket socket
//! on which the daemon hands it connections. Each packet is a peer's identity, as eight
//! little-endian bytes, with a TCP socket attached. The two daemons have authenticated it, and read
//! nothing past their handshake. So a rank knows no address and no key, and listens on no port.
//!
//! [`Segment`]: crate::segment::Segment
//! [`codec`]: ulfm_core::codec

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulfm_core::ErrorKind;
use ulfm_core::environment::{BootstrapInfo, Host, Notice, RepairSettings, SpawnResult};
use ulfm_core::id::{CommId, ProcId};
use ulfm_core::point::Point;

/// Raised whenever a message, a frame or the layout of shared memory changes.
pub const PROTOCOL: u32 = 2;

/// The variable that holds a rank's [`Handoff`].
pub const ENV_CONTROL: &str = "ULFM_CONTROL";

/// The longest message.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The exit status of a rank that finds a launcher of another [`PROTOCOL`]. Before it exits, it
/// writes a message of length zero, which means the same in every version.
pub const EXIT_WRONG_VERSION: u8 = 2;

/// The descriptors that a rank inherits, each with its inode number, by which the rank checks
/// that nothing closed it on the way. It displays as the value of [`ENV_CONTROL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handoff {
    pub(crate) socket: (RawFd, u64),
    pub(crate) segment: (RawFd, u64),
    pub(crate) switchboard: Option<(RawFd, u64)>,
}

impl Handoff {
    /// Describes the rank's ends of its sockets, and the segment.
    pub fn new(
        socket: BorrowedFd<'_>,
        segment: BorrowedFd<'_>,
        switchboard: Option<BorrowedFd<'_>>,
    ) -> io::Result<Self> {
        let describe =
            |fd: BorrowedFd<'_>| io::Result::Ok((fd.as_raw_fd(), rustix::fs::fstat(fd)?.st_ino));
        let switchboard = switchboard.map(describe).transpose()?;
        Ok(Self { socket: describe(socket)?, segment: describe(segment)?, switchboard })
    }
}

impl fmt::Display for Handoff {
    /// The first four fields keep their meaning in every version.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PROTOCOL},{}", env!("CARGO_PKG_VERSION"))?;
        let mut descriptors = [self.socket, self.segment].into_iter().chain(self.switchboard);
        descriptors.try_for_each(|(fd, inode)| write!(f, ",{fd},{inode}"))
    }
}

/// From the daemon to a rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToRank {
    /// The first message. The rank waits for it before it joins.
    Welcome(Welcome),
    /// The answer to a [`Notice::Spawn`]. Nobody is reading, so the daemon follows it with
    /// [`Slot::announce_mail`](crate::segment::Slot::announce_mail) once it is all written.
    Spawned(CommId, SpawnResult),
    /// The answer to [`FromRank::Reached`] or [`FromRank::PrintOnce`], which the rank waits for.
    Proceed,
}

/// What a rank needs to join.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// Who it is.
    pub bootstrap: BootstrapInfo,
    /// Its slot in the segment.
    pub slot: usize,
    /// How many deaths the segment had announced when `bootstrap.dead` was taken.
    pub deaths_announced: u64,
    /// The job's hosts. Later losses are marked in the segment.
    pub hosts: Vec<Host>,
    /// Whether even the ranks of this host are reached over TCP.
    pub tcp_only: bool,
    /// How repairs are done.
    pub repair: RepairSettings,
    /// Whether the sizes of its messages are counted in its slot.
    pub stats: bool,
    /// How often to prove that it is alive.
    pub heartbeat_interval: Duration,
    /// Where it must report [`FromRank::Reached`].
    pub triggers: Vec<Trigger>,
    /// The daemon's process id, whose descendants may read this rank's memory.
    pub daemon_pid: i32,
}

/// A place where the launcher may want to inject a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    /// The launcher's number for the fault.
    pub fault: usize,
    /// The place.
    pub point: Point,
    /// Which of this process's visits counts, from 1.
    pub visit: u64,
}

/// From a rank to the daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromRank {
    /// The rank has joined: its progress thread holds the slot's life word and beats.
    /// Under a wrapper script, `pid` is not the process that the daemon started.
    Hello {
        /// The process, as it sees itself.
        pid: i32,
        /// Its progress thread.
        progress_tid: i32,
    },
    /// Something for the launcher.
    Notice(Notice),
    /// The rank is at the [`Trigger`] of this fault, and waits for a signal or for `Proceed`.
    Reached(usize),
    /// See `Environment::print_once`.
    PrintOnce {
        /// The text.
        text: String,
    },
    /// The rank wants a connection to this peer, and asks once. Both get their end on the
    /// switchboard, whenever the peer starts. If the peer is dead, nothing comes.
    Dial(ProcId),
    /// A connection to this peer broke, and a while later the peer has still not been announced
    /// dead. Frames may be lost, so one of the two must be.
    LinkBroken(ProcId),
    /// The answer to [`Slot::inquire`](crate::segment::Slot::inquire): its unfinished operations.
    Waits(Vec<String>),
    /// With `--stats`, as it starts to finalize: how often it has reached each point.
    Visits(BTreeMap<Point, u64>),
    /// See `Environment::note_recovery_failed`.
    RecoveryFailed(ErrorKind, String),
    /// The rank is about to die of a panic.
    Panicked,
    /// End the job. The rank waits to be killed.
    Abort {
        /// The job's exit status.
        code: i32,
        /// The error that the program returned. `None` if it called abort.
        reason: Option<String>,
    },
}
