//! Early-returning agreement, after Herault et al. (SC'15).

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::range_set::RangeSet;
use crate::tree::{Rank, Tree};

/// How many agreements a member may have begun and not yet seen decided.
pub const MAX_IN_FLIGHT: u64 = 4096;

/// What members contribute to an agreement.
pub trait Contribution: Clone {
    /// Combines `other` into `self`. This must be commutative, associative and idempotent, because a
    /// contribution counts twice after its sender changes parent.
    fn absorb(&mut self, other: &Self);
}

/// The contributions of a subtree or, once decided, of the whole tree.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tally<V> {
    /// The combined contributions.
    pub value: V,
    /// The deaths known to the contributors. They include every member that did not contribute.
    pub dead: RangeSet,
    /// Every contributor has decided all the agreements below this number.
    pub settled: u64,
}

impl<V: Contribution> Tally<V> {
    fn absorb(&mut self, other: &Self) {
        self.value.absorb(&other.value);
        self.dead.union_with(&other.dead);
        self.settled = self.settled.min(other.settled);
    }
}

/// What members say to each other about the agreement numbered `seq`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Message<V> {
    /// To a parent: the sender's subtree is complete and undecided.
    Contribute { seq: u64, tally: Tally<V> },
    /// From a new root: has the receiver decided already?
    Ask { seq: u64 },
    /// The decision, in answer to a `Contribute` or an `Ask`.
    Decide { seq: u64, tally: Tally<V> },
}

/// What the caller of [`Agreements`] must do next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Output<V> {
    /// Send `message`. If `is_rerouted`, a death has made the two members neighbours, so the
    /// receiver may have returned from the agreement long ago and must be woken to answer.
    Send { to: Rank, message: Message<V>, is_rerouted: bool },
    /// The agreement numbered `seq` is decided here.
    Decided { seq: u64, tally: Tally<V> },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Undecided<V> {
    tally: Option<Tally<V>>,
    /// Whether this member has contributed.
    entered: bool,
    /// Members whose contribution is in the tally. Each is owed the decision.
    contributors: Vec<Rank>,
    /// New roots that asked. Each is owed the decision.
    asked_by: Vec<Rank>,
    /// At a new root, the adopted members that it has asked.
    asked: Vec<Rank>,
    /// The last parent that was sent the tally.
    reported_to: Option<Rank>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Instance<V> {
    Undecided(Undecided<V>),
    Decided(Tally<V>),
}

/// One member's part in a numbered series of agreements.
///
/// Contributions are combined up a [`Tree`]. The root decides, the decision goes down, and each
/// member returns as soon as it has the decision. A member keeps a decision, to answer members
/// that lose their parent, until a later agreement shows that every member has decided.
///
/// Calling order: [`begin`](Self::begin) takes the next number and [`enter`](Self::enter)
/// contributes to it. Pass on every message with [`handle_message`](Self::handle_message), and
/// call [`handle_deaths`](Self::handle_deaths) after marking deaths in the tree. After any of
/// these, drain [`poll_output`](Self::poll_output).
///
/// Links between live members must deliver every message, and the failure detector must report
/// every death in the end and never a live member.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Agreements<V> {
    /// The number of `instances[0]`. Every member has decided all lower numbers.
    oldest: u64,
    instances: VecDeque<Instance<V>>,
    begun: u64,
    settled: u64,
    outputs: VecDeque<Output<V>>,
}

impl<V> Default for Agreements<V> {
    fn default() -> Self {
        let (instances, outputs) = Default::default();
        Self { oldest: 0, instances, begun: 0, settled: 0, outputs }
    }
}

impl<V: Contribution> Agreements<V> {
    /// Takes the next agreement's number, unless [`MAX_IN_FLIGHT`] are undecided.
    pub fn begin(&mut self) -> Option<u64> {
        if self.begun - self.settled >= MAX_IN_FLIGHT {
            return None;
        }
        self.begun += 1;
        Some(self.begun - 1)
    }

    /// How many agreements have begun here.
    pub fn begun(&self) -> u64 {
        self.begun
    }

    /// All agreements below this number are decided here.
    pub fn settled(&self) -> u64 {
        self.settled
    }

    /// How many agreements, decided or not, are held in memory.
    pub fn retained(&self) -> usize {
        self.instances.len()
    }

    /// Contributes `value` to the agreement that [`begin`](Self::begin) numbered `seq`.
    pub fn enter(&mut self, tree: &Tree, seq: u64, value: V) {
        let tally = Tally { value, dead: RangeSet::new(), settled: self.settled };
        if let Some(Instance::Undecided(instance)) = self.instance(seq) {
            instance.entered = true;
            instance.add(tally);
            self.advance(tree, seq);
        }
    }

    /// Takes in a message from member `from`.
    pub fn handle_message(&mut self, tree: &Tree, from: Rank, message: Message<V>) {
        // A dead root's late decision could otherwise contradict its successor's.
        if tree.dead().contains(from) {
            return;
        }
        let (Message::Contribute { seq, .. } | Message::Ask { seq } | Message::Decide { seq, .. }) =
            message;
        match (self.instance(seq), message) {
            (None, _) | (Some(Instance::Decided(_)), Message::Decide { .. }) => {}
            (Some(Instance::Decided(tally)), _) => {
                let message = Message::Decide { seq, tally: tally.clone() };
                self.outputs.push_back(Output::Send { to: from, message, is_rerouted: false });
            }
            (Some(Instance::Undecided(instance)), Message::Contribute { tally, .. }) => {
                instance.add(tally);
                insert_sorted(&mut instance.contributors, from);
                self.advance(tree, seq);
            }
            (Some(Instance::Undecided(instance)), Message::Ask { .. }) => {
                insert_sorted(&mut instance.asked_by, from);
            }
            (Some(Instance::Undecided(_)), Message::Decide { tally, .. }) => {
                self.decide(tree, seq, tally);
            }
        }
    }

