//! `ulfm jobs`, `ulfm ps`, `ulfm kill` and `ulfm report`.

use std::fs;

use rustix::process::Signal;
use testkit::procfs::is_stopped;
use testkit::{Trial, assert_has, tests};

use super::{SAMPLE, User};

pub fn tests() -> Vec<Trial> {
    tests![
        a_live_job_is_listed_shown_and_killed,
        a_suspended_job_is_killed,
        a_launcher_that_died_is_not_running,
        kill_spares_a_process_that_only_has_the_launchers_id,
        a_name_that_fits_no_job_or_several_is_an_error,
        a_damaged_record_hides_no_other,
        the_report_shows_the_sample,
        a_users_text_stays_text,
    ]
}

fn a_live_job_is_listed_shown_and_killed() {
    let user = User::new();
    assert_eq!(user.succeeds("jobs").lines().count(), 1);
    let (job, record) = user.start_sleepers();
    let id = &record.job.id;
    assert_has(user.succeeds("jobs"), &format!("{id}  running"));
    let shown = user.succeeds(&format!("ps {}", &id[..3]));
    for rank in 0..2 {
        let pid = job.rank(rank)[0].as_raw_pid().to_string();
        let is_row = |line: &str| line.starts_with(&format!("{rank} ")) && line.contains(&pid);
        assert!(shown.lines().any(|line| is_row(line) && line.ends_with("running")), "{shown}");
    }

    user.succeeds(&format!("kill {id}"));
    assert_eq!(job.processes(), []);
    job.wait().assert_status(143);
    assert_has(user.succeeds("jobs"), &format!("{id}  interrupted  143"));
    assert_has(user.succeeds("ps last"), "ended by the launcher");
    user.ulfm("kill last").run().assert_status(1).assert_says("is not running: interrupted");
}

fn a_suspended_job_is_killed() {
    let user = User::new();
    let (mut job, _) = user.start_sleepers();
    assert!(job.signal(job.launcher(), Signal::TSTP));
    job.wait_until("it stops", |job| is_stopped(job.launcher()));
    user.succeeds("kill last");
    job.wait().assert_status(143);
}

fn a_launcher_that_died_is_not_running() {
    let user = User::new();
    let (mut job, _) = user.start_sleepers();
    assert!(job.signal(job.launcher(), Signal::KILL));
    // The launcher is not reaped yet, so its id is still in use.
    job.wait_until("it is seen dead", |_| user.succeeds("jobs").contains("launcher died"));
    job.wait();
    let shown = user.succeeds("ps last");
    assert!(shown.contains("launcher died") && !shown.contains("running"), "{shown}");
    user.ulfm("kill last").run().assert_status(1).assert_says("launcher died");
}

fn kill_spares_a_process_that_only_has_the_launchers_id() {
    let user = User::new();
    let (mut job, record) = user.start_sleepers();
    let (text, launcher) = (fs::read_to_string(&user.stored()[0]).unwrap(), &record.job.launcher);
    let host = |name: &str| format!(r#""host":"{name}""#);
    let earlier = text.replace(&format!(r#""ticks":{}"#, launcher.ticks), r#""ticks":1"#);
    let rebooted = text.replace(&launcher.boot, "another");
    let far = rebooted.replace(&host(&launcher.host), &host("far"));
    let contained = text.replace(&launcher.namespace.to_string(), "1");
    for (record, cause) in [
        (earlier, "launcher died"),
        (rebooted, "launcher died"),
        (far, "there, on far"),
        (contained, "another container"),
    ] {
        user.store("00000000", &record);
        user.ulfm("kill 00000000").run().assert_status(1).assert_says(cause);
    }
    fs::write(user.path("copy.jsonl"), text).unwrap();
    user.ulfm("kill copy.jsonl").run().assert_status(2).assert_says("no job");
    assert!(!job.has_ended() && job.stderr().is_empty());
}

fn a_name_that_fits_no_job_or_several_is_an_error() {
    let user = User::new();
    user.ulfm("ps last").run().assert_status(2).assert_says("no job on record");
    for id in ["abc00001", "abc00002"] {
        user.store(id, SAMPLE);
    }
    user.ulfm("ps abc").run().assert_status(2).assert_says("2 jobs start with `abc`");
    user.ulfm("kill ").run().assert_status(2).assert_says("there is no job");
    user.ulfm("report x.jsonl").run().assert_status(2).assert_says("x.jsonl: No such file");
    assert_has(user.succeeds("ps ABC00002"), "abc00002");
}

fn a_damaged_record_hides_no_other() {
    let user = User::new();
    user.store("00000001", SAMPLE);
    fs::write(user.store("00000002", SAMPLE), "rubbish\n").unwrap();
    let jobs = user.ulfm("jobs").run();
    assert_has(&jobs.assert_status(0).assert_says("00000002.jsonl").stdout, "00000001  finished");
    user.store("00000003", &SAMPLE.replacen(r#""start""#, r#""Start""#, 1));
    assert_has(user.succeeds("ps 00000003"), "1 line of the record passed over");
}

fn the_report_shows_the_sample() {
    let user = User::new();
    let record = user.store("00000001", SAMPLE);
    user.succeeds("report 00000001");
    let page = fs::read_to_string(user.path("ulfm-00000001.html")).unwrap();
    assert_eq!(page.matches(r#"<section class="node">"#).count(), 3);
    assert_eq!(page.matches(r#"<i class="life moved""#).count(), 2);
    assert_eq!(page.matches(r#"<u class="death""#).count(), 3);
    assert_has(&page, "ranks 2, 3 moved from n2 to n3");
    assert_has(&page, "Time lost to repairs<dd>100.4 ms");
    assert!(["src=", "href=", "url(", "@import"].iter().all(|it| !page.contains(it)), "{page}");

    user.ulfm("report last -o").args([&record]).run().assert_status(2).assert_says("a record");
    assert_has(user.succeeds("ps last"), "finished");
}

fn a_users_text_stays_text() {
    const HOSTILE: &str = "\"></title></script><img onerror=x>\u{1b}[2J";
    let user = User::new();
    let escaped = serde_json::to_string(HOSTILE).unwrap();
    let mut record = SAMPLE.to_owned();
    for text in ["n2", "heat", "merge", "SIGKILL"] {
        record = record.replace(text, &escaped[1..escaped.len() - 1]);
    }
    user.store("00000001", &record);
    let page = user.succeeds("report last -o -");
    assert_has(&page, "&quot;&gt;&lt;/title&gt;&lt;/script&gt;&lt;img");
    assert!(!page.contains("<img") && page.matches("</script>").count() == 1, "{page}");
    for command in ["jobs", "ps last"] {
        let shown = user.succeeds(command);
        assert!(shown.contains(r"\u{1b}[2J") && !shown.contains('\u{1b}'), "{shown}");
    }
}
