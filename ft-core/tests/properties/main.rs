//! Seeded property tests of groups and of the frames that engines exchange.

mod groups;
mod wire;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
