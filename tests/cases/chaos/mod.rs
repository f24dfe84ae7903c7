//! `ulfm chaos` passes the examples, and catches a fragile program of each bad kind.

mod restarts;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use testkit::paths::{example, this_program, ulfm_path};
use testkit::steps::recv_unsent;
use testkit::{Finished, Job, Suite, assert_has, test, tests, ulfm};
use ulfm::op::Sum;
use ulfm::{Comm, Result};

/// A campaign is many jobs.
const DEADLINE: Duration = Duration::from_secs(300);

/// Started with `--be NAME`, the test binary is one of the fragile programs.
pub fn run_fragile_program() -> Option<ExitCode> {
    std::env::args_os().nth(1).filter(|flag| flag == "--be")?;
    let name = std::env::args().nth(2).unwrap();
    Some(ulfm::run(async |world| count_ranks(world, &name).await))
}

pub fn suite() -> Suite {
    let mut tests = tests![
        a_wrong_answer_is_caught_and_its_command_repeats_it,
        a_hang_is_caught_with_what_each_rank_waits_for,
        an_unhandled_failure_is_a_crash,
        a_panic_is_a_crash_even_if_the_result_is_right,
        a_schedule_is_cut_down_to_the_faults_that_matter,
        a_clean_refusal_is_not_a_bad_run,
        no_more_fail_at_once_than_is_allowed,
        a_check_takes_the_place_of_the_comparison,
        junit_has_a_case_for_each_run,
        every_word_of_the_command_survives_a_shell,
        nodes_are_struck_if_there_are_several,
        a_signal_ends_the_campaign_with_a_report,
        bad_input_is_refused_with_its_cause,
    ];
    for command in ["heat 32 200", "task_farm 20000", "checksum_matmul 40"] {
        let name = format!("chaos::example_{}", command.split(' ').next().unwrap());
        tests.push(test(name, move || an_example_is_always_right(command)));
    }
    tests.extend(restarts::tests());
    Suite { cases: Vec::new(), tests }
}

/// Counts the ranks, and after a failure does what `name` says.
async fn count_ranks(mut comm: Comm, name: &str) -> Result<()> {
    let size = comm.size();
    loop {
        let lost = size - comm.size();
        let attempt = async {
            let mut count = 0;
            for _ in 0..30 {
                count = comm.allreduce_one(1, Sum).await?;
            }
            let remembered = if name == "forgetful" { 0 } else { lost };
            comm.conclude(&format!("{} ranks", count + remembered)).await
        };
        let Err(error) = attempt.await else { return Ok(()) };
        match name {
            "careless" => return Err(error),
            "modest" => return Err(comm.state_lost("it keeps no copy")),
            "abrupt" => comm.abort(75),
            _ => comm.revoke(),
        }
        comm = comm.shrink().await?;
        match name {
            "stuck" => drop(recv_unsent(&comm, comm.rank()).await),
            "panicky" if comm.size() == size - 1 && comm.rank() == 0 => panic!("taken by surprise"),
            _ => {}
        }
    }
}

fn chaos(options: &str) -> Job {
    seeded(1, options)
}

fn seeded(seed: u64, options: &str) -> Job {
    ulfm(["chaos", &format!("--seed={seed}")]).args(options.split_whitespace()).deadline(DEADLINE)
}

/// `job`, with one of this file's programs.
fn of(job: Job, name: &str) -> Job {
    job.args([this_program()]).args(["--be", name])
}

#[track_caller]
fn report(job: &Finished, status: i32) -> Value {
    serde_json::from_str(&job.assert_status(status).stdout).unwrap_or_else(|_| panic!("{job}"))
}

fn results(report: &Value) -> &[Value] {
    report["results"].as_array().unwrap()
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|text| text.as_str().unwrap()).collect()
}

/// The minimized schedule of the campaign's first bad run, which must have this verdict.
#[track_caller]
fn first_bad(job: Job, verdict: &str) -> Value {
    let report = report(&job.run(), 1);
    let last = results(&report).last().unwrap();
    assert_eq!((&last["verdict"], &report[verdict]), (&verdict.into(), &1.into()), "{report}");
    last["smallest"].clone()
}

/// Runs a line that chaos has printed.
fn replay(command: &Value) -> Finished {
    let path = std::env::var_os("PATH").unwrap();
    let here = Path::new(ulfm_path()).parent().map(PathBuf::from);
    let path = std::env::join_paths(here.into_iter().chain(std::env::split_paths(&path))).unwrap();
    Job::new("bash").args(["-c", command.as_str().unwrap()]).env("PATH", path).run()
}

