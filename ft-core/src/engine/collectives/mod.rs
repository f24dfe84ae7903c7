//! Collective algorithms, over point-to-point messages on a channel of their own.
//!
//! Every reduction joins neighbouring blocks of ranks along the binomial tree of rank 0, whatever
//! its root and algorithm. That keeps rank order, and makes the result's bits depend on nothing but
//! the number of ranks, which matters because a repair moves ranks between hosts. Whatever only
//! copies data takes a tree that enters each host once.

mod bulk;
mod gathering;
mod halving;
mod op;
mod short;
mod trees;

use futures::future::{try_join, try_join_all};

pub(crate) use self::bulk::CLAIM_BYTES;
use self::bulk::PIECE_BYTES;
pub(super) use self::op::Exact;
pub use self::op::{CollectiveOp, CollectiveTransport};
use self::op::{Scratch, copy_own, finish_all};
use self::short::SHORT_BYTES;
pub(crate) use self::short::{EXCHANGE_LIMIT, fold};
use crate::backend::{Blocks, Collective, Combine, Lower, filled};
use crate::error::Result;

/// Up to this many ranks, if a power of two, an allreduce takes log n exchanges. Above it, their
/// n log n messages cost more than going up a tree and down again.
const DOUBLING_LIMIT: usize = 4;
/// Up to this many ranks on one host, each talks to all in a long allreduce, which takes two steps.
const SHARES_LIMIT: usize = 64;
/// From this length, any other allreduce goes by recursive halving.
const HALVING_BYTES: usize = 64 << 10;
/// How many peers an all-to-all receives from at once.
const ALLTOALL_RECEIVES: usize = 16;

impl<C: CollectiveTransport> CollectiveOp<'_, C> {
    /// Runs this member's part, with the algorithm that suits the operation's size.
    pub async fn run(&self, operation: Collective<'_>) -> Result<()> {
        match operation {
            Collective::Barrier => self.barrier().await,
            Collective::Broadcast { root, data } if data.len() >= PIECE_BYTES => {
                Box::pin(self.broadcast_in_pieces(root, data)).await
            }
            Collective::Broadcast { root, data } => self.broadcast(root, data).await,
            Collective::BroadcastFrom { data } if data.len() >= PIECE_BYTES => {
                Box::pin(self.send_down_in_pieces(data)).await
            }
            Collective::BroadcastFrom { data } => self.send_down(self.me, data).await,
            Collective::BroadcastVec { root, data } => {
                if let Some(parent) = self.by_node(root).parent() {
                    self.recv_into(parent, data).await?;
                }
                self.send_down(root, data).await
            }
            Collective::Reduce { root, data, combine } => self.reduce(root, data, combine).await,
            Collective::Allreduce { source, data, combine, .. } if data.len() <= SHORT_BYTES => {
                if data.len() == CLAIM_BYTES {
                    Box::pin(self.check_same_cuts(CLAIM_BYTES, 1)).await?;
                }
                self.allreduce_first(filled(data, source), combine).await
            }
            Collective::Allreduce { source, data, width, combine } => {
                Box::pin(self.allreduce_long(source, data, width, combine)).await
            }
            Collective::Scan { data, combine } => self.scan(data, combine).await,
            // These are boxed, so that the other collectives' futures stay small.
            Collective::Gather { root, send, recv, blocks } => {
                Box::pin(self.gather(root, send, recv, &blocks)).await
            }
            Collective::Allgather { send, recv, blocks } => {
                Box::pin(self.allgather(send, recv, &blocks)).await
            }
            Collective::Scatter { root, send, blocks, recv } => {
                Box::pin(self.scatter(root, send, &blocks, recv)).await
            }
            Collective::ReduceScatter { data, blocks, recv, combine } => {
                Box::pin(self.reduce_scatter(data, &blocks, recv, combine)).await
            }
            Collective::Exchange { to, from } => {
                let sends = Vec::from_iter(to.into_iter().map(|(to, data)| self.send(to, data)));
                for (from, room) in from {
                    self.recv(from, room).await?;
                }
                finish_all(sends).await
            }
            Collective::Alltoall { send, send_blocks, recv, recv_blocks } => {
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

    async fn barrier(&self) -> Result<()> {
        if self.nodes.is_none() || self.doubles() {
            return self.allreduce_first(&mut [], &|_, _, _| ()).await;
        }
        self.report_to(0).await?;
        self.broadcast(0, &mut []).await
    }

    /// Whether an allreduce uses recursive doubling.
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
        let mut scratch = Scratch::EMPTY;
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

    /// What every allreduce begins with, so that ranks that disagree about its length still
    /// exchange a message, and find out.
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
        let is_small = self.nodes.is_none() && self.size <= SHARES_LIMIT;
        let by_shares = is_small && self.is_bulky(data, width);
        let by_halving = !is_small && data.len() >= HALVING_BYTES;
        if by_halving || self.nodes.is_none() {
            self.check_same_cuts(data.len(), width).await?;
        }
        if by_shares {
            self.allreduce_by_shares(source, data, width, combine).await
        } else if by_halving {
            self.allreduce_by_halving(filled(data, source), width, combine).await
        } else {
            self.allreduce(filled(data, source), combine).await
        }
    }

    async fn allreduce(&self, data: &mut [u8], combine: Combine<'_>) -> Result<()> {
        if !self.doubles() {
            self.reduce_to_zero(data, combine).await?;
            return self.broadcast(0, data).await;
        }
        let mut scratch = Scratch::EMPTY;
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

    async fn alltoall(
        &self,
        send: &[u8],
        send_blocks: &Blocks,
        mut recv: &mut [u8],
        recv_blocks: &Blocks,
    ) -> Result<()> {
        let part = |rank| recv.split_off_mut(..recv_blocks.of(rank).len()).expect("blocks fill it");
        let mut parts: Vec<(usize, &mut [u8])> = (0..self.size).map(part).enumerate().collect();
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
