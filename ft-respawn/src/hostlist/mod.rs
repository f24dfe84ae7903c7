//! Reads the host lists of Open MPI, MPICH, Slurm, PBS, LSF and Grid Engine, with no format flag.
//!
//! A list that cannot be read is an error, never a smaller allocation.

mod entry;
mod line;
mod list;
mod message;
mod pattern;
mod scheduler;

pub use self::entry::{HostEntry, MAX_SLOTS};
pub use self::list::{HostList, MAX_HOSTS, read_file, read_inline};
pub use self::message::{quoted, suggestion};
pub use self::scheduler::allocation;
