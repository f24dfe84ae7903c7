//! A resilient loop whose result needs every cell and every step, on any number of ranks.

use std::cell::RefCell;
use std::ops::Range;

use ulfm_core::op::Sum;
use ulfm_core::{Comm, Group, Result};
use ulfm_state::{Application, Resilient, Saved, Step};

use crate::check::Checker;

const CELLS: usize = 40;
pub(crate) const STEPS: u64 = 3;
/// Keeps every sum far from overflow.
const MODULUS: u64 = 1_000_000_007;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub copies: usize,
    pub commit_every: u64,
}

/// Its constant is the cells' weights, and its state the steps taken and the cells.
struct Solver<'a> {
    /// The group that it last worked on.
    group: &'a RefCell<Group>,
}

fn share(comm: &Comm) -> Range<usize> {
    CELLS * comm.rank() / comm.size()..CELLS * (comm.rank() + 1) / comm.size()
}

fn weights(cells: Range<usize>) -> Vec<u64> {
    cells.map(|cell| cell as u64 + 2).collect()
}

fn advance(cells: &mut [u64], weights: &[u64], total: u64) {
    cells
        .iter_mut()
        .zip(weights)
        .for_each(|(cell, weight)| *cell = (*cell * weight + total) % MODULUS);
}

/// The output, worked out with no communication.
pub(crate) fn expected() -> String {
    let (weights, mut cells) = (weights(0..CELLS), weights(0..CELLS));
    for _ in 0..STEPS {
        let total = cells.iter().sum();
        advance(&mut cells, &weights, total);
    }
    format!("{}\n", cells.iter().sum::<u64>())
}

impl Application for Solver<'_> {
    type Constant = Vec<u64>;
    type State = (u64, Vec<u64>);

    async fn rebuild(&mut self, comm: &Comm) -> Result<()> {
        self.group.replace(comm.group().clone());
        Ok(())
    }

    async fn init(&mut self, comm: &Comm) -> Result<(Vec<u64>, Self::State)> {
        Ok((weights(share(comm)), (0, weights(share(comm)))))
    }

    async fn step(
        &mut self,
        comm: &Comm,
        weights: &Vec<u64>,
        state: &mut Self::State,
    ) -> Result<Step> {
        let (steps, cells) = state;
        let total = comm.allreduce_one(cells.iter().sum(), Sum).await?;
        advance(cells, weights, total);
        *steps += 1;
        Ok(if *steps < STEPS { Step::Again } else { Step::Done })
    }

    async fn finish(&mut self, comm: &Comm, _: &Vec<u64>, state: &Self::State) -> Result<String> {
        Ok(comm.allreduce_one(state.1.iter().sum::<u64>(), Sum).await?.to_string())
    }

    async fn redistribute(
        &mut self,
        comm: &Comm,
        saved: &Saved<'_, Vec<u64>, Self::State>,
    ) -> Result<(Vec<u64>, Self::State)> {
        let steps = saved.value(0, |_, state| state.0).await?;
        let weights = saved.block(share(comm), |weights, _| weights).await?;
        Ok((weights, (steps, saved.block(share(comm), |_, state| &state.1).await?)))
    }
}

pub(crate) async fn run(world: Comm, checker: &Checker, settings: Settings) -> Result<()> {
    let (holders, group) = (world.size().min(settings.copies + 1), world.group().clone().into());
    let resilient =
        Resilient::new(world).copies(settings.copies).commit_every(settings.commit_every);
    let result = resilient.run_application(Solver { group: &group }).await;
    result.inspect_err(|error| checker.loop_failed(error, holders, &group.borrow()))
}
