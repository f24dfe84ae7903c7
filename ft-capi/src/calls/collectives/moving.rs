//! The collectives that only move data.

use std::borrow::Cow;
use std::rc::Rc;

use ulfm_core::backend::{Blocks, Collective};
use ulfm_core::point::Operation::{Allgather, Alltoall, Barrier, Broadcast, Gather, Scatter};

use super::inter::{NOTHING, exchange, to_all};
use super::{BlockArgs, Ints, Parts, Role, Type, Types, check_distinct, is_inter, run};
use crate::buffer::{Address, Buffer, Raw, copy_of, read, receive, scratch};
use crate::calls::prelude::*;
use crate::calls::request::{NewRequest, start_task};
use crate::progress::block_on;

async fn barrier(comm: Rc<Communicator>) -> Result<()> {
    run(&comm, Barrier, Collective::Barrier).await
}

async fn broadcast(comm: Rc<Communicator>, data: Raw, root: c_int) -> Result<()> {
    let comm = &*comm;
    let role = Role::new(comm, root)?;
    if let Role::Idle = role {
        return exchange(comm, Broadcast, NOTHING, NOTHING).await;
    }
    let data = [data.check()?];
    match (role, is_inter(comm)) {
        (Role::Leaf(root), true) => exchange(comm, Broadcast, NOTHING, (root, &data)).await,
        (_, true) => exchange(comm, Broadcast, (0, &to_all(comm, data[0].clone())), NOTHING).await,
        (Role::Leaf(root), false) => {
            let fill = async |data: &mut [u8]| {
                run(comm, Broadcast, Collective::Broadcast { root, data }).await
            };
            receive(&data, fill).await
        }
        (_, false) => {
            // The engine takes the root's data as mutable too, but only reads it.
            let ([mut data], mut packed) = (data, Vec::new());
            if data.in_place().is_none() {
                packed = data.read()?.into_owned();
            }
            let (root, data) = (comm.rank(), data.in_place().unwrap_or(&mut packed));
            run(comm, Broadcast, Collective::Broadcast { root, data }).await
        }
    }
}

/// What a rank adds to a buffer that it also receives: its send buffer, or else its own block.
fn own_block<'a>(send: &'a Option<Buffer>, recv: &Parts, rank: usize) -> Result<Cow<'a, [u8]>> {
    match send {
        // Some programs pass their own block where MPI requires MPI_IN_PLACE, so that is accepted.
        Some(send) if !send.starts_with(&recv.of(rank)) => send.read(),
        _ => copy_of(&[recv.of(rank)]).map(Cow::Owned),
    }
}

fn unless_in_place(data: Raw) -> Result<Option<Buffer>> {
    (!data.0.is_in_place()).then(|| data.check()).transpose()
}

async fn gather(comm: &Communicator, send: Raw, recv: BlockArgs, root: c_int) -> Result<()> {
    match (Role::new(comm, root)?, is_inter(comm)) {
        (Role::Idle, _) => exchange(comm, Gather, NOTHING, NOTHING).await,
        (Role::Leaf(root), true) => exchange(comm, Gather, (root, &[send.check()?]), NOTHING).await,
        (Role::Root, true) => exchange(comm, Gather, NOTHING, (0, &recv.check(comm)?.each())).await,
        (Role::Leaf(root), false) => {
            let (send, blocks) = (send.check()?, Blocks::Even(0));
            run(
                comm,
                Gather,
                Collective::Gather { root, send: &send.read()?, recv: &mut [], blocks },
            )
            .await
        }
        (Role::Root, false) => {
            let (root, send, parts) = (comm.rank(), unless_in_place(send)?, recv.check(comm)?);
            let (send, blocks) = (&own_block(&send, &parts, root)?, parts.blocks);
            let fill = async |recv: &mut [u8]| {
                run(comm, Gather, Collective::Gather { root, send, recv, blocks }).await
            };
            receive(&parts.buffers, fill).await
        }
    }
}

async fn scatter(comm: &Communicator, send: BlockArgs, recv: Raw, root: c_int) -> Result<()> {
    let (root, parts) = match (Role::new(comm, root)?, is_inter(comm)) {
        (Role::Idle, _) => return exchange(comm, Scatter, NOTHING, NOTHING).await,
        (Role::Leaf(root), true) => {
            return exchange(comm, Scatter, NOTHING, (root, &[recv.check()?])).await;
        }
        (Role::Root, true) => {
            return exchange(comm, Scatter, (0, &send.check(comm)?.each()), NOTHING).await;
        }
        (Role::Leaf(root), false) => (root, None),
        (Role::Root, false) => (comm.rank(), Some(send.check(comm)?)),
    };
    let blocks = parts.as_ref().map_or(Blocks::Even(0), |parts| parts.blocks.clone());
    let send = &read(parts.as_ref().map_or(&[], |parts| &parts.buffers))?;
    let fill = async |recv: &mut [u8]| {
        run(comm, Scatter, Collective::Scatter { root, send, blocks, recv }).await
    };
    match parts.as_ref().map(|parts| parts.of(root)) {
        Some(own) if unless_in_place(recv)?.is_none_or(|recv| recv.starts_with(&own)) => {
            fill(&mut scratch(own.len())?).await
        }
        _ => receive(&[recv.check()?], fill).await,
    }
}

