//! Send, receive and probe.

use std::task::Poll;

use super::prelude::*;
use super::request::{NewRequest, persistent, start};
use crate::abi::Status;
use crate::buffer::{Address, Raw};
use crate::datatype::Type;
use crate::progress::{block_on, test, wait};
use crate::request::TransferArgs;
use crate::transfer::{Filter, Inbound, Mode, Outbound, Receiving, Sending};

#[inline(always)]
fn finish(mut sending: Sending) -> Result<()> {
    if sending.is_sent() { Ok(()) } else { wait(|cx| sending.poll(cx)).result }
}

/// Waits for both halves even if one fails, so that the message of a live neighbour is not lost.
fn exchange(mut receiving: Receiving, sending: Sending, status: Ptr<Status>) -> Result<()> {
    let received = wait(|cx| receiving.poll_to_end(cx)).report(status);
    drop(receiving);
    finish(sending).and(received)
}

/// Defines a nonblocking call and its persistent form. `$check` makes the [`TransferArgs`].
macro_rules! requests {
    ($($name:ident => $launch:ident),*: $check:expr) => {$(
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name(
            data: Address,
            count: c_int,
            datatype: Type,
            peer: c_int,
            tag: c_int,
            comm: MpiComm,
            out: NewRequest,
        ) -> c_int {
            let data = Raw(data, count, datatype);
            on(comm, |comm| $launch(comm, $check(comm, data, peer, tag)?, out))
        }
    )*};
}

/// Defines the blocking, the nonblocking and the persistent send of one mode.
macro_rules! sends {
    ($mode:ident: $blocking:ident, $nonblocking:ident, $persistent:ident) => {
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $blocking(
            data: Address,
            count: c_int,
            datatype: Type,
            to: c_int,
            tag: c_int,
            comm: MpiComm,
        ) -> c_int {
            let data = Raw(data, count, datatype);
            on(comm, |comm| finish(Outbound::new(comm, data, to, tag, Mode::$mode)?.post()?))
        }

        requests!($nonblocking => start, $persistent => persistent: |comm, data, to, tag| {
            Outbound::new(comm, data, to, tag, Mode::$mode).map(TransferArgs::Send)
        });
    };
}

sends!(Standard: MPI_Send, MPI_Isend, MPI_Send_init);
sends!(Synchronous: MPI_Ssend, MPI_Issend, MPI_Ssend_init);
// The standard lets a ready send be a standard one.
sends!(Standard: MPI_Rsend, MPI_Irsend, MPI_Rsend_init);
requests!(MPI_Irecv => start, MPI_Recv_init => persistent: |comm, data, source, tag| {
    Inbound::new(comm, data, source, tag).map(TransferArgs::Receive)
});

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Recv(
    data: Address,
    count: c_int,
    datatype: Type,
    source: c_int,
    tag: c_int,
    comm: MpiComm,
    status: Ptr<Status>,
) -> c_int {
    on(comm, |comm| {
        let inbound = Inbound::new(comm, Raw(data, count, datatype), source, tag)?;
        let (mut receiving, mut unposted) = inbound.begin();
        wait(|cx| receiving.poll_blocking(&mut unposted, cx)).report(status)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Sendrecv(
    send: Address,
    send_count: c_int,
    send_type: Type,
    to: c_int,
    send_tag: c_int,
    recv: Address,
    recv_count: c_int,
    recv_type: Type,
    source: c_int,
    recv_tag: c_int,
    comm: MpiComm,
    status: Ptr<Status>,
) -> c_int {
    on(comm, |comm| {
        let (send, recv) = (Raw(send, send_count, send_type), Raw(recv, recv_count, recv_type));
        let inbound = Inbound::new(comm, recv, source, recv_tag)?;
        let sending = Outbound::new(comm, send, to, send_tag, Mode::Standard)?.post()?;
        exchange(inbound.post(), sending, status)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Sendrecv_replace(
    data: Address,
    count: c_int,
    datatype: Type,
    to: c_int,
    send_tag: c_int,
    source: c_int,
    recv_tag: c_int,
    comm: MpiComm,
    status: Ptr<Status>,
) -> c_int {
    on(comm, |comm| {
        let data = Raw(data, count, datatype);
        let inbound = Inbound::new(comm, data, source, recv_tag)?;
        let sending = Outbound::new(comm, data, to, send_tag, Mode::Standard)?.post_copy()?;
        exchange(inbound.post(), sending, status)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Probe(
    source: c_int,
    tag: c_int,
    comm: MpiComm,
    status: Ptr<Status>,
) -> c_int {
    on(comm, |comm| {
        status.report(match Filter::new(comm, source, tag)? {
            Some(Filter { source, tag }) => block_on(comm.probe(source, tag))?.into(),
            None => Status::NOBODY,
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Iprobe(
    source: c_int,
    tag: c_int,
    comm: MpiComm,
    flag: Ptr<c_int>,
    status: Ptr<Status>,
) -> c_int {
    on(comm, |comm| {
        flag.set(0)?;
        let found = match Filter::new(comm, source, tag)? {
            Some(Filter { source, tag }) => {
                let look = || comm.try_probe(source, tag).transpose();
                test(|_| look().map_or(Poll::Pending, Poll::Ready)).transpose()?.map(Status::from)
            }
            None => Some(Status::NOBODY),
        };
        found.into_iter().for_each(|found| status.report(found));
        flag.set(found.is_some().into())
    })
}
