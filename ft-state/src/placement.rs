//! Which ranks hold the replicas of each rank's data.

use ulfm_core::Comm;
use ulfm_core::comm::CommExt;
use ulfm_core::group::GroupExt;
use ulfm_core::nodes::Nodes;

/// The holders of every rank's data: the owner first, then ranks on as many other hosts as possible.
///
/// Hosts are divided into small replication sets, whose members hold each other's replicas. Data is
/// lost only if several hosts of one set die together, and disjoint sets keep such combinations few.
/// A set's hosts are far apart in rank order, because neighbours tend to share a rack. If the job
/// has one host, each rank counts as a host.
pub(crate) struct ReplicaPlacement {
    /// How many ranks hold each rank's data.
    count: usize,
    /// `count` holders for each owner in turn.
    table: Vec<usize>,
}

impl ReplicaPlacement {
    pub fn of(comm: &Comm, copies: usize) -> Self {
        let environment = comm.process().environment();
        let hosts = (0..comm.size()).map(|rank| environment.host_of(comm.group().member(rank)));
        Self::new(Nodes::new(hosts), comm.size(), copies)
    }

    fn new(nodes: Nodes, size: usize, copies: usize) -> Self {
        let nodes = if nodes.count() == 1 { Nodes::new(0..size) } else { nodes };
        let count = size.min(copies + 1);
        let sets = (nodes.count() / count).max(1);
        let mut table = Vec::with_capacity(size * count);
        for owner in 0..size {
            let (node, index) = nodes.locate(owner);
            let (set, position) = (node % sets, node / sets);
            let set_size = (nodes.count() - set).div_ceil(sets);
            // With fewer hosts than holders, go round again with the next rank of each.
            let mut candidates = (0..).map(|turn| {
                let ranks = nodes.ranks(set + (position + turn) % set_size * sets);
                ranks[(index + turn / set_size) % ranks.len()]
            });
            for _ in 0..count {
                let holder = candidates.find(|rank| !table[owner * count..].contains(rank));
                table.extend(holder);
            }
        }
        Self { count, table }
    }

    /// The ranks that hold `owner`'s data, itself first.
    pub fn holders_of(&self, owner: usize) -> &[usize] {
        &self.table[owner * self.count..][..self.count]
    }

    /// The ranks whose data `holder` holds, each with `holder`'s index in that rank's holders.
    pub fn held_by(&self, holder: usize) -> impl Iterator<Item = (usize, usize)> + '_ {
        let entries = self.table.iter().enumerate().filter(move |&(_, &rank)| rank == holder);
        entries.map(|(at, _)| (at / self.count, at % self.count))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn holders_are_distinct_and_on_as_many_hosts_as_there_can_be() {
        for size in 1..=7u32 {
            for layout in 0..4usize.pow(size) {
                let hosts: Vec<usize> = (0..size).map(|rank| layout >> (2 * rank) & 3).collect();
                let host_count = BTreeSet::from_iter(&hosts).len();
                for copies in 1..=3 {
                    let placement =
                        ReplicaPlacement::new(Nodes::new(hosts.clone()), hosts.len(), copies);
                    for owner in 0..hosts.len() {
                        let ranks = placement.holders_of(owner);
                        assert_eq!(ranks[0], owner);
                        assert_eq!(BTreeSet::from_iter(ranks).len(), hosts.len().min(copies + 1));
                        let spread = BTreeSet::from_iter(ranks.iter().map(|&rank| hosts[rank]));
                        assert_eq!(spread.len(), host_count.min(copies + 1), "{hosts:?}");
                    }
                }
            }
        }
    }

    #[test]
    fn equal_hosts_share_the_load_and_form_few_sets() {
        let placement = ReplicaPlacement::new(Nodes::new((0..256).map(|rank| rank / 4)), 256, 2);
        assert!((0..256).all(|rank| placement.held_by(rank).count() == 3));
        let hosts_of =
            |owner| BTreeSet::from_iter(placement.holders_of(owner).iter().map(|rank| rank / 4));
        assert_eq!(BTreeSet::from_iter((0..256).map(hosts_of)).len(), 20 + 4);
    }
}
