use super::*;

impl Harness {
    /// The injections of the only order.
    fn take_injections(&mut self) -> Vec<Injection> {
        match self.take_orders().as_slice() {
            [Order::Inject(injections)] => injections.clone(),
            orders => panic!("{orders:?}"),
        }
    }

    /// Carries out the only injection, and gives its victim.
    fn carry_out(&mut self) -> u64 {
        let [injection] = self.take_injections()[..] else { panic!("not one injection") };
        self.report(Report::Injected(injection));
        self.exit(injection.process.0, KILLED);
        injection.process.0
    }
}

#[test]
fn faults_due_at_one_instant_go_in_one_order() {
    let mut job = Harness::joined(3, "kill:rank=2@5ms freeze:rank=0@5ms kill:rank=1@6ms");
    assert_eq!(job.next_timeout(), Some(Duration::from_millis(5)));
    job.advance_to(5);
    let hit: Vec<_> = job.take_injections().iter().map(|it| (it.process.0, it.action)).collect();
    assert_eq!(hit, [(2, Action::Kill), (0, Action::Freeze)]);
    assert_eq!(job.next_timeout(), Some(Duration::from_millis(6)));
}

#[test]
fn a_timed_fault_that_finds_no_holder_waits_for_the_next() {
    let mut job = Harness::joined(2, "kill:rank=1@5ms");
    job.advance_to(5);
    let injection = job.take_injections()[0];
    job.report(Report::Missed(injection));
    job.exit(1, CRASHED);
    assert_eq!((job.take_orders(), job.next_timeout()), (vec![], None));
    job.replace(1);
    assert_eq!(job.carry_out(), 2);
    job.replace(1);
    assert_eq!(job.take_orders(), []);
}

#[test]
fn a_periodic_fault_skips_missed_periods_and_is_no_crash_loop() {
    let mut job = Harness::joined(2, "kill:rank=1@every=10ms");
    for round in 1..50 {
        job.advance_to(round * 100 + 3);
        assert_eq!(job.carry_out(), round);
        job.replace(1);
        assert_eq!(job.next_timeout(), Some(Duration::from_millis(round * 100 + 10)));
    }
}

#[test]
fn a_fault_at_a_point_fires_once_and_later_processes_do_not_ask() {
    let mut job = Harness::started(&spec(2, "kill:rank=1@allreduce#3"));
    let members = job.take_batch().members;
    assert_eq!((members[0].triggers.len(), members[1].triggers[0].visit), (0, 3));
    job.exit(1, CRASHED);
    assert_eq!(job.replace(1).members[0].triggers, members[1].triggers);
    job.take_orders();
    job.send(2, FromRank::Reached(0));
    assert_eq!(job.carry_out(), 2);
    assert_eq!(job.replace(1).members[0].triggers, []);
}

#[test]
fn the_seed_and_not_the_order_of_arrival_decides_whom_any_hits() {
    let victim = |seed, arrivals: [u64; 4]| {
        let mut job = Harness::started(&Spec { seed, ..spec(4, "kill:rank=any@barrier") });
        job.take_orders();
        arrivals.into_iter().for_each(|id| job.send(id, FromRank::Reached(0)));
        job.orders.retain(|order| !matches!(order, Order::Proceed(_)));
        job.carry_out()
    };
    let victims = |arrivals| (0..32).map(|seed| victim(seed, arrivals)).collect::<Vec<_>>();
    assert_eq!(victims([0, 1, 2, 3]), victims([3, 1, 0, 2]));
    assert_eq!(std::collections::HashSet::<u64>::from_iter(victims([0, 1, 2, 3])).len(), 4);
}

#[test]
fn a_finalized_rank_is_spared_and_its_fault_stays_unfired() {
    let mut job = Harness::joined(1, "kill:rank=any@5ms");
    job.finalize(0, &[]);
    job.advance_to(5);
    assert_eq!(job.take_orders(), []);
    job.exit(0, Exit::Code(0));
    assert_eq!(job.finish(), Verdict::Finished);
    assert!(job.injector.counts().map(|(_, fired)| fired).eq([0]));
}
