//! What `--policy`, `--when-exhausted` and `--max-repairs` do to a real job on one machine.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::{Finished, ulfm};

/// Runs the demo with each of `kills`, such as `1@loop.step#20`, which must all fire.
fn demo(options: &str, kills: &[&str]) -> (Finished, Value) {
    let job = ulfm(["demo", "--json", "--min-time=0s"])
        .args(options.split(' '))
        .args(kills.iter().map(|kill| format!("--fault=kill:rank={kill}")))
        .deadline(Duration::from_secs(240))
        .run();
    let result: Value = serde_json::from_str(&job.stdout).unwrap_or_else(|_| panic!("{job}"));
    assert_eq!(result["deaths"], kills.len(), "{job}");
    (job, result)
}

/// Checks the answer, and gives the ranks that each repair lost and whether it shrank.
#[track_caller]
fn repairs(options: &str, kills: &[&str]) -> Value {
    let (job, result) = demo(options, kills);
    job.assert_status(0);
    assert_eq!(result["correct"], true, "{job}");
    let repairs = result["repairs"].as_array().unwrap().iter();
    repairs.map(|repair| json!([repair["ranks"], repair["shrank"]])).collect()
}

const TWO_IN_TURN: [&str; 2] = ["3@loop.step#200", "0@loop.step#700"];

#[test]
fn a_job_shrinks_twice_and_keeps_the_answer() {
    assert_eq!(repairs("-n 4 --policy shrink", &TWO_IN_TURN), json!([[[3], true], [[0], true]]));
}

#[test]
fn a_job_shrinks_to_one_rank() {
    assert_eq!(repairs("-n 2 --policy shrink", &["0@loop.step#500"]), json!([[[0], true]]));
}

#[test]
fn a_job_shrinks_before_its_first_step() {
    assert_eq!(repairs("-n 3 --policy shrink", &["1@loop.step#1"]), json!([[[1], true]]));
}

#[test]
fn a_death_during_the_shrink_is_survived() {
    let repairs = repairs("-n 6 --policy shrink", &["4@loop.step#500", "0@repair.shrink"]);
    assert_eq!(repairs, json!([[[0, 4], true]]));
}

#[test]
fn past_the_limit_on_repairs_a_job_may_shrink() {
    let repairs = repairs("-n 4 --max-repairs 1 --when-exhausted shrink", &TWO_IN_TURN);
    assert_eq!(repairs, json!([[[3], false], [[0], true]]));
}

#[test]
fn with_no_spare_a_job_may_shrink() {
    let repairs = repairs("-n 3 --policy spare-node --when-exhausted shrink", &["1@loop.step#500"]);
    assert_eq!(repairs, json!([[[1], true]]));
}

#[test]
fn by_default_a_job_with_no_room_fails_and_says_why() {
    for (options, kills, cause) in [
        ("-n 4 --max-repairs 1", &TWO_IN_TURN[..], "--max-repairs 1 has been reached"),
        ("-n 4 --policy spare-node", &TWO_IN_TURN[..1], "0 free slots"),
    ] {
        let (job, result) = demo(options, kills);
        job.assert_status(1).assert_says(cause);
        assert_eq!(result["checksum"], Value::Null);
    }
}
