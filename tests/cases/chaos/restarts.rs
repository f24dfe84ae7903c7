//! `ulfm chaos` on jobs that restart, and on the programs of other MPIs.

use serde_json::Value;
use tempfile::TempDir;
use testkit::c::succeed;
use testkit::mpirun::mpicc;
use testkit::paths::{example, source};
use testkit::{Job, Trial, assert_has, tests};

use super::{chaos, first_bad, replay, report, results, seeded, texts};

/// Counts from its restart file, and so prints some steps again. It needs one rank.
const RESUMES: &str = r#"step=$(cat "$0" 2>/dev/null || echo 0)
    while [ $step -lt 6 ]; do
        step=$((step + 1)); sleep 0.02; echo step $step
        [ $((step % 2)) = 1 ] || { echo $step >"$0.new"; mv "$0.new" "$0"; }
    done"#;

pub fn tests() -> Vec<Trial> {
    tests![
        a_command_that_resumes_from_its_own_file_is_right,
        a_wrong_resumption_is_caught_and_its_command_repeats_it,
        a_hang_after_a_restart_is_caught,
        survivors_that_abort_over_a_death_have_not_crashed,
        our_own_program_is_struck_at_its_points_and_restarted,
        each_run_gets_a_new_folder_for_its_checkpoints,
        losing_more_hosts_than_the_parity_covers_is_a_refusal,
        a_restart_with_no_room_is_a_refusal,
        a_campaign_that_would_mislead_is_refused,
        a_program_of_open_mpi_is_restarted: "Open MPI",
        a_program_of_open_mpi_repairs_itself: "Open MPI",
    ]
}

fn restarting(options: &str) -> Job {
    chaos(&format!("--json --on-failure restart {options}"))
}

/// Every run must be right, after a fault that fired. Gives all the faults.
#[track_caller]
fn assert_all_right(report: &Value) -> Vec<&str> {
    assert_eq!(report["right"], report["planned"], "{report}");
    assert!(results(report).iter().all(|run| !texts(&run["faults"]).is_empty()), "{report}");
    results(report).iter().flat_map(|run| texts(&run["faults"])).collect()
}

fn is_timed(fault: &&str) -> bool {
    fault.split_once('@').unwrap().1.starts_with(char::is_numeric)
}

fn a_command_that_resumes_from_its_own_file_is_right() {
    let folder = TempDir::new().unwrap();
    let job = restarting("--runs 8 -n 1").args(["--prepare", "rm -f state"]);
    let report = report(&job.args(["sh", "-c", RESUMES, "state"]).current_dir(&folder).run(), 0);
    assert!(assert_all_right(&report).iter().all(is_timed), "{report}");
    assert!(report["restarts"].as_u64() > Some(0), "{report}");
}

fn a_wrong_resumption_is_caught_and_its_command_repeats_it() {
    let folder = TempDir::new().unwrap();
    let script = "echo >>state; sleep 0.3; wc -l <state";
    let prepare = format!("rm -f '{}/state'", folder.path().display());
    let job = restarting("--fail-fast --max-faults 1 -n 1 --mca a b").args(["--prepare", &prepare]);
    let script = format!("cd '{}'; {script}", folder.path().display());
    let smallest = first_bad(job.args(["sh", "-c", &script]), "wrong");
    assert_has(&smallest["reason"], "which the fault-free run does not print");
    assert_has(&smallest["command"], "--on-failure restart --mca a=b --fault ");

    let fault = texts(&smallest["faults"])[0];
    let fault_free = smallest["command"].as_str().unwrap().replace(fault, "none");
    assert_eq!(replay(&fault_free.into()).assert_status(0).stdout, "1\n");
}

fn a_hang_after_a_restart_is_caught() {
    let script = "[ $ULFM_RESTART_COUNT = 0 ] || while :; do :; done; sleep 0.1";
    let job = restarting("--fail-fast --max-faults 1 -n 1 --timeout 1s").args(["sh", "-c", script]);
    let smallest = first_bad(job, "hung");
    assert_eq!(smallest["waits"].as_array().unwrap().len(), 1, "{smallest}");
}

fn survivors_that_abort_over_a_death_have_not_crashed() {
    let folder = TempDir::new().unwrap();
    // Rank 1 learns of rank 0's death from a pipe, and aborts.
    let script = r#"pipe=pipe$ULFM_RESTART_COUNT; mkfifo $pipe 2>/dev/null
        if [ $ULFM_RANK = 0 ]; then exec 3>$pipe; sleep 0.1 3>&-; echo done >&3
        else read word <$pipe || kill -ABRT $$; echo $word; fi"#;
    let job = restarting("--runs 8 -n 2 --max-faults 1").args(["--prepare", "rm -f pipe*"]);
    assert_all_right(&report(&job.args(["sh", "-c", script]).current_dir(&folder).run(), 0));
}

