//! The functions that libpmix calls on its progress thread, when ranks need something of the job.
//!
//! Each is sound because libpmix keeps to the PMIx standard: what it passes is valid during the
//! call, and if the call gives success, its callback may be called once with its token.

use std::ffi::{c_char, c_int};
use std::io::Write;
use std::ptr::null;
use std::sync::Mutex;

use ulfm_control::pmi::{Fence, FenceKind, Refusal, Reply, Request};
use ulfm_control::rank_protocol::FromRank;

use super::abi::{
    self, App, Info, Module, OnData, OnDone, OnFound, OnInfo, OnSpawned, Proc, PublishedData,
    Status, Token, terminated,
};
use super::group::{GROUP_DATA, GroupResults};
use super::info::{Arena, Attribute, Attributes, slice, string, strings};
use super::{requests, state, toolkit};
use crate::message::FromServer;

pub fn module() -> Module {
    Module {
        client_connected: Some(client_connected),
        client_finalized: Some(client_finalized),
        abort: Some(abort),
        fence: Some(fence),
        direct_modex: Some(fetch),
        publish: Some(publish),
        lookup: Some(look_up),
        unpublish: Some(unpublish),
        spawn: Some(spawn),
        connect: Some(connect::<true>),
        disconnect: Some(connect::<false>),
        log: Some(log),
        group: Some(group),
        ..Module::default()
    }
}

/// A token of libpmix's, on its way through the table of answers.
struct Returned(Token);

// SAFETY: this server never reads through a token. It only gives it back, on the progress thread.
unsafe impl Send for Returned {}

impl Returned {
    fn get(self) -> Token {
        self.0
    }
}

fn status_of(reply: &Reply) -> Status {
    match reply {
        Reply::Failed(Refusal::NotFound) => abi::ERR_NOT_FOUND,
        Reply::Failed(Refusal::Exists) => abi::ERR_DUPLICATE_KEY,
        Reply::Failed(Refusal::TimedOut) => abi::ERR_TIMEOUT,
        Reply::Failed(Refusal::PeerEnded) => abi::ERR_UNREACH,
        Reply::Failed(Refusal::Impossible) => abi::ERROR,
        _ => abi::SUCCESS,
    }
}

/// Runs an upcall's body, either of whose results is a status.
fn serve(body: impl FnOnce(&mut state::State) -> Result<Status, Status>) -> Status {
    body(&mut state::lock()).unwrap_or_else(|status| status)
}

/// The callback and the token by which libpmix frees `value`.
fn released<T>(value: T) -> (Option<abi::Release>, Token) {
    unsafe extern "C" fn release<T>(token: Token) {
        // SAFETY: the token is the box below, and libpmix releases it once.
        drop(unsafe { Box::from_raw(token.cast::<T>()) });
    }
    (Some(release::<T>), Box::into_raw(Box::new(value)).cast())
}

fn answer_with_status(done: OnDone, token: Token) -> impl FnOnce(Reply) + Send {
    let token = Returned(token);
    // SAFETY: see the top of the file.
    move |reply| unsafe { done(status_of(&reply), token.get()) }
}

fn answer_with_data(done: OnData, token: Token) -> impl FnOnce(Reply) + Send {
    let token = Returned(token);
    move |reply| {
        let status = status_of(&reply);
        let data = if let Reply::Fenced { data, .. } | Reply::Committed(data) = reply {
            data
        } else {
            Vec::new()
        };
        let (start, len) = (if data.is_empty() { null() } else { data.as_ptr() }, data.len());
        let (release, held) = released(data);
        // SAFETY: see the top of the file. The data stays in place until it is released.
        unsafe { done(status, start, len, token.get(), release, held) }
    }
}

unsafe extern "C" fn client_connected(
    client: *const Proc,
    _: Token,
    _: Option<OnDone>,
    _: Token,
) -> Status {
    // SAFETY: see the top of the file.
    let client = unsafe { &*client };
    serve(|state| {
        state.send(&FromServer::Joined(state.identify(client)?));
        Ok(abi::OPERATION_SUCCEEDED)
    })
}

unsafe extern "C" fn client_finalized(
    client: *const Proc,
    _: Token,
    _: Option<OnDone>,
    _: Token,
) -> Status {
    // SAFETY: see the top of the file.
    let client = unsafe { &*client };
    serve(|state| {
        let id = state.identify(client)?;
        toolkit::forget(state, id);
        state.send(&FromServer::finalized(id));
        Ok(abi::OPERATION_SUCCEEDED)
    })
}

