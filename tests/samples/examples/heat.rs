//! Heat spreads over a square plate from its hot top edge. Each rank owns a band of rows.
//!
//!     ulfm run -n 8 --fault kill:rank=3@200ms heat [SIDE [STEPS]]
//!
//! Nothing here deals with failures: the resilient loop replaces lost ranks and rolls the state
//! back. The checksum is the same, bit for bit, whatever dies and however many ranks there are.

use std::ops::Range;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use ulfm::op::Max;
use ulfm::{Application, Comm, Error, Resilient, Result, Saved, Step, Tag};

/// The temperature of the top edge. The other edges stay at zero.
const HOT: f64 = 100.0;
/// The solve ends early once no cell changes by more than this in a step.
const TOLERANCE: f64 = 1e-6;

const UPWARD: Tag = 0;
const DOWNWARD: Tag = 1;

/// The problem.
#[derive(Clone, Copy, Debug)]
pub struct Plate {
    /// Cells along each side.
    pub side: usize,
    /// The most steps to take.
    pub steps: u32,
}

impl Default for Plate {
    fn default() -> Self {
        Self { side: 512, steps: 4000 }
    }
}

/// One rank's state: all that the loop must save.
#[derive(Serialize, Deserialize)]
pub struct Band {
    /// The rank's rows, with a halo row above and below and an edge cell at each end.
    #[serde(with = "ulfm::raw")]
    cells: Vec<f64>,
    /// The steps taken.
    pub steps: u32,
    /// The largest change of any cell of the plate in the last step.
    pub residual: f64,
    /// Scratch space, which need not be saved.
    #[serde(skip)]
    next: Vec<f64>,
}

impl Plate {
    fn width(self) -> usize {
        self.side + 2
    }

    /// The cells of the plate that `rank` owns.
    fn share(self, rank: usize, size: usize) -> Range<usize> {
        let first_cell = |rank| rank * self.side / size * self.width();
        first_cell(rank)..first_cell(rank + 1)
    }

    /// The band of `rank` at the start.
    pub fn band(self, rank: usize, size: usize) -> Result<Band> {
        if size > self.side {
            return Err(Error::other(format!("{size} ranks cannot share {} rows", self.side)));
        }
        let mut cells = vec![0.0; self.share(rank, size).len() + 2 * self.width()];
        if rank == 0 {
            cells[..self.width()].fill(HOT);
        }
        Ok(Band { cells, steps: 0, residual: f64::INFINITY, next: Vec::new() })
    }

    async fn exchange_halos(self, comm: &Comm, cells: &mut [f64]) -> Result<()> {
        let (top_halo, rest) = cells.split_at_mut(self.width());
        let (own, bottom_halo) = rest.split_at_mut(rest.len() - self.width());
        let (top, bottom) = (&own[..self.width()], &own[own.len() - self.width()..]);
        let above = comm.rank().checked_sub(1);
        let below = Some(comm.rank() + 1).filter(|&rank| rank < comm.size());

        // Each of these starts at once, so the order in which they are awaited does not matter.
        let receives = [
            above.map(|rank| comm.recv(rank, DOWNWARD, top_halo)),
            below.map(|rank| comm.recv(rank, UPWARD, bottom_halo)),
        ];
        let sends = [
            above.map(|rank| comm.send(rank, UPWARD, top)),
            below.map(|rank| comm.send(rank, DOWNWARD, bottom)),
        ];
        for receive in receives.into_iter().flatten() {
            receive.await?;
        }
        for send in sends.into_iter().flatten() {
            send.await?;
        }
        Ok(())
    }

    /// One Jacobi sweep. Gives the largest change in the band.
    pub fn relax(self, band: &mut Band) -> f64 {
        let width = self.width();
        if band.next.is_empty() {
            band.next.clone_from(&band.cells);
        }
        let mut largest: f64 = 0.0;
        let rows = band.cells.windows(3 * width).step_by(width);
        for (rows, new) in rows.zip(band.next.chunks_exact_mut(width).skip(1)) {
            let (above, row, below) = (&rows[..width], &rows[width..2 * width], &rows[2 * width..]);
            for x in 1..width - 1 {
                new[x] = 0.25 * (above[x] + below[x] + row[x - 1] + row[x + 1]);
            }
            largest =
                new.iter().zip(row).map(|(new, old)| (new - old).abs()).fold(largest, f64::max);
        }
        std::mem::swap(&mut band.cells, &mut band.next);
        band.steps += 1;
        largest
    }

    /// Whether the last step has been taken.
    pub fn is_solved(self, band: &Band) -> bool {
        band.steps >= self.steps || band.residual < TOLERANCE
    }

    /// The band's own rows.
    pub fn own_rows(self, band: &Band) -> &[f64] {
        &band.cells[self.width()..band.cells.len() - self.width()]
    }
}

impl Application for Plate {
    type Constant = ();
    type State = Band;

    async fn init(&mut self, comm: &Comm) -> Result<((), Band)> {
        Ok(((), self.band(comm.rank(), comm.size())?))
    }

    async fn step(&mut self, comm: &Comm, (): &(), band: &mut Band) -> Result<Step> {
        self.exchange_halos(comm, &mut band.cells).await?;
        let change = self.relax(band);
        band.residual = comm.allreduce_one(change, Max).await?;
        Ok(if self.is_solved(band) { Step::Done } else { Step::Again })
    }

    async fn finish(&mut self, comm: &Comm, (): &(), band: &Band) -> Result<String> {
        let counts: Vec<_> =
            (0..comm.size()).map(|rank| self.share(rank, comm.size()).len()).collect();
        let mut field = vec![0.0; if comm.rank() == 0 { self.side * self.width() } else { 0 }];
        comm.gatherv(0, self.own_rows(band), &mut field, &counts).await?;
        let Band { steps, residual, .. } = band;
        Ok(format!("{steps} steps, residual {residual:.6e}, checksum {}", checksum(&field)))
    }

    /// Needed only for `--policy shrink`: the survivors share the plate out again.
    async fn redistribute(
        &mut self,
        comm: &Comm,
        saved: &Saved<'_, (), Band>,
    ) -> Result<((), Band)> {
        let share = self.share(comm.rank(), comm.size());
        let rows = saved.block(share, |(), band| self.own_rows(band)).await?;
        let mut band = self.band(comm.rank(), comm.size())?;
        band.cells[self.width()..][..rows.len()].copy_from_slice(&rows);
        (band.steps, band.residual) =
            saved.value(0, |(), band| (band.steps, band.residual)).await?;
        Ok(((), band))
    }
}

/// The 64-bit FNV-1a hash of a field's bytes.
pub fn checksum(field: &[f64]) -> String {
    let bytes = field.iter().flat_map(|cell| cell.to_le_bytes());
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    format!("{hash:016x}")
}

fn plate_from_arguments() -> Result<Plate> {
    let usage = |cause| Error::other(format!("usage: heat [SIDE [STEPS]]: {cause}"));
    let (mut arguments, default) = (std::env::args().skip(1), Plate::default());
    Ok(Plate {
        side: arguments.next().map_or(Ok(default.side), |side| side.parse()).map_err(usage)?,
        steps: arguments.next().map_or(Ok(default.steps), |steps| steps.parse()).map_err(usage)?,
    })
}

fn main() -> ExitCode {
    ulfm::run(async |world| Resilient::new(world).run_application(plate_from_arguments()?).await)
}