fn an_example_is_always_right(command: &str) {
    let mut words = command.split(' ');
    let job = chaos("--json --runs 20").args([example(words.next().unwrap())]).args(words);
    let report = report(&job.run(), 0);
    assert_eq!((&report["runs"], &report["right"]), (&20.into(), &20.into()), "{report}");
    assert!(results(&report).iter().all(|run| (1..=2).contains(&texts(&run["faults"]).len())));
    for kind in ["kill:", "freeze:", "@repair.", "#"] {
        assert_has(&report["results"], kind);
    }
}

fn a_wrong_answer_is_caught_and_its_command_repeats_it() {
    let report = report(&of(chaos("--json --runs 8 --max-faults 1"), "forgetful").run(), 1);
    // A death after the last allreduce may or may not change the count.
    let mut found = results(&report).iter().map(|run| &run["smallest"]);
    let smallest = found.find(|it| it["faults"].to_string().contains("@allreduce")).unwrap();
    assert_eq!(smallest["reason"], r#"line 1 is "3 ranks\n", but should be "4 ranks\n""#);
    assert_eq!(smallest["reproduced"], true);
    let again = replay(&smallest["command"]);
    assert_eq!((&*again.assert_status(0).stdout, again.faults_fired()), ("3 ranks\n", 1));
}

fn a_hang_is_caught_with_what_each_rank_waits_for() {
    let job = of(chaos("--fail-fast --max-faults 1 --timeout 2s"), "stuck").run();
    let said = &job.assert_status(1).stdout;
    assert!(said.contains(", hung: ") && said.contains("\n  ulfm run -n 4 "), "{job}");
    assert_eq!(said.matches(" was waiting for: receive from ").count(), 3, "{job}");
    assert!(said.ends_with(" 0 wrong, 1 hung, 0 crashed\n"), "{job}");
}

fn an_unhandled_failure_is_a_crash() {
    let smallest = first_bad(of(chaos("--json --fail-fast"), "careless"), "crashed");
    assert_has(&smallest["reason"], "has failed");
}

fn a_panic_is_a_crash_even_if_the_result_is_right() {
    let job = chaos("--json --fail-fast --max-faults 1").env("RUST_BACKTRACE", "1");
    let smallest = first_bad(of(job, "panicky"), "crashed");
    assert_has(&smallest["reason"], "panicked");
    assert_has(&smallest["stderr"], "taken by surprise");
}

fn a_schedule_is_cut_down_to_the_faults_that_matter() {
    let options = "--json --runs 12 -n 6 --max-faults 4 --max-simultaneous 4";
    let report = report(&of(chaos(options), "forgetful").run(), 1);
    let mut was_cut = false;
    for run in results(&report).iter().filter(|run| run["verdict"] == "wrong") {
        let smallest = texts(&run["smallest"]["faults"]);
        was_cut |= smallest.len() < texts(&run["faults"]).len();
        let is_timed = |fault: &str| fault.split('@').any(|it| it.starts_with(char::is_numeric));
        assert!(!smallest.iter().any(|fault| is_timed(fault)), "{run}");
        // One death before the last allreduce is enough. A later one may or may not change the
        // count.
        if smallest.iter().any(|fault| fault.contains("@allreduce") || fault.contains("@init")) {
            assert!(matches!(*smallest, [only] if only.starts_with("kill:")), "{run}");
        }
    }
    assert!(was_cut, "{report}");
}

fn a_clean_refusal_is_not_a_bad_run() {
    for (options, name, cause) in [
        ("", "modest", "it keeps no copy"),
        ("--refusal-status 75", "abrupt", "aborted the job with code 75"),
    ] {
        let report = report(&of(chaos(&format!("--json --runs 6 {options}")), name).run(), 0);
        let refusal = results(&report).iter().find(|run| run["verdict"] == "refused").unwrap();
        assert_has(&refusal["reason"], cause);
    }
    first_bad(of(chaos("--json --fail-fast"), "abrupt"), "crashed");
}

/// On three ranks, the example has one checksum.
fn no_more_fail_at_once_than_is_allowed() {
    let campaign = |most: u32| {
        let job = chaos(&format!("--json --runs 30 -n 3 --max-simultaneous {most}"));
        report(&job.args([example("checksum_matmul")]).args(["30"]).run(), 0)
    };
    let (one, two) = (campaign(1), campaign(2));
    assert_has(&two["results"], "the checksums cover only 1");
    assert!(!one.to_string().contains("@repair."), "{one}");
    assert!(one["right"].as_u64() >= Some(25), "{one}");
}

fn a_check_takes_the_place_of_the_comparison() {
    let checked = |options, check| of(chaos(options).args(["--check", check]), "forgetful");
    let lenient = report(&checked("--json --runs 5", "grep -q ' ranks$'").run(), 0);
    assert_eq!(lenient["right"], 5);

    let strict = r#"cmp -s - "$ULFM_CHAOS_EXPECTED" || { echo a rank is missing; exit 3; }"#;
    let smallest = first_bad(checked("--json --fail-fast", strict), "wrong");
    assert_eq!(smallest["reason"], "the check failed (exit status: 3): a rank is missing");

    checked("", "false").run().assert_status(2).assert_says("the fault-free run failed: the check");
}

fn junit_has_a_case_for_each_run() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("chaos.xml");
    let job = of(chaos("--json --runs 5 --junit").args([&file]), "forgetful");
    let report = report(&job.args(["<a> & \"b\" \u{1b}"]).run(), 1);

    let text = fs::read_to_string(file).unwrap();
    let xml = roxmltree::Document::parse(&text).unwrap();
    let named = |name| Vec::from_iter(xml.descendants().filter(|it| it.has_tag_name(name)));
    let (suite, failures) = (named("testsuite")[0], named("failure"));
    assert_eq!((suite.attribute("tests"), named("testcase").len()), (Some("5"), 5));
    assert_eq!(suite.attribute("failures"), Some(&*report["wrong"].to_string()));
    assert_eq!(report["wrong"], failures.len());
    assert!(suite.attribute("name").unwrap().contains("<a> & \"b\""), "{text}");
    assert_eq!(failures[0].attribute("type"), Some("wrong"));
    assert!(failures[0].text().unwrap().starts_with("  ulfm run "), "{text}");
}

