//! The spanning tree that agreement and revoke travel along.

use crate::range_set::RangeSet;

/// A member's position in a tree, from 0.
pub type Rank = u64;

/// One member's view of a tree that routes around dead members.
///
/// The intact tree is a heap: the children of `r` start at `r * arity + 1`. A member whose parent
/// is dead attaches to its nearest live ancestor or, if there is none, to the lowest live rank,
/// which is the root. Neighbours are computed, so the only state is the set of dead members.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tree {
    me: Rank,
    size: u64,
    arity: u64,
    dead: RangeSet,
}

impl Tree {
    /// The view of member `me` among `size`, with up to `arity` children each while none is dead.
    pub fn new(me: Rank, size: u64, arity: u64) -> Self {
        assert!(me < size && arity > 0);
        Self { me, size, arity, dead: RangeSet::new() }
    }

    /// The member whose view this is.
    pub fn me(&self) -> Rank {
        self.me
    }

    /// The members known here to be dead.
    pub fn dead(&self) -> &RangeSet {
        &self.dead
    }

    /// Records a death, and tells whether it is new.
    pub fn mark_dead(&mut self, rank: Rank) -> bool {
        debug_assert!(rank < self.size && rank != self.me);
        self.dead.insert(rank)
    }

    /// The member to report to, or `None` at the root.
    pub fn parent(&self) -> Option<Rank> {
        let mut rank = self.me;
        while rank > 0 {
            rank = (rank - 1) / self.arity;
            if !self.dead.contains(rank) {
                return Some(rank);
            }
        }
        Some(self.dead.first_gap()).filter(|&root| root != self.me)
    }

    /// The other member, if there are just two and both live.
    pub fn partner(&self) -> Option<Rank> {
        (self.size == 2 && self.dead.is_empty()).then(|| 1 - self.me)
    }

    /// The parent in the intact tree, dead or not.
    pub fn original_parent(&self) -> Option<Rank> {
        self.me.checked_sub(1).map(|rank| rank / self.arity)
    }

    /// Visits the live descendants that have no live member between them and this one.
    pub fn for_each_child(&self, mut visit: impl FnMut(Rank)) {
        self.descend(self.me, &mut visit);
    }

    /// At a root other than rank 0, visits the members that it has adopted: the others whose
    /// ancestors are all dead.
    pub fn for_each_adopted(&self, mut visit: impl FnMut(Rank)) {
        if self.me != 0 && self.dead.first_gap() == self.me {
            self.descend(0, &mut |rank| {
                if rank != self.me {
                    visit(rank);
                }
            });
        }
    }

    /// The parent, the children and the adopted members.
    pub fn neighbours(&self) -> Vec<Rank> {
        let mut neighbours = Vec::from_iter(self.parent());
        self.for_each_child(|child| neighbours.push(child));
        self.for_each_adopted(|adopted| neighbours.push(adopted));
        neighbours
    }

    fn descend(&self, from: Rank, visit: &mut impl FnMut(Rank)) {
        let first = from * self.arity + 1;
        for child in first..self.size.min(first + self.arity) {
            if self.dead.contains(child) {
                self.descend(child, visit);
            } else {
                visit(child);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_that_know_the_same_deaths_form_one_tree() {
        const SIZE: u64 = 10;
        for arity in 1..=4 {
            for dead in 0..(1u32 << SIZE) - 1 {
                let (dead, live): (Vec<_>, Vec<_>) = (0..SIZE).partition(|r| dead >> r & 1 == 1);
                let (mut upward, mut downward) = (Vec::new(), Vec::new());
                for &me in &live {
                    let mut tree = Tree::new(me, SIZE, arity);
                    dead.iter().for_each(|&rank| assert!(tree.mark_dead(rank)));
                    upward.extend(tree.parent().map(|parent| (parent, me)));
                    tree.for_each_child(|child| downward.push((me, child)));
                    tree.for_each_adopted(|child| downward.push((me, child)));
                }
                upward.sort();
                downward.sort();
                assert_eq!(upward, downward);
                assert_eq!(upward.len(), live.len() - 1);
                assert!(upward.iter().all(|(parent, child)| parent < child));
            }
        }
    }
}
