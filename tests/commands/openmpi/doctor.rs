//! `ulfm doctor`.

use testkit::mpirun::openmpi;
use testkit::paths::source;
use testkit::{Finished, Job, Mock, ulfm};

/// `ulfm doctor`, with nothing on its `PATH`.
fn doctor(options: &str) -> Job {
    ulfm(["doctor"]).args(options.split_whitespace()).env("PATH", "/nonexistent")
}

#[track_caller]
fn assert_lines(job: &Finished, starts: &[&str]) {
    let lines = job.stdout.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "));
    let lines: Vec<_> = lines.collect();
    for start in starts {
        assert!(lines.iter().any(|line| line.starts_with(start)), "no line {start:?}\n{job}");
    }
}

#[test]
fn it_kills_and_repairs_here_and_on_every_host() {
    let here = "ok this machine killed one of 3 ranks on 1 host, and replaced it in ";
    assert_lines(
        doctor("").run().assert_status(0),
        &[here, "- host list none", "- site's MPI no mpicc", "- Open MPI no"],
    );
    let job = doctor("--launcher local --host a:2,b:8,c,d").env("ULFM_POLICY", "shrink").run();
    let hosts = ["ok host list 4 hosts with 12 slots", "ok launcher killed one of 4 ranks on 4"];
    assert_lines(job.assert_status(0), &hosts);
    doctor("--host a:none").run().assert_status(2).assert_says("--host");
}

#[test]
fn it_says_why_the_hosts_cannot_be_reached() {
    let rsh = Mock::new("rsh", "echo 'the door is locked' >&2; exit 255");
    let job = doctor("--launcher ssh --host a.invalid,b.invalid --rsh").args([rsh.path()]).run();
    assert_lines(job.assert_status(1), &["ok this machine", "FAILED launcher"]);
    assert!(job.stdout.contains("the door is locked"), "{job}");
}

#[test]
fn it_finds_out_an_mpirun_that_does_not_work() {
    let five = r#"[ "$1" = --version ] && echo 'mpirun (Open MPI) 5.0.0' && exit"#;
    for (text, line) in [
        ("echo 'mpirun (Open MPI) 4.1.4'".to_owned(), "FAILED Open MPI"),
        (format!("{five}; exit 0"), "FAILED respawn no rank was killed"),
        (format!("{five}; exec /bin/sleep 100"), "FAILED spare ranks no end after 3s"),
    ] {
        let mpirun = Mock::new("mpirun", &text);
        let job = doctor("--timeout 3s --mpirun").args([mpirun.path()]).run();
        assert_lines(job.assert_status(1), &[line]);
        assert!(!job.stdout.contains("To run on Open MPI"), "{job}");
    }
}

/// An `mpicc` whose programs are a shell script, which does `restarted` once it is restarted.
fn mock_mpicc(restarted: &str) -> Mock {
    let program = format!(
        r#"#!/bin/sh
case $1$ULFM_RESTART_COUNT in
version*) printf 'without ULFM\nMock Version:\t1.0\nand more\n'; exit ;;
restart0) exec /bin/sleep 100 ;;
restart*) {restarted} ;;
esac
echo 2 ranks add up to 1"#
    );
    Mock::new("mpicc", &format!("/bin/cat >\"$3\" <<'END'\n{program}\nEND\n/bin/chmod +x \"$3\""))
}

/// A folder whose `mpicc` is our own wrapper.
fn our_mpicc() -> Mock {
    let wrapper = std::fs::read_to_string(source("ft-capi/wrapper.in")).unwrap();
    Mock::new("mpicc", &wrapper.replace("@VARIABLE@", "ULFM_CC"))
}

#[test]
fn it_passes_over_our_own_mpicc_and_loses_a_node_under_the_sites() {
    let (ours, sites) = (our_mpicc(), mock_mpicc(":"));
    let job = doctor("").env("PATH", ours.directory.path()).run();
    assert_lines(job.assert_status(0), &["- site's MPI no mpicc"]);

    let path = std::env::join_paths([&ours, &sites].map(|it| it.directory.path())).unwrap();
    let job = doctor("").env("PATH", path).run();
    let found = format!("ok site's MPI Mock 1.0, at {}", sites.path());
    let served = "ok start `ulfm run` serves it over PMI-1, but must be given `--mpi pmi`";
    let restart = "ok restart lost node a (played here), and both ranks ran again in ";
    assert_lines(job.assert_status(0), &[&found, served, restart, "- repair"]);
}

#[test]
fn an_mpirun_of_another_make_leads_to_the_mpicc_beside_it() {
    let (mpicc, mpirun) = (mock_mpicc(":"), Mock::new("mpirun", "echo Mock 1.0"));
    let beside = mpicc.directory.path().join("mpirun");
    std::os::unix::fs::symlink(mpirun.path(), &beside).unwrap();
    let job = doctor("--mpirun").args([beside]).run();
    assert_lines(job.assert_status(0), &["ok site's MPI Mock 1.0", "ok restart", "- Open MPI"]);
}

#[test]
fn it_loses_a_host_of_the_list_if_that_has_room() {
    let (mpicc, rsh, shared) = (mock_mpicc(":"), Mock::rsh(""), tempfile::tempdir().unwrap());
    let on = |hosts: &str| {
        let job = ulfm(["doctor", "--host", hosts, "--rsh", &rsh.path(), "--mpicc", &mpicc.path()]);
        job.env("PATH", "/bin:/usr/bin").current_dir(&shared).run()
    };
    assert_lines(
        on("127.0.0.2:2,127.0.0.3").assert_status(0),
        &["ok restart lost node 127.0.0.3, "],
    );
    assert_eq!(std::fs::read_dir(&shared).unwrap().count(), 0);
    assert_lines(
        on("127.0.0.2:1,127.0.0.3:1").assert_status(0),
        &["ok restart lost node a (played"],
    );
}

#[test]
fn a_missing_compiler_is_a_note_and_a_failed_restart_is_a_failure() {
    let with = |mpicc: &str| doctor("--mpicc").args([mpicc]).run();
    let job = with(&Mock::new("mpicc", "echo 'cc: not found' >&2; exit 127").path());
    assert_lines(job.assert_status(0), &["- site's MPI", "cc: not found"]);
    assert_lines(with("/nonexistent/mpicc").assert_status(1), &["FAILED site's MPI cannot run"]);
    let job = with(&mock_mpicc("exit 0").path());
    assert_lines(job.assert_status(1), &["FAILED restart the job did not print its result"]);
}

#[test]
#[ignore = "needs Open MPI"]
fn it_kills_and_repairs_on_open_mpi_and_gives_the_flags() {
    let job = ulfm(["doctor", "--mpirun"]).args([openmpi("mpirun")]);
    let job = job.env("OMPI_MCA_btl_tcp_if_include", "lo").env("OMPI_CC", "cc").run();
    let site = ["ok site's MPI Open MPI v5.", "ok restart lost node", "ok repair lost node"];
    assert_lines(&job, &site);
    assert!(job.stdout.contains("by itself chooses `--mpi pmix`"), "{job}");
    let flags = format!("{} --with-ft ulfm", openmpi("mpirun").display());
    assert_lines(job.assert_status(0), &["ok respawn killed", "ok spare ranks killed", &flags]);
}
