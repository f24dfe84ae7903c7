//! What the launcher and a daemon say to each other.
//!
//! The daemon speaks first, with its [greeting](crate::greeting). The launcher ends a daemon by
//! closing the stream. Of each process that it ordered started, it hears [`Report::Gone`] and then
//! [`Report::Exited`], unless the node is lost.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulfm_control::rank_protocol::{FromRank, MAX_MESSAGE_BYTES, Trigger};
use ulfm_core::environment::{Host, Origin, SpawnResult};
use ulfm_core::id::{CommId, HostId, ProcId};
use ulfm_respawn::settings::RepairSettings;

use crate::fault::Action;
use crate::handshake::Key;
use crate::spec::Binding;

/// How often each side of a stream beats, given how long the other lets it be silent.
pub fn beat_interval(timeout: Option<Duration>) -> Duration {
    const LONGEST: Duration = Duration::from_millis(500);
    timeout.map_or(LONGEST, |timeout| LONGEST.min(timeout / 8))
}

/// How long a daemon waits for another before it tells the launcher.
pub fn link_patience(timeout: Option<Duration>) -> Duration {
    const SHORTEST: Duration = Duration::from_millis(400);
    const WITHOUT_TIMEOUT: Duration = Duration::from_secs(60);
    timeout.map_or(WITHOUT_TIMEOUT, |timeout| timeout.max(SHORTEST))
}

/// The longest message. It leaves room around the longest that a rank can send.
pub const MAX_LINK_BYTES: usize = 4 * MAX_MESSAGE_BYTES;

/// From the launcher to a daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// The first message, which `Ready` or `Unfit` answers.
    Configure(Box<Settings>),
    /// Take calls from the job's other daemons, and answer with `Listening` or `Unfit`.
    Listen {
        /// What each connection must prove.
        key: Key,
        /// Whether the whole job is on one machine.
        loopback_only: bool,
    },
    /// Where each host's daemon listens, if it came up.
    Addresses(Vec<Option<Address>>),
    /// The launcher lives.
    Beat,
    /// Some process has joined, so one that is stopped before it joins holds up the job.
    Joined,
    /// The hosts of the job's next processes, from this identity on.
    Place(ProcId, Vec<HostId>),
    /// Start all of these or none, and answer with `Started` or `StartFailed`.
    Start(Batch),
    /// The world with these identities has started on every host, so its members may join.
    Welcome(Range<u64>),
    /// These processes are dead or dying. The daemon knows already if they are its own.
    Ended(Vec<ProcId>),
    /// This host has been declared dead.
    HostLost(HostId),
    /// Answer with `Pong`.
    Ping(u64),
    /// Inject a fault into every process of the node, and into the daemon.
    StrikeNode(Action),
    /// Tell a process how its spawn went.
    Spawned(ProcId, CommId, SpawnResult),
    /// Let a waiting process go on.
    Proceed(ProcId),
    /// Inject these faults together, and answer each with `Struck` or `Missed`.
    Inject(Vec<Inject>),
    /// End these processes, whether or not they have started.
    Terminate(Vec<ProcId>),
    /// This many bytes of output have been written, so as many more may be sent.
    Credit(Stream, usize),
    /// Standard input, which `InputTaken` answers. No bytes means its end.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Have every process say what it is waiting for.
    Inquire,
    /// Stop every process, and answer with `Suspended`.
    Suspend,
    /// Undo `Suspend`.
    Resume,
}

/// From a daemon to the launcher.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// The daemon can run the job's program.
    Ready,
    /// The daemon takes calls on this port.
    Listening(u16),
    /// The daemon lives.
    Beat,
    /// The answer to a `Ping`.
    Pong(u64),
    /// A call to this host, or its probe, is overdue, for this reason. The daemon goes on trying.
    Unreachable(HostId, String),
    /// Nothing to this host is overdue any more.
    Reachable(HostId),
    /// Whether a scheduler has given notice that it is suspending the node's processes.
    Pausing(bool),
    /// The daemon cannot work, for this reason.
    Unfit(String),
    /// A process has been started, and has this id on its host.
    Forked(ProcId, i32),
    /// The sizes of the messages that a process sent. It comes just before `Exited`.
    Sizes(ProcId, Vec<u64>),
    /// Every process of the batch with these identities has been started.
    Started(Range<u64>),
    /// One of the batch could not be started, for this reason. The rest are being ended.
    StartFailed(Range<u64>, String),
    /// A process said this.
    Said(ProcId, FromRank),
    /// A process speaks another version of the protocol.
    WrongVersion(ProcId),
    /// A process sent something that is not a message.
    Garbled(ProcId, String),
    /// Whole lines, except for a process's last bytes and for parts of an overlong line.
    Output(ProcId, Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    /// The signal of this fault has been sent.
    Struck(Inject),
    /// The target had already ended or finalized.
    Missed(Inject),
    /// A process has been killed for its silence.
    Frozen(ProcId),
    /// A process is dead or dying, and its node has been told. It says nothing more.
    Gone(ProcId),
    /// Nothing is left of a process, and all its output has been sent.
    Exited(ProcId, Exit),
    /// There is room for more input.
    InputTaken,
    /// Every process has been stopped.
    Suspended,
}

/// What holds for the whole job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub hosts: Vec<Host>,
    /// The daemon's own host.
    pub me: HostId,
    /// What the first ranks run.
    pub command: Command,
    pub heartbeat_timeout: Option<Duration>,
    /// How long the launcher may be silent before the daemon gives up.
    pub launcher_timeout: Option<Duration>,
    pub binding: Binding,
    pub tcp_only: bool,
    pub repair: RepairSettings,
    /// Whether the sizes of messages are counted.
    pub stats: bool,
}

impl Settings {
    pub fn uses_tcp(&self) -> bool {
        self.tcp_only || self.hosts.len() > 1
    }
}

/// Where a daemon listens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The first of these that resolves is used.
    pub names: Vec<String>,
    pub port: u16,
}

/// The processes of one world that run on one host. If they are not all of it, they wait for
/// [`Order::Welcome`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub world: Range<u64>,
    pub origin: Option<Origin>,
    /// Kept apart from the members, since most share one.
    pub commands: Vec<Command>,
    pub members: Vec<Member>,
}

/// A process to start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: ProcId,
    /// An index into [`Batch::commands`].
    pub command: usize,
    /// The value of `ULFM_RANK`.
    pub rank: usize,
    /// The value of `ULFM_SIZE`.
    pub size: usize,
    /// Which core it is bound to, if ranks are bound. It wraps around.
    pub core: usize,
    pub reads_input: bool,
    pub triggers: Vec<Trigger>,
}

/// A program, and how to run it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// An absolute path, or a bare name for the daemon to look up.
    pub program: OsString,
    pub args: Vec<OsString>,
    pub directory: OsString,
    /// Set on top of the daemon's own variables.
    pub env: BTreeMap<OsString, OsString>,
}

/// One injection of a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inject {
    pub fault: usize,
    pub process: ProcId,
    pub action: Action,
}

/// One of a process's two outputs. It indexes arrays in the order of [`Stream::BOTH`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];
}

/// How a process ended, as the kernel tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(i32),
    /// It never started, or its wrapper took its status.
    Unknown,
}

impl Exit {
    pub fn from_wait_status(raw: i32) -> Self {
        let status = ExitStatus::from_raw(raw);
        let code = status.code().map(|code| Self::Code(code as u8));
        code.or(status.signal().map(Self::Signal)).unwrap_or(Self::Unknown)
    }
}