/// An abort ends the whole job, whomever it names. The rank gets no answer, and waits to be killed,
/// so that its peers do not fail because it has gone.
unsafe extern "C" fn abort(
    client: *const Proc,
    _: Token,
    code: c_int,
    _: *const c_char,
    _: *const Proc,
    _: usize,
    _: Option<OnDone>,
    _: Token,
) -> Status {
    // SAFETY: see the top of the file.
    let client = unsafe { &*client };
    serve(|state| {
        state.send(&FromServer::Message(
            state.identify(client)?,
            FromRank::Abort { code, reason: None },
        ));
        Ok(abi::SUCCESS)
    })
}

fn enter(
    kind: FenceKind,
    members: &[Proc],
    data: Vec<u8>,
    answer: impl FnOnce(Reply) + Send + 'static,
) -> Status {
    serve(|state| {
        let fence = Fence { kind, members: state.identify_all(members)? };
        Ok(state.request(Request::Fence(fence, data), answer))
    })
}

unsafe extern "C" fn fence(
    members: *const Proc,
    count: usize,
    _: *const Info,
    _: usize,
    data: *const u8,
    len: usize,
    done: OnData,
    token: Token,
) -> Status {
    // SAFETY: see the top of the file.
    let (members, data) = unsafe { (slice(members, count), slice(data, len)) };
    enter(FenceKind::Barrier, members, data.into(), answer_with_data(done, token))
}

/// Serves a connect, or with `false` a disconnect.
unsafe extern "C" fn connect<const CONNECTS: bool>(
    members: *const Proc,
    count: usize,
    _: *const Info,
    _: usize,
    done: OnDone,
    token: Token,
) -> Status {
    let kind = if CONNECTS { FenceKind::Connect } else { FenceKind::Disconnect };
    // SAFETY: see the top of the file.
    enter(kind, unsafe { slice(members, count) }, Vec::new(), answer_with_status(done, token))
}

/// Open MPI makes a group for each communicator of a session, and needs a number for it.
unsafe extern "C" fn group(
    operation: c_int,
    name: *const c_char,
    members: *const Proc,
    count: usize,
    infos: *const Info,
    len: usize,
    done: OnInfo,
    token: Token,
) -> Status {
    // SAFETY: see the top of the file.
    let (name, members, attributes) =
        unsafe { (string(name), slice(members, count), Attributes::read(infos, len)) };
    let data = if let Some(Attribute::Bytes(data)) = attributes.get(GROUP_DATA) {
        data.clone()
    } else {
        Vec::new()
    };
    let (token, membership) = (Returned(token), members.to_vec());
    let answer = move |reply: Reply| {
        let (status, mut results) = (status_of(&reply), GroupResults::default());
        if let (Reply::Fenced { data, serial }, abi::GROUP_CONSTRUCT) = (reply, operation) {
            results = GroupResults::new(serial, membership, &data);
        }
        let (infos, len) = (
            if results.infos.is_empty() { null() } else { results.infos.as_mut_ptr().cast_const() },
            results.infos.len(),
        );
        let (release, held) = released(results);
        // SAFETY: see the top of the file. The results live until they are released.
        unsafe { done(status, infos, len, token.get(), release, held) }
    };
    enter(FenceKind::Group(name.to_string_lossy().into()), members, data, answer)
}

/// Open MPI's help messages come this way. They go to the standard error that this process shares
/// with its daemon, and a node's ranks often all send the same.
unsafe extern "C" fn log(
    _: *const Proc,
    data: *const Info,
    len: usize,
    _: *const Info,
    _: usize,
    done: Option<OnDone>,
    token: Token,
) {
    static LAST: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    // SAFETY: see the top of the file.
    for (_, attribute) in unsafe { Attributes::read(data, len) }.0 {
        if let (Attribute::Text(text), Ok(mut last)) = (attribute, LAST.lock())
            && *last != text
        {
            let _ = std::io::stderr().write_all(&text);
            *last = text;
        }
    }
    // libpmix holds a lock during this call that the callback takes.
    if let Some(done) = done {
        state::lock().answer_soon(Box::new(answer_with_status(done, token)), Reply::Done);
    }
}

unsafe extern "C" fn fetch(
    process: *const Proc,
    _: *const Info,
    _: usize,
    done: OnData,
    token: Token,
) -> Status {
    // SAFETY: see the top of the file.
    let process = unsafe { &*process };
    // What concerns a whole world, every node has been told already.
    serve(|state| {
        Ok(state.request(Request::Fetch(state.identify(process)?), answer_with_data(done, token)))
    })
}

