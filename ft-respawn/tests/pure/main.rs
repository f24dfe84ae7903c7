//! The host-list reader, the first placement and the planner.

mod hostlist;
mod placement;
mod plan;

use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run.
fn seeded() -> Config {
    Config {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
