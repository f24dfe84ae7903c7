//! Jobs of so many hosts that the launcher reaches them through a tree of relays.

use rustix::process::Signal;
use testkit::{Job, Mock, Running, ulfm};

/// The first host is the parent of the seventeenth to the thirty-second.
fn on_forty_hosts(options: &[&str]) -> Job {
    let hosts = Vec::from_iter((0..40).map(|host| format!("h{host}"))).join(",");
    ulfm(["run", "--host", &hosts, "--heartbeat-timeout", "5s"]).args(options)
}

fn start_sleepers(options: &[&str]) -> Running {
    let mut job = on_forty_hosts(options).args(["sh", "-c", "echo; exec sleep 1000"]).start();
    job.wait_for_lines(40);
    job
}

#[test]
fn an_inner_hosts_death_takes_no_other_with_it() {
    let script = "echo $ULFM_RESTART_COUNT; [ $ULFM_RESTART_COUNT = 1 ] || exec sleep 1000";
    let options = "--launcher local --on-failure restart --spare-nodes 1 --heartbeat-timeout 1s";
    let hosts = Vec::from_iter((0..40).map(|host| format!("h{host}"))).join(",");
    let mut job =
        ulfm(["run", "--host", &hosts]).args(options.split(' ')).args(["sh", "-c", script]).start();
    job.wait_for_lines(39);
    assert!(job.signal(job.relay_of("h0"), Signal::KILL));
    let job = job.wait_for_all();
    assert_eq!(job.assert_status(0).lost_nodes(), ["h0"], "{job}");
    assert_eq!(job.sorted_lines(), [["0"; 39], ["1"; 39]].concat(), "{job}");
}

#[test]
fn ctrl_c_ends_the_job_everywhere() {
    let job = start_sleepers(&["--launcher", "local", "--on-failure", "restart"]);
    assert!(std::fs::read_dir(format!("/proc/{}/fd", job.child.id())).unwrap().count() < 80);
    assert!(job.signal(job.launcher(), Signal::INT));
    job.wait().assert_status(130);
}

#[test]
fn without_takeover_a_killed_launcher_leaves_nothing() {
    let job = start_sleepers(&["--launcher", "local"]);
    assert!(job.signal(job.launcher(), Signal::KILL));
    assert!(job.wait_for_all().record().leaders.is_empty());
}

#[test]
fn the_launcher_logs_in_to_a_host_that_refuses_its_parent() {
    // Only the launcher has this variable.
    let rsh = Mock::rsh("[ -n \"$XDG_STATE_HOME\" ] || exit 1");
    let job = on_forty_hosts(&["--rsh", &rsh.path(), "printenv", "ULFM_RANK"]).run();
    assert_eq!(job.assert_status(0).sorted_lines().len(), 40, "{job}");
}

#[test]
fn ctrl_c_ends_an_srun_that_is_still_starting() {
    let srun = Mock::new("srun", "echo started >&2; exec sleep 1000");
    let job = ulfm("run --launcher slurm --host a,b,c --on-failure restart true".split(' '));
    let mut job = srun.on_path(job).env("SLURM_JOB_ID", "1").start();
    job.wait_until("srun runs", |job| job.stderr().contains("started"));
    assert!(job.signal(job.launcher(), Signal::INT));
    job.wait_for_all().assert_status(130);
}

#[test]
fn a_stand_in_does_not_give_another_jobs_status() {
    let folder = tempfile::tempdir().unwrap();
    ulfm(["run", "-n", "1", "--record", "record", "true"])
        .current_dir(&folder)
        .run()
        .assert_status(0);
    let job = ulfm(["stand-in", "other", "record", "request"]).current_dir(&folder).run();
    job.assert_status(1).assert_says("has begun no record");
}

#[test]
fn a_login_outlives_the_time_in_which_an_idle_thread_would_end() {
    let rsh = Mock::rsh("");
    let job =
        ulfm(["run", "--rsh", &rsh.path(), "--host", "a,b,c", "--takeover", "on", "sleep", "11"]);
    assert!(job.run().assert_status(0).lost_nodes().is_empty());
}
