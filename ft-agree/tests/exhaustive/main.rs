//! Checks agreement in every order of events, for small groups. docs/agreement.md has the counts.

mod system;

use std::num::NonZero;

use stateright::{Checker, Model, Property};
use ulfm_agree::{Message, Rank, Tally};

use self::system::{AGREEMENTS, Action, Inputs, Member, System};

#[derive(Clone, Copy, Debug)]
struct Check {
    size: u64,
    arity: u64,
    crashes: u32,
    /// How many agreements a member may have undecided. With 2, it may also wait for the first.
    in_flight: u64,
}

impl Model for Check {
    type State = System;
    type Action = Action;

    fn init_states(&self) -> Vec<System> {
        vec![System::new(self.size, self.arity)]
    }

    fn actions(&self, system: &System, actions: &mut Vec<Action>) {
        system.for_each_step(self.in_flight, |action| actions.push(action));
        if system.crashes() < self.crashes {
            actions.extend(system.live().map(|(rank, _)| Action::Crash(rank)));
        }
    }

    fn next_state(&self, system: &System, action: Action) -> Option<System> {
        Some(system.after(action))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = promises();
        properties.extend(hard_paths(self));
        properties
    }
}

fn promises() -> Vec<Property<Check>> {
    vec![
        Property::always(
            "whoever decides unlike a survivor is dead in its decision",
            |_, system| {
                survivors_decisions(system).all(|(_, seq, tally)| {
                    decisions(system).all(|(other, other_seq, theirs)| {
                        other_seq != seq || theirs == tally || tally.dead.contains(other)
                    })
                })
            },
        ),
        // With the one above, this makes survivors decide alike.
        Property::always("nobody live is dead in a decision", |_, system| {
            decisions(system).all(|(_, _, tally)| tally.dead.iter().all(|r| system.is_dead(r)))
        }),
        Property::always("a decision has its holder's input", |_, system| {
            decisions(system).all(|(rank, seq, tally)| tally.value.has(seq, rank))
        }),
        Property::always(
            "whoever is left out of a decision is dead in it",
            |check: &Check, system: &System| {
                decisions(system).all(|(_, seq, tally)| {
                    (0..check.size)
                        .all(|rank| tally.value.has(seq, rank) || tally.dead.contains(rank))
                })
            },
        ),
        Property::always(
            "a decision has no input of another agreement",
            |check: &Check, system: &System| {
                decisions(system).all(|(_, seq, tally)| {
                    (0..check.size).all(|rank| !tally.value.has(1 - seq, rank))
                })
            },
        ),
        Property::always("nobody decides twice or heeds the dead", |_, system: &System| {
            system.live().all(|(_, member)| !member.misbehaved)
        }),
        // Not an `eventually`, which can miss a violation where two paths meet.
        Property::always(
            "every survivor has decided once all is quiet",
            |check: &Check, system: &System| {
                let mut quiet = true;
                system.for_each_step(check.in_flight, |_| quiet = false);
                !quiet
                    || system.live().all(|(_, member)| member.decisions.iter().all(Option::is_some))
            },
        ),
        Property::always(
            "a decision that all are known to have is dropped",
            |check: &Check, system: &System| {
                survivors_decisions(system).filter(|&(_, seq, _)| seq == 1).all(
                    |(rank, _, tally)| {
                        let all_had_it = check.in_flight == 1 || tally.settled == 1;
                        system.member(rank).agreements.retained()
                            == AGREEMENTS - usize::from(all_had_it)
                    },
                )
            },
        ),
    ]
}

