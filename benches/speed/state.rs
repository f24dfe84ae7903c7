//! The resilient loop: what it costs with no fault, with many, and with a large state.

#[allow(dead_code, reason = "the example has a `main` of its own")]
#[path = "../../examples/heat.rs"]
mod heat;

use std::cell::Cell;

use serde::{Deserialize, Serialize};
use ulfm::{Application, Comm, Error, Resilient, Result, Step};

use self::heat::Plate;
use crate::calls::{kill_self, own_memory};
use crate::job::{Output, now, run};
use crate::table::{Table, Target};

const RANKS: usize = 4;
/// The example's own size, with 2 MiB of cells in all, and one that outgrows the cores' caches.
const SIDES: [usize; 2] = [512, 1024];

/// The side and the steps of a solve that takes about this long with no fault.
fn problem(side: usize, seconds: f64) -> String {
    let trial_steps = (2 << 30) / (side * side);
    let trial = run(RANKS, "", &format!("heat {side} {trial_steps}"));
    format!("{side} {}", (trial_steps as f64 * seconds / trial.seconds) as usize)
}

pub fn protection_rows(table: &mut Table) {
    for side in SIDES {
        // The first commits come close together and fill fresh pages. A job pays for that once.
        let start = pairs(&format!("{side} 100"), |bare, protected| 1e3 * (protected - bare));
        let name = format!("heat {side}: protecting 100 steps (ms)");
        table.row(&name, RANKS, start, Target::None);

        let cost = pairs(&problem(side, 4.0), |bare, protected| 100.0 * (protected / bare - 1.0));
        let name = format!("heat {side}: cost of protection in 4 s (%)");
        table.row(&name, RANKS, cost, Target::Under(5.0));
    }
}

/// Compares the seconds of bare and protected solves. Each pair runs back to back, so that the
/// machine's drift cancels out. One pair can still be off by several times the target.
fn pairs(problem: &str, compare: fn(f64, f64) -> f64) -> Vec<f64> {
    let pair = |_| {
        let [bare, protected] =
            ["bare-heat", "heat"].map(|part| run(RANKS, "", &format!("{part} {problem}")));
        assert_eq!(bare.stdout, protected.stdout);
        compare(bare.seconds, protected.seconds)
    };
    (0..41).map(pair).collect()
}

pub fn kill_rows(table: &mut Table) {
    for side in SIDES {
        // The short jobs are there because a machine's speed drifts within a minute.
        for (jobs, seconds) in [(1, 56.0), (15, 3.0)] {
            let (kept, storms) = speed_kept(&format!("heat {}", problem(side, seconds)), jobs);
            let kills: usize =
                storms.iter().map(|it| it.stderr.matches(" fired on ").count()).sum();
            let seconds: f64 = storms.iter().map(|it| it.seconds).sum();
            let name = format!("heat {side}: speed kept, {kills} kills in {seconds:.0} s (%)");
            table.row(&name, RANKS, kept, Target::AtLeast(80.0));
        }
    }
}

/// Runs `part` so many times under kills, each between two runs with none, whose mean is the whole.
fn speed_kept(part: &str, jobs: usize) -> (Vec<f64>, Vec<Output>) {
    let mut calm = run(RANKS, "", part);
    let measure = |seed| {
        let stormy = run(RANKS, &format!("--seed {seed} --fault kill:rank=any@every=200ms"), part);
        assert_eq!(stormy.stdout, calm.stdout, "the answer has changed");
        let before = std::mem::replace(&mut calm, run(RANKS, "", part));
        (50.0 * (before.seconds + calm.seconds) / stormy.seconds, stormy)
    };
    (1..=jobs).map(measure).unzip()
}

pub fn restore_rows(table: &mut Table) {
    for mebibytes in [100, 256, 512, 1024] {
        let jobs: Vec<_> =
            (0..3).map(|_| run(RANKS, "", &format!("restore {mebibytes}"))).collect();
        let times = jobs.iter().flat_map(Output::spans).collect();
        table.row(&format!("kill to {mebibytes} MiB restored (ms)"), RANKS, times, Target::None);
        for role in ["owner", "holder"] {
            let peaks = jobs.iter().flat_map(|job| job.samples(role)).collect();
            table.row(&format!("    peak memory of the {role} (MiB)"), RANKS, peaks, Target::None);
        }
    }
}

pub async fn heat(world: Comm, side: usize, steps: usize) -> Result<()> {
    Resilient::new(world).run_application(Plate { side, steps: steps as u32 }).await
}

/// The same solve with no copies and no commits.
pub async fn bare_heat(comm: &Comm, side: usize, steps: usize) -> Result<()> {
    let mut plate = Plate { side, steps: steps as u32 };
    let ((), mut band) = plate.init(comm).await?;
    while plate.step(comm, &(), &mut band).await? == Step::Again {}
    let result = plate.finish(comm, &(), &band).await?;
    if comm.rank() == 0 {
        println!("{result}");
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Ballast {
    #[serde(with = "ulfm::raw")]
    words: Vec<u64>,
    steps: u32,
}

/// Rank 1 alone has a large state. It dies once that is committed, and its replacement checks it.
pub async fn restore(world: Comm, mebibytes: usize) -> Result<()> {
    const OWNER: usize = 1;
    const FATAL_STEP: u32 = 3;
    let (is_owner, is_replacement) = (world.rank() == OWNER, world.is_replacement());
    let content = || (0..if is_owner { mebibytes as u64 * (1 << 17) } else { 0 }).map(|at| at * 31);
    let restored = Cell::new(false);
    let step = async |comm: &Comm, ballast: &mut Ballast| {
        if is_replacement && !restored.replace(true) {
            println!("to 0 {}", now());
        } else if is_owner && !is_replacement && ballast.steps == FATAL_STEP {
            println!("from 0 {}", now());
            kill_self()?;
        }
        comm.barrier().await?;
        ballast.steps += 1;
        Ok(if ballast.steps > FATAL_STEP + 1 { Step::Done } else { Step::Again })
    };
    let finish = async |comm: &Comm, ballast: &Ballast| {
        if !content().eq(ballast.words.iter().copied()) {
            return Err(Error::other("the restored state differs"));
        }
        let peak = own_memory("VmHWM")? / 1024.0;
        let held = comm.allreduce_one(if is_owner { 0.0 } else { peak }, ulfm::op::Max).await?;
        if is_owner {
            println!("owner {peak}\nholder {held}");
        }
        Ok(String::new())
    };
    let init = async |_: &Comm| Ok(Ballast { words: content().collect(), steps: 0 });
    Resilient::new(world).commit_every(1).run(init, step, finish).await
}