async fn allgather(comm: &Communicator, send: Raw, recv: BlockArgs) -> Result<()> {
    let parts = recv.check(comm)?;
    if is_inter(comm) {
        let outgoing = to_all(comm, send.check()?);
        return exchange(comm, Allgather, (0, &outgoing), (0, &parts.each())).await;
    }
    let send = unless_in_place(send)?;
    let (send, blocks) = (&own_block(&send, &parts, comm.rank())?, parts.blocks);
    let fill = async |recv: &mut [u8]| {
        run(comm, Allgather, Collective::Allgather { send, recv, blocks }).await
    };
    receive(&parts.buffers, fill).await
}

async fn alltoall(comm: &Communicator, send: BlockArgs, recv: BlockArgs) -> Result<()> {
    let incoming = recv.check(comm)?;
    if is_inter(comm) {
        return exchange(comm, Alltoall, (0, &send.check(comm)?.each()), (0, &incoming.each()))
            .await;
    }
    let outgoing = (!send.address().is_in_place()).then(|| send.check(comm)).transpose()?;
    let (send, send_blocks) = match &outgoing {
        Some(outgoing) => {
            check_distinct(&outgoing.buffers[0], &incoming.buffers[0])?;
            (read(&outgoing.buffers)?, outgoing.blocks.clone())
        }
        None => (copy_of(&incoming.buffers)?.into(), incoming.blocks.clone()),
    };
    let (send, recv_blocks) = (&send, incoming.blocks);
    let fill = async |recv: &mut [u8]| {
        run(comm, Alltoall, Collective::Alltoall { send, send_blocks, recv, recv_blocks }).await
    };
    receive(&incoming.buffers, fill).await
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Barrier(comm: MpiComm) -> c_int {
    on(comm, |comm| block_on(barrier(comm.clone())))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Ibarrier(comm: MpiComm, request: NewRequest) -> c_int {
    on(comm, |comm| start_task(comm, request, barrier(comm.clone())))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Bcast(
    data: Address,
    count: c_int,
    of: Type,
    root: c_int,
    comm: MpiComm,
) -> c_int {
    on(comm, |comm| block_on(broadcast(comm.clone(), Raw(data, count, of), root)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Ibcast(
    data: Address,
    count: c_int,
    of: Type,
    root: c_int,
    comm: MpiComm,
    request: NewRequest,
) -> c_int {
    on(comm, |comm| start_task(comm, request, broadcast(comm.clone(), Raw(data, count, of), root)))
}

/// Defines collectives from the forms of their send and receive buffers. Each form is the
/// constructor, with the arguments that it takes from C.
macro_rules! collectives {
    ($($name:ident = $run:ident(
        $send:path [$($s:ident: $s_type:ty),*],
        $recv:path [$($r:ident: $r_type:ty),*]
        $(, $root:ident)?
    );)*) => {$(
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name(
            $($s: $s_type,)* $($r: $r_type,)* $($root: c_int,)? comm: MpiComm
        ) -> c_int {
            on(comm, |comm| block_on($run(comm, $send($($s),*), $recv($($r),*) $(, $root)?)))
        }
    )*};
}

fn even(address: Address, count: c_int, datatype: Type) -> BlockArgs {
    BlockArgs::Even(Raw(address, count, datatype))
}

collectives! {
    MPI_Gather = gather(
        Raw [send: Address, send_count: c_int, send_type: Type],
        even [recv: Address, recv_count: c_int, recv_type: Type],
        root
    );
    MPI_Gatherv = gather(
        Raw [send: Address, send_count: c_int, send_type: Type],
        BlockArgs::Varied [recv: Address, recv_counts: Ints, recv_places: Ints, recv_type: Type],
        root
    );
    MPI_Scatter = scatter(
        even [send: Address, send_count: c_int, send_type: Type],
        Raw [recv: Address, recv_count: c_int, recv_type: Type],
        root
    );
    MPI_Scatterv = scatter(
        BlockArgs::Varied [send: Address, send_counts: Ints, send_places: Ints, send_type: Type],
        Raw [recv: Address, recv_count: c_int, recv_type: Type],
        root
    );
    MPI_Allgather = allgather(
        Raw [send: Address, send_count: c_int, send_type: Type],
        even [recv: Address, recv_count: c_int, recv_type: Type]
    );
    MPI_Allgatherv = allgather(
        Raw [send: Address, send_count: c_int, send_type: Type],
        BlockArgs::Varied [recv: Address, recv_counts: Ints, recv_places: Ints, recv_type: Type]
    );
    MPI_Alltoall = alltoall(
        even [send: Address, send_count: c_int, send_type: Type],
        even [recv: Address, recv_count: c_int, recv_type: Type]
    );
    MPI_Alltoallv = alltoall(
        BlockArgs::Varied [send: Address, send_counts: Ints, send_places: Ints, send_type: Type],
        BlockArgs::Varied [recv: Address, recv_counts: Ints, recv_places: Ints, recv_type: Type]
    );
    MPI_Alltoallw = alltoall(
        BlockArgs::Mixed [send: Address, send_counts: Ints, send_places: Ints, send_types: Types],
        BlockArgs::Mixed [recv: Address, recv_counts: Ints, recv_places: Ints, recv_types: Types]
    );
}
