//! Finds Open MPI's library, and the functions and predefined handles in it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

/// The declarations below are those of the ABI with this soname.
const SONAME: &str = "libmpi.so.40";
const FIRST_WITH_ULFM: u32 = 5;

/// Any handle. Open MPI's are pointers. The default is null, for Open MPI to fill in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Raw(*mut c_void);

// SAFETY: a handle is only ever passed back to Open MPI, which ties no handle to a thread.
unsafe impl Send for Raw {}
// SAFETY: as above.
unsafe impl Sync for Raw {}

impl Raw {
    /// # Safety
    /// `handle` must be one of Open MPI's, and live whenever this crate is given it.
    pub const unsafe fn new(handle: *mut c_void) -> Self {
        Self(handle)
    }

    /// The handle, as C has it.
    pub fn get(self) -> *mut c_void {
        self.0
    }
}

/// An error code other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub c_int);

impl Code {
    pub const NAME: Self = Self(38);
    pub const PROC_FAILED: Self = Self(75);
    pub const PROC_FAILED_PENDING: Self = Self(76);
}

#[inline]
pub fn check(code: c_int) -> Result<(), Code> {
    if code == 0 { Ok(()) } else { Err(Code(code)) }
}

/// An `MPI_Comm`. No copy may be used after it is freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub Raw);

/// `MPI_Status`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct RawStatus {
    pub source: c_int,
    tag: c_int,
    error: c_int,
    cancelled: c_int,
    pub bytes: usize,
}

type Int = c_int;
type Text = *const c_char;
type In = *const c_void;
type Out = *mut c_void;

macro_rules! symbols {
    (functions { $($function:ident($($argument:ty),*);)* } handles { $($handle:ident = $symbol:ident;)* }) => {
        /// The functions and predefined handles that this crate uses.
        #[allow(non_snake_case)]
        pub struct Symbols {
            $(pub $function: unsafe extern "C" fn($($argument),*) -> c_int,)*
            $(pub $handle: Raw,)*
        }

        impl Symbols {
            fn find() -> Result<Self, String> {
                Ok(Self {
                    // SAFETY: the version has been checked, and these are its signatures.
                    $($function: unsafe { find(stringify!($function))? },)*
                    // SAFETY: a predefined handle is the address of its symbol.
                    $($handle: unsafe { find(stringify!($symbol))? },)*
                })
            }
        }
    };
}

symbols! {
    functions {
        MPI_Init_thread(*mut Int, Out, Int, *mut Int);
        MPI_Finalize();
        PMPI_Abort(Raw, Int);
        MPI_Error_string(Int, *mut c_char, *mut Int);
        MPI_Get_processor_name(*mut c_char, *mut Int);
        MPI_Publish_name(Text, Raw, Text);
        MPI_Lookup_name(Text, Raw, *mut c_char);
        MPI_Info_create(*mut Raw);
        MPI_Info_set(Raw, Text, Text);
        MPI_Info_free(*mut Raw);

        MPI_Comm_rank(Raw, *mut Int);
        MPI_Comm_size(Raw, *mut Int);
        MPI_Comm_group(Raw, *mut Raw);
        MPI_Comm_get_attr(Raw, Int, Out, *mut Int);
        MPI_Comm_get_errhandler(Raw, *mut Raw);
        MPI_Errhandler_free(*mut Raw);
        MPI_Comm_set_errhandler(Raw, Raw);
        MPI_Comm_create(Raw, Raw, *mut Raw);
        MPI_Comm_free(*mut Raw);
        MPI_Comm_get_parent(*mut Raw);
        MPI_Comm_spawn_multiple(Int, *const Text, *const *const Text, *const Int, *const Raw, Int, Raw, *mut Raw, *mut Int);
        MPI_Open_port(Raw, *mut c_char);
        MPI_Comm_accept(Text, Raw, Int, Raw, *mut Raw);
        MPI_Intercomm_merge(Raw, Int, *mut Raw);
        MPI_Group_size(Raw, *mut Int);
        MPI_Group_incl(Raw, Int, *const Int, *mut Raw);
        MPI_Group_union(Raw, Raw, *mut Raw);
        MPI_Group_translate_ranks(Raw, Int, *const Int, Raw, *mut Int);
        MPI_Group_free(*mut Raw);

        MPI_Send(In, Int, Raw, Int, Int, Raw);
        MPI_Recv(Out, Int, Raw, Int, Int, Raw, *mut RawStatus);
        MPI_Isend(In, Int, Raw, Int, Int, Raw, *mut Raw);
        MPI_Issend(In, Int, Raw, Int, Int, Raw, *mut Raw);
        MPI_Irecv(Out, Int, Raw, Int, Int, Raw, *mut Raw);
        MPI_Iprobe(Int, Int, Raw, *mut Int, *mut RawStatus);
        MPI_Test(*mut Raw, *mut Int, *mut RawStatus);
        MPI_Cancel(*mut Raw);
        MPI_Request_free(*mut Raw);
        MPI_Bcast(Out, Int, Raw, Int, Raw);
        MPI_Allgather(In, Int, Raw, Out, Int, Raw, Raw);

        MPIX_Comm_revoke(Raw);
        MPIX_Comm_is_revoked(Raw, *mut Int);
        MPIX_Comm_agree(Raw, *mut u32);
        MPIX_Comm_iagree(Raw, *mut u32, *mut Raw);
        MPIX_Comm_shrink(Raw, *mut Raw);
        MPIX_Comm_get_failed(Raw, *mut Raw);
        MPIX_Comm_ack_failed(Raw, Int, *mut Int);
    }
    handles {
        world = ompi_mpi_comm_world;
        comm_self = ompi_mpi_comm_self;
        no_comm = ompi_mpi_comm_null;
        no_request = ompi_request_null;
        empty_group = ompi_mpi_group_empty;
        errors_return = ompi_mpi_errors_return;
        byte = ompi_mpi_byte;
        sixteen_bytes = ompi_mpi_c_double_complex;
    }
}

