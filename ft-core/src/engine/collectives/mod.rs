//! Collective algorithms, over point-to-point messages on a channel of their own.
//!
//! Every reduction joins neighbouring blocks of ranks along the binomial tree of rank 0, whatever
//! its root and algorithm. That keeps rank order, and makes the result's bits depend on nothing but
//! the number of ranks, which matters because a repair moves ranks between hosts. Whatever only
//! copies data takes a tree that enters each host once.

mod bulk;
mod short;
mod trees;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};

use futures::future::{try_join, try_join_all};

use self::bulk::{PIECE_BYTES, finish_all};
use self::short::SHORT_BYTES;
use self::trees::{Binomial, ByNode};
use crate::backend::{Backend, Blocks, Collective, Combine, Lower, Request, filled};
use crate::error::{ErrorKind, Result, error};
use crate::id::CommId;
use crate::message::{Sink, Tag};
use crate::nodes::Nodes;

/// Up to this many ranks, if a power of two, an allreduce takes log n exchanges. Above it, their
/// n log n messages cost more than going up a tree and down again.
const DOUBLING_LIMIT: usize = 4;
/// How many peers an all-to-all receives from at once.
const ALLTOALL_RECEIVES: usize = 16;

/// A backend that carries the messages of collectives apart from the application's. They are polled
/// and abandoned as any other, and any member's failure interrupts them.
pub trait CollectiveTransport: Backend {
    /// How many peers an all-to-all sends to at once. The more, the less often a rank waits for a
    /// peer to get its turn. But a backend may have to copy each block.
    const ALLTOALL_SENDS: usize;

    /// Starts a send to a member. `None` means that it is already complete.
    fn post_part(&self, comm: CommId, to: usize, tag: Tag, data: &[u8]) -> Result<Option<Request>>;
    /// Starts a receive from a member. `None` means that `sink` has the message already.
    fn expect_part(
        &self,
        comm: CommId,
        from: usize,
        tag: Tag,
        sink: &mut dyn Sink,
    ) -> Option<Request>;
}

/// One member's part in one collective. Ranks here are member numbers.
pub struct CollectiveOp<'a, C> {
    transport: &'a C,
    comm: CommId,
    tag: Tag,
    me: usize,
    size: usize,
    /// `None` if all are on one host.
    nodes: Option<Arc<Nodes>>,
}

/// A buffer that a message must fill exactly.
struct Exact<'a>(&'a mut [u8]);

impl Sink for Exact<'_> {
    fn reserve(&mut self, len: usize) -> Result<&mut [u8]> {
        if len == self.0.len() {
            return Ok(self.0);
        }
        let expected = self.0.len();
        Err(error(
            ErrorKind::Truncated,
            format_args!("the ranks disagree about a collective: {len} bytes came for {expected}"),
        ))
    }
}

/// Room for another rank's elements. A few of them need no allocation.
struct Scratch([u8; 64], Vec<u8>);

impl Default for Scratch {
    fn default() -> Self {
        Self([0; 64], Vec::new())
    }
}

impl Scratch {
    fn of(&mut self, len: usize) -> &mut [u8] {
        self.0.get_mut(..len).unwrap_or_else(|| {
            self.1.resize(len, 0);
            &mut self.1
        })
    }
}

/// Gives a request up, unless it has finished.
struct Posted<F: FnMut(Request)>(Option<Request>, F);

impl<F: FnMut(Request)> Posted<F> {
    async fn finish<R>(
        mut self,
        mut poll: impl FnMut(Request, &mut std::task::Context<'_>) -> Poll<Result<R>>,
    ) -> Result<()> {
        poll_fn(|cx| {
            let Some(request) = self.0 else { return Poll::Ready(Ok(())) };
            let result = ready!(poll(request, cx));
            self.0 = None;
            Poll::Ready(result.map(drop))
        })
        .await
    }
}

impl<F: FnMut(Request)> Drop for Posted<F> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(&mut self.1);
    }
}

impl<'a, C: CollectiveTransport> CollectiveOp<'a, C> {
    /// The part of member `me` of `size` in the collective that `comm` numbers `tag`.
    pub fn new(
        transport: &'a C,
        comm: CommId,
        tag: Tag,
        (me, size): (usize, usize),
        nodes: Option<Arc<Nodes>>,
    ) -> Self {
        Self { transport, comm, tag, me, size, nodes }
    }

