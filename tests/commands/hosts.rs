//! `ulfm hosts`, `ulfm plan` and the config file.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Finished, Job, ulfm};

const SAMPLE: &str = "tests/samples/config-v1.toml";

/// `ulfm` with these words, outside any allocation that the tests run in.
fn command(words: &str) -> Job {
    let mut job = ulfm(words.split(' '));
    for prefix in ["SLURM_", "LSB_", "PBS_", "PE_"] {
        for (name, _) in std::env::vars_os().filter(|it| it.0.to_string_lossy().starts_with(prefix))
        {
            job.command.env_remove(name);
        }
    }
    job
}

/// Runs `words` with the path of a file that holds `content`. Beside it is a hostfile, `Nodes`.
fn with_file(words: &str, content: impl AsRef<[u8]>) -> Finished {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("file");
    fs::write(&path, content).unwrap();
    fs::write(directory.path().join("Nodes"), "a:2\nb:2\ns:2").unwrap();
    command(words).args([path]).run()
}

#[track_caller]
fn plan(options: &str, status: i32) -> Value {
    let job = command(&format!("plan --json {options}")).run();
    serde_json::from_str(&job.assert_status(status).stdout).unwrap()
}

/// Where each failure's ranks went.
fn new_hosts(plan: &Value) -> Value {
    let hosts = |step: &Value| {
        step["lost"].as_array().unwrap().iter().map(|it| it["to"].clone()).collect::<Value>()
    };
    plan["failures"].as_array().unwrap().iter().map(hosts).collect()
}

#[test]
fn hosts_come_from_the_options_before_the_scheduler() {
    let in_slurm = |words| {
        command(words)
            .env("SLURM_JOB_NODELIST", "n[1-2]")
            .env("SLURM_TASKS_PER_NODE", "4(x2)")
            .run()
    };
    assert_eq!(in_slurm("hosts").assert_status(0).stdout, "n1 4\nn2 4\n");
    assert_eq!(in_slurm("hosts --host a:2,b --host a").stdout, "a 3\nb 1\n");
    let pbs = command("hosts").env("PBS_NODEFILE", "examples/cluster/hostfile").run();
    assert_eq!(pbs.stdout.lines().count(), 5);
    command("hosts").run().assert_status(2).assert_says("no host list");
}

#[test]
fn a_hostfile_may_be_utf16() {
    let bytes: Vec<u8> =
        "\u{feff}a slots=2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(with_file("hosts --hostfile", bytes).stdout, "a 2\n");
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    with_file("hosts --hostfile", "a\nb slot=2")
        .assert_status(2)
        .assert_says("file, line 2: unknown key");
    for (words, cause) in [
        ("run --hostfile absent true", "cannot read absent"),
        ("run --hostfile /dev/zero true", "larger than 64 MiB"),
        ("run --config /dev/zero true", "larger than 1 MiB"),
        ("run --launcher local -n 3 --host a,b true", "add `slots=N`"),
        ("run --spare-nodes 1 true", "need a host list"),
        ("plan --host a,b --fail 2", "there is no rank 2"),
        ("plan --host alpha,b --fail node=alpah", "did you mean `alpha`?"),
    ] {
        command(words).run().assert_status(2).assert_says(cause);
    }
}

#[test]
fn a_plan_remembers_dead_and_used_spares() {
    let plan = plan("-n 4 --host a:2,b:2,s[1-3]:2 --fail s1 --fail node=A --fail 0 --fail s2,3", 0);
    assert_eq!(
        plan["hosts"][1],
        json!({ "name": "b", "slots": 2, "state": "working", "ranks": [2, 3] })
    );
    assert_eq!(new_hosts(&plan), json!([[], ["s2", "s2"], ["s2"], ["s3", "s3", "b"]]));
}

