use ulfm_core::error::ErrorKind;

use super::*;

const SPAWN: CommId = CommId(7);

fn children(count: usize) -> Vec<ChildSpec> {
    vec![ChildSpec::default(); count]
}

/// Processes 0 and 1 have spawned process 2, and neither has adopted it.
fn spawned() -> Harness {
    let mut job = Harness::joined(2, "");
    job.request(SPAWN.0, 0..2, children(1));
    job.take_batch();
    job.report(Report::Started(2..3));
    assert_eq!(job.take_orders(), [Order::Spawned(ProcId(0), SPAWN, Ok(2..3))]);
    job
}

fn refusal(job: &mut Harness) -> ErrorKind {
    match job.take_orders().as_slice() {
        [Order::Spawned(ProcId(0), SPAWN, Err(failure))] => failure.kind,
        orders => panic!("{orders:?}"),
    }
}

#[test]
fn a_child_inherits_what_its_order_does_not_override() {
    let mut job = Harness::joined(3, "");
    let other = ChildSpec {
        program: Some("bin/other".into()),
        directory: Some("sub".into()),
        env: vec![("B".into(), "2".into())],
        host: Some("hERE".into()),
        ..ChildSpec::default()
    };
    job.request(SPAWN.0, 0..3, vec![replacement(2), other]);
    let Batch { commands, members, .. } = job.take_batch();
    assert_eq!((&commands[0].program, commands[0].args.len()), (&"/bin/solver".into(), 1));
    let expected = Command {
        program: "/home/bin/other".into(),
        args: Vec::new(),
        directory: "/home/sub".into(),
        env: [("A".into(), "1".into()), ("B".into(), "2".into())].into(),
    };
    assert_eq!(commands[1], expected);
    let seen: Vec<_> = members.iter().map(|it| (it.id.0, it.command, it.rank, it.size)).collect();
    assert_eq!(seen, [(3, 0, 2, 3), (4, 1, 1, 2)]);
}

#[test]
fn rule_44_a_spawn_with_no_room_or_no_host_starts_nothing() {
    let mut job = Harness::joined(2, "");
    job.request(SPAWN.0, 0..2, children(SLOTS - 1));
    assert_eq!(refusal(&mut job), ErrorKind::NoRoom);
    job.request(SPAWN.0, 0..2, vec![ChildSpec { host: Some("there".into()), ..replacement(1) }]);
    assert_eq!(refusal(&mut job), ErrorKind::Spawn);
}

#[test]
fn rule_44_a_failed_start_is_answered_once_no_child_is_left() {
    let mut job = Harness::joined(1, "");
    job.request(SPAWN.0, 0..1, children(2));
    job.report(Report::StartFailed(1..3, "no such file".into()));
    job.take_orders();
    job.exit(2, Exit::Unknown);
    assert_eq!(job.take_orders(), []);
    job.exit(1, KILLED);
    assert_eq!(refusal(&mut job), ErrorKind::Spawn);
    job.succeed(0);
    assert_eq!((job.finish(), job.messages().len()), (Verdict::Finished, 0));
}

#[test]
fn rule_44_children_are_ended_once_every_parent_has_given_up_or_died() {
    let mut job = spawned();
    job.notify(1, Notice::GiveUp(SPAWN));
    assert_eq!(job.take_orders(), []);
    job.exit(0, KILLED);
    assert_eq!(job.take_orders(), [Order::Terminate(vec![ProcId(2)])]);
}

#[test]
fn rule_46_one_adoption_lets_children_outlive_their_parents() {
    let mut job = spawned();
    job.notify(1, Notice::Adopt(SPAWN));
    (0..2).for_each(|id| job.exit(id, KILLED));
    assert_eq!(job.take_orders(), []);
}

#[test]
fn a_disposition_that_comes_before_its_order_still_counts() {
    let mut job = Harness::joined(2, "");
    job.notify(1, Notice::GiveUp(SPAWN));
    job.request(SPAWN.0, 0..2, children(1));
    job.take_batch();
    job.notify(0, Notice::GiveUp(SPAWN));
    assert_eq!(job.take_orders(), [Order::Terminate(vec![ProcId(2)])]);

    let mut job = Harness::joined(2, "");
    job.notify(1, Notice::Discard(SPAWN));
    job.request(SPAWN.0, 0..2, children(1));
    assert_eq!(refusal(&mut job), ErrorKind::Spawn);
}

#[test]
fn a_discard_accounts_for_a_child_that_had_already_died() {
    let mut job = spawned();
    job.notify(0, Notice::Adopt(SPAWN));
    job.exit(2, CRASHED);
    job.notify(1, Notice::Discard(SPAWN));
    (0..2).for_each(|id| job.succeed(id));
    assert_eq!(job.finish(), Verdict::Finished);
    assert_eq!(job.messages(), ["rank 0 of spawn 1 on Here was killed by signal 11 (SIGSEGV)"]);
}

#[test]
fn a_child_is_abandoned_only_if_it_was_merging_when_a_parent_had_died() {
    let cases: [(&[bool], _, _); 4] =
        [(&[true], true, 0), (&[true], false, 1), (&[], true, 1), (&[true, false], true, 1)];
    for (notices, parent_dies, status) in cases {
        let mut job = spawned();
        job.notify(0, Notice::Adopt(SPAWN));
        notices.iter().for_each(|&merging| job.notify(2, Notice::Merging(merging)));
        if parent_dies {
            job.exit(1, CRASHED);
            job.tell(0, 1);
        } else {
            job.succeed(1);
        }
        job.exit(2, CRASHED);
        job.succeed(0);
        assert_eq!(job.status(), status, "{notices:?}, {parent_dies}");
    }
}

#[test]
fn a_replacement_on_a_full_host_waits_for_the_slot_of_the_dead() {
    let mut job = Harness::joined(SLOTS, "");
    job.report(Report::Ended(ProcId(1)));
    job.request(SPAWN.0, 0..1, vec![replacement(1)]);
    assert_eq!(job.take_orders(), []);
    job.report(Report::Exited(ProcId(1), KILLED));
    assert_eq!(job.take_batch().members[0].rank, 1);
}

#[test]
fn an_order_from_a_process_declared_dead_is_dropped() {
    let mut job = Harness::joined(2, "");
    job.report(Report::Ended(ProcId(0)));
    job.request(SPAWN.0, 0..2, children(1));
    assert_eq!(job.take_orders(), []);
}
