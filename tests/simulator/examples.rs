//! The examples, unchanged, through seeded schedules of kills in the simulator.
//!
//! `ULFM_EXAMPLE_SCHEDULES=10000 cargo test --test simulator examples` runs that many of each.

#[allow(dead_code, reason = "the example has a `main` of its own")]
#[path = "../../examples/checksum_matmul.rs"]
mod checksum_matmul;
#[allow(dead_code, reason = "the example has a `main` of its own")]
#[path = "../../examples/heat.rs"]
mod heat;
#[allow(dead_code, reason = "the example has a `main` of its own")]
#[path = "../../examples/task_farm.rs"]
mod task_farm;

use std::cell::Cell;

use ulfm::sim::{Outcome, Simulation};
use ulfm::{Comm, Resilient, Result};

const DEFAULT_SCHEDULES: u64 = 200;
const SIZES: [usize; 4] = [4, 5, 6, 9];

/// Runs schedules of up to `kills` kills. Each must print `expected` once, or else fail
/// in a way that `may_refuse` accepts. Gives how many failed so.
fn explore<Running: Future<Output = Result<()>>>(
    kills: usize,
    program: impl Fn(Comm) -> Running,
    expected: &str,
    may_refuse: impl Fn(&Outcome) -> bool,
) -> u64 {
    let schedules = std::env::var("ULFM_EXAMPLE_SCHEDULES")
        .map_or(DEFAULT_SCHEDULES, |count| count.parse().expect("a number of schedules"));
    let (with_deaths, refused, expected) = (Cell::new(0), Cell::new(0), format!("{expected}\n"));
    let check = |outcome: &Outcome| {
        with_deaths.update(|count| count + u64::from(!outcome.deaths().is_empty()));
        if outcome.status() != 0 && may_refuse(outcome) {
            assert!(["", &expected].contains(&outcome.output()), "{}", outcome.output());
            return refused.update(|count| count + 1);
        }
        assert_eq!((outcome.cause(), outcome.output()), (None, &*expected));
    };
    for (nth, ranks) in (0..).zip(SIZES) {
        let runs = schedules.div_ceil(SIZES.len() as u64);
        let simulation = Simulation::new(ranks).seed(nth * runs).random_kills(kills);
        simulation.explore(runs, &program, check).unwrap();
    }
    let (with_deaths, refused) = (with_deaths.get(), refused.get());
    println!("{schedules} schedules, {with_deaths} with a death, {refused} refused");
    let is_replay = std::env::var_os("ULFM_SIM_SEED").is_some();
    assert!(
        is_replay || with_deaths >= schedules * 4 / 5,
        "only {with_deaths} schedules killed a rank"
    );
    refused
}

#[test]
fn heat_survives_any_two_deaths() {
    let plate = heat::Plate { side: 12, steps: 8 };
    let mut band = plate.band(0, 1).unwrap();
    while !plate.is_solved(&band) {
        band.residual = plate.relax(&mut band);
    }
    let checksum = heat::checksum(plate.own_rows(&band));
    let expected = format!("8 steps, residual {:.6e}, checksum {checksum}", band.residual);
    explore(2, |world| Resilient::new(world).run_application(plate), &expected, |_| false);
}

#[test]
fn task_farm_survives_while_any_rank_lives() {
    let expected = "there are 168 primes below 1000";
    explore(5, |world| task_farm::program(world, 1000), expected, |_| false);
}

const SIDE: usize = 11;

/// The product by the schoolbook method.
fn product() -> String {
    use checksum_matmul::{PRIME, describe, input};
    let element = |at: usize| {
        let term = |k| input(0, at / SIDE * SIDE + k) * input(1, k * SIDE + at % SIDE) % PRIME;
        (0..SIDE).map(term).sum::<u64>() % PRIME
    };
    describe(SIDE, &Vec::from_iter((0..SIDE * SIDE).map(element)))
}

#[test]
fn checksum_matmul_survives_any_two_deaths() {
    explore(2, |world| checksum_matmul::program(world, SIDE), &product(), |_| false);
}

#[test]
fn checksum_matmul_is_right_or_refuses_after_more_deaths() {
    let refuses = |outcome: &Outcome| {
        let cause = outcome.cause().unwrap_or_default();
        outcome.deaths().len() > 2 && cause.contains("the checksums cover only 2")
    };
    assert!(explore(4, |world| checksum_matmul::program(world, SIDE), &product(), refuses) > 0);
}
