//! What the launcher and a daemon say to each other.
//!
//! The daemon speaks first, with a line that gives its version and its [`Machine`]. The launcher
//! ends a daemon by closing the stream. Of each process that the launcher ordered started, it hears
//! [`Report::Ended`] and then [`Report::Exited`], unless the node is lost.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulfm_core::RangeSet;
use ulfm_core::environment::{Host, Origin, SpawnResult};
use ulfm_core::id::{CommId, HostId, ProcId};
use ulfm_respawn::settings::RepairSettings;

use crate::binding::Binding;
use crate::compact;
use crate::fault::Action;
use crate::job::is_loopback;
use crate::mode::{Mpi, OnFailure};
use crate::pmi::{Call, Reply, Request, World};
use crate::ports::{Answer, Ticket};
use crate::rank_protocol::{FromRank, MAX_MESSAGE_BYTES, Trigger};

/// Raised whenever an [`Order`] or a [`Report`] changes. Only the launcher and its daemons compare it.
pub const LINK_PROTOCOL: u32 = 9;

/// The longest message. It leaves room around the longest that a rank can send.
pub const MAX_LINK_BYTES: usize = 4 * MAX_MESSAGE_BYTES;

/// From the launcher to a daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// The first message, which `Ready` or `Unfit` answers.
    Configure(Box<Settings>),
    /// Accept connections from the job's other daemons, and answer with `Listening` or `Unfit`.
    Listen {
        /// What each connection must prove.
        key: Key,
        /// Whether the whole job is on one machine.
        loopback_only: bool,
    },
    /// Where each host's daemon listens, if it came up.
    Addresses(#[serde(with = "compact::hosts")] Arc<[Option<Address>]>),
    /// A heartbeat of the launcher.
    Beat,
    /// Some process has joined, so one that is stopped before it joins holds up the job.
    Joined,
    /// The hosts of the job's next processes, from this identity on.
    Place(ProcId, #[serde(with = "compact::placement")] Vec<HostId>),
    /// Start all of these or none, and answer with `Started` or `StartFailed`.
    Start(Batch),
    /// The world with these identities has started on every host, so its members may join.
    Welcome(Range<u64>),
    /// These processes are dead or dying: tell the node's ranks.
    Ended(#[serde(with = "compact::processes")] Vec<ProcId>),
    /// This host has been declared dead.
    HostLost(HostId),
    /// Answer with `Pong`.
    Ping(u64),
    /// Inject a fault into every process of the node, and into the daemon.
    InjectNode(Action),
    /// Tell a process how its spawn went.
    Spawned(ProcId, CommId, SpawnResult),
    /// Let a waiting process go on.
    Proceed(ProcId),
    /// Inject these faults together, and answer each with `Injected` or `Missed`.
    Inject(Vec<Injection>),
    /// Kill these processes, whether or not they have started.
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
    /// Report every process that is dying, and then answer with `Present`.
    RollCall(u64),
    /// The processes with these identities were a generation, and have all exited. Remove whatever
    /// they have left, and answer with `Cleared`.
    Clear(Range<u64>),
    /// Another MPI's world is about to start.
    World(World),
    /// The answer to a `Request`.
    Reply(Call, Reply),
    /// The nodes' `Departed`, for the side runtimes.
    Departed(#[serde(with = "compact::processes")] Vec<ProcId>),
    /// Have every process that has been idle since the last survey say so.
    Survey,
    /// Send this signal to every process, unless the node's processes have all got it already.
    Signal(i32),
    /// The new value of [`Storage::halts`](ulfm_state::storage::Storage::halts).
    Halts(u32),
    /// Send on what the processes have printed, and then kill them and the daemon.
    Leave,
    /// Tell the next program of this process to run as a job of one.
    RunAlone(ProcId),
    /// Answer a process's question about ports or names.
    Answer(ProcId, Ticket, Answer),
    /// The leader is lost. Kill every process, and answer with `Killed` and then `Abandoned`.
    Abandon,
    /// How many restarts come before the next generation. A new leader sends it after `Clear`.
    Restarts(u64),
    /// The same `Reply` for many hosts, which so crosses each link once. Each call comes with the hosts that made it.
    Replies(BTreeMap<Call, RangeSet>, Reply),
}

/// From a daemon to the launcher.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// The daemon can run the job's program.
    Ready,
    /// The daemon listens on this port.
    Listening(u16),
    /// A heartbeat of the daemon.
    Beat,
    /// The answer to a `Ping`.
    Pong(u64),
    /// A connection attempt or a probe to this host is overdue, for this reason. The daemon goes on trying.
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
    /// A process sent this message.
    FromRank(ProcId, FromRank),
    /// A process speaks another version of the protocol.
    WrongVersion(ProcId),
    /// A process sent something that is not a message.
    Garbled(ProcId, String),
    /// Whole lines, except for a process's last bytes and for parts of an overlong line.
    Output(ProcId, Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    /// The signal of this fault has been sent.
    Injected(Injection),
    /// The target had already ended or finalized.
    Missed(Injection),
    /// A process has been killed for its silence.
    Frozen(ProcId),
    /// A process is dead or dying, and sends no more messages.
    Ended(ProcId),
    /// Nothing is left of a process, and all its output has been sent.
    Exited(ProcId, Exit),
    /// There is room for more input.
    InputTaken,
    /// Every process has been stopped.
    Suspended,
    /// The answer to a `RollCall`.
    Present(u64),
    /// Nothing is left of the last generation.
    Cleared,
    /// The ranks of another MPI need something of the launcher.
    Request(Call, Request),
    /// A process has been killed because the node's PMIx server crashed or hung.
    ServerLost(ProcId),
    /// A process uses an MPI that the job does not serve. The text says what to do.
    WrongMpi(String),
    /// Something that the user should know.
    Warning(String),
    /// A process's checkpointer has said this.
    Checkpoint(ProcId, ulfm_state::event::Event),
    /// These ranks or their side runtimes have ended. Even an empty list tells that the job uses side
    /// runtimes, and a node sends this only once it knows that.
    Departed(Vec<ProcId>),
    /// A process is writing its core. Its `Exited` follows at once, and `DumpedCore` in the end.
    DumpingCore(ProcId),
    /// That core is written.
    DumpedCore(ProcId),
    /// The kernel does not let go of a process that has died. Its `Exited` follows at once.
    Unreaped(ProcId),
    /// A limit of the node's own keeps it from making connections. The text names the limit.
    LocalLimit(String),
    /// The daemon has got SIGTERM, for the first time. It goes on.
    Sigterm,
    /// With `--report-bindings`, the processors on which a process has been started, as a list of ranges.
    Bound(ProcId, String),
    /// The script of a process that has ended has started another program. That waits for a `Start`
    /// which continues the process, or for `RunAlone`.
    NextProgram(ProcId),
    /// Every process has been sent SIGKILL.
    Killed,
    /// Nothing is left of them, or of what the daemon had to do with the lost leader.
    Abandoned,
}

/// What a daemon must know of the whole job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The job's hosts, by identity.
    #[serde(with = "compact::hosts")]
    pub hosts: Arc<[Host]>,
    /// The daemon's own host.
    pub me: HostId,
    /// What the first ranks run.
    pub command: Command,
    /// How long a rank may be silent. `None` waits for ever.
    pub heartbeat_timeout: Option<Duration>,
    /// The node's lease: how long the launcher may be silent before the daemon kills its ranks.
    pub launcher_timeout: Option<Duration>,
    /// How long a dead process may stay before the job goes on without its exit. `None` waits for ever.
    pub reap_timeout: Option<Duration>,
    /// The value of `--eager-credit`.
    pub eager_credit: Option<usize>,
    /// Where ranks may run. With `None`, wherever the daemon may.
    pub binding: Option<Binding>,
    /// Whether each start is followed by a [`Report::Bound`].
    pub reports_bindings: bool,
    /// Whether ranks use TCP even within a host.
    pub tcp_only: bool,
    /// How repairs are done.
    pub repair: RepairSettings,
    /// Whether the sizes of messages are counted.
    pub stats: bool,
    /// How ranks find each other.
    pub mpi: Mpi,
    /// Whether the program might use another MPI than that, which must then be caught.
    pub is_mpi_uncertain: bool,
    /// The hwloc that a program of MPICH loads, with which a node's hardware is described once.
    pub libhwloc: Option<OsString>,
    /// What a failure does.
    pub on_failure: OnFailure,
    /// Whether another host takes over from a launcher that is lost, and restarts the job.
    pub takeover: bool,
    /// What the user has asked of the checkpoints.
    pub checkpoints: ulfm_state::storage::Options,
    /// The absolute path of `--checkpoint-dir`.
    pub checkpoint_dir: Option<OsString>,
    /// Tells this job from others, in the names that its MPI is given. It is no secret.
    pub tag: u64,
    /// Whether the user has asked for one machine to play every host.
    pub is_local: bool,
    /// The launcher's variables, for ranks that do not inherit them. A command's own come on top.
    pub forwarded_env: BTreeMap<OsString, OsString>,
}

impl Settings {
    /// Whether the daemons must listen for each other.
    pub fn uses_tcp(&self) -> bool {
        self.tcp_only || self.hosts.len() > 1
    }

    /// Whether survivors are told of a death. If not, a death ends the generation.
    pub fn notifies(&self) -> bool {
        self.on_failure == OnFailure::Notify && self.mpi.has_ulfm()
    }

    /// Whether a failure may lead to a restart. Under Open MPI's ULFM one does if it comes before
    /// `MPI_Init` has returned, which that MPI does not survive.
    pub fn may_restart(&self) -> bool {
        self.on_failure == OnFailure::Restart || (self.mpi.is_hosted() && self.notifies())
    }

    /// Whether a restart may count on a lost node's ranks being dead once its lease is over.
    pub fn relies_on_leases(&self) -> bool {
        self.on_failure == OnFailure::Restart || self.takeover
    }

    /// The port on which a daemon listens if it can. The relays take the next. With one port for all, the
    /// list of addresses is as short as that of the hosts.
    pub fn preferred_port(&self) -> u16 {
        // Linux gives out these ports to whoever asks for any.
        const EPHEMERAL: Range<u64> = 32768..60998;
        (EPHEMERAL.start + self.tag % (EPHEMERAL.end - EPHEMERAL.start)) as u16
    }

    /// Whether the ranks are told of a process's end. Our own runtime needs to hear of those that
    /// finalized too, and Open MPI would take that for a death.
    pub fn announces_end(&self, has_finalized: bool) -> bool {
        if has_finalized { !self.mpi.is_hosted() } else { self.notifies() }
    }
}

/// Where a daemon runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Machine {
    /// Tells apart boots of a kernel, and the network namespaces within one.
    pub identity: String,
    /// What the machine calls itself.
    pub name: String,
}

/// A job's secret. It never shows in a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key(pub [u8; 32]);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// Where a daemon listens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The first of these that resolves is used.
    pub names: Vec<String>,
    /// The TCP port.
    pub port: u16,
}

