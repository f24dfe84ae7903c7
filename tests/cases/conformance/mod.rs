//! What every backend must do: ULFM's 50 rules, and the right result from every call.
//!
//! A case that checks a rule is named `rule_NN_...`.

mod agree;
mod collective_failures;
mod collectives;
mod conclusion;
mod creation;
mod general;
mod lifecycle;
mod listing;
mod message_failures;
mod messages;
mod openmpi;
mod recovery;
mod revoke;
mod shrink;
mod spawning;
mod unfinished;

use testkit::{Case, Suite, test};

const RULES: usize = 50;

pub fn suite() -> Suite {
    let cases = [
        general::cases(),
        messages::cases(),
        message_failures::cases(),
        unfinished::cases(),
        collectives::cases(),
        collective_failures::cases(),
        listing::cases(),
        revoke::cases(),
        agree::cases(),
        shrink::cases(),
        creation::cases(),
        spawning::cases(),
        lifecycle::cases(),
        recovery::cases(),
        conclusion::cases(),
    ]
    .concat();
    let cases: Vec<_> = cases.into_iter().map(Case::networked).collect();
    let is_named =
        |rule: &usize| cases.iter().any(|case| case.name.starts_with(&format!("rule_{rule:02}_")));
    let missing: Vec<usize> = (1..=RULES).filter(|rule| !is_named(rule)).collect();
    let complete = test("conformance::every_rule_has_a_case", move || {
        assert!(missing.is_empty(), "no case for rules {missing:?}");
    });
    let cases = cases.into_iter().map(Case::simulated).map(openmpi::include).collect();
    Suite { cases, tests: vec![complete] }
}
