use ulfm_core::ErrorKind;
use ulfm_core::environment::RepairSummary;

use super::*;

#[test]
fn a_death_fails_the_job_unless_a_survivor_is_told_before_or_after_the_exit() {
    for (before, after, status) in [(false, false, 1), (true, false, 0), (false, true, 0)] {
        let mut job = Harness::joined(2, "");
        job.report(Report::Gone(ProcId(1)));
        if before {
            job.tell(0, 1);
        }
        job.report(Report::Exited(ProcId(1), CRASHED));
        if after {
            job.tell(0, 1);
        }
        job.succeed(0);
        let (outcome, messages) = job.finish();
        assert_eq!((outcome.status, outcome.death_count), (status, 1));
        assert_eq!(messages[0], "rank 1 on Here was killed by signal 11 (SIGSEGV)");
    }
}

#[test]
fn a_kill_after_finalizing_fails_the_job_unless_it_is_excused() {
    for (excused, status) in [(&[][..], 1), (&[1], 0)] {
        let mut job = Harness::joined(2, "");
        job.finalize(1, &[]);
        job.exit(1, KILLED);
        job.tell(0, 1);
        job.finalize(0, excused);
        job.exit(0, Exit::Code(0));
        assert_eq!(job.status(), status);
    }
}

#[test]
fn the_first_code_of_a_finalized_rank_is_the_status() {
    let mut job = Harness::joined(3, "");
    for (id, code) in [(2, 0), (1, 7), (0, 9)] {
        job.finalize(id, &[]);
        job.exit(id, Exit::Code(code));
    }
    assert_eq!(job.status(), 7);
}

#[test]
fn scenario_20_a_job_with_no_rank_left_fails() {
    let mut job = Harness::joined(2, "");
    job.said(1, FromRank::Panicked);
    job.exit(1, Exit::Code(101));
    job.tell(0, 1);
    job.exit(0, Exit::Code(0));
    let (outcome, messages) = job.finish();
    assert_eq!(outcome.status, 1);
    assert_eq!(messages[0], "rank 1 on Here panicked");
    assert_eq!(messages[1], "rank 0 on Here exited without finalizing (code 0)");
    assert!(messages[2].starts_with("no rank is left"));
}

#[test]
fn rule_47_an_exit_before_joining_is_a_death_once_anyone_joins() {
    let mut job = Harness::started(&spec(2, ""));
    job.exit(1, Exit::Code(0));
    assert!(job.messages.is_empty());
    job.join(0);
    assert_eq!(job.messages, ["rank 1 on Here exited without finalizing (code 0)"]);
    job.succeed(0);
    assert_eq!(job.status(), 1);
}

#[test]
fn rule_50_the_first_abort_ends_everyone_and_sets_the_status() {
    for (code, status) in [(0, 0), (3, 3), (-1, 255), (256, 1), (258, 2)] {
        let mut job = Harness::joined(3, "");
        job.report(Report::Gone(ProcId(2)));
        job.said(1, FromRank::Abort { code, reason: Some("first".into()) });
        job.said(0, FromRank::Abort { code: 9, reason: Some("second".into()) });
        assert_eq!(job.take_orders(), [Order::Terminate(vec![ProcId(0), ProcId(1)])]);
        (0..3).for_each(|id| job.exit(id, KILLED));
        let (outcome, messages) = job.finish();
        assert_eq!(outcome.status, status);
        let death = "rank 2 on Here was killed by signal 9 (SIGKILL)";
        assert_eq!(messages, [death, "the job failed on Here: first"]);
    }
}

#[test]
fn a_repair_is_shown_after_its_deaths_with_the_time_since_the_first() {
    let mut job = Harness::joined(3, "");
    for (id, millis) in [(2, 10), (1, 12)] {
        job.advance_to(millis);
        job.report(Report::Gone(ProcId(id)));
    }
    job.advance_to(15);
    let lost = vec![(1, ProcId(1)), (2, ProcId(2))];
    job.notify(
        0,
        Notice::Repaired(RepairSummary { lost, shrank: false, attempts: 2, phases: Vec::new() }),
    );
    job.advance_to(100);
    (1..3).for_each(|id| job.report(Report::Exited(ProcId(id), KILLED)));
    assert_eq!(job.messages[2..], ["repaired ranks 1, 2 in 5.0 ms (2 attempts)"]);
}

/// One survivor reports a repair, and another may have given up straight after it.
#[test]
fn a_late_report_of_a_repair_does_not_hide_why_the_program_gave_up() {
    let mut job = Harness::joined(3, "");
    job.exit(2, KILLED);
    job.said(1, FromRank::RecoveryFailed(ErrorKind::StateLost, "no copy is left".into()));
    let (lost, phases) = (vec![(2, ProcId(2))], Vec::new());
    job.notify(0, Notice::Repaired(RepairSummary { lost, shrank: true, attempts: 1, phases }));
    job.said(1, FromRank::Abort { code: 1, reason: Some("solver: no copy is left".into()) });
    (0..2).for_each(|id| job.exit(id, KILLED));
    assert_eq!(job.finish().0.reason, Reason::StateLost);
}

/// Has rank 1 end in these ways over and over, and gives the number of deaths that stops the job.
fn deaths_until_stopped(exits: &[Exit], joins: bool, notice: Option<Notice>) -> Option<u64> {
    let mut job = Harness::started(&spec(2, ""));
    job.join(0);
    for (id, &exit) in (1..100).zip(exits.iter().cycle()) {
        if joins {
            job.join(id);
        }
        notice.iter().for_each(|notice| job.notify(0, notice.clone()));
        job.exit(id, exit);
        if let Some((status, _, cause)) = &job.job.stopped {
            assert!(*status == 1 && cause.starts_with("crash loop: rank 1"), "{cause}");
            return Some(id);
        }
        job.replace(1);
    }
    None
}

#[test]
fn five_equal_crashes_with_no_progress_stop_the_job() {
    assert_eq!(deaths_until_stopped(&[CRASHED], true, None), Some(5));
    assert_eq!(deaths_until_stopped(&[CRASHED, Exit::Code(1)], true, None), None);
    assert_eq!(deaths_until_stopped(&[CRASHED], true, Some(Notice::Progress)), None);
}

#[test]
fn kills_from_outside_count_only_where_a_lack_of_progress_shows() {
    assert_eq!(deaths_until_stopped(&[KILLED], true, None), None);
    assert_eq!(deaths_until_stopped(&[KILLED], false, None), Some(25));
    assert_eq!(deaths_until_stopped(&[KILLED], true, Some(Notice::LoopStarted)), Some(25));
}
