//! Collective algorithms, over point-to-point messages on a channel of their own.
//!
//! Every reduction joins neighbouring blocks of ranks along the binomial tree of rank 0, whatever
//! its root and algorithm. That keeps rank order, and makes the result's bits depend on nothing but
//! the number of ranks.

use std::future::poll_fn;
use std::ops::Range;
use std::task::{Poll, ready};

use futures::future::{try_join, try_join_all};

use super::shared::SharedEngine;
use super::transport::Transport;
use super::wire::{Channel, Envelope};
use crate::backend::{Backend, Blocks, Collective, Combine, Lower, Request};
use crate::error::{ErrorKind, Result, error};
use crate::id::CommId;
use crate::message::{Match, Sink};

/// Up to this many ranks, if a power of two, an allreduce takes log n exchanges. Above it, their
/// n log n messages cost more than going up a tree and down again.
const DOUBLING_LIMIT: usize = 4;
/// How many peers an all-to-all exchanges with at once.
const ALLTOALL_WINDOW: usize = 16;

/// One member's part in one collective. Ranks here are member numbers.
pub(super) struct Round<'a, T> {
    engine: &'a SharedEngine<T>,
    envelope: Envelope,
    me: usize,
    size: usize,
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

impl<'a, T: Transport> Round<'a, T> {
    pub fn begin(engine: &'a SharedEngine<T>, comm: CommId) -> Result<Self> {
        engine.with(|locked| {
            locked.check_interruption(comm, Channel::Collective, Match::Any)?;
            let context = locked.contexts.get_mut(&comm).expect("it is not interrupted");
            let tag = context.collectives_begun;
            context.collectives_begun = tag.wrapping_add(1);
            let envelope = Envelope { comm, channel: Channel::Collective, tag };
            Ok(Self { engine, envelope, me: context.me(), size: context.layout.members.size() })
        })
    }

    pub async fn run(&self, operation: Collective<'_>) -> Result<()> {
        match operation {
            Collective::Barrier => self.allreduce(&mut [], &|_, _, _| ()).await,
            Collective::Broadcast { root, data } => self.broadcast(root, data).await,
            Collective::BroadcastVec { root, data } => {
                if let Some(parent) = self.parent(root) {
                    self.recv_into(parent, data).await?;
                }
                self.send_down(root, data).await
            }
            Collective::Reduce { root, data, combine } => self.reduce(root, data, combine).await,
            Collective::Allreduce { data, combine } => self.allreduce(data, combine).await,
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
        self.reduce(root, &mut [], &|_, _, _| ()).await
    }

    async fn send(&self, to: usize, data: &[u8]) -> Result<()> {
        let request = self.engine.with(|engine| engine.post_send(self.envelope, to, data))?;
        let posted = Posted(request, |request| self.engine.abandon_send(request, data));
        posted.finish(|request, cx| self.engine.poll_send(request, cx)).await
    }

    async fn recv_into(&self, from: usize, sink: &mut (impl Sink + Send)) -> Result<()> {
        let Envelope { comm, channel, tag } = self.envelope;
        let request =
            self.engine.with(|engine| engine.post_recv(comm, channel, from.into(), tag.into()));
        let posted = Posted(Some(request), |request| self.engine.abandon_recv(request));
        posted.finish(|request, cx| self.engine.poll_recv(request, sink, cx)).await
    }

    async fn recv(&self, from: usize, data: &mut [u8]) -> Result<()> {
        self.recv_into(from, &mut Exact(data)).await
    }

    /// This member's distance from `root`, going up and around.
    fn position(&self, root: usize) -> usize {
        (self.me + self.size - root) % self.size
    }

    /// The positions below and at `position` in a binomial tree.
    fn subtree(&self, position: usize) -> Range<usize> {
        let span = if position == 0 { self.size } else { 1 << position.trailing_zeros() };
        position..self.size.min(position + span)
    }

    fn parent(&self, root: usize) -> Option<usize> {
        let position = self.position(root);
        (position > 0).then(|| ((position & (position - 1)) + root) % self.size)
    }

    /// This member's children in the binomial tree of `root`, nearest first.
    fn children(&self, root: usize) -> impl DoubleEndedIterator<Item = usize> + use<T> {
        let (me, size) = (self.me, self.size);
        let levels = self.subtree(self.position(root)).len().next_power_of_two().trailing_zeros();
        (0..levels).map(move |level| (me + (1 << level)) % size)
    }

    async fn send_down(&self, root: usize, data: &[u8]) -> Result<()> {
        for child in self.children(root).rev() {
            self.send(child, data).await?;
        }
        Ok(())
    }

    async fn broadcast(&self, root: usize, data: &mut [u8]) -> Result<()> {
        if let Some(parent) = self.parent(root) {
            self.recv(parent, data).await?;
        }
        self.send_down(root, data).await
    }

    /// Leaves the result in `data` at rank 0, and partial results elsewhere.
    async fn reduce_to_zero(&self, data: &mut [u8], combine: Combine<'_>) -> Result<()> {
        let mut other = Vec::new();
        for child in self.children(0) {
            other.resize(data.len(), 0);
            self.recv(child, &mut other).await?;
            combine(data, &other, Lower::Own);
        }
        match self.parent(0) {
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

    async fn allreduce(&self, data: &mut [u8], combine: Combine<'_>) -> Result<()> {
        if self.size > DOUBLING_LIMIT || !self.size.is_power_of_two() {
            self.reduce_to_zero(data, combine).await?;
            return self.broadcast(0, data).await;
        }
        let mut other = vec![0; data.len()];
        for level in 0..self.size.trailing_zeros() {
            let peer = self.me ^ (1 << level);
            try_join(self.send(peer, data), self.recv(peer, &mut other)).await?;
            combine(data, &other, if peer < self.me { Lower::Other } else { Lower::Own });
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
        for child in self.children(0) {
            self.recv(child, &mut recv[blocks.span(self.subtree(child))]).await?;
        }
        if let Some(parent) = self.parent(0) {
            self.send(parent, &recv[blocks.span(self.subtree(self.me))]).await?;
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
        for window in parts[1..].chunks_mut(ALLTOALL_WINDOW) {
            try_join_all(window.iter_mut().map(|(from, part)| {
                let to = (2 * self.me + self.size - *from) % self.size;
                try_join(self.send(to, &send[send_blocks.of(to)]), self.recv(*from, part))
            }))
            .await?;
        }
        Ok(())
    }
}

fn copy_own(from: &[u8], to: &mut [u8]) -> Result<()> {
    Exact(to).reserve(from.len()).map(|to| to.copy_from_slice(from))
}