#[test]
fn a_plan_that_runs_out_of_room_fails_or_shrinks() {
    let options =
        "--host a:2,b:2,s:1 --spare-nodes 1 --policy spare-node --fail 0 --fail 2 --fail 2";
    let failed = plan(options, 1);
    assert_eq!(new_hosts(&failed), json!([["s"], [null]]));
    assert_eq!(failed["failures"][1]["outcome"], "failed");
    let shrunk = plan(&format!("{options} --when-exhausted shrink"), 0);
    assert_eq!(shrunk["failures"][2]["outcome"], "shrank");
    assert_eq!(shrunk["failures"][2]["hosts"][1]["ranks"], json!([]));
}

#[test]
fn the_example_moves_a_host_to_a_spare() {
    let job =
        command("plan --config examples/cluster/spare-node.toml --fail node02 --fail 0").run();
    for line in
        ["rank 7: node02 -> node04", "rank 0: node01 -> node05", "node01      4  suspect  1-3"]
    {
        assert!(job.assert_status(0).stdout.contains(line), "{job}");
    }
}

#[test]
fn a_config_of_version_1_is_read() {
    let plan = plan(&format!("--config {SAMPLE} --fail 0,1 --fail 2"), 0);
    assert_eq!(new_hosts(&plan), json!([["s", "s"], [null]]));
    let job = command(&format!("run --config {SAMPLE} printenv Greeting")).run();
    let lines = job.assert_status(0).sorted_lines();
    assert!(lines.len() == 4 && lines[3].contains('3') && lines[3].ends_with("Hello"), "{job}");
}

#[test]
fn flags_win_over_the_config() {
    let plan =
        plan(&format!("-np 2 --policy same-node --config {SAMPLE} --host x:2,y --fail 0"), 0);
    assert_eq!((&plan["ranks"], new_hosts(&plan)), (&json!(2), json!([["x"]])));
    assert_eq!(with_file("hosts --host x --config", "hostfile = 'absent'").stdout, "x 1\n");
    let job =
        command(&format!("hosts --config {SAMPLE} --hostfile examples/cluster/hostfile")).run();
    assert!(job.stdout.starts_with("node01 4\n"), "{job}");
}

#[test]
fn the_way_a_config_was_saved_changes_nothing() {
    let words = "plan --fail 0 --config";
    let clean =
        with_file(words, "hostfile = \"Nodes\"\nspare-nodes = 1\npolicy = \"spare-node\"\n");
    assert!(clean.stdout.contains("rank 0: a -> s"), "{clean}");
    let other = "\u{feff}\tHOSTFILE='Nodes'\r\n\r\nSpare_Nodes  =  1\r\nPolicy = \"SPARE-NODE\"\r\n\
                 Tag-Output = TRUE\r\nHeartbeat-Timeout = 'OFF'\r\nVERSION = '1'";
    assert_eq!(with_file(words, other).assert_status(0).stdout, clean.stdout);
}

#[test]
fn a_bad_config_names_its_cause() {
    for (text, cause) in [
        ("polcy = 'shrink'", "unknown key `polcy`; did you mean `policy`?"),
        ("policy = 'spare'", "possible values: same-node, spare-node, shrink"),
        ("policy = 'shrink'\nPOLICY = 'shrink'", "`policy` is set twice"),
        ("np = 2\npolicy = shrink", "line 2: "),
        ("np = [1, 2]", "`np` does not take a value of type array"),
        ("tag-output = 1", "`tag-output` must be true or false"),
        ("[run]\nnp = 2", "no sections"),
        ("config = 'file'", "unknown key `config`"),
        ("host = 'a'\nhostfile = 'Nodes'", "cannot be used with"),
        ("new-key = 1\nversion = 2", "reads only `version = 1`"),
    ] {
        with_file("hosts --config", text).assert_status(2).assert_says("file: ").assert_says(cause);
    }
}

#[test]
fn a_variable_stands_in_for_its_flag_unless_it_is_empty() {
    for (policy, outcome) in [("shrink", "shrank"), ("", "replaced")] {
        let plan = command("plan --host a:2 --fail 1 --json").env("ULFM_POLICY", policy).run();
        let plan: Value = serde_json::from_str(&plan.assert_status(0).stdout).unwrap();
        assert_eq!(
            (&plan["version"], &plan["failures"][0]["outcome"]),
            (&json!(1), &json!(outcome))
        );
    }
}
