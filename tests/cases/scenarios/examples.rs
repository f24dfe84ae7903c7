//! The examples print the same with faults as without.

use testkit::paths::example;
use testkit::{Trial, ulfm};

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
    let farm = [
        "kill:rank=2@recv",
        "kill:rank=1@recv,kill:rank=2@recv,kill:rank=3@recv",
        "kill:rank=0@recv#40,kill:rank=1@repair.merge",
        "kill:rank=0@agree",
    ];
    let matmul = [
        "kill:rank=0@init,kill:rank=3@init",
        "kill:rank=1@broadcast#9,kill:rank=4@broadcast#9",
        "kill:rank=2@broadcast#20,kill:rank=0@reduce#3",
        "kill:rank=0@agree",
    ];
    vec![
        test("example_task_farm", move || {
            same_output("task_farm 100000", 4, "there are 9592 primes below 100000\n", &farm);
        }),
        test("example_checksum_matmul", move || {
            same_output("checksum_matmul 31", 5, "the 31 x 31 product has hash ", &matmul);
        }),
        test("example_checksum_matmul_refuses_what_it_cannot_rebuild", too_many_losses),
        test("example_pi", move || same_output("pi", 2, "pi = 3.14159265", &pi)),
        test("example_heat", move || same_output("heat 64 300", 4, "300 steps, ", &heat)),
        test("example_repair_by_hand", move || {
            let output = "after 1000 rounds, the 4 ranks add up to 6\n";
            same_output("repair_by_hand", 4, output, &by_hand);
        }),
    ]
}

fn test(name: &str, body: impl FnOnce() + Send + 'static) -> Trial {
    testkit::test(format!("scenarios::{name}"), body)
}

fn too_many_losses() {
    for (options, cause) in [
        ("--fault=kill:rank=0@init,kill:rank=1@init,kill:rank=2@init", "checksums cover only 2"),
        ("--fault=kill:rank=1@broadcast#9 --policy=shrink", "the job has shrunk"),
    ] {
        let job = ulfm(["run", "-n", "5"]).args(options.split(' '));
        let job = job.args([example("checksum_matmul")]).run();
        assert_eq!(job.assert_status(1).assert_says(cause).stdout, "");
    }
}

fn same_output(command: &str, ranks: usize, start: &str, plans: &[impl AsRef<str>]) {
    let mut words = command.split(' ');
    let program = example(words.next().unwrap());
    let run = |faults| {
        let options =
            ["run", "-n", &ranks.to_string(), "--heartbeat-timeout=500ms", "--fault", faults];
        ulfm(options).args([&program]).args(words.clone()).run()
    };
    let fault_free = run("none");
    assert!(fault_free.assert_status(0).stdout.starts_with(start), "{fault_free}");
    for faults in plans.iter().map(AsRef::as_ref) {
        let (job, count) = (run(faults), faults.split(',').count());
        assert_eq!(job.assert_status(0).stdout, fault_free.stdout, "{job}");
        assert_eq!((job.faults_fired(), job.deaths().len()), (count, count), "{job}");
    }
}
