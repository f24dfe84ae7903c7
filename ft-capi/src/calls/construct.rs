//! Making a communicator from one other.

use ulfm_core::comm::CommExt;
use ulfm_core::group::GroupExt;

use super::info::MpiInfo;
use super::intercomm;
use super::prelude::*;
use crate::abi::UNDEFINED;
use crate::grid::Grid;

const TYPE_SHARED: c_int = 221;

/// Splits `comm`, and gives this rank's part the topology `grid`.
pub fn split(
    comm: &Communicator,
    color: Option<usize>,
    key: i64,
    grid: Option<Grid>,
    out: NewComm,
) -> Result {
    out.set(Handle::NULL)?;
    let color = color.map(|color| color as u32);
    let part = match comm.remote_group() {
        Some(_) => block_on(intercomm::split(comm, color, key))?,
        None => block_on(comm.split(color, key))?.map(|part| comm.derive(part)),
    };
    let Some(mut part) = part else { return Ok(()) };
    part.grid = grid;
    out.set(part.into_handle()?)
}

fn duplicate(comm: &Communicator, out: NewComm) -> Result {
    out.set(Handle::NULL)?;
    let mut copy = comm.derive(block_on(comm.dup())?);
    copy.grid.clone_from(&comm.grid);
    let copy = copy.into_handle()?.get()?;
    if let Err(error) = comm.attributes.copy_to(comm.handle().raw(), &copy.attributes) {
        // The other ranks may have succeeded, and must not wait for this one.
        copy.revoke();
        let _ = copy.free();
        return Err(error);
    }
    out.set(copy.handle())
}

exports!(
    fn MPI_Comm_dup(comm: CommRef, out: NewComm) -> Result {
        duplicate(comm, out)
    }

    fn MPI_Comm_dup_with_info(comm: CommRef, info: MpiInfo, out: NewComm) -> Result {
        info.check().and_then(|()| duplicate(comm, out))
    }

    fn MPI_Comm_split(comm: CommRef, color: c_int, key: c_int, out: NewComm) -> Result {
        let color = (color != UNDEFINED).then(|| natural(color, Class::ARG, "the color"));
        split(comm, color.transpose()?, key.into(), None, out)
    }

    fn MPI_Comm_split_type(
        comm: CommRef,
        kind: c_int,
        key: c_int,
        info: MpiInfo,
        out: NewComm,
    ) -> Result {
        info.check()?;
        ensure([TYPE_SHARED, UNDEFINED].contains(&kind), Class::ARG, "there is no such type")?;
        let host = comm.process().environment().host_of(comm.group().member(comm.rank()));
        split(comm, (kind == TYPE_SHARED).then_some(host), key.into(), None, out)
    }

    fn MPI_Comm_create(comm: CommRef, group: MpiGroup, out: NewComm) -> Result {
        let group = group.get()?;
        let is_subset = group.difference(comm.group()).is_empty();
        ensure(is_subset, Class::GROUP, "the group has members that the communicator lacks")?;
        // Ranks of an intracommunicator may pass disjoint groups, so this is a split.
        let rank = comm.group().translate(comm.rank(), &group);
        let color = rank.and(match comm.remote_group() {
            Some(_) => Some(0),
            None => group.translate(0, comm.group()),
        });
        split(comm, color, rank.unwrap_or(0) as i64, None, out)
    }
);
