//! `ulfm doctor`.

use testkit::mpirun::openmpi;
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
    assert_lines(doctor("").run().assert_status(0), &[here, "- host list none", "- Open MPI no"]);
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

#[test]
#[ignore = "needs Open MPI"]
fn it_kills_and_repairs_on_open_mpi_and_gives_the_flags() {
    let job = ulfm(["doctor", "--mpirun"]).args([openmpi("mpirun")]);
    let job = job.env("OMPI_MCA_btl_tcp_if_include", "lo").run();
    let flags = format!("{} --with-ft ulfm", openmpi("mpirun").display());
    assert_lines(job.assert_status(0), &["ok respawn killed", "ok spare ranks killed", &flags]);
}
