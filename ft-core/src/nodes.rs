//! Which members of a group share a host.

use rustc_hash::FxHashMap;

use crate::id::HostId;

/// A group's ranks, sorted into *nodes*: one for each host, numbered by their lowest rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nodes {
    node_of: Vec<usize>,
    ranks: Vec<Vec<usize>>,
}

impl Nodes {
    /// The nodes of a group whose ranks are on these hosts.
    pub fn new(hosts: impl IntoIterator<Item = HostId>) -> Self {
        let (mut numbers, mut ranks) = (FxHashMap::default(), Vec::new());
        let node_of = hosts.into_iter().enumerate().map(|(rank, host)| {
            let node = *numbers.entry(host).or_insert(ranks.len());
            if node == ranks.len() {
                ranks.push(Vec::new());
            }
            ranks[node].push(rank);
            node
        });
        Self { node_of: node_of.collect(), ranks }
    }

    /// How many nodes there are.
    pub fn count(&self) -> usize {
        self.ranks.len()
    }

    /// The ranks of a node, ascending.
    pub fn ranks(&self, node: usize) -> &[usize] {
        &self.ranks[node]
    }

    /// A rank's node, and its index among that node's ranks.
    pub fn locate(&self, rank: usize) -> (usize, usize) {
        let node = self.node_of[rank];
        (node, self.ranks[node].partition_point(|&other| other < rank))
    }
}
