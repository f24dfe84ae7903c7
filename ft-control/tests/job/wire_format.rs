//! Pins the bytes of every control message to `PROTOCOL` or `LINK_PROTOCOL`.

use std::collections::BTreeSet;
use std::fmt::{Debug, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use ulfm_control::binding::{Binding, Level};
use ulfm_control::mode::{Mpi, OnFailure};
use ulfm_control::pmi::{
    Fence, FenceKind, LookUp, Published, Refusal, Reply, Request, Spawn, SpawnDetails, World,
};
use ulfm_control::ports::{self, Question};
use ulfm_control::protocol::{Address, LINK_PROTOCOL, Member, Stream};
use ulfm_control::rank_protocol::{PROTOCOL, ToRank, Trigger, Welcome};
use ulfm_core::environment::{
    BootstrapInfo, Host, Origin, RepairSummary, SpawnFailure, Wait, WaitKind,
};
use ulfm_core::point::{Phase, Point};
use ulfm_core::{ErrorKind, codec};
use ulfm_respawn::settings::{Policy, RepairSettings, WhenExhausted};

use super::*;

const ID: ProcId = ProcId(1);
const SPAWN: CommId = CommId(2);
const TIME: Duration = Duration::new(3, 4);
const INJECTION: Injection = Injection { fault: 5, process: ID, action: Action::Freeze };
const TRIGGER: Trigger = Trigger { fault: 5, point: Point::Repair(Phase::Plan), visit: 6 };
const REPAIR: RepairSettings = RepairSettings {
    policy: Policy::Shrink,
    when_exhausted: WhenExhausted::Shrink,
    max_repairs: Some(7),
    spare_ranks: 8,
};

fn host() -> Host {
    Host { name: "h".into(), slots: 9, alive: true }
}

fn ids() -> RangeSet {
    RangeSet::from_iter([1, 2, 9])
}

fn origin() -> Option<Origin> {
    Some(Origin { id: SPAWN, parents: Group::from_runs([4..6, 0..2]), join_info: Some(vec![10]) })
}

fn orders() -> Vec<Order> {
    let (program, directory) = ("p".into(), "d".into());
    let command = Command {
        program,
        args: vec!["a".into()],
        directory,
        env: [("k".into(), "v".into())].into(),
    };
    let member = Member {
        id: ID,
        command: 0,
        rank: 2,
        size: 3,
        local_rank: 4,
        local_size: 5,
        continues: Some(ID),
        reads_input: true,
        triggers: vec![TRIGGER],
    };
    let settings = Settings {
        takeover: true,
        hosts: [host()].into(),
        me: 1,
        command: command.clone(),
        heartbeat_timeout: Some(TIME),
        launcher_timeout: None,
        reap_timeout: Some(TIME),
        eager_credit: Some(3),
        binding: Some(Binding {
            to: Level::Core,
            width: 2,
            spread: Some(Level::Numa),
            per_part: Some(3),
            parts: Some(4),
        }),
        reports_bindings: true,
        tcp_only: true,
        repair: REPAIR,
        stats: false,
        mpi: Mpi::Pmix { library: "l".into(), ulfm: true },
        is_mpi_uncertain: true,
        libhwloc: Some("h".into()),
        on_failure: OnFailure::Restart,
        checkpoints: Default::default(),
        checkpoint_dir: None,
        tag: 2,
        is_local: false,
        forwarded_env: [("k".into(), "v".into())].into(),
    };
    let failure = SpawnFailure { kind: ErrorKind::NoRoom, message: "m".into() };
    vec![
        Order::Configure(Box::new(settings)),
        Order::Listen { key: Key([7; 32]), loopback_only: true },
        Order::Addresses([None, Some(Address { names: vec!["n".into()], port: 80 })].into()),
        Order::Beat,
        Order::Joined,
        Order::Place(ID, vec![2, 3]),
        Order::Start(Batch {
            world: 1..3,
            origin: origin(),
            commands: vec![command],
            members: vec![member],
        }),
        Order::Welcome(1..3),
        Order::Ended(vec![ID]),
        Order::HostLost(2),
        Order::Ping(3),
        Order::InjectNode(Action::Kill),
        Order::Spawned(ID, SPAWN, Err(failure)),
        Order::Proceed(ID),
        Order::Inject(vec![INJECTION]),
        Order::Terminate(vec![ID]),
        Order::Credit(Stream::Stderr, 4),
        Order::Input(vec![5]),
        Order::Inquire,
        Order::Suspend,
        Order::Resume,
        Order::RollCall(3),
        Order::Clear(1..3),
        Order::World(World {
            number: 2,
            ids: 1..3,
            hosts: vec![4, 5],
            app_sizes: vec![2],
            preput: Some(details().preput),
        }),
        Order::Reply(3, Reply::Done),
        Order::Departed(vec![ID]),
        Order::Replies([(3, ids())].into(), Reply::Done),
        Order::Survey,
        Order::Signal(10),
        Order::Halts(3),
        Order::Leave,
        Order::RunAlone(ID),
        Order::Answer(ID, 3, Err(ports::Refusal::Full)),
        Order::Abandon,
        Order::Restarts(3),
    ]
}

fn reports() -> Vec<Report> {
    vec![
        Report::Ready,
        Report::Listening(80),
        Report::Beat,
        Report::Pong(3),
        Report::Unreachable(2, "e".into()),
        Report::Reachable(2),
        Report::Pausing(true),
        Report::Unfit("e".into()),
        Report::Forked(ID, 4),
        Report::Sizes(ID, vec![5]),
        Report::Started(1..3),
        Report::StartFailed(1..3, "e".into()),
        Report::FromRank(ID, FromRank::Panicked),
        Report::WrongVersion(ID),
        Report::Garbled(ID, "e".into()),
        Report::Output(ID, Stream::Stdout, vec![6]),
        Report::Injected(INJECTION),
        Report::Missed(INJECTION),
        Report::Frozen(ID),
        Report::Ended(ID),
        Report::Exited(ID, Exit::Code(7)),
        Report::Exited(ID, KILLED),
        Report::Exited(ID, Exit::Unknown),
        Report::InputTaken,
        Report::Suspended,
        Report::Present(3),
        Report::Cleared,
        Report::Request(3, Request::Fetch(ID)),
        Report::ServerLost(ID),
        Report::WrongMpi("e".into()),
        Report::Warning("e".into()),
        Report::Checkpoint(ID, ulfm_state::event::Event::Warning("e".into())),
        Report::Departed(vec![ID]),
        Report::DumpingCore(ID),
        Report::DumpedCore(ID),
        Report::Unreaped(ID),
        Report::LocalLimit("e".into()),
        Report::Sigterm,
        Report::NextProgram(ID),
        Report::Killed,
        Report::Abandoned,
        Report::Bound(ID, "0".into()),
    ]
}

fn details() -> SpawnDetails {
    SpawnDetails { app_sizes: vec![2], preput: vec![("k".into(), "v".into())] }
}

fn published() -> Published {
    Published { by: ID, value: vec![2], is_read_once: true, members: ids() }
}

fn requests() -> Vec<Request> {
    vec![
        Request::Fence(Fence { kind: FenceKind::Group("g".into()), members: ids() }, vec![2]),
        Request::Commit(ID, vec![2]),
        Request::Fetch(ID),
        Request::Publish("n".into(), published()),
        Request::LookUp(LookUp { by: ID, name: "n".into(), wait: TIME, owners: ids() }),
        Request::Unpublish("n".into()),
        Request::Spawn(Spawn { by: ID, children: vec![replacement(2)], details: details() }),
        Request::RollCall,
    ]
}

fn replies() -> Vec<Reply> {
    vec![
        Reply::Done,
        Reply::Fenced { data: vec![2], serial: 3 },
        Reply::Committed(vec![2]),
        Reply::Found(published()),
        Reply::Spawned(2),
        Reply::Failed(Refusal::Impossible),
    ]
}

fn to_rank() -> Vec<ToRank> {
    let welcome = Welcome {
        bootstrap: BootstrapInfo { me: ID, world: 1..3, origin: origin(), dead: ids() },
        slot: 4,
        deaths_announced: 5,
        hosts: vec![host()],
        tcp_only: true,
        repair: REPAIR,
        stats: false,
        heartbeat_interval: TIME,
        triggers: vec![TRIGGER],
        daemon_pid: 6,
    };
    vec![
        ToRank::Welcome(welcome),
        ToRank::Spawned(SPAWN, Ok(1..3)),
        ToRank::Proceed,
        ToRank::Answer(3, Ok(vec![4])),
    ]
}

fn from_rank() -> Vec<FromRank> {
    vec![
        FromRank::Hello { pid: 1, progress_tid: 2 },
        FromRank::Notice(Notice::Progress),
        FromRank::Reached(3),
        FromRank::PrintOnce { text: "t".into() },
        FromRank::Dial(ID),
        FromRank::LinkBroken(ID),
        FromRank::Waits(vec!["w".into()]),
        FromRank::Visits(Point::all().zip(1..).collect()),
        FromRank::RecoveryFailed(ErrorKind::StateLost, "e".into()),
        FromRank::Panicked,
        FromRank::Abort { code: -1, reason: Some("e".into()) },
        FromRank::Idle(Some(Wait {
            call: "c".into(),
            kind: WaitKind::Credit,
            peers: ids(),
            is_blocked: true,
        })),
        FromRank::Unanswered(ID, true),
        FromRank::Warning("e".into()),
        FromRank::Ask(3, Question::Open),
    ]
}

fn questions() -> Vec<Question> {
    vec![
        Question::Open,
        Question::Close(vec![1]),
        Question::Publish(vec![1], vec![2]),
        Question::Unpublish(vec![1], vec![2]),
        Question::LookUp(vec![1]),
        Question::Meet { port: vec![1], accepts: true, members: ids(), message: vec![2] },
        Question::Swap(vec![1]),
        Question::Leave,
    ]
}

fn notices() -> Vec<Notice> {
    let child = ChildSpec {
        program: Some("p".into()),
        args: Some(vec!["a".into()]),
        directory: Some("d".into()),
        env: vec![("k".into(), "v".into())],
        host: Some("h".into()),
        takes_rank: Some(3),
    };
    let Origin { id, parents, join_info } = origin().unwrap();
    let (lost, phases) = (vec![(2, ID)], vec![(Phase::Merge, TIME)]);
    vec![
        Notice::Spawn(SpawnOrder { id, parents, children: vec![child], join_info }),
        Notice::Adopt(SPAWN),
        Notice::GiveUp(SPAWN),
        Notice::Discard(SPAWN),
        Notice::Merging(true),
        Notice::FailureObserved(ids()),
        Notice::TookOver(3),
        Notice::FailureTolerated(ids()),
        Notice::LoopStarted,
        Notice::Progress,
        Notice::Repaired(RepairSummary { lost, shrank: true, attempts: 4, phases }),
        Notice::Finalized { tolerated: ids() },
    ]
}

/// A line of hexadecimal for each sample, once they are shown to cover every variant.
fn describe<T: Serialize + DeserializeOwned + Debug>(name: &str, samples: Vec<T>) -> String {
    let encoded: Vec<_> = samples.iter().map(|it| codec::encode(it).unwrap()).collect();
    let variants = BTreeSet::from_iter(encoded.iter().map(|bytes| bytes[0]));
    // A variant's first byte is its number, and zeros are a valid value of nearly every field.
    for variant in (0..=variants.len() as u8).filter(|it| !variants.contains(it)) {
        let mut padded = (0..256).map(|zeros| [vec![variant], vec![0; zeros]].concat());
        let missed = padded.find_map(|bytes| codec::decode::<T>(&bytes).ok());
        assert!(missed.is_none(), "add a sample of {missed:?}");
    }
    let mut text = String::new();
    for bytes in encoded {
        write!(text, "{name} ").unwrap();
        bytes.iter().for_each(|byte| write!(text, "{byte:02x}").unwrap());
        text.push('\n');
    }
    text
}

/// Leaves out the heartbeats after the first, and the copies for other hosts.
fn one_of_each_kind<T: Debug>(mut messages: Vec<T>) -> Vec<T> {
    let mut seen = BTreeSet::new();
    messages.retain(|it| seen.insert(format!("{it:?}").replace(|it: char| !it.is_uppercase(), "")));
    messages
}

fn assert_pinned(name: &str, constant: &str, found: &str) {
    let path = format!("{}/tests/samples/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    let Ok(pinned) = std::fs::read_to_string(&path) else {
        std::fs::write(&path, found).unwrap();
        panic!("wrote {path}: commit it, and delete the last protocol's");
    };
    assert_eq!(found, pinned, "a control message has changed: raise {constant}");
}

#[test]
fn the_messages_of_ranks_are_those_of_this_protocol() {
    let found = [
        describe("to-rank", to_rank()),
        describe("from-rank", from_rank()),
        describe("notice", notices()),
        describe("question", questions()),
    ];
    assert_pinned(&format!("control-protocol-{PROTOCOL}"), "PROTOCOL", &found.concat());
}

#[test]
fn the_messages_of_daemons_are_those_of_this_protocol() {
    let mut tree = super::tree::Tree::new();
    tree.converse();
    let found = [
        describe("order", orders()),
        describe("report", reports()),
        describe("request", requests()),
        describe("reply", replies()),
        describe("down", one_of_each_kind(tree.downs)),
        describe("up", one_of_each_kind(tree.ups)),
    ];
    assert_pinned(&format!("link-protocol-{LINK_PROTOCOL}"), "LINK_PROTOCOL", &found.concat());
}