unsafe extern "C" fn publish(
    client: *const Proc,
    infos: *const Info,
    len: usize,
    done: OnDone,
    token: Token,
) -> Status {
    // SAFETY: see the top of the file.
    let (client, attributes) = unsafe { (&*client, Attributes::read(infos, len)) };
    serve(|state| {
        let by = state.identify(client)?;
        let (name, value) = requests::datum(&attributes)?;
        if toolkit::is_reserved(name) {
            return Ok(toolkit::publish(state, by, name, value));
        }
        let (name, value) = requests::published(&state.worlds, by, &attributes)?;
        Ok(state.request(Request::Publish(name, value), answer_with_status(done, token)))
    })
}

/// Open MPI asks about one name at a time.
fn only_name(names: Vec<std::ffi::OsString>) -> Result<String, Status> {
    let [name] = <[_; 1]>::try_from(names).map_err(|_| abi::ERR_NOT_SUPPORTED)?;
    name.into_string().map_err(|_| abi::ERR_BAD_PARAM)
}

unsafe extern "C" fn look_up(
    client: *const Proc,
    names: *const *const c_char,
    infos: *const Info,
    len: usize,
    done: OnFound,
    token: Token,
) -> Status {
    // SAFETY: see the top of the file.
    let (client, names, attributes) =
        unsafe { (&*client, strings(names), Attributes::read(infos, len)) };
    let token = Returned(token);
    serve(|state| {
        let look_up = requests::look_up(
            &state.worlds,
            state.identify(client)?,
            only_name(names)?,
            &attributes,
        );
        let key = terminated(&look_up.name);
        let answer = move |reply: Reply| {
            let (status, mut arena) = (status_of(&reply), Arena::default());
            let found = if let Reply::Found(published) = reply {
                let (namespace, rank) = state::lock().name(published.by).unwrap_or_default();
                let value = arena.value(requests::value_of(&published));
                Some(PublishedData { by: Proc::new(&namespace, rank), key, value })
            } else {
                None
            };
            let start = found.as_ref().map_or(null(), std::ptr::from_ref);
            // SAFETY: see the top of the file. The callback copies the data before it returns.
            unsafe { done(status, start, found.iter().len(), token.get()) }
        };
        if toolkit::is_reserved(&look_up.name) {
            return Ok(toolkit::look_up(state, look_up.by, &look_up.name, Box::new(answer)));
        }
        Ok(state.request(Request::LookUp(look_up), answer))
    })
}

unsafe extern "C" fn unpublish(
    _: *const Proc,
    names: *const *const c_char,
    _: *const Info,
    _: usize,
    done: OnDone,
    token: Token,
) -> Status {
    // SAFETY: see the top of the file.
    let names = unsafe { strings(names) };
    serve(|state| {
        Ok(state.request(Request::Unpublish(only_name(names)?), answer_with_status(done, token)))
    })
}

unsafe extern "C" fn spawn(
    client: *const Proc,
    infos: *const Info,
    len: usize,
    apps: *const App,
    count: usize,
    done: OnSpawned,
    token: Token,
) -> Status {
    // SAFETY: see the top of the file, which covers all that an app points to.
    let (client, common, apps) = unsafe {
        let read = |app: &App| requests::App {
            program: string(app.command),
            argv: strings(app.argv),
            env: strings(app.env),
            directory: string(app.directory),
            count: app.count.try_into().unwrap_or(0),
            attributes: Attributes::read(app.info, app.info_len),
        };
        (&*client, Attributes::read(infos, len), slice(apps, count).iter().map(read).collect())
    };
    let token = Returned(token);
    let answer = move |reply: Reply| {
        let world = if let Reply::Spawned(world) = reply { Some(world) } else { None };
        let name = world.map(|world| terminated::<256>(&state::lock().worlds.site.name_of(world)));
        // SAFETY: see the top of the file. The callback copies the name before it returns.
        unsafe {
            done(status_of(&reply), name.as_ref().map_or(null(), |it| it.as_ptr()), token.get())
        }
    };
    serve(|state| match requests::spawn(state.identify(client)?, &common, apps) {
        Ok(spawn) => Ok(state.request(Request::Spawn(spawn), answer)),
        Err(cause) => {
            state.send(&FromServer::Warning(format!("cannot spawn: {cause}")));
            Err(abi::ERR_BAD_PARAM)
        }
    })
}