impl Address {
    /// That of a port on a host that the list calls `listed`, in a job that may be all `on_one_machine`.
    pub fn new(listed: &str, machine: &Machine, port: u16, on_one_machine: bool) -> Self {
        let names = if on_one_machine {
            vec![Ipv4Addr::LOCALHOST.to_string()]
        } else if is_loopback(listed) {
            vec![machine.name.clone()]
        } else {
            // The host list may use an alias that only ssh or Slurm knows.
            vec![listed.into(), machine.name.clone()]
        };
        Self { names, port }
    }
}

/// The processes of one world that run on one host. If other hosts have part of the world,
/// they wait for [`Order::Welcome`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The identities of the whole world.
    pub world: Range<u64>,
    /// The spawn that starts the world, if one does.
    pub origin: Option<Origin>,
    /// Kept apart from the members, since most share one.
    pub commands: Vec<Command>,
    /// This host's processes.
    pub members: Vec<Member>,
}

/// A process to start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Its identity.
    pub id: ProcId,
    /// An index into [`Batch::commands`].
    pub command: usize,
    /// The value of `ULFM_RANK`.
    pub rank: usize,
    /// The value of `ULFM_SIZE`.
    pub size: usize,
    /// The value of `ULFM_LOCAL_RANK`: the lowest that no other process of its host has.
    pub local_rank: usize,
    /// The value of `ULFM_LOCAL_SIZE`.
    pub local_size: usize,
    /// The process whose next program it is. Nothing is started then, and that process counts as exited.
    pub continues: Option<ProcId>,
    /// Whether it gets the job's standard input.
    pub reads_input: bool,
    /// Where it must ask the fault injector whether it may go on.
    pub triggers: Vec<Trigger>,
}

/// A program, and how to run it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// An absolute path, or a bare name for the daemon to look up.
    pub program: OsString,
    /// The program's arguments.
    pub args: Vec<OsString>,
    /// The working directory.
    pub directory: OsString,
    /// Set on top of the daemon's own variables.
    pub env: BTreeMap<OsString, OsString>,
}

impl Command {
    /// Whether the program is a path, and not a name to look up.
    pub fn names_a_path(&self) -> bool {
        self.program.as_encoded_bytes().contains(&b'/')
    }
}

/// One injection of a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Injection {
    /// The injector's number for the fault.
    pub fault: usize,
    /// The victim.
    pub process: ProcId,
    /// The signal.
    pub action: Action,
}

/// One of a process's two outputs. It indexes arrays in the order of [`Stream::BOTH`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl Stream {
    /// Both streams.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];
}

/// How a process ended, as the kernel tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// With this exit code.
    Code(u8),
    /// By this signal.
    Signal(i32),
    /// It never started, or its wrapper took its status.
    Unknown,
}
