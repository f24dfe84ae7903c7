//! Making, splitting and merging intercommunicators.

use std::cell::Cell;
use std::ffi::c_int;

use futures::future::try_join;
use serde::Serialize;
use serde::de::DeserializeOwned;
use ulfm_core::comm::CommExt;
use ulfm_core::group::GroupExt;
use ulfm_core::id::CommId;
use ulfm_core::message::Tag;
use ulfm_core::{Comm, Group};

use crate::communicator::{Communicator, NewComm, identity};
use crate::entry::on;
use crate::error::{Class, MpiError, Result, ensure};
use crate::pointer::{natural, rank_among};
use crate::progress::block_on;
use crate::single_threaded::single_threaded;
use crate::table::Handle;

single_threaded! {
    /// How many identities this process has proposed.
    static PROPOSED: Cell<u64> = Cell::new(0);
}

/// A leader's way to the other leader.
struct Bridge {
    comm: std::rc::Rc<Communicator>,
    peer: usize,
    tag: Tag,
}

/// A result that can travel.
type Word<T> = Result<T, (c_int, String)>;

fn to_word<T>(result: Result<T>) -> Word<T> {
    result.map_err(|fault| (fault.class().0, fault.0.message))
}

fn from_word<T>(word: Word<T>) -> Result<T> {
    word.map_err(|(class, message)| MpiError::new(Class(class), message))
}

/// Gives every rank of `local` what the other group's leader says, unless either leader has an
/// error. A leader speaks even then, so that the other group does not wait.
async fn exchange<T: Serialize + DeserializeOwned>(
    local: &Comm,
    leader: usize,
    bridge: Option<&Result<Bridge>>,
    own: Result<T>,
) -> Result<T> {
    let mut word = to_word(own);
    if let Some(bridge) = bridge {
        let swap = async {
            let Bridge { comm, peer, tag } = bridge.as_ref().map_err(MpiError::clone)?;
            let sent = comm.send_value(*peer, *tag, &word);
            let ((), (theirs, _)) = try_join(sent, comm.recv_value(*peer, *tag)).await?;
            from_word(theirs)
        };
        let theirs = to_word(swap.await);
        word = word.and(theirs);
    }
    local.broadcast_value(leader, &mut word).await?;
    from_word(word)
}

/// The two groups learn of each other, each member establishes the intercommunicator, and then they
/// learn whether all have.
async fn create(
    local: &Communicator,
    leader: usize,
    bridge: Option<&Result<Bridge>>,
) -> Result<Communicator> {
    PROPOSED.set(PROPOSED.get() + 1);
    let mut proposed = [identity(local, PROPOSED.get()).0];
    let ours = local.broadcast(leader, &mut proposed).await;
    let ours = ours.map(|()| (local.group().clone(), CommId(proposed[0]))).map_err(MpiError::from);
    let theirs = exchange(local, leader, bridge, ours).await;

    let established = theirs.and_then(|(remote, their_id): (Group, CommId)| {
        ensure(remote.intersection(local.group()).is_empty(), Class::ARG, "the groups overlap")?;
        establish(local, (local.group(), CommId(proposed[0])), (&remote, their_id))
    });

    let all_here = local.allreduce_one(u8::from(established.is_ok()), u8::min).await;
    let ours = match (&established, all_here) {
        (Err(fault), _) => Err(fault.clone()),
        (_, Err(error)) => Err(error.into()),
        (_, Ok(all)) => ensure(all == 1, Class::PROC_FAILED, "the call failed at another rank"),
    };
    let confirmed = exchange(local, leader, bridge, ours).await;
    conclude(local, established?, confirmed)
}

/// The intercommunicator between two groups, under the identity that one of them proposes.
fn establish(
    from: &Communicator,
    local: (&Group, CommId),
    remote: (&Group, CommId),
) -> Result<Communicator> {
    let remote_first = remote.0.member(0) < local.0.member(0);
    let ((first, id), (second, _)) = if remote_first { (remote, local) } else { (local, remote) };
    let mut inter = from.derive(from.establish(id, first, Some(second))?);
    inter.remote_first = remote_first;
    Ok(inter)
}

/// Keeps `inter` if it is `confirmed` that all its members have established it.
fn conclude(from: &Comm, inter: Communicator, confirmed: Result<()>) -> Result<Communicator> {
    let backend = from.process().backend();
    confirmed.inspect_err(|_| backend.retract(inter.id()))?;
    backend.link(inter.id(), from.id());
    Ok(inter)
}

/// Splits both groups of `comm` as one, and parts them again. `None` for a color that either lacks.
pub async fn split(
    comm: &Communicator,
    color: Option<u32>,
    key: i64,
) -> Result<Option<Communicator>> {
    let merged = comm.merge(comm.remote_first).await?;
    let Some(part) = merged.split(color, key).await? else { return Ok(None) };
    let local = part.group().intersection(comm.group());
    let remote = part.group().difference(comm.group());
    if remote.is_empty() {
        return Ok(None);
    }
    let id = part.id().derive(&[u64::MAX]);
    let inter = establish(comm, (&local, id), (&remote, id)).inspect_err(|_| part.revoke())?;
    conclude(comm, inter, part.barrier().await.map_err(MpiError::from)).map(Some)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Intercomm_create(
    local: Handle<Communicator>,
    leader: c_int,
    bridge: Handle<Communicator>,
    remote_leader: c_int,
    tag: c_int,
    out: NewComm,
) -> c_int {
    on(local, |local| {
        out.set(Handle::NULL)?;
        local.check_intra()?;
        let leader = rank_among(leader, local.size(), Class::RANK)?;
        let bridge = (local.rank() == leader).then(|| {
            let comm = bridge.get()?;
            let peer = rank_among(remote_leader, comm.peers().size(), Class::RANK)?;
            Ok(Bridge { comm, peer, tag: natural(tag, Class::TAG, "the tag")? as Tag })
        });
        out.set(block_on(create(local, leader, bridge.as_ref()))?.publish()?)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Intercomm_merge(
    comm: Handle<Communicator>,
    high: c_int,
    out: NewComm,
) -> c_int {
    on(comm, |comm| {
        out.set(Handle::NULL)?;
        comm.remote()?;
        out.set(comm.derive(block_on(comm.merge(high != 0))?).publish()?)
    })
}