fn hard_paths(check: &Check) -> Vec<Property<Check>> {
    let mut paths: Vec<Property<Check>> = vec![
        Property::sometimes("a dead root's decision is overruled", |_, system: &System| {
            survivors_decisions(system).any(|(_, seq, tally)| {
                system.member(0).decisions[seq].as_ref().is_some_and(|first| first != tally)
            })
        }),
        Property::sometimes("a message comes before its agreement", |_, system| {
            any_message(
                system,
                |_, to, message| matches!(message, Message::Contribute { seq, .. } if *seq >= to.agreements.begun()),
            )
        }),
        Property::sometimes("an old decision is dropped", |_, system| {
            survivors_decisions(system)
                .any(|(rank, seq, _)| seq == 1 && system.member(rank).agreements.retained() == 1)
        }),
    ];
    let mut add = |possible: bool, name, condition| {
        paths.extend(possible.then(|| Property::sometimes(name, condition)));
    };
    add(check.size > 2, "a root dies with its decision half sent", |_, system| {
        system.is_dead(0)
            && survivors_decisions(system).any(|(_, seq, tally)| {
                !tally.dead.contains(0)
                    && system.live().any(|(_, member)| member.decisions[seq].is_none())
            })
    });
    add(check.size > 2, "a decision brings news of a death", |_, system| {
        any_message(system, |_, to, message| {
            matches!(message, Message::Decide { tally, .. }
                if !tally.dead.difference(to.tree.dead()).is_empty())
        })
    });
    add(check.size == 2, "the tallies of a pair cross", |_, system| {
        let has_mail = |rank| !system.member(rank).inbox.is_empty();
        system.crashes() == 0 && has_mail(0) && has_mail(1)
    });
    add(check.arity > 1, "a new root adopts an old decision", |_, system| {
        any_message(system, |from, to, message| {
            matches!(message, Message::Decide { seq, .. }
                if from > to.tree.me() && to.decisions[*seq as usize].is_none())
        })
    });
    add(check.size > check.arity + 1, "an orphan turns to one that has returned", |_, system| {
        any_message(system, |from, to, message| {
            matches!(message, Message::Contribute { seq, .. }
                if to.tree.me() == 0 && !system.is_dead(from) && to.decisions[*seq as usize].is_some())
        })
    });
    add(check.crashes > 1, "a third root overrules the second", |_, system| {
        survivors_decisions(system).any(|(_, seq, tally)| {
            let second = system.member(1).decisions[seq].as_ref();
            second.is_some_and(|second| second.dead.contains(0) && second != tally)
        })
    });
    add(check.in_flight > 1, "two agreements are in flight", |_, system| {
        system.live().all(|(_, member)| member.agreements.begun() - member.agreements.settled() > 1)
    });
    paths
}

/// Every decision, with its holder and its number.
fn decisions(system: &System) -> impl Iterator<Item = (Rank, usize, &Tally<Inputs>)> {
    system.all().flat_map(|(rank, member)| {
        let numbered = member.decisions.iter().enumerate();
        numbered.filter_map(move |(seq, tally)| Some((rank, seq, tally.as_ref()?)))
    })
}

fn survivors_decisions(system: &System) -> impl Iterator<Item = (Rank, usize, &Tally<Inputs>)> {
    decisions(system).filter(|&(rank, _, _)| !system.is_dead(rank))
}

fn any_message(system: &System, is: impl Fn(Rank, &Member, &Message<Inputs>) -> bool) -> bool {
    system.live().any(|(_, to)| to.inbox.iter().any(|(from, message)| is(*from, to, message)))
}

fn check(size: u64, arity: u64, crashes: u32, in_flight: u64) {
    let check = Check { size, arity, crashes, in_flight };
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
    let checker = check.checker().threads(threads).spawn_dfs().join();
    println!("{check:?}: {} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn two_ranks() {
    (1..=2).for_each(|in_flight| check(2, 1, 1, in_flight));
}

#[test]
fn three_ranks() {
    for (arity, in_flight) in [(1, 1), (1, 2), (2, 1), (2, 2)] {
        check(3, arity, 2, in_flight);
    }
}

/// Four ranks, or as many as `ULFM_MODEL_RANKS` says.
#[test]
fn one_agreement_after_another() {
    let size = std::env::var("ULFM_MODEL_RANKS")
        .map_or(4, |size| size.parse().expect("ULFM_MODEL_RANKS is a number"));
    (1..size).for_each(|arity| check(size, arity, 2, 1));
}

#[test]
fn four_ranks_with_both_agreements_in_flight() {
    (1..=3).for_each(|arity| check(4, arity, 2, 2));
}

#[test]
fn four_ranks_down_to_one() {
    (1..=3).for_each(|arity| check(4, arity, 3, 1));
}
