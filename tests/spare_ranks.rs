//! Spare ranks take over lost ranks with no spawn, in real jobs and in simulated ones.

mod support;

use std::fs;

use rustix::process::Signal;
use serde_json::Value;
use support::{Finished, Job, ulfm};
use tempfile::NamedTempFile;
use ulfm::op::Sum;
use ulfm::sim::{Outcome, Simulation};
use ulfm::{Comm, Resilient, Result, Step};

fn demo(options: &str, kills: &[&str], record: &NamedTempFile) -> Job {
    ulfm(["demo", "--json", "--fault=none", "--record"])
        .args([record.path()])
        .args(options.split(' '))
        .args(kills.iter().map(|kill| format!("--fault=kill:{kill}")))
}

/// What became of a demo that got the right answer.
struct Story {
    /// How many processes were ever started.
    starts: usize,
    /// The ranks that spares took over, in ascending order.
    takeovers: Vec<u64>,
    shrank: bool,
}

#[track_caller]
fn story(job: &Finished, record: &NamedTempFile) -> Story {
    job.assert_status(0);
    let result: Value = serde_json::from_str(&job.stdout).unwrap();
    assert_eq!(result["correct"], true, "{job}");
    assert!(result["faults"].as_array().unwrap().iter().all(|it| it["fired"] == 1), "{job}");
    let lines = fs::read_to_string(record).unwrap();
    let events: Vec<Value> =
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let named = |name: &'static str| events.iter().filter(move |it| it["event"] == name);
    let mut takeovers: Vec<_> = named("takeover").map(|it| it["rank"].as_u64().unwrap()).collect();
    takeovers.sort_unstable();
    let shrank = named("repair").any(|repair| repair["shrank"] == true);
    Story { starts: named("start").count(), takeovers, shrank }
}

#[track_caller]
fn survive(options: &str, kills: &[&str]) -> Story {
    let record = NamedTempFile::new().unwrap();
    story(&demo(&format!("--min-time=0s {options}"), kills, &record).run(), &record)
}

#[test]
fn unused_spares_exit_with_the_job() {
    let story = survive("-n 3 --spare-ranks 2", &[]);
    assert_eq!((story.starts, story.takeovers), (5, vec![]));
}

#[test]
fn spares_take_over_in_turn_and_nothing_is_spawned() {
    let kills = ["rank=0@loop.step#200", "rank=2@loop.step#900", "rank=1@repair.commit"];
    let story = survive("-n 4 --spare-ranks 3", &kills);
    assert_eq!((story.starts, story.takeovers), (7, vec![0, 1, 2]));
}

#[test]
fn a_fault_can_strike_a_spare_that_has_taken_over() {
    let story = survive("-n 3 --spare-ranks 2", &["rank=1@loop.step#100", "rank=1@loop.step#300"]);
    assert_eq!((story.starts, story.takeovers), (5, vec![1, 1]));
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
    let story = survive(options, &["node=a@loop.step#300"]);
    assert_eq!((story.starts, story.takeovers), (6, vec![0, 1]));
}

#[test]
fn a_dead_spare_is_skipped() {
    let record = NamedTempFile::new().unwrap();
    let options = "-n 2 --spare-ranks 2 --min-time 3s";
    let mut job = demo(options, &[], &record).start();
    job.wait_until("all have joined", |_| {
        fs::read_to_string(&record).unwrap().matches(r#""join""#).count() == 4
    });
    assert!(job.signal(job.rank(2)[0], Signal::KILL));
    job.wait_until("the spare's death is told", |job| job.stderr().contains("spare rank 2 on"));
    assert!(job.signal(job.rank(1)[0], Signal::KILL));
    let story = story(&job.wait(), &record);
    assert_eq!((story.starts, story.takeovers), (4, vec![1]));
}

#[test]
fn spares_need_slots() {
    let job = ulfm(["demo", "--launcher=local", "--host=a:4", "-n4", "--spare-ranks=1"]).run();
    job.assert_status(2).assert_says("spare ranks take slots too");
}

const STEPS: u64 = 12;

/// Adds up the ranks' numbers in each step.
async fn count(world: Comm) -> Result<()> {
    let step = async |comm: &Comm, (steps, sum): &mut (u64, usize)| {
        *sum += comm.allreduce_one(comm.rank(), Sum).await?;
        *steps += 1;
        Ok(if *steps < STEPS { Step::Again } else { Step::Done })
    };
    let resilient = Resilient::new(world).copies(4).commit_every(2);
    resilient.run(async |_| Ok((0, 0)), step, async |_, state| Ok(state.1.to_string())).await
}

fn is_right(outcome: &Outcome) {
    assert_eq!((outcome.status(), outcome.output()), (0, "120\n"));
}

#[test]
fn any_four_deaths_are_survived_with_any_number_of_spares() {
    for spares in [1, 2, 4, 6] {
        Simulation::new(5)
            .spare_ranks(spares)
            .random_kills(4)
            .explore(300, count, is_right)
            .unwrap();
    }
}

#[test]
fn deaths_before_the_program_begins_are_made_good_unseen() {
    let program = async |world: Comm| {
        assert!(!world.is_replacement());
        count(world).await
    };
    for spares in [1, 2] {
        let job = Simulation::new(5).spare_ranks(spares);
        let job = job.fault("kill:process=0@init").fault("kill:process=3@init");
        let check = |outcome: &Outcome| {
            is_right(outcome);
            assert_eq!(outcome.deaths().len(), 2);
        };
        job.explore(50, program, check).unwrap();
    }
}

#[test]
fn an_idle_spare_does_not_vouch_for_a_death() {
    let job = Simulation::new(3).spare_ranks(1).fault("kill:rank=2@barrier");
    let dies_unseen = async |world: Comm| {
        if world.rank() == 2 {
            ulfm::sim::compute(std::time::Duration::from_secs(1)).await;
            world.barrier().await?;
        }
        Result::<()>::Ok(())
    };
    job.explore(50, dies_unseen, |outcome| assert_eq!(outcome.status(), 1)).unwrap();
}
