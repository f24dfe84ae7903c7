//! Following a job from one leader to the next, through files that all its hosts see.
//!
//! The leader of a job with takeover on touches the record every second. Whoever cannot signal it ends the job by
//! making a file that it looks for.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use ulfm_control::status::EXIT_FAILURE;

use super::format::LauncherId;
use super::launcher_id::State;
use super::reader::Record;
use super::store::Store;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How many polls in a row must find no leader.
const MAX_DOUBTS: u32 = 30;

/// A record's last line is shorter, but for a long message.
const TAIL_BYTES: u64 = 1 << 16;

/// Where a job's record is, and the file that asks for its end. Each path is absolute, or empty if there is none.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecordPlace {
    /// The job's id.
    pub job: String,
    record: OsString,
    request: OsString,
}

impl RecordPlace {
    /// That of a job of this user's, which may have `named` its record.
    pub fn new(job: &str, named: Option<&Path>) -> Self {
        let store = Store::of_user().ok();
        let record = named
            .map(std::path::absolute)
            .and_then(Result::ok)
            .or(store.as_ref().map(|it| it.record_of(job)));
        let request = store.map(|it| it.record_of(job).with_extension("kill"));
        let [record, request] = [record, request].map(|it| it.unwrap_or_default().into());
        Self { job: job.into(), record, request }
    }

    pub(crate) fn path(&self) -> &Path {
        self.record.as_ref()
    }

    /// Asks whichever leader the job has, or gets, to end it as SIGTERM would.
    pub fn request_end(&self) -> io::Result<()> {
        File::create(&self.request).map(drop)
    }

    pub(super) fn request_path(&self) -> PathBuf {
        self.request.clone().into()
    }

    pub(crate) fn words(&self) -> [OsString; 3] {
        [self.job.clone().into(), self.record.clone(), self.request.clone()]
    }

    pub(crate) fn from_words(words: Vec<OsString>) -> Option<Self> {
        let [job, record, request] = words.try_into().ok()?;
        Some(Self { job: job.into_string().ok()?, record, request })
    }
}

impl Record {
    /// The launcher, or the last leader that has taken over.
    pub fn launcher(&self) -> &LauncherId {
        self.leaders.last().map_or(&self.job.launcher, |leader| &leader.launcher)
    }

    /// How far the job has come. Without an end, this looks for the launcher.
    pub fn state(&self) -> State {
        if let Some(end) = &self.end {
            return State::Ended(end.reason);
        }
        let state = self.launcher().state();
        match self.job.takeover_time {
            // A launcher that has been deposed keeps its process.
            Some(time) if self.silence().as_secs_f64() > time && !self.launcher().is_stopped() => {
                State::LauncherDied
            }
            Some(_) if state == State::LauncherDied => State::TakingOver,
            _ => state,
        }
    }

    /// For how long its file has not been touched.
    pub(crate) fn silence(&self) -> Duration {
        let modified = File::open(&self.path).and_then(|file| file.metadata()?.modified());
        modified.map_or(Duration::MAX, |time| {
            SystemTime::now().duration_since(time).unwrap_or_default()
        })
    }

    /// Whether its file has an end, which may have come since it was read.
    pub(crate) fn has_ended_by_now(&self) -> bool {
        last_line_may_end(&self.path).is_ok_and(|it| it)
            && Self::read(&self.path).is_ok_and(|it| it.end.is_some())
    }

    /// Reads the record again once the job is over, or `pause` has given `false`. It is to wait for the time that it is given.
    pub fn wait(mut self, mut pause: impl FnMut(Duration) -> bool) -> Result<Self, String> {
        let (job, mut doubts) = (self.job.id.clone(), 0);
        // A leader that was suspended along with this process needs a moment to touch the record.
        let max_doubts = if self.job.takeover_time.is_some() { MAX_DOUBTS } else { 1 };
        while self.end.is_none()
            && self.job.id == job
            && doubts < max_doubts
            && pause(POLL_INTERVAL)
        {
            doubts = if self.state().may_go_on() { 0 } else { doubts + 1 };
            if doubts == 1 || last_line_may_end(&self.path).unwrap_or(true) {
                self = Self::read(&self.path)?;
            }
        }
        // The launcher may have written its last line and exited since.
        if self.end.is_none() {
            self = Self::read(&self.path)?;
        }
        if self.job.id == job {
            Ok(self)
        } else {
            Err("another job has replaced its record".into())
        }
    }

    /// The status of a job that is over, and what to tell the user.
    pub fn outcome(&self) -> (u8, Vec<String>) {
        let moved = self.leaders.last().map(|it| {
            format!("{} has taken the job over, whose output went on in {}", it.host, it.output)
        });
        let (status, cause) = match &self.end {
            Some(end) => (end.status, end.message.clone()),
            None if self.job.takeover_time.is_some() => {
                (EXIT_FAILURE, Some("the job is lost: its launcher is gone, and no majority of its hosts has taken over".into()))
            }
            None => (EXIT_FAILURE, Some("the job is lost: its launcher is gone".into())),
        };
        (status, moved.into_iter().chain(cause).collect())
    }
}

/// It is also true of a line that is too long to tell.
fn last_line_may_end(path: &Path) -> io::Result<bool> {
    let (file, len) = (File::open(path)?, fs::metadata(path)?.len());
    let mut tail = vec![0; len.min(TAIL_BYTES) as usize];
    file.read_exact_at(&mut tail, len - len.min(TAIL_BYTES))?;
    let last_line = tail.rsplit(|&byte| byte == b'\n').nth(1).unwrap_or_default();
    Ok(!last_line.starts_with(b"{\"event\":") || last_line.starts_with(b"{\"event\":\"end\""))
}
