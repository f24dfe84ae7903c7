//! The examples print the same with faults as without.

use std::path::Path;

use libtest_mimic::Trial;

use crate::harness::{deaths, test};
use crate::support::{ULFM, ulfm};

pub fn tests() -> Vec<Trial> {
    let pi = ["kill:rank=0@allreduce#700,kill:rank=1@loop.finish"];
    let heat = [
        "kill:rank=0@allreduce#150",
        "kill:rank=1@send#99,kill:rank=3@repair.merge",
        "kill:rank=2@recv#200,kill:rank=0@loop.restore",
        "freeze:rank=2@allreduce#100",
        "kill:rank=0@loop.end",
    ];
    let by_hand = ["shrink", "spawn", "merge", "split", "agree"]
        .map(|point| format!("kill:rank=1@allreduce#50,kill:rank=0@{point}"));
    vec![
        test("example_pi", move || same_output("pi", 2, "pi = 3.14159265", &pi)),
        test("example_heat", move || same_output("heat 64 300", 4, "300 steps, ", &heat)),
        test("example_repair_by_hand", move || {
            let output = "after 1000 rounds, the 4 ranks add up to 6\n";
            same_output("repair_by_hand", 4, output, &by_hand);
        }),
    ]
}

fn same_output(command: &str, ranks: usize, start: &str, plans: &[impl AsRef<str>]) {
    let mut words = command.split(' ');
    let program = Path::new(ULFM).with_file_name("examples").join(words.next().unwrap());
    assert!(program.exists(), "run `cargo build --examples` first");
    let run = |faults| {
        let options =
            ["run", "-n", &ranks.to_string(), "--heartbeat-timeout=500ms", "--fault", faults];
        ulfm(options).args([&program]).args(words.clone()).run()
    };
    let calm = run("none");
    assert!(calm.assert_status(0).stdout.starts_with(start), "{calm}");
    for faults in plans.iter().map(AsRef::as_ref) {
        let (job, count) = (run(faults), faults.split(',').count());
        assert_eq!(job.assert_status(0).stdout, calm.stdout, "{job}");
        assert_eq!((job.faults_fired(), deaths(&job).len()), (count, count), "{job}");
    }
}
