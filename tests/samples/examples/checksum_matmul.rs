//! Multiplies two matrices, C = A B, and rebuilds whatever is lost from checksums.
//!
//!     ulfm run -n 6 --fault kill:rank=1@broadcast#50,kill:rank=4@broadcast#50 checksum_matmul [SIDE]
//!
//! Most ranks hold a block of rows of each matrix. The last two hold checksums instead: weighted
//! sums of those blocks. They compute as the others do, and since the product is linear, their part
//! of C stays a checksum of the rest. So any two ranks can be lost at once, with no copy taken and
//! no step undone. The arithmetic is modulo a prime, which makes a rebuilt block exact.

use std::process::ExitCode;

use ulfm::{Comm, Error, Result};

/// The modulus.
pub const PRIME: u64 = (1 << 31) - 1;

/// The step count of a rank that has no data.
const LOST: usize = usize::MAX;

/// The weight of rank `from`'s block in the sum over `donors` that gives rank `to`'s.
///
/// Each rank's block is the value of one polynomial at its rank, so this is Lagrange interpolation,
/// and any `donors` will do that are as many as the data ranks.
fn weight(from: usize, to: usize, donors: &[usize]) -> u64 {
    let others = || donors.iter().filter(|&&donor| donor != from).map(|&donor| donor as u64);
    let product = |x: usize| others().fold(1, |it, other| it * (x as u64 + PRIME - other) % PRIME);
    // By Fermat's little theorem, the inverse is the power PRIME - 2.
    let divisor = product(from);
    let inverse = (0..31).rev().fold(1, |power, bit| {
        power * power % PRIME * (if (PRIME - 2) >> bit & 1 == 1 { divisor } else { 1 }) % PRIME
    });
    product(to) * inverse % PRIME
}

/// Adds `factor` times `terms` to `sums`.
fn add_multiple(sums: &mut [u64], factor: u64, terms: impl IntoIterator<Item = u64>) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = (*sum + factor * term) % PRIME);
}

/// Element `index`, by rows, of A (0) or B (1). It stands for an input that is read only once.
pub fn input(matrix: u64, index: usize) -> u64 {
    (2 * index as u64 + matrix + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) % PRIME
}

/// One rank's blocks.
struct Part {
    side: usize,
    /// How many ranks hold plain blocks.
    data_ranks: usize,
    a: Vec<u64>,
    b: Vec<u64>,
    c: Vec<u64>,
    /// How many steps `c` has had, or `LOST`.
    steps: usize,
}

impl Part {
    fn new(comm: &Comm, side: usize) -> Self {
        let data_ranks = comm.size() - (comm.size() / 2).min(2);
        let len = side.div_ceil(data_ranks) * side;
        let [mut a, mut b, c] = [(); 3].map(|()| vec![0; len]);
        if comm.is_replacement() {
            return Self { side, data_ranks, a, b, c, steps: LOST };
        }
        // At a data rank the only weight that is not 0 is its own, which is 1.
        let donors: Vec<_> = (0..data_ranks).collect();
        for &from in &donors {
            let weight = weight(from, comm.rank(), &donors);
            let block = from * len..if weight == 0 { 0 } else { side * side };
            add_multiple(&mut a, weight, block.clone().map(|index| input(0, index)));
            add_multiple(&mut b, weight, block.map(|index| input(1, index)));
        }
        Self { side, data_ranks, a, b, c, steps: 0 }
    }

    /// Adds column `k` of A times row `k` of B to C, if that is this rank's next step.
    async fn step(&mut self, comm: &Comm, k: usize) -> Result<()> {
        let (side, rows) = (self.side, self.b.len() / self.side);
        let mut row = self.b[k % rows * side..][..side].to_vec();
        comm.broadcast(k / rows, &mut row).await?;
        if self.steps == k {
            for (c, a) in self.c.chunks_mut(side).zip(self.a.chunks(side)) {
                add_multiple(c, a[k], row.iter().copied());
            }
            self.steps += 1;
        }
        Ok(())
    }

    /// Gives every rank its blocks, all at the same step.
    async fn recover(&mut self, comm: &Comm) -> Result<()> {
        let mut steps = vec![0; comm.size()];
        comm.allgather(&[self.steps], &mut steps).await?;
        let (lost, intact): (Vec<_>, Vec<_>) = (0..comm.size()).partition(|&it| steps[it] == LOST);
        let Some(donors) = intact.get(..self.data_ranks) else {
            let checksums = comm.size() - self.data_ranks;
            return Err(comm.state_lost(format!(
                "the blocks of ranks {lost:?} are lost, and the checksums cover only {checksums}"
            )));
        };
        rebuild(comm, &lost, donors, &mut self.a).await?;
        rebuild(comm, &lost, donors, &mut self.b).await?;

        // The checksums of C hold only between blocks at the same step, so those behind catch up.
        steps.retain(|&steps| steps != LOST);
        steps.sort_unstable();
        let (slowest, fastest) = (steps[0], steps[steps.len() - 1]);
        for k in slowest..fastest {
            self.step(comm, k).await?;
        }
        rebuild(comm, &lost, donors, &mut self.c).await?;
        self.steps = fastest;
        Ok(())
    }

    /// Goes on to the end from wherever the ranks are.
    async fn multiply(&mut self, comm: &Comm) -> Result<()> {
        self.recover(comm).await?;
        for k in self.steps..self.side {
            self.step(comm, k).await?;
        }
        let mut c = vec![0; if comm.rank() == 0 { self.c.len() * comm.size() } else { 0 }];
        comm.gather(0, &self.c, &mut c).await?;
        c.truncate(self.side * self.side);
        comm.conclude(&describe(self.side, &c)).await
    }
}

/// Fills `block` at each of the `lost` ranks, from that of the `donors`.
async fn rebuild(comm: &Comm, lost: &[usize], donors: &[usize], block: &mut [u64]) -> Result<()> {
    for &rank in lost {
        let mut sum = vec![0; block.len()];
        if donors.contains(&comm.rank()) {
            add_multiple(&mut sum, weight(comm.rank(), rank, donors), block.iter().copied());
        }
        comm.reduce(rank, &mut sum, |x, y| (x + y) % PRIME).await?;
        if comm.rank() == rank {
            block.copy_from_slice(&sum);
        }
    }
    Ok(())
}

/// A line that depends on every element of `product`.
pub fn describe(side: usize, product: &[u64]) -> String {
    let hash = product.iter().fold(0, |hash, element| (hash * 48_271 + element) % PRIME);
    format!("the {side} x {side} product has hash {hash:08x}")
}

/// The life of one process, original or replacement.
pub async fn program(mut comm: Comm, side: usize) -> Result<()> {
    let (size, mut part) = (comm.size(), Part::new(&comm, side));
    loop {
        match part.multiply(&comm).await {
            Err(error) if error.is_failure() => (comm, _) = ulfm::repair(&comm).await?,
            ended => return ended,
        }
        if comm.size() != size {
            return Err(comm.state_lost("the job has shrunk, and each block needs its own rank"));
        }
    }
}

fn main() -> ExitCode {
    let side = std::env::args().nth(1).map_or(Ok(240), |side| side.parse());
    ulfm::run(async |world| match side {
        Ok(side @ 1..=10_000) => program(world, side).await,
        _ => Err(Error::other("usage: checksum_matmul [SIDE], from 1 to 10000")),
    })
}
