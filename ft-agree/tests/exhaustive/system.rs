//! The production state machines, with links, crashes and a failure detector around them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use ulfm_agree::{Agreements, Contribution, Message, Output, Rank, Tally, Tree};

/// How many agreements each member takes part in.
pub const AGREEMENTS: usize = 2;

/// A bit for each pair of agreement and contributor, so that a decision shows what went into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inputs(pub u32);

impl Inputs {
    pub fn of(seq: usize, rank: Rank) -> Self {
        Self(1 << (rank as usize * AGREEMENTS + seq))
    }

    pub fn has(self, seq: usize, rank: Rank) -> bool {
        self.0 & Self::of(seq, rank).0 != 0
    }
}

impl Contribution for Inputs {
    fn absorb(&mut self, other: &Self) {
        self.0 |= other.0;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Enter(Rank),
    Deliver { from: Rank, to: Rank },
    Crash(Rank),
    Learn { rank: Rank, dead: Rank },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub tree: Tree,
    pub agreements: Agreements<Inputs>,
    pub decisions: [Option<Tally<Inputs>>; AGREEMENTS],
    /// What is on its way here, by ascending sender and then in the order sent.
    pub inbox: Vec<(Rank, Message<Inputs>)>,
    /// The member decided an agreement twice, or acted on a message from a member that it knew
    /// to be dead.
    pub misbehaved: bool,
}

/// A member that states share, and its hash, since a step changes few members.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Shared(Arc<Member>, u64);

impl Shared {
    fn new(member: Member) -> Self {
        let mut hasher = DefaultHasher::new();
        member.hash(&mut hasher);
        Self(Arc::new(member), hasher.finish())
    }
}

impl Hash for Shared {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.1.hash(hasher);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct System {
    members: Vec<Shared>,
    crashed: u32,
}

impl System {
    pub fn new(size: u64, arity: u64) -> Self {
        let member = |rank| Shared::new(Member::new(Tree::new(rank, size, arity)));
        Self { members: (0..size).map(member).collect(), crashed: 0 }
    }

    pub fn member(&self, rank: Rank) -> &Member {
        &self.members[rank as usize].0
    }

    /// The members, dead ones included.
    pub fn all(&self) -> impl Iterator<Item = (Rank, &Member)> {
        (0..).zip(self.members.iter().map(|shared| &*shared.0))
    }

    pub fn live(&self) -> impl Iterator<Item = (Rank, &Member)> {
        self.all().filter(|&(rank, _)| !self.is_dead(rank))
    }

    pub fn is_dead(&self, rank: Rank) -> bool {
        self.crashed >> rank & 1 == 1
    }

    pub fn crashes(&self) -> u32 {
        self.crashed.count_ones()
    }

    /// Visits all that can happen next, other than a crash.
    pub fn for_each_step(&self, in_flight: u64, mut visit: impl FnMut(Action)) {
        for (rank, Member { tree, agreements, inbox, .. }) in self.live() {
            let begun = agreements.begun();
            if begun < AGREEMENTS as u64 && begun - agreements.settled() < in_flight {
                visit(Action::Enter(rank));
            }
            for link in inbox.chunk_by(|a, b| a.0 == b.0) {
                visit(Action::Deliver { from: link[0].0, to: rank });
            }
            for (dead, _) in self.all() {
                if self.is_dead(dead) && !tree.dead().contains(dead) {
                    visit(Action::Learn { rank, dead });
                }
            }
        }
    }

    pub fn after(&self, action: Action) -> Self {
        let (Action::Enter(rank)
        | Action::Deliver { to: rank, .. }
        | Action::Crash(rank)
        | Action::Learn { rank, .. }) = action;
        let (mut next, mut member) = (self.clone(), self.member(rank).clone());
        match action {
            Action::Enter(_) => {
                let seq = member.agreements.begin().expect("few are in flight");
                member.agreements.enter(&member.tree, seq, Inputs::of(seq as usize, rank));
            }
            Action::Deliver { from, .. } => {
                let first = member.inbox.partition_point(|&(sender, _)| sender < from);
                let (_, message) = member.inbox.remove(first);
                member.agreements.handle_message(&member.tree, from, message);
            }
            Action::Learn { dead, .. } => member.learn([dead]),
            // Only a dead member's decisions still matter.
            Action::Crash(_) => {
                next.crashed |= 1 << rank;
                member = Member { decisions: member.decisions, ..Member::new(Tree::new(0, 1, 1)) };
            }
        }
        for (to, message) in member.drain().into_iter().filter(|&(to, _)| !self.is_dead(to)) {
            let mut receiver = next.member(to).clone();
            let end = receiver.inbox.partition_point(|&(sender, _)| sender <= rank);
            receiver.inbox.insert(end, (rank, message));
            next.members[to as usize] = Shared::new(receiver);
        }
        next.members[rank as usize] = Shared::new(member);
        next
    }
}

impl Member {
    fn new(tree: Tree) -> Self {
        let (agreements, decisions, inbox) = Default::default();
        Self { tree, agreements, decisions, inbox, misbehaved: false }
    }

    /// The dead members' messages that are still in flight arrive now, and must change nothing.
    /// They are thus as good as lost, so learning of a death early models every way to lose a
    /// link's last messages, a crash between two sends included.
    fn learn(&mut self, deaths: impl IntoIterator<Item = Rank>) {
        let me = self.tree.me();
        let others = deaths.into_iter().filter(|&dead| dead != me);
        if others.filter(|&dead| self.tree.mark_dead(dead)).count() == 0 {
            return;
        }
        self.agreements.handle_deaths(&self.tree);
        let late = self.inbox.extract_if(.., |(from, _)| self.tree.dead().contains(*from));
        for (from, message) in late {
            let before = self.agreements.clone();
            self.agreements.handle_message(&self.tree, from, message);
            self.misbehaved |= self.agreements != before;
        }
    }

    /// Takes the outputs as the engine does, which learns of the deaths that a decision names.
    fn drain(&mut self) -> Vec<(Rank, Message<Inputs>)> {
        let mut sends = Vec::new();
        while let Some(output) = self.agreements.poll_output() {
            match output {
                Output::Send { to, message, .. } => sends.push((to, message)),
                Output::Decided { seq, tally } => {
                    self.learn(tally.dead.iter());
                    self.misbehaved |= self.decisions[seq as usize].replace(tally).is_some();
                }
            }
        }
        sends
    }
}