/// The program does not use ulfm, so any fault breaks it.
fn every_word_of_the_command_survives_a_shell() {
    let directory = tempfile::tempdir().unwrap();
    let [input, seen] = ["an input", "seen"].map(|name| directory.path().join(name));
    fs::write(&input, "fed").unwrap();
    let script = r#"test $ULFM_RANK = 1 || printf '%s|' "$(cat)" "$V" "$@" >"$0"; exec sleep 0.2"#;
    let words: [&[u8]; 6] = [b"", b"it's a b", b"$HOME `id` * ~ #", b"\xff\n'\\", b"-np", b"=x"];
    let job = chaos("--json --fail-fast -n 2 --input").args([&input]);
    let job = job.args(["-x", "V=a; b", "sh", "-c", script]).args([&seen]);
    let smallest = first_bad(job.args(words.map(OsStr::from_bytes)), "crashed");

    let fault_free =
        smallest["command"].as_str().unwrap().replace(texts(&smallest["faults"])[0], "none");
    fs::remove_file(&seen).unwrap();
    replay(&fault_free.into()).assert_status(0);
    assert_eq!(fs::read(seen).unwrap(), [b"fed|a; b|", &*words.join(&b'|'), b"|"].concat());
}

fn nodes_are_struck_if_there_are_several() {
    let job = chaos("--json --runs 16 --launcher local --host n[1-6]:2 --spare-nodes 2");
    let report = report(&job.args([example("heat")]).args(["32", "200"]).run(), 0);
    assert_eq!(report["right"], 16, "{report}");
    assert_has(&report["results"], ":node=n");
}

fn a_signal_ends_the_campaign_with_a_report() {
    let scratch = tempfile::tempdir().unwrap();
    let mut job =
        of(chaos("--runs 1000 --timeout 1h"), "stuck").env("TMPDIR", scratch.path()).start();
    job.wait_for_lines(1);
    job.wait_until("a run is under way", |job| (0..4).any(|rank| !job.rank(rank).is_empty()));
    assert!(job.signal(job.launcher(), Signal::TERM));
    let job = job.wait();
    assert!(job.assert_status(143).stdout.contains(" of 1000 runs: "), "{job}");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

fn bad_input_is_refused_with_its_cause() {
    for (arguments, cause) in [
        ("--runs 0 true", "0 is not in 1.."),
        ("-n 1 true", "at least 2 ranks"),
        ("--fault kill:rank=1@1s true", "chaos sets --fault itself"),
        ("--junit /nowhere/x.xml true", "cannot write /nowhere/x.xml"),
        ("--input /nowhere true", "cannot read /nowhere"),
        ("--host a:1 -n 2 true", "too few slots"),
        ("no-such-program", "no-such-program"),
        ("false", "the fault-free run failed"),
        ("--timeout 300ms sleep 1000", "the fault-free run failed: it had not ended"),
        ("date +%N", "two fault-free runs differ"),
    ] {
        let job = chaos(arguments).run();
        assert_eq!(job.assert_status(2).assert_says(cause).stdout, "");
    }
}
