//! The examples print under `mpirun` what they print under `ulfm run`, whoever dies.

use std::path::PathBuf;

use testkit::mpirun::{faults_fired, finish, mpirun};
use testkit::paths::example;
use testkit::ulfm;

use super::c;

struct Example {
    /// The program for `ulfm run`, and that for `mpirun`.
    programs: [PathBuf; 2],
    args: &'static [&'static str],
    ranks: usize,
    /// The kills of one rank, of two at once, and of rank 0, as `RANK@POINT`.
    kills: [&'static [&'static str]; 3],
    /// Two kills, each of which can be repeated on the next holder of its rank.
    repeatable: [&'static str; 2],
}

fn heat() -> Example {
    Example {
        programs: [example("heat"), example("heat")],
        args: &["64", "300"],
        ranks: 4,
        kills: [&["2@allreduce#150"], &["1@allreduce#99", "3@allreduce#99"], &["0@send#200"]],
        repeatable: ["0@loop.step#20", "2@loop.step#33"],
    }
}

fn task_farm() -> Example {
    Example {
        programs: [example("task_farm"), example("task_farm")],
        args: &["100000"],
        ranks: 4,
        // Only the coordinator's death needs a repair.
        kills: [&["2@recv"], &["0@recv", "2@recv"], &["0@recv#40"]],
        repeatable: ["0@recv#3", "0@recv#4"],
    }
}

fn checksum_matmul() -> Example {
    Example {
        programs: [example("checksum_matmul"), example("checksum_matmul")],
        args: &["91"],
        ranks: 5,
        kills: [&["2@broadcast#9"], &["1@broadcast#9", "4@broadcast#9"], &["0@broadcast#20"]],
        repeatable: ["0@broadcast#8", "3@broadcast#11"],
    }
}

fn heat_in_c() -> Example {
    Example {
        programs: c::HEAT.clone(),
        args: &["1500"],
        ranks: 4,
        kills: [&["2@loop.save#3"], &["1@loop.commit#3", "3@loop.commit#3"], &["0@loop.save#7"]],
        repeatable: ["0@loop.save#2", "2@loop.commit#2"],
    }
}

impl Example {
    fn survives(&self, kills: &[&str], spares: usize) {
        let fault_free = ulfm(["run", "-n", &self.ranks.to_string()]).args([&self.programs[0]]);
        let fault_free = fault_free.args(self.args).run();
        assert_eq!(fault_free.assert_status(0).stdout.lines().count(), 1);

        let faults: Vec<_> = kills.iter().map(|kill| format!("kill:rank={kill}")).collect();
        for _ in 0..std::env::var("OPENMPI_RUNS").map_or(1, |runs| runs.parse().unwrap()) {
            let mut job = mpirun(self.ranks + spares).env("ULFM_FAULT", faults.join(","));
            if spares > 0 {
                job = job.env("ULFM_SPARE_RANKS", spares.to_string()).env("ULFM_MAX_REPAIRS", "0");
            }
            let job = finish(job.args([&self.programs[1]]).args(self.args));
            assert_eq!(job.assert_status(0).stdout, fault_free.stdout, "{job}");
            assert_eq!(faults_fired(&job), kills.len(), "{job}");
        }
    }
}

macro_rules! tests {
    ($($example:ident)*) => {$(
        mod $example {
            tests!(@ $example
                one_kill_by_respawn 0 0, two_at_once_by_respawn 1 0, rank_0_by_respawn 2 0,
                one_kill_by_spare_ranks 0 2, two_at_once_by_spare_ranks 1 2, rank_0_by_spare_ranks 2 2
            );

            #[test]
            #[ignore = "needs Open MPI"]
            fn ten_kills_in_a_row_by_spare_ranks() {
                let example = super::$example();
                example.survives(&example.repeatable.repeat(5), 10);
            }
        }
    )*};
    (@ $example:ident $($name:ident $kills:literal $spares:literal),*) => {$(
        #[test]
        #[ignore = "needs Open MPI"]
        fn $name() {
            let example = super::$example();
            example.survives(example.kills[$kills], $spares);
        }
    )*};
}

tests!(heat task_farm checksum_matmul heat_in_c);
