//! The types and constants of PMIx that this server uses. They are the same from version 4 on.

use std::ffi::{CStr, c_char, c_int, c_void};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const ERROR: Status = -1;
pub const ERR_TIMEOUT: Status = -24;
pub const ERR_UNREACH: Status = -25;
pub const ERR_BAD_PARAM: Status = -27;
pub const ERR_NOT_FOUND: Status = -46;
pub const ERR_NOT_SUPPORTED: Status = -47;
pub const ERR_DUPLICATE_KEY: Status = -53;
/// The call is done, and its callback will not be called.
pub const OPERATION_SUCCEEDED: Status = -157;
/// The event that Open MPI takes for a death.
pub const ERR_PROC_TERM_WO_SYNC: Status = -200;

/// Ranks from this one up have special meanings, such as "all".
pub const RANK_VALID: u32 = u32::MAX - 50;
pub const RANGE_LOCAL: u8 = 2;
pub const PERSIST_FIRST_READ: u8 = 1;
pub const GROUP_CONSTRUCT: c_int = 0;

/// The tags of a [`Value`].
pub mod tag {
    pub const UNDEF: u16 = 0;
    pub const BOOL: u16 = 1;
    pub const STRING: u16 = 3;
    pub const SIZE: u16 = 4;
    pub const INT: u16 = 6;
    pub const INT32: u16 = 9;
    pub const UINT16: u16 = 13;
    pub const UINT32: u16 = 14;
    pub const PROC: u16 = 22;
    pub const INFO: u16 = 24;
    pub const BYTE_OBJECT: u16 = 27;
    pub const PERSIST: u16 = 30;
    pub const DATA_ARRAY: u16 = 39;
    pub const PROC_RANK: u16 = 40;
    pub const ENVAR: u16 = 46;
}

/// `text` in an array that ends with a NUL. All callers pass names that fit.
pub fn terminated<const N: usize>(text: &str) -> [u8; N] {
    let mut array = [0; N];
    array[..N - 1].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte);
    array
}

/// The text in such an array.
pub fn text_of(array: &[u8]) -> &str {
    CStr::from_bytes_until_nul(array).ok().and_then(|it| it.to_str().ok()).unwrap_or_default()
}

/// `pmix_proc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Proc {
    pub namespace: [u8; 256],
    pub rank: u32,
}

impl Proc {
    pub fn new(namespace: &str, rank: u32) -> Self {
        Self { namespace: terminated(namespace), rank }
    }

    /// The array whose memory `bytes` is a copy of.
    pub fn read_array(bytes: &[u8]) -> Vec<Self> {
        let read = |bytes: &[u8]| {
            let (namespace, rank) = bytes.split_first_chunk()?;
            Some(Self { namespace: *namespace, rank: u32::from_ne_bytes(rank.try_into().ok()?) })
        };
        bytes.chunks(size_of::<Self>()).filter_map(read).collect()
    }
}

/// `pmix_value_t`.
#[repr(C)]
pub struct Value {
    pub tag: u16,
    pub data: Data,
}

#[repr(C)]
pub union Data {
    pub byte: u8,
    pub uint16: u16,
    pub uint32: u32,
    pub integer: c_int,
    pub size: usize,
    pub pointer: *const c_void,
    pub bytes: Bytes,
    pub envar: Envar,
}

/// `pmix_byte_object_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bytes {
    pub start: *const u8,
    pub len: usize,
}

/// `pmix_envar_t`, the widest member of [`Data`].
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Envar {
    pub name: *const c_char,
    pub value: *const c_char,
    pub separator: c_char,
}

/// `pmix_data_array_t`.
#[repr(C)]
pub struct DataArray {
    pub tag: u16,
    pub len: usize,
    pub start: *const c_void,
}

/// `pmix_info_t`.
#[repr(C)]
pub struct Info {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: Value,
}

/// `pmix_pdata_t`.
#[repr(C)]
pub struct PublishedData {
    pub by: Proc,
    pub key: [u8; 512],
    pub value: Value,
}

/// `pmix_app_t`.
#[repr(C)]
pub struct App {
    pub command: *const c_char,
    pub argv: *const *const c_char,
    pub env: *const *const c_char,
    pub directory: *const c_char,
    pub count: c_int,
    pub info: *const Info,
    pub info_len: usize,
}

const _: () = assert!(size_of::<Info>() == 552 && size_of::<PublishedData>() == 808);

/// What a callback is given back.
pub type Token = *mut c_void;

pub type Release = unsafe extern "C" fn(Token);
pub type OnDone = unsafe extern "C" fn(Status, Token);
pub type OnData = unsafe extern "C" fn(Status, *const u8, usize, Token, Option<Release>, Token);
pub type OnInfo = unsafe extern "C" fn(Status, *const Info, usize, Token, Option<Release>, Token);
pub type OnFound = unsafe extern "C" fn(Status, *const PublishedData, usize, Token);
pub type OnSpawned = unsafe extern "C" fn(Status, *const u8, Token);
pub type OnCommitted = unsafe extern "C" fn(Status, *const u8, usize, Token);

/// `pmix_server_module_t`: the functions by which libpmix asks things of its host.
#[derive(Default)]
#[repr(C)]
pub struct Module {
    pub client_connected: Option<OnClient>,
    pub client_finalized: Option<OnClient>,
    pub abort: Option<OnAbort>,
    pub fence: Option<OnFence>,
    pub direct_modex: Option<OnFetch>,
    pub publish: Option<OnPublish>,
    pub lookup: Option<OnKeys<OnFound>>,
    pub unpublish: Option<OnKeys<OnDone>>,
    pub spawn: Option<OnSpawn>,
    pub connect: Option<OnConnect>,
    pub disconnect: Option<OnConnect>,
    /// From `register_events` to `tool_connected`.
    pub before_log: [Option<Release>; 6],
    pub log: Option<OnLog>,
    /// From `allocate` to `push_stdin`.
    pub after_log: [Option<Release>; 7],
    pub group: Option<OnGroup>,
    /// `fabric`, `client_connected2`, and room for those that later versions add.
    pub later: [Option<Release>; 32],
}

type Procs = *const Proc;
type Infos = *const Info;
type OnClient = unsafe extern "C" fn(Procs, Token, Option<OnDone>, Token) -> Status;
type OnAbort = unsafe extern "C" fn(
    Procs,
    Token,
    c_int,
    *const c_char,
    Procs,
    usize,
    Option<OnDone>,
    Token,
) -> Status;
type OnFence =
    unsafe extern "C" fn(Procs, usize, Infos, usize, *const u8, usize, OnData, Token) -> Status;
type OnFetch = unsafe extern "C" fn(Procs, Infos, usize, OnData, Token) -> Status;
type OnPublish = unsafe extern "C" fn(Procs, Infos, usize, OnDone, Token) -> Status;
type OnKeys<T> =
    unsafe extern "C" fn(Procs, *const *const c_char, Infos, usize, T, Token) -> Status;
type OnSpawn =
    unsafe extern "C" fn(Procs, Infos, usize, *const App, usize, OnSpawned, Token) -> Status;
type OnConnect = unsafe extern "C" fn(Procs, usize, Infos, usize, OnDone, Token) -> Status;
type OnLog = unsafe extern "C" fn(Procs, Infos, usize, Infos, usize, Option<OnDone>, Token);
type OnGroup =
    unsafe extern "C" fn(c_int, *const c_char, Procs, usize, Infos, usize, OnInfo, Token) -> Status;