    /// Plays that part.
    pub async fn run(&self, operation: Collective<'_>) -> Result<()> {
        match operation {
            Collective::Barrier => self.barrier().await,
            Collective::Broadcast { root, data } if data.len() >= PIECE_BYTES => {
                Box::pin(self.broadcast_in_pieces(root, data)).await
            }
            Collective::Broadcast { root, data } => self.broadcast(root, data).await,
            Collective::BroadcastVec { root, data } => {
                if let Some(parent) = self.by_node(root).parent() {
                    self.recv_into(parent, data).await?;
                }
                self.send_down(root, data).await
            }
            Collective::Reduce { root, data, combine } => self.reduce(root, data, combine).await,
            Collective::Allreduce { source, data, combine, .. } if data.len() <= SHORT_BYTES => {
                self.allreduce_first(filled(data, source), combine).await
            }
            Collective::Allreduce { source, data, width, combine } => {
                Box::pin(self.allreduce_long(source, data, width, combine)).await
            }
            Collective::Scan { data, combine } => self.scan(data, combine).await,
            Collective::Gather { root, send, recv, blocks } => {
                self.gather(root, send, recv, &blocks).await
            }
            Collective::Allgather { send, recv, blocks } => {
                self.allgather(send, recv, &blocks).await
            }
            Collective::Scatter { root, send, blocks, recv } => {
                self.scatter(root, send, &blocks, recv).await
            }
            Collective::Alltoall { send, send_blocks, recv, recv_blocks } => {
                // Boxed, so that the other collectives' futures stay small.
                Box::pin(self.alltoall(send, &send_blocks, recv, &recv_blocks)).await
            }
        }
    }

    /// Half a barrier: `root` returns only once everyone has entered.
    pub async fn report_to(&self, root: usize) -> Result<()> {
        let tree = self.by_node(root);
        for child in tree.children() {
            self.recv(child, &mut []).await?;
        }
        match tree.parent() {
            Some(parent) => self.send(parent, &[]).await,
            None => Ok(()),
        }
    }

    /// Starts a send at once.
    fn send(&self, to: usize, data: &[u8]) -> impl Future<Output = Result<()>> {
        let request = self.transport.post_part(self.comm, to, self.tag, data);
        let abandon = |request| self.transport.abandon_send(request, data);
        let posted = request.map(|request| Posted(request, abandon));
        async { posted?.finish(|request, cx| self.transport.poll_send(request, cx)).await }
    }

    async fn recv_into(&self, from: usize, sink: &mut (impl Sink + Send)) -> Result<()> {
        let request = self.transport.expect_part(self.comm, from, self.tag, sink);
        let posted = Posted(request, |request| self.transport.abandon_recv(request));
        posted.finish(|request, cx| self.transport.poll_recv(request, sink, cx)).await
    }

    async fn recv(&self, from: usize, data: &mut [u8]) -> Result<()> {
        self.recv_into(from, &mut Exact(data)).await
    }

    /// The place of `member` in the tree that reductions go up.
    fn by_rank(&self, member: usize) -> Binomial {
        Binomial { me: member, root: 0, size: self.size }
    }

