//! Spare ranks take over lost ranks with no spawn.

use rustix::process::Signal;
use serde_json::Value;
use testkit::{Finished, Job, ulfm};

fn demo(options: &str, kills: &[&str]) -> Job {
    ulfm(["demo", "--json", "--fault=none"])
        .args(options.split(' '))
        .args(kills.iter().map(|kill| format!("--fault=kill:{kill}")))
}

/// What the record says of a demo that got the right answer.
struct Summary {
    /// How many processes were ever started.
    starts: usize,
    /// The ranks that spares took over, in ascending order.
    takeovers: Vec<usize>,
    shrank: bool,
}

#[track_caller]
fn summarize(job: &Finished) -> Summary {
    job.assert_status(0);
    let result: Value = serde_json::from_str(&job.stdout).unwrap();
    assert_eq!(result["correct"], true, "{job}");
    assert!(result["faults"].as_array().unwrap().iter().all(|it| it["fired"] == 1), "{job}");
    let record = job.record();
    let spares = record.processes.values().filter(|process| process.took_over);
    let mut takeovers: Vec<_> = spares.map(|spare| spare.start.rank).collect();
    takeovers.sort_unstable();
    let shrank = record.repairs.iter().any(|repair| repair.shrank);
    Summary { starts: record.processes.len(), takeovers, shrank }
}

#[track_caller]
fn survive(options: &str, kills: &[&str]) -> Summary {
    summarize(&demo(&format!("--min-time=0s {options}"), kills).run())
}

#[test]
fn unused_spares_exit_with_the_job() {
    let summary = survive("-n 3 --spare-ranks 2", &[]);
    assert_eq!((summary.starts, summary.takeovers), (5, vec![]));
}

#[test]
fn spares_take_over_in_turn_and_nothing_is_spawned() {
    let kills = ["rank=0@loop.step#200", "rank=2@loop.step#900", "rank=1@repair.commit"];
    let summary = survive("-n 4 --spare-ranks 3", &kills);
    assert_eq!((summary.starts, summary.takeovers), (7, vec![0, 1, 2]));
}

#[test]
fn a_fault_can_strike_a_spare_that_has_taken_over() {
    let summary =
        survive("-n 3 --spare-ranks 2", &["rank=1@loop.step#100", "rank=1@loop.step#300"]);
    assert_eq!((summary.starts, summary.takeovers), (5, vec![1, 1]));
}

#[test]
fn when_they_run_out_the_policy_decides() {
    let kills = ["rank=3@loop.step#200", "rank=0@loop.step#900"];
    let spawned = survive("-n 4 --spare-ranks 1", &kills);
    assert_eq!((spawned.starts, spawned.takeovers, spawned.shrank), (6, vec![3], false));
    let shrunk = survive("-n 4 --spare-ranks 1 --policy shrink", &kills);
    assert_eq!((shrunk.starts, shrunk.takeovers, shrunk.shrank), (5, vec![3], true));
}

#[test]
fn they_replace_a_lost_node() {
    let options = "--launcher local --host a:2,b:2,c:2 --spare-ranks 2";
    let summary = survive(options, &["node=a@loop.step#300"]);
    assert_eq!((summary.starts, summary.takeovers), (6, vec![0, 1]));
}

#[test]
fn a_dead_spare_is_skipped() {
    let mut job = demo("-n 2 --spare-ranks 2 --min-time 3s", &[]).start();
    job.wait_for_record("all have joined", |record| {
        record.processes.values().filter(|process| process.joined_at.is_some()).count() == 4
    });
    assert!(job.signal(job.rank(2)[0], Signal::KILL));
    job.wait_for_record("the spare is dead", |record| !record.deaths.is_empty());
    assert!(job.signal(job.rank(1)[0], Signal::KILL));
    let summary = summarize(&job.wait());
    assert_eq!((summary.starts, summary.takeovers), (4, vec![1]));
}

#[test]
fn spares_need_slots() {
    let job = ulfm(["demo", "--launcher=local", "--host=a:4", "-n4", "--spare-ranks=1"]).run();
    job.assert_status(2).assert_says("spare ranks take slots too");
}