/// A symbol of the whole process. A C program has its own copies of the predefined handles, which
/// a search of the library alone would miss.
///
/// # Safety
/// `T` must be a pointer of the symbol's type.
pub unsafe fn find<T: Copy>(name: &str) -> Result<T, String> {
    // SAFETY: the caller guarantees the type, and the library is never unloaded.
    let symbol = unsafe { Library::this().get::<T>(name.as_bytes()) };
    symbol.map(|symbol| *symbol).map_err(|_| {
        format!("the MPI library has no {name}: it must be an Open MPI that was built with ULFM")
    })
}

/// Loads the library, unless the program has one. `ULFM_LIBMPI` names it. Otherwise it is that of
/// `mpirun`, and failing that the loader's. `ulfm run` takes its libpmix from the same places.
pub fn load(is_under_launcher: bool) -> Result<&'static Symbols, String> {
    if version().is_err() {
        let named = std::env::var_os("ULFM_LIBMPI").filter(|it| !it.is_empty());
        let path = named.map(PathBuf::from).unwrap_or_else(|| {
            let folder = match is_under_launcher {
                true => libraries_of_mpirun_on_path(),
                false => std::env::var_os("OMPI_LIBDIR_LOC").map(PathBuf::from),
            };
            let beside_mpirun = folder.map(|folder| folder.join(SONAME));
            beside_mpirun.filter(|path| path.exists()).unwrap_or_else(|| SONAME.into())
        });
        // SAFETY: an MPI library's initializers are harmless. Its plug-ins need it to be global.
        let library = unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_GLOBAL) };
        std::mem::forget(library.map_err(|cause| {
            format!("cannot load Open MPI: {cause}. Set ULFM_LIBMPI to the path of its libmpi.so")
        })?);
    }
    check_version(&version()?).map_err(|cause| match is_under_launcher {
        true => format!("{cause}. For Open MPI, put its mpirun on PATH or set ULFM_LIBMPI"),
        false => cause,
    })?;
    Ok(Box::leak(Box::new(Symbols::find()?)))
}

fn libraries_of_mpirun_on_path() -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let mpirun = std::env::split_paths(&path).map(|it| it.join("mpirun")).find(|it| it.is_file());
    Some(mpirun?.canonicalize().ok()?.parent()?.parent()?.join("lib"))
}

fn version() -> Result<String, String> {
    // The most that any make of MPI writes is 8 KiB.
    let (mut text, mut len) = (vec![0_u8; 16 << 10], 0);
    type Function = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
    // SAFETY: every MPI has this signature, and allows the call before it is initialized.
    let code = unsafe { find::<Function>("MPI_Get_library_version")?(text.as_mut_ptr(), &mut len) };
    let text = CStr::from_bytes_until_nul(&text).ok().filter(|_| code == 0);
    Ok(text.ok_or("the MPI library does not tell its version")?.to_string_lossy().into_owned())
}

/// Checks what an MPI library, or its `mpirun --version`, says of itself.
pub fn check_version(text: &str) -> Result<(), String> {
    let words: Vec<_> = text.split([',', '\n']).next().unwrap_or("").split_whitespace().collect();
    let name = words.join(" ");
    let major = words.last().and_then(|it| it.trim_start_matches('v').split('.').next());
    match major.and_then(|major| major.parse::<u32>().ok()).filter(|_| name.contains("Open MPI")) {
        Some(FIRST_WITH_ULFM..) => Ok(()),
        Some(_) => Err(format!(
            "{name} is too old to survive a failure: use Open MPI {FIRST_WITH_ULFM}, or `ulfm run --mpi embedded`"
        )),
        None => Err(format!(
            "this MPI is `{name}`, not Open MPI: use Open MPI {FIRST_WITH_ULFM}, or `ulfm run --mpi embedded`"
        )),
    }
}
