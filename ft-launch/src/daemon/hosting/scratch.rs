//! What ranks leave in shared memory when they are killed, and removing it.

use std::fs::{self, DirBuilder, DirEntry, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{FlockOperation, flock};

const SHARED_MEMORY: &str = "/dev/shm";

/// How the name of a [`Scratch`] starts.
const PREFIX: &str = "ulfm-scratch-";

/// How the names start of the files that MPI libraries make in shared memory and cannot be told to
/// make elsewhere. Each is open or mapped for as long as it is needed.
const MPI_PREFIXES: [&str; 10] = [
    "mpich_sh",
    "mpich_vci_",
    "Intel_MPI_",
    "ucx_shm_posix_",
    "psm2_shm",
    "psm3_shm",
    "ib_shmem-",
    "ib_pool-",
    "slot_shmem-",
    "open_mpi.0",
];

/// The kernel stamps files by a clock that can be this far behind.
const STAMP_LAG: Duration = Duration::from_millis(20);

/// A directory in shared memory for one generation of another MPI on one node. It is locked until it
/// is dropped or its owner dies, and is then for [`remove_leftovers`]. Its name says when it was made.
pub struct Scratch {
    pub path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn create() -> io::Result<Self> {
        let made = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(STAMP_LAG);
        let name = format!("{PREFIX}{}-{:016x}", made.as_millis(), crate::handshake::random_tag()?);
        let [hidden, path] =
            [".", ""].map(|dot| Path::new(SHARED_MEMORY).join(format!("{dot}{name}")));
        let create = || {
            DirBuilder::new().mode(0o700).create(&hidden)?;
            let lock = File::open(&hidden)?;
            flock(&lock, FlockOperation::LockExclusive)?;
            // Only now does it get a name that `remove_leftovers` looks at.
            fs::rename(&hidden, &path).map(|()| lock)
        };
        let refusal = |cause: io::Error| {
            io::Error::other(format!("cannot write to {SHARED_MEMORY}: {cause}"))
        };
        Ok(Self { _lock: create().map_err(refusal)?, path })
    }
}

/// Removes this user's abandoned [`Scratch`] directories. With them go the files that an MPI library
/// has made since, and that no process uses. Call it once the ranks are dead.
pub fn remove_leftovers() {
    let entries = || fs::read_dir(SHARED_MEMORY).into_iter().flatten().flatten();
    if let Some(since) = entries().filter_map(|entry| remove_if_abandoned(&entry)).min() {
        entries().for_each(|entry| _ = remove_if_unused(&entry, since));
    }
}

/// Gives the time at which the directory was made.
fn remove_if_abandoned(entry: &DirEntry) -> Option<SystemTime> {
    let millis =
        entry.file_name().to_str()?.strip_prefix(PREFIX)?.split_once('-')?.0.parse().ok()?;
    let (directory, _) = open_own(entry)?;
    flock(&directory, FlockOperation::NonBlockingLockExclusive).ok()?;
    let _ = fs::remove_dir_all(entry.path());
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

fn remove_if_unused(entry: &DirEntry, since: SystemTime) -> Option<()> {
    let name = entry.file_name();
    MPI_PREFIXES.iter().find(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))?;
    let (file, found) = open_own(entry)?;
    let is_left = found.is_file() && found.modified().ok()? >= since && is_unused(&file);
    is_left.then(|| fs::remove_file(entry.path()).ok())?
}

fn open_own(entry: &DirEntry) -> Option<(File, Metadata)> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(entry.path()).ok()?;
    let found =
        file.metadata().ok().filter(|it| it.uid() == rustix::process::geteuid().as_raw())?;
    Some((file, found))
}

/// The kernel grants a write lease only if nobody else has the file open or mapped.
fn is_unused(file: &File) -> bool {
    // A process that opens the file meanwhile causes a signal, which must be a harmless one.
    crate::signals::set_io_signal(file, libc::SIGURG).is_ok()
        // SAFETY: the descriptor is open, and the command takes an integer.
        && unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) } == 0
}
