//! The trees that collectives send along.

use std::ops::Range;

use crate::nodes::Nodes;

/// One member's place in a binomial tree of `size`, turned so that `root` is at its top.
#[derive(Clone, Copy)]
pub(super) struct Binomial {
    pub me: usize,
    pub root: usize,
    pub size: usize,
}

impl Binomial {
    /// The distance from the root, going up and around.
    fn position(self) -> usize {
        (self.me + self.size - self.root) % self.size
    }

    /// The positions at and below this member's.
    pub fn subtree(self) -> Range<usize> {
        let position = self.position();
        let span = if position == 0 { self.size } else { 1 << position.trailing_zeros() };
        position..self.size.min(position + span)
    }

    pub fn parent(self) -> Option<usize> {
        let position = self.position();
        (position > 0).then(|| ((position & (position - 1)) + self.root) % self.size)
    }

    /// The children, nearest first.
    pub fn children(self) -> impl DoubleEndedIterator<Item = usize> {
        let levels = self.subtree().len().next_power_of_two().trailing_zeros();
        (0..levels).map(move |level| (self.me + (1 << level)) % self.size)
    }
}

/// One member's place in a tree that enters each node once: a binomial tree of the nodes' leaders,
/// and below each leader one of its own node's ranks.
#[derive(Clone, Copy)]
pub(super) struct ByNode<'a> {
    within: Binomial,
    across: Option<(Binomial, &'a Nodes)>,
    root: usize,
}

impl<'a> ByNode<'a> {
    /// `flat` is the member's place if all were on one node, as they are if there is no `nodes`.
    pub fn new(flat: Binomial, nodes: Option<&'a Nodes>) -> Self {
        let root = flat.root;
        let Some(nodes) = nodes else { return Self { within: flat, across: None, root } };
        let ((node, me), (root_node, root_index)) = (nodes.locate(flat.me), nodes.locate(root));
        let leader = if node == root_node { root_index } else { 0 };
        Self {
            within: Binomial { me, root: leader, size: nodes.ranks(node).len() },
            across: Some((Binomial { me: node, root: root_node, size: nodes.count() }, nodes)),
            root,
        }
    }

    pub fn parent(self) -> Option<usize> {
        let local = self.within.parent().map(|index| self.neighbour(index));
        local.or_else(|| self.across?.0.parent().map(|node| self.leader(node)))
    }

    /// The children: those on this node, and then those on others.
    pub fn children(self) -> impl DoubleEndedIterator<Item = usize> {
        let across = self.across.filter(|_| self.within.parent().is_none());
        let nodes = across.into_iter().flat_map(|(tree, _)| tree.children());
        let local = self.within.children().map(move |index| self.neighbour(index));
        local.chain(nodes.map(move |node| self.leader(node)))
    }

    fn neighbour(self, index: usize) -> usize {
        self.across.map_or(index, |(tree, nodes)| nodes.ranks(tree.me)[index])
    }

    fn leader(self, node: usize) -> usize {
        let elsewhere = self.across.filter(|(tree, _)| node != tree.root);
        elsewhere.map_or(self.root, |(_, nodes)| nodes.ranks(node)[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_reaches_every_rank_and_enters_each_node_once() {
        const SIZE: usize = 7;
        for placement in 0..3usize.pow(SIZE as u32) {
            let host = |rank: usize| placement / 3usize.pow(rank as u32) % 3;
            let nodes = Nodes::new((0..SIZE).map(host));
            for root in 0..SIZE {
                let place = |me| ByNode::new(Binomial { me, root, size: SIZE }, Some(&nodes));
                assert_eq!(place(root).parent(), None);
                let (mut reached, mut crossings, mut next) = (vec![root], 0, 0);
                while let Some(&parent) = reached.get(next) {
                    for child in place(parent).children() {
                        assert_eq!(place(child).parent(), Some(parent));
                        crossings += usize::from(host(child) != host(parent));
                        reached.push(child);
                    }
                    next += 1;
                }
                reached.sort_unstable();
                assert!(reached.into_iter().eq(0..SIZE));
                assert_eq!(crossings, nodes.count() - 1);
            }
        }
    }
}
