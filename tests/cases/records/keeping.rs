//! Where records go, who may read them, and what a bad disk does.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Resource, Rlimit, Signal, prlimit};
use testkit::paths::ulfm_path;
use testkit::{Job, Trial, assert_has, tests};
use ulfm_launch::record::{Reason, Record, State};

use super::{SAMPLE, User};

pub fn tests() -> Vec<Trial> {
    tests![
        records_are_private_whatever_the_umask,
        a_named_record_is_listed_and_replaces_only_an_old_record,
        a_full_disk_does_not_stop_the_job,
        a_disk_that_fills_and_is_freed_leaves_a_counted_gap,
        a_stuck_disk_does_not_stall_the_job,
        pruning_spares_the_newest_the_running_and_other_files,
    ]
}

fn shell(user: &User, script: &str) -> Job {
    user.own(Job::new("sh").args(["-c", script, ulfm_path()]))
}

fn records_are_private_whatever_the_umask() {
    let user = User::new();
    let script =
        r#"umask 0; "$0" run true && "$0" run --record own true && "$0" report own -o page"#;
    shell(&user, script).run().assert_status(0);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let files = user.stored().into_iter().chain([user.path("page")]);
    assert_eq!(files.map(|file| mode(&file)).collect::<Vec<_>>(), [0o600; 3]);
    assert_eq!(mode(&user.path("ulfm/jobs")), 0o700);
}

fn a_named_record_is_listed_and_replaces_only_an_old_record() {
    let user = User::new();
    user.succeeds("run -n 1 --record r.jsonl true first");
    user.succeeds("run -n 1 --record r.jsonl true second");
    assert_eq!(Record::read(&user.path("r.jsonl")).unwrap().job.command.args, ["second"]);
    let jobs = user.succeeds("jobs");
    assert!(jobs.lines().count() == 2 && jobs.ends_with("true second\n"), "{jobs}");

    fs::write(user.path("input"), "precious").unwrap();
    for (file, cause) in [("input", "not a job record"), ("no/such", "No such"), (".", "directory")]
    {
        let job = user.ulfm(&format!("run --record {file} echo started")).run();
        assert_eq!(job.assert_status(2).assert_says(cause).stdout, "");
    }
    assert_eq!(fs::read_to_string(user.path("input")).unwrap(), "precious");

    let busy = User::new();
    let _running = busy.start_sleepers();
    let job = busy.ulfm("run --record").args(busy.stored()).args(["true"]).run();
    job.assert_status(2).assert_says("still running");
}

fn a_full_disk_does_not_stop_the_job() {
    let user = User::new();
    let job = user.ulfm("run -n 1 --record /dev/full echo done").run();
    assert_eq!(job.assert_status(0).assert_says("record is incomplete: No space").stdout, "done\n");

    fs::write(user.path("ulfm"), "in the way").unwrap();
    let job = user.ulfm("run -n 1 echo done").run();
    assert_eq!(job.assert_status(0).assert_says("the job has no record").stdout, "done\n");
    assert_eq!(user.ulfm("run --record /dev/null true").run().assert_status(0).stderr, "");
}

fn a_disk_that_fills_and_is_freed_leaves_a_counted_gap() {
    let user = User::new();
    let script = r#"ulimit -Sf 4; exec "$0" run -n 40 sh -c 'echo; exec sleep 600'"#;
    let mut job = shell(&user, script).start();
    job.wait_for_lines(40);
    // A write past the limit leaves SIGXFSZ, which is bit 24, pending in its thread.
    job.wait_until("a write has failed", |job| {
        let threads = fs::read_dir(format!("/proc/{}/task", job.child.id())).unwrap().flatten();
        let mut states = threads.filter_map(|it| fs::read_to_string(it.path().join("status")).ok());
        states.any(|state| state.contains("SigPnd:\t0000000001000000"))
    });
    prlimit(Some(job.launcher()), Resource::Fsize, Rlimit { current: None, maximum: None })
        .unwrap();
    assert!(job.signal(job.launcher(), Signal::TERM));
    job.wait().assert_status(143).assert_says("record is incomplete: File too large");

    let record = user.record().unwrap();
    let text = fs::read_to_string(&user.stored()[0]).unwrap();
    let kept = text.lines().filter(|line| line.contains(r#""process":"#)).count() as u64;
    assert!(record.end.is_some() && record.missing_lines > 0, "{text}");
    assert_eq!(kept + record.missing_lines, 2 * 40, "a start and an exit each\n{text}");
}

fn a_stuck_disk_does_not_stall_the_job() {
    let user = User::new();
    rustix::fs::mkfifoat(CWD, user.path("pipe"), Mode::RWXU).unwrap();
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut pipe = File::from(rustix::fs::open(user.path("pipe"), flags, Mode::empty()).unwrap());
    while pipe.write(&[0; 4096]).is_ok() {}
    let job = user.ulfm("run -n 2 --record pipe echo done").run();
    assert_eq!(job.assert_status(0).assert_says("too slow").stdout, "done\ndone\n");
}

fn pruning_spares_the_newest_the_running_and_other_files() {
    let user = User::new();
    let _running = user.start_sleepers();
    let date = |path: &Path, hours: u64| {
        let time = SystemTime::now() - Duration::from_secs(3600 * hours);
        File::open(path).unwrap().set_modified(time).unwrap();
    };
    let (running, notes) = (user.stored().remove(0), user.path("ulfm/jobs/notes.jsonl"));
    fs::write(&notes, "mine").unwrap();
    [&running, &notes].into_iter().for_each(|path| date(path, 1000));
    symlink("nowhere", user.path("ulfm/jobs/ffffffff.jsonl")).unwrap();
    let old: Vec<_> = (1..=300).map(|age| user.store(&format!("{age:08}"), SAMPLE)).collect();
    old.iter().zip(1..).for_each(|(path, age)| date(path, age));

    user.succeeds("run -n 1 true");
    assert!(running.exists() && notes.exists());
    assert_eq!(old.iter().position(|path| !path.exists()), Some(199));
    assert_eq!(user.stored().len(), 202);
    assert_has(user.succeeds("ps last"), &State::Ended(Reason::Finished).to_string());
}
