//! What every host keeps for a takeover, and the launcher that a relay starts from it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use ulfm_control::injector::Injector;
use ulfm_control::job::{Handover, Job, JobConfig};
use ulfm_control::protocol::MAX_LINK_BYTES;
use ulfm_control::tree::{Snapshot, Term};
use ulfm_control::verdict::Verdict;
use ulfm_core::codec;

use super::checkpoint_dir::{CheckpointDir, start_upkeep};
use super::child::block_on;
use super::console::{Console, ConsoleOptions};
use super::daemons::Daemons;
use super::journal::Journal;
use super::tree::{Boot, Relays, Tree};
use super::{Launcher, stdin};
use crate::drain::DrainRequests;
use crate::record::{self, LauncherId, Record, RecordPlace, Recorder};
use crate::signals::{self, Signals};
use crate::wire::take_message;

/// The argument with which this program must call [`run_successor`].
pub const SUCCESSOR_SUBCOMMAND: &str = "successor";

/// What a new leader needs that never changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobInfo {
    pub config: JobConfig,
    pub boot: Boot,
    pub console: ConsoleOptions,
    /// The files in which standard output and standard error go on.
    pub outputs: [OsString; 2],
    pub record: RecordPlace,
    /// The record's first line, without the hosts, for a host that does not see the record.
    pub header: Vec<u8>,
    pub has_faults: bool,
    pub slurm_job: Option<String>,
}

/// The bytes of a [`Snapshot`].
#[derive(Serialize, Deserialize)]
struct State {
    info: JobInfo,
    relays: Relays,
    handover: Handover,
    /// The job's age when this was made, and the time since 1970.
    made_at: (Duration, Duration),
}

impl JobInfo {
    pub fn snapshot(&self, relays: &Relays, handover: Handover, age: Duration) -> Vec<u8> {
        let state = State {
            info: self.clone(),
            relays: relays.clone(),
            handover,
            made_at: (age, since_1970()),
        };
        codec::encode(&state).expect("it is plain data")
    }
}

fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// The launcher's own files, if its output goes to any, and otherwise two in the current directory.
pub fn output_files(job: &str) -> io::Result<[OsString; 2]> {
    let file = |stream: BorrowedFd<'_>, suffix: &str| {
        let path = fs::read_link(format!("/proc/self/fd/{}", stream.as_raw_fd()));
        match path.ok().filter(|path| path.is_file() || path == Path::new("/dev/null")) {
            // A launcher that has been deposed must not overwrite what its successor has added.
            Some(path) => {
                rustix::fs::fcntl_setfl(stream, rustix::fs::fcntl_getfl(stream)? | OFlags::APPEND)?;
                Ok(path.into())
            }
            None => std::path::absolute(format!("ulfm-{job}.{suffix}")).map(Into::into),
        }
    };
    Ok([file(io::stdout().as_fd(), "out")?, file(io::stderr().as_fd(), "err")?])
}

/// Stands for election with the snapshot on standard input, and then leads the job to its end.
pub fn run_successor() -> io::Result<()> {
    signals::block(nix::sys::signal::SIGXFSZ);
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let candidacy =
        take_message::<(Term, Snapshot)>(&mut BytesMut::from(&bytes[..]), MAX_LINK_BYTES)?;
    let (term, snapshot) = candidacy.ok_or(io::ErrorKind::UnexpectedEof)?;
    block_on(succeed(term, snapshot))
}

async fn succeed(term: Term, snapshot: Snapshot) -> io::Result<()> {
    let decode =
        |snapshot: &Snapshot| codec::decode::<State>(&snapshot.bytes).map_err(io::Error::other);
    let State { info, relays, .. } = decode(&snapshot)?;
    let signals = Signals::catch()?;
    // A leader has no time to read a long record.
    let record = Record::read(info.record.path()).ok().filter(|it| it.job.id == info.record.job);
    let Some((mut tree, snapshot)) = Tree::stand(info.boot, relays, term, snapshot).await else {
        return Ok(());
    };
    let State { info, relays, mut handover, made_at } = decode(&snapshot)?;
    tree.relays = relays;
    if record.as_ref().is_some_and(Record::has_ended_by_now) {
        tree.hang_up();
        while !tree.is_empty() && !tree.is_deposed() {
            if tree.next_event().is_none() {
                tree.work().await;
            }
        }
        return Ok(());
    }
    let mut age = made_at.0 + since_1970().saturating_sub(made_at.1);
    let mut failed_at = age;
    if let Some(record) = &record {
        handover.catch_up(
            record.processes.last_key_value().map_or(0, |(id, _)| id + 1),
            record.generation(),
        );
        age = age.max(Duration::from_secs_f64(record.latest.at));
        failed_at =
            age.saturating_sub(record.silence()).max(Duration::from_secs_f64(record.latest.at));
    }
    let job = Job::take_over(info.config.clone(), handover, age, failed_at);
    assemble(info, (tree, term), job, signals, (age, record.is_some()))?.run().await;
    Ok(())
}

fn assemble(
    info: JobInfo,
    (tree, term): (Tree, Term),
    mut job: Job,
    signals: Signals,
    (age, has_record): (Duration, bool),
) -> io::Result<Launcher> {
    let open = |path: &OsString| File::options().append(true).create(true).open(path);
    let [output, errors] = info.outputs.each_ref().map(|path| path.to_string_lossy().into_owned());
    match open(&info.outputs[0]) {
        Ok(file) => rustix::stdio::dup2_stdout(file)?,
        Err(cause) => job.stop(Verdict::OutputFailed(format!("{output}: {cause}"))),
    }
    rustix::stdio::dup2_stderr(open(&info.outputs[1]).or_else(|_| File::create("/dev/null"))?)?;
    let (mut console, receipts) =
        Console::open(ConsoleOptions { appends: true, ..info.console.clone() })?;
    let mut recorder =
        Recorder::continue_at(&info.record, Some(info.header.clone()).filter(|_| !has_record))?;
    let host = info.config.hosts[term.host.0].name.clone();
    console.say(&format!("the launcher is lost, and {host} has taken over"));
    if info.has_faults {
        console.say("warning: no --fault fires after a takeover");
    }
    let leader = record::Leader { host, launcher: LauncherId::current(), output, errors };
    recorder.write(age, record::Event::Leader(leader));
    let claim = |path: &OsString| CheckpointDir::claim(path.as_ref(), true, &info.record.job);
    let checkpoint_dir = info.config.settings.checkpoint_dir.as_ref().map(claim).transpose();
    let checkpoint_dir = checkpoint_dir.unwrap_or_else(|cause| {
        job.stop(Verdict::NotStarted(cause));
        None
    });
    let (upkeep, upkeep_done) = start_upkeep(checkpoint_dir)?;
    Ok(Launcher {
        drains: DrainRequests::listen(&info.record.job)?,
        injector: Injector::new(&[], 0, info.config.ranks, &job),
        job,
        journal: Journal::new(console, recorder, &info.config, 0, true),
        daemons: Daemons::Tree(tree.into()),
        receipts,
        upkeep,
        upkeep_done,
        signals,
        input: stdin::read_chunks(false)?,
        epoch: Instant::now().checked_sub(age).unwrap_or_else(Instant::now),
        suspended_at: None,
        stop_at: None,
        deadline: None,
        takeover: Some(info),
        is_successor: true,
    })
}
