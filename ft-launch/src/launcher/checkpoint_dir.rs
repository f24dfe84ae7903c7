//! `--checkpoint-dir`: claiming the directory, and a thread that does the job's [`Upkeep`], so that
//! no disk can hold up the job.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::{fs, thread};

use nix::sys::signal::SIGXFSZ;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use ulfm_control::event::{DiskVersion, Upkeep};
use ulfm_state::storage::{Disk, Manifest, VersionId};
use ulfm_store::disk::Directory;

use super::directory_lock::DirectoryLock;
use crate::signals;

/// How many manifests and removals may wait for a slow disk. One more drops the oldest, whose files
/// go when a later version is whole.
const MAX_WAITING_MANIFESTS: usize = 2;
const MAX_WAITING_DISCARDS: usize = 64;

/// A directory that no other job uses.
pub struct CheckpointDir {
    /// Absolute.
    pub path: PathBuf,
    pub lock: DirectoryLock,
    disk: Directory,
    /// The versions from before this job.
    inherited: BTreeSet<VersionId>,
}

/// What the thread reports: at most two for each task.
pub enum Done {
    Manifest(Result<DiskVersion, String>),
    RemovalFailed(String),
}

#[derive(Default)]
struct Tasks {
    manifests: VecDeque<(VersionId, Manifest)>,
    discards: BTreeSet<VersionId>,
    trusted: Option<VersionId>,
}

/// The launcher's end of the thread. Once it is dropped, the thread finishes and ends.
pub struct UpkeepQueue {
    tasks: Arc<Mutex<Tasks>>,
    wake: mpsc::SyncSender<()>,
}

/// Starts the thread, if the job has a directory. The reports end once it has finished, and has released the lock.
pub fn start_upkeep(
    directory: Option<CheckpointDir>,
) -> io::Result<(Option<UpkeepQueue>, UnboundedReceiver<Done>)> {
    let ((wake, woken), (done, reports)) = (mpsc::sync_channel(1), unbounded_channel());
    let Some(directory) = directory else { return Ok((None, reports)) };
    let queue = UpkeepQueue { tasks: Arc::default(), wake };
    let tasks = queue.tasks.clone();
    thread::Builder::new().name("checkpoints".into()).spawn(move || {
        signals::block(SIGXFSZ);
        let take = |()| std::mem::take(&mut *tasks.lock().unwrap_or_else(PoisonError::into_inner));
        directory.run(woken.into_iter().map(take), &done);
    })?;
    Ok((Some(queue), reports))
}

impl CheckpointDir {
    /// Makes the directory if need be, and locks it for the job with this id.
    pub fn claim(path: &Path, resume: bool, job: &str) -> Result<Self, String> {
        let claim = || {
            // Under `ulimit -f` a write must fail, and not kill the launcher.
            signals::block(SIGXFSZ);
            Self::try_claim(path, resume, job)
        };
        let claimed = thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, claim)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        claimed.map_err(|cause| format!("cannot use {} for checkpoints: {cause}", path.display()))
    }

    fn try_claim(path: &Path, resume: bool, job: &str) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        fs::create_dir_all(&path).map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists => io::Error::other("it is not a directory"),
            _ => cause,
        })?;
        let lock = DirectoryLock::take(&path, job)?;
        let disk = Directory::new(path.clone(), drop);
        let versions = disk.versions()?;
        for &(version, _) in versions.iter().filter(|(_, has_manifest)| *has_manifest) {
            if !resume {
                return Err(io::Error::other(
                    "it holds those of an earlier job. Give --resume to go on from them, or remove them, or name another directory",
                ));
            }
            // Damage is for the ranks to find, as they read the files.
            match disk.dated_manifest(version) {
                Err(cause) if cause.kind() == ErrorKind::Unsupported => return Err(cause),
                _ => {}
            }
        }
        Ok(Self { path, lock, disk, inherited: versions.into_iter().map(|it| it.0).collect() })
    }

    fn run(self, batches: impl Iterator<Item = Tasks>, done: &UnboundedSender<Done>) {
        let report_removal = |result: io::Result<()>| {
            if let Err(cause) = result {
                let _ = done.send(Done::RemovalFailed(cause.to_string()));
            }
        };
        let mut trusted = None;
        for mut tasks in batches {
            self.lock.renew();
            trusted = tasks.trusted.or(trusted);
            for (version, manifest) in tasks.manifests {
                let written = self.disk.write_manifest(version, &manifest);
                let result = written.map(|()| DiskVersion::new(version, &manifest));
                let is_whole = result.is_ok();
                let _ = done.send(Done::Manifest(result.map_err(|cause| cause.to_string())));
                if is_whole {
                    report_removal(self.disk.prune(version, trusted.replace(version)));
                } else {
                    tasks.discards.insert(version);
                }
            }
            if !tasks.discards.is_empty() {
                // What a killed job has left may be what fills the disk.
                let is_abandoned =
                    |it| tasks.discards.contains(&it) || self.inherited.contains(&it);
                report_removal(self.disk.remove_incomplete(is_abandoned));
            }
        }
        report_removal(self.disk.remove_incomplete(|it| !self.inherited.contains(&it)));
    }
}

impl UpkeepQueue {
    /// It never waits for the disk.
    pub fn push(&self, task: Upkeep) {
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        match task {
            Upkeep::WriteManifest(version, manifest) => {
                tasks.manifests.push_back((version, manifest))
            }
            Upkeep::Discard(version) => _ = tasks.discards.insert(version),
            Upkeep::Trust(version) => tasks.trusted = Some(version),
        }
        if tasks.manifests.len() > MAX_WAITING_MANIFESTS {
            tasks.manifests.pop_front();
        }
        if tasks.discards.len() > MAX_WAITING_DISCARDS {
            tasks.discards.pop_first();
        }
        let _ = self.wake.try_send(());
    }
}