fn our_own_program_is_struck_at_its_points_and_restarted() {
    let job = restarting("--runs 10 --launcher local --host n[1-4]:2 --spare-nodes 2");
    let report = report(&job.args([example("heat")]).args(["32", "100"]).run(), 0);
    let faults = assert_all_right(&report);
    assert!(!faults.iter().all(is_timed) && report["restarts"].as_u64() > Some(0), "{report}");
    assert_has(&report["results"], ":node=n");
}

fn each_run_gets_a_new_folder_for_its_checkpoints() {
    let folder = TempDir::new().unwrap();
    let job = restarting("--runs 4 -n 2 --checkpoint-dir new").args([example("heat")]);
    assert_all_right(&report(&job.args(["32", "100"]).current_dir(&folder).run(), 0));
    assert_eq!(std::fs::read_dir(folder.path().join("new")).unwrap().count(), 0);

    let job = restarting("--fail-fast --max-faults 1 -n 1 --checkpoint-dir").args([folder.path()]);
    let smallest =
        first_bad(job.args(["sh", "-c", "sleep 0.2; echo $ULFM_RESTART_COUNT"]), "wrong");
    let fault = texts(&smallest["faults"])[0];
    let fault_free = smallest["command"].as_str().unwrap().replace(fault, "none");
    replay(&fault_free.into()).assert_status(0).assert_says("never used checkpoints");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 2);
}

fn losing_more_hosts_than_the_parity_covers_is_a_refusal() {
    let hosts = "--launcher local --host n[1-4]:1 --spare-nodes 2 --tolerate 0";
    // With a save at each step, this seed always draws a node's crash at a step after the first commit.
    let options = format!("--json --on-failure restart --runs 1 --checkpoint-interval 0s {hosts}");
    let report = report(&seeded(23, &options).args([example("heat")]).args(["32", "30"]).run(), 0);
    let run = &results(&report)[0];
    assert_eq!(texts(&run["faults"]), ["kill:node=n2@loop.step#10"]);
    assert_eq!(run["verdict"], "refused");
    assert_has(&run["reason"], "more hosts are lost than its parity covers");
}

fn a_restart_with_no_room_is_a_refusal() {
    let report = report(&restarting("--runs 4 -n 2 --max-repairs 0 sleep 0.2").run(), 0);
    let refusal = results(&report).iter().find(|run| run["verdict"] == "refused").unwrap();
    assert_has(&refusal["reason"], "it cannot restart");
}

fn a_campaign_that_would_mislead_is_refused() {
    let folder = TempDir::new().unwrap();
    for (job, cause) in [
        (chaos("--mpi pmi true"), "any fault would end this job"),
        (restarting("--prepare false true"), "the --prepare command failed (exit status: 1)"),
        (restarting("-n 1").args(["sh", "-c", RESUMES, "state"]), "so give --prepare"),
    ] {
        job.current_dir(&folder).run().assert_status(2).assert_says(cause);
    }
}

fn on_open_mpi(job: Job, folder: &TempDir, file: &str) -> Job {
    let program = folder.path().join("program");
    succeed(mpicc().args([source(file)]).args(["-o"]).args([&program]));
    let options = "-n 2 --max-faults 1 --mca mpi_yield_when_idle 1 --mca btl_tcp_if_include lo";
    // A search for other networks can take most of a short job's time.
    let job = job.args(["--mca", "btl", "self,sm,tcp"]);
    job.args(options.split(' ')).args([program]).current_dir(folder)
}

fn a_program_of_open_mpi_is_restarted() {
    let folder = TempDir::new().unwrap();
    let job = restarting("--runs 3").args(["--prepare", "rm -f state"]);
    let job = on_open_mpi(job, &folder, "tests/cases/chaos/resumes.c").args(["state", "30"]);
    let report = report(&job.run(), 0);
    assert!(assert_all_right(&report).iter().all(is_timed), "{report}");
    assert!(report["restarts"].as_u64() > Some(0), "{report}");
}

fn a_program_of_open_mpi_repairs_itself() {
    let folder = TempDir::new().unwrap();
    let job = chaos("--json --runs 2 --with-ft ulfm");
    let job = job.args(["--check", "grep -qx 'total 200000'"]);
    let job = on_open_mpi(job, &folder, "examples/c/repair_by_hand.c").args(["200000"]);
    let report = report(&job.run(), 0);
    assert!(assert_all_right(&report).iter().all(is_timed), "{report}");
    assert!(results(&report).iter().any(|run| run["restarts"] == 0), "{report}");
}
