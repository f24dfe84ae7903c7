//! The calls that ULFM adds to MPI, which `mpi-ext.h` declares.

use std::rc::Rc;

use ulfm_core::Group;
use ulfm_core::group::GroupExt;

use super::group;
use super::prelude::*;
use super::request::{NewRequest, start_task};
use crate::progress::block_on;

async fn agree(comm: Rc<Communicator>, flag: Ptr<c_int>) -> Result<()> {
    let outcome = comm.agree(flag.get()? as u32).await;
    if let Some(agreed) = outcome.as_ref().map_or_else(|error| error.agreed_flag(), |&it| Some(it))
    {
        flag.set(agreed as c_int)?;
    }
    Ok(outcome.map(drop)?)
}

async fn shrink(comm: Rc<Communicator>, out: NewComm) -> Result<()> {
    out.set(Handle::NULL)?;
    out.set(comm.derive(comm.shrink().await?).into_handle()?)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Comm_revoke(comm: MpiComm) -> c_int {
    on(comm, |comm| {
        comm.revoke();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Comm_is_revoked(comm: MpiComm, flag: Ptr<c_int>) -> c_int {
    on(comm, |comm| flag.set(comm.is_revoked().into()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Comm_agree(comm: MpiComm, flag: Ptr<c_int>) -> c_int {
    on(comm, |comm| block_on(agree(comm.clone(), flag)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Comm_iagree(
    comm: MpiComm,
    flag: Ptr<c_int>,
    request: NewRequest,
) -> c_int {
    on(comm, |comm| {
        flag.check().and_then(|()| start_task(comm, request, agree(comm.clone(), flag)))
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Comm_shrink(comm: MpiComm, out: NewComm) -> c_int {
    on(comm, |comm| block_on(shrink(comm.clone(), out)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Comm_ishrink(comm: MpiComm, out: NewComm, request: NewRequest) -> c_int {
    on(comm, |comm| out.check().and_then(|()| start_task(comm, request, shrink(comm.clone(), out))))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Comm_get_failed(comm: MpiComm, out: Ptr<Handle<Group>>) -> c_int {
    on(comm, |comm| group::give(out, comm.get_failed()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Comm_ack_failed(comm: MpiComm, count: c_int, total: Ptr<c_int>) -> c_int {
    on(comm, |comm| {
        total.check()?;
        total.set(comm.ack_failed(natural(count, Class::ARG, "the number of failures")?) as c_int)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Comm_failure_ack(comm: MpiComm) -> c_int {
    on(comm, |comm| {
        comm.ack_failed(usize::MAX);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Comm_failure_get_acked(comm: MpiComm, out: Ptr<Handle<Group>>) -> c_int {
    on(comm, |comm| {
        let acknowledged = std::iter::once(0..comm.ack_failed(0));
        group::give(out, comm.get_failed().select(acknowledged))
    })
}