    fn by_node(&self, root: usize) -> ByNode<'_> {
        ByNode::new(Binomial { me: self.me, root, size: self.size }, self.nodes.as_deref())
    }

    async fn barrier(&self) -> Result<()> {
        if self.nodes.is_none() || self.doubles() {
            return self.allreduce_first(&mut [], &|_, _, _| ()).await;
        }
        self.report_to(0).await?;
        self.broadcast(0, &mut []).await
    }

    fn doubles(&self) -> bool {
        self.size <= DOUBLING_LIMIT && self.size.is_power_of_two()
    }

    async fn send_down(&self, root: usize, data: &[u8]) -> Result<()> {
        for child in self.by_node(root).children().rev() {
            self.send(child, data).await?;
        }
        Ok(())
    }

    async fn broadcast(&self, root: usize, data: &mut [u8]) -> Result<()> {
        if let Some(parent) = self.by_node(root).parent() {
            self.recv(parent, data).await?;
        }
        self.send_down(root, data).await
    }

    /// Leaves the result in `data` at rank 0, and partial results elsewhere.
    async fn reduce_to_zero(&self, data: &mut [u8], combine: Combine<'_>) -> Result<()> {
        let mut scratch = Scratch::default();
        for child in self.by_rank(self.me).children() {
            let other = scratch.of(data.len());
            self.recv(child, other).await?;
            combine(data, other, Lower::Own);
        }
        match self.by_rank(self.me).parent() {
            Some(parent) => self.send(parent, data).await,
            None => Ok(()),
        }
    }

    async fn reduce(&self, root: usize, data: &mut [u8], combine: Combine<'_>) -> Result<()> {
        if self.me == root {
            self.reduce_to_zero(data, combine).await?;
            return if root == 0 { Ok(()) } else { self.recv(0, data).await };
        }
        let mut partial = data.to_vec();
        self.reduce_to_zero(&mut partial, combine).await?;
        if self.me == 0 { self.send(root, &partial).await } else { Ok(()) }
    }

    /// What every allreduce begins with, so that ranks that disagree about its length still meet.
    async fn allreduce_first(&self, data: &mut [u8], combine: Combine<'_>) -> Result<()> {
        match self.nodes {
            None => self.allreduce_short(data, combine).await,
            Some(_) => self.allreduce(data, combine).await,
        }
    }

    async fn allreduce_long(
        &self,
        source: Option<&[u8]>,
        data: &mut [u8],
        width: usize,
        combine: Combine<'_>,
    ) -> Result<()> {
        let is_bulky = self.is_bulky(data, width);
        if is_bulky || self.nodes.is_none() {
            self.check_same_cuts(data.len(), width).await?;
        }
        if is_bulky {
            self.allreduce_by_shares(source, data, width, combine).await
        } else {
            self.allreduce(filled(data, source), combine).await
        }
    }

    async fn allreduce(&self, data: &mut [u8], combine: Combine<'_>) -> Result<()> {
        if !self.doubles() {
            self.reduce_to_zero(data, combine).await?;
            return self.broadcast(0, data).await;
        }
        let mut scratch = Scratch::default();
        let other = scratch.of(data.len());
        for level in 0..self.size.trailing_zeros() {
            let peer = self.me ^ (1 << level);
            let sending = self.send(peer, data);
            self.recv(peer, other).await?;
            sending.await?;
            combine(data, other, if peer < self.me { Lower::Other } else { Lower::Own });
        }
        Ok(())
    }

    async fn scan(&self, data: &mut [u8], combine: Combine<'_>) -> Result<()> {
        let mut other = vec![0; data.len()];
        for level in 0..self.size.next_power_of_two().trailing_zeros() {
            let (above, below) = (self.me + (1 << level), self.me.checked_sub(1 << level));
            let send =
                async { if above < self.size { self.send(above, data).await } else { Ok(()) } };
            let recv = async {
                if let Some(below) = below { self.recv(below, &mut other).await } else { Ok(()) }
            };
            try_join(send, recv).await?;
            if below.is_some() {
                combine(data, &other, Lower::Other);
            }
        }
        Ok(())
    }

    async fn gather(
        &self,
        root: usize,
        send: &[u8],
        recv: &mut [u8],
        blocks: &Blocks,
    ) -> Result<()> {
        if self.me != root {
            return self.send(root, send).await;
        }
        copy_own(send, &mut recv[blocks.of(root)])?;
        for rank in (0..self.size).filter(|&rank| rank != root) {
            self.recv(rank, &mut recv[blocks.of(rank)]).await?;
        }
        Ok(())
    }

    async fn allgather(&self, send: &[u8], recv: &mut [u8], blocks: &Blocks) -> Result<()> {
        copy_own(send, &mut recv[blocks.of(self.me)])?;
        for child in self.by_rank(self.me).children() {
            self.recv(child, &mut recv[blocks.span(self.by_rank(child).subtree())]).await?;
        }
        if let Some(parent) = self.by_rank(self.me).parent() {
            self.send(parent, &recv[blocks.span(self.by_rank(self.me).subtree())]).await?;
        }
        self.broadcast(0, recv).await
    }

    async fn scatter(
        &self,
        root: usize,
        send: &[u8],
        blocks: &Blocks,
        recv: &mut [u8],
    ) -> Result<()> {
        if self.me != root {
            return self.recv(root, recv).await;
        }
        copy_own(&send[blocks.of(root)], recv)?;
        for rank in (0..self.size).filter(|&rank| rank != root) {
            self.send(rank, &send[blocks.of(rank)]).await?;
        }
        Ok(())
    }

    async fn alltoall(
        &self,
        send: &[u8],
        send_blocks: &Blocks,
        mut recv: &mut [u8],
        recv_blocks: &Blocks,
    ) -> Result<()> {
        let mut parts: Vec<(usize, &mut [u8])> = (0..self.size)
            .map(|rank| {
                (
                    rank,
                    recv.split_off_mut(..recv_blocks.of(rank).len()).expect("the blocks fill it"),
                )
            })
            .collect();
        // At distance d, a rank sends to the one d above and receives from the one d below.
        parts.rotate_left(self.me + 1);
        parts.reverse();
        copy_own(&send[send_blocks.of(self.me)], parts[0].1)?;
        for window in parts[1..].chunks_mut(C::ALLTOALL_SENDS) {
            let targets =
                window.iter().map(|(from, _)| (2 * self.me + self.size - from) % self.size);
            let sends: Vec<_> =
                targets.map(|to| self.send(to, &send[send_blocks.of(to)])).collect();
            for parts in window.chunks_mut(ALLTOALL_RECEIVES) {
                try_join_all(parts.iter_mut().map(|(from, part)| self.recv(*from, part))).await?;
            }
            finish_all(sends).await?;
        }
        Ok(())
    }
}

fn copy_own(from: &[u8], to: &mut [u8]) -> Result<()> {
    Exact(to).reserve(from.len()).map(|to| to.copy_from_slice(from))
}