    /// Re-routes the undecided agreements after deaths were marked in `tree`.
    pub fn handle_deaths(&mut self, tree: &Tree) {
        for seq in self.settled..self.begun {
            self.advance(tree, seq);
        }
    }

    /// The next thing to do, oldest first.
    pub fn poll_output(&mut self) -> Option<Output<V>> {
        self.outputs.pop_front()
    }

    /// The members that wait for a decision from this one.
    pub fn waiting(&self) -> impl Iterator<Item = Rank> + '_ {
        self.instances
            .iter()
            .flat_map(|instance| match instance {
                Instance::Undecided(instance) => {
                    instance.contributors.iter().chain(&instance.asked_by)
                }
                Instance::Decided(_) => [].iter().chain(&[]),
            })
            .copied()
    }

    /// `None` for an agreement that every member has decided, or that no member can have begun.
    fn instance(&mut self, seq: u64) -> Option<&mut Instance<V>> {
        let index = seq.checked_sub(self.oldest)? as usize;
        if seq >= self.begun + MAX_IN_FLIGHT {
            return None;
        }
        while self.instances.len() <= index {
            self.instances.push_back(Instance::Undecided(Undecided {
                tally: None,
                entered: false,
                contributors: Vec::new(),
                asked_by: Vec::new(),
                asked: Vec::new(),
                reported_to: None,
            }));
        }
        self.instances.get_mut(index)
    }

    /// Reports to the parent, or decides at the root, once every expected tally is in.
    fn advance(&mut self, tree: &Tree, seq: u64) {
        let index = seq.wrapping_sub(self.oldest) as usize;
        let Some(Instance::Undecided(instance)) = self.instances.get_mut(index) else { return };
        let (true, Some(tally)) = (instance.entered, &mut instance.tally) else { return };
        // A tree of two exchanges tallies and each member decides, which takes one step. A death
        // leaves one survivor, so there is no other survivor for it to disagree with.
        if let Some(to) = tree.partner() {
            let tally = tally.clone();
            if !instance.contributors.is_empty() {
                // A partner that has been sent this member's tally decides by itself, and so is
                // not owed the decision.
                if instance.reported_to.is_some() {
                    instance.contributors.clear();
                }
                self.decide(tree, seq, tally);
            } else if instance.reported_to.is_none() {
                instance.reported_to = Some(to);
                let message = Message::Contribute { seq, tally };
                self.outputs.push_back(Output::Send { to, message, is_rerouted: false });
            }
            return;
        }
        let is_missing = |rank: Rank| instance.contributors.binary_search(&rank).is_err();

        let mut complete = true;
        // Once this member has reported, its tally has all that its subtree will contribute.
        if instance.reported_to.is_none() {
            tree.for_each_child(|child| complete &= !is_missing(child));
        }
        // An adopted member may hold an earlier root's decision and so never contribute. The new
        // root asks it.
        tree.for_each_adopted(|child| {
            if is_missing(child) {
                complete = false;
                if insert_sorted(&mut instance.asked, child) {
                    let message = Message::Ask { seq };
                    self.outputs.push_back(Output::Send { to: child, message, is_rerouted: true });
                }
            }
        });
        let parent = tree.parent();
        if !complete || (parent.is_some() && parent == instance.reported_to) {
            return;
        }

        tally.dead.union_with(tree.dead());
        let tally = tally.clone();
        match parent {
            Some(to) => {
                instance.reported_to = parent;
                let message = Message::Contribute { seq, tally };
                let is_rerouted = parent != tree.original_parent();
                self.outputs.push_back(Output::Send { to, message, is_rerouted });
            }
            None => self.decide(tree, seq, tally),
        }
    }

    /// Records the decision, passes it on, and drops the decisions that every member has.
    fn decide(&mut self, tree: &Tree, seq: u64, tally: Tally<V>) {
        let slot = &mut self.instances[(seq - self.oldest) as usize];
        let Instance::Undecided(instance) =
            std::mem::replace(slot, Instance::Decided(tally.clone()))
        else {
            unreachable!("an agreement is decided once");
        };
        for to in instance.contributors.into_iter().chain(instance.asked_by) {
            if !tree.dead().contains(to) {
                let message = Message::Decide { seq, tally: tally.clone() };
                self.outputs.push_back(Output::Send { to, message, is_rerouted: false });
            }
        }
        while let Some(Instance::Decided(_)) =
            self.instances.get((self.settled - self.oldest) as usize)
        {
            self.settled += 1;
        }
        while self.oldest < tally.settled.min(self.settled) {
            self.instances.pop_front();
            self.oldest += 1;
        }
        self.outputs.push_back(Output::Decided { seq, tally });
    }
}

impl<V: Contribution> Undecided<V> {
    fn add(&mut self, other: Tally<V>) {
        match &mut self.tally {
            Some(tally) => tally.absorb(&other),
            None => self.tally = Some(other),
        }
    }
}

/// Adds `rank` to a sorted list, and tells whether it is new.
fn insert_sorted(ranks: &mut Vec<Rank>, rank: Rank) -> bool {
    let Err(at) = ranks.binary_search(&rank) else { return false };
    ranks.insert(at, rank);
    true
}
