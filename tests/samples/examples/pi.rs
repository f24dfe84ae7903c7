//! Integrates 4 / (1 + x²) from 0 to 1, whichever processes die on the way.

use ulfm::{Resilient, Step, op::Sum};

const STEPS: usize = 2_000;
const POINTS: usize = 100_000; // for each rank, in each step

fn main() -> std::process::ExitCode {
    ulfm::run(|world| {
        Resilient::new(world).run(
            // Each rank's state: the steps taken, and the area so far.
            async |_| Ok((0, 0.0)),
            // One step. After a failure, it is taken again from a saved state.
            async |comm, (steps, area)| {
                let width = 1.0 / (STEPS * comm.size() * POINTS) as f64;
                let first = (*steps * comm.size() + comm.rank()) * POINTS;
                let xs = (first..first + POINTS).map(|i| (i as f64 + 0.5) * width);
                let strip: f64 = xs.map(|x| 4.0 / (1.0 + x * x) * width).sum();
                *area += comm.allreduce_one(strip, Sum).await?;
                *steps += 1;
                Ok(if *steps < STEPS { Step::Again } else { Step::Done })
            },
            // The result, printed exactly once.
            async |_, (_, area)| Ok(format!("pi = {area:.12}")),
        )
    })
}
