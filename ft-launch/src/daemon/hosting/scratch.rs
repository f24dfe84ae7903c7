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
    "open_mpi.",
];

/// The kernel stamps files by a clock that can be this far behind.
const STAMP_LAG: Duration = Duration::from_millis(20);

/// A directory in shared memory for one generation on one node. It is locked while its owner
/// lives, so that others can tell when it has been abandoned.
pub struct Scratch {
    pub path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn create() -> io::Result<Self> {
        let name = format!("{PREFIX}{:016x}", crate::handshake::random_tag()?);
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

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Removes this user's abandoned [`Scratch`] directories, and the files that an MPI library has made
/// `since` then and that no process uses. Call it once the ranks are dead.
pub fn remove_leftovers(since: SystemTime) {
    for entry in fs::read_dir(SHARED_MEMORY).into_iter().flatten().flatten() {
        let _ = remove_if_left(&entry, since - STAMP_LAG);
    }
}

fn remove_if_left(entry: &DirEntry, since: SystemTime) -> io::Result<()> {
    let (name, path) = (entry.file_name(), entry.path());
    let starts_with = |prefix: &str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
    if !starts_with(PREFIX) && !MPI_PREFIXES.into_iter().any(starts_with) {
        return Ok(());
    }
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&path)?;
    let is_new = |found: &Metadata| found.modified().is_ok_and(|time| time >= since);
    match file.metadata()? {
        found if found.uid() != rustix::process::geteuid().as_raw() => Ok(()),
        found if found.is_dir() && starts_with(PREFIX) => {
            flock(&file, FlockOperation::NonBlockingLockExclusive)?;
            fs::remove_dir_all(path)
        }
        found if found.is_file() && is_new(&found) && is_unused(&file) => fs::remove_file(path),
        _ => Ok(()),
    }
}

/// The kernel grants a write lease only if nobody else has the file open or mapped.
fn is_unused(file: &File) -> bool {
    // A process that opens the file meanwhile causes a signal, which must be a harmless one.
    crate::signals::set_io_signal(file, libc::SIGURG).is_ok()
        // SAFETY: the descriptor is open, and the command takes an integer.
        && unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) } == 0
}
