//! Describing a node's hardware once, so that MPICH's ranks need not each discover it.

use std::ffi::{CString, OsStr, c_char, c_int, c_ulong, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libloading::Library;

/// The hwloc whose signatures these are.
pub const LIBHWLOC: &str = "libhwloc.so.15";

/// `HWLOC_TYPE_FILTER_KEEP_ALL`. MPICH looks for network cards and GPUs.
const KEEP_ALL: c_int = 0;

/// Has `library` write the description to `file`, which appears whole or not at all. Call it in a
/// process of its own, since hwloc loads the plug-ins of device drivers.
pub fn export(library: &OsStr, file: &Path) -> io::Result<()> {
    type Topology = *mut c_void;
    let draft = file.with_extension("new");
    let path = CString::new(draft.as_os_str().as_bytes())?;
    // SAFETY: the library is the one that the program loads, these are its signatures under that
    // name, and each call gets the topology only after `init` has made it.
    let call = || unsafe {
        let hwloc = std::mem::ManuallyDrop::new(Library::new(library)?);
        let init = hwloc.get::<extern "C" fn(*mut Topology) -> c_int>(b"hwloc_topology_init")?;
        let filter = hwloc.get::<extern "C" fn(Topology, c_int) -> c_int>(
            b"hwloc_topology_set_io_types_filter",
        )?;
        let load = hwloc.get::<extern "C" fn(Topology) -> c_int>(b"hwloc_topology_load")?;
        let write = hwloc.get::<extern "C" fn(Topology, *const c_char, c_ulong) -> c_int>(
            b"hwloc_topology_export_xml",
        )?;
        let mut topology = std::ptr::null_mut();
        Ok::<_, libloading::Error>(
            init(&raw mut topology) == 0
                && filter(topology, KEEP_ALL) == 0
                && load(topology) == 0
                && write(topology, path.as_ptr(), 0) == 0,
        )
    };
    if call().map_err(io::Error::other)? {
        std::fs::rename(draft, file)
    } else {
        Err(io::Error::last_os_error())
    }
}
