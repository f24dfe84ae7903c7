//! The launcher's decisions, with the test in the daemon's place.

mod faults;
mod nodes;
mod spawns;
mod verdicts;

use ulfm_core::RangeSet;
use ulfm_core::environment::ChildSpec;
use ulfm_core::group::{Group, GroupExt};

use super::*;
use crate::fault::Fault;
use crate::greeting::Machine;
use crate::outcome::Outcome;
use crate::protocol::{Batch, Inject};

const KILLED: Exit = Exit::Signal(libc::SIGKILL);
const CRASHED: Exit = Exit::Signal(libc::SIGSEGV);
const SLOTS: usize = 8;

struct Harness {
    job: Job,
    now: Duration,
    /// To any host.
    orders: Vec<Order>,
    /// The same with their hosts.
    addressed: Vec<(HostId, Order)>,
    messages: Vec<String>,
    printed: Vec<String>,
}

fn spec(ranks: usize, faults: &str) -> JobSpec {
    JobSpec { faults: Fault::parse_list(faults).unwrap(), ..JobSpec::new("solver", ranks) }
}

fn replacement(rank: usize) -> ChildSpec {
    ChildSpec { takes_rank: Some(rank), ..ChildSpec::default() }
}

impl Harness {
    /// A job whose daemons have not come.
    fn new(spec: &JobSpec, hosts: &[HostEntry]) -> Self {
        let command = Command {
            program: "/bin/solver".into(),
            args: vec!["input".into()],
            directory: "/home".into(),
            env: [("A".into(), "1".into())].into(),
        };
        let job = Job::new(spec, command, hosts, Key::random().unwrap());
        let (orders, addressed, messages, printed) = Default::default();
        Self { job, now: Duration::ZERO, orders, addressed, messages, printed }
    }

    /// A job on one host, whose ranks have started at time zero and have not joined.
    fn started(spec: &JobSpec) -> Self {
        let mut harness = Self::new(spec, &[HostEntry::new("Here", SLOTS)]);
        harness.job.handle_arrival(0, Machine::this(), false);
        harness.report(Report::Ready);
        harness.report(Report::Started(0..spec.ranks as u64));
        harness
    }

    fn joined(ranks: usize, faults: &str) -> Self {
        let mut harness = Self::started(&spec(ranks, faults));
        (0..ranks as u64).for_each(|id| harness.join(id));
        harness.orders.clear();
        harness
    }

    fn collect(&mut self) {
        while let Some(effect) = self.job.poll_effect() {
            match effect {
                Effect::Order(host, order) => {
                    self.orders.push(order.clone());
                    self.addressed.push((host, order));
                }
                Effect::Say(message) => self.messages.push(message),
                Effect::Print { text, .. } => self.printed.push(text),
                Effect::Output { .. } | Effect::Evict(_) | Effect::Record(..) => {}
            }
        }
    }

    fn take_orders(&mut self) -> Vec<Order> {
        std::mem::take(&mut self.orders)
    }

    fn take_batch(&mut self) -> Batch {
        let start = self.orders.iter().position(|order| matches!(order, Order::Start(_)));
        let Some(Order::Start(batch)) = start.map(|index| self.orders.remove(index)) else {
            panic!("no batch in {:?}", self.orders)
        };
        batch
    }

    fn advance_to(&mut self, millis: u64) {
        self.now = Duration::from_millis(millis);
        self.job.handle_timeout(self.now);
        self.collect();
    }

    fn report(&mut self, report: Report) {
        self.report_from(0, report);
    }

    fn report_from(&mut self, host: HostId, report: Report) {
        self.job.handle_report(self.now, host, report);
        self.collect();
    }

    fn said(&mut self, id: u64, message: FromRank) {
        let host = self.job.process_table.get(&ProcId(id)).map_or(0, |process| process.host);
        self.report_from(host, Report::Said(ProcId(id), message));
    }

    fn notify(&mut self, id: u64, notice: Notice) {
        self.said(id, FromRank::Notice(notice));
    }

    fn join(&mut self, id: u64) {
        self.said(id, FromRank::Hello { pid: 2, progress_tid: 3 });
    }

    fn finalize(&mut self, id: u64, excused: &[u64]) {
        self.notify(id, Notice::Finalized { excused: excused.iter().copied().collect() });
    }

    fn tell(&mut self, id: u64, dead: u64) {
        self.notify(id, Notice::FailureObserved(RangeSet::from_iter([dead])));
    }

    fn exit(&mut self, id: u64, exit: Exit) {
        self.report(Report::Gone(ProcId(id)));
        self.report(Report::Exited(ProcId(id), exit));
    }

    fn succeed(&mut self, id: u64) {
        self.finalize(id, &[]);
        self.exit(id, Exit::Code(0));
    }

    /// The first parent asks for children.
    fn request(&mut self, spawn: u64, parents: Range<u64>, children: Vec<ChildSpec>) {
        let (id, requester) = (CommId(spawn), parents.start);
        let order =
            SpawnOrder { id, parents: Group::from_runs([parents]), children, join_info: None };
        self.notify(requester, Notice::Spawn(order));
    }

    /// Process 0 spawns and adopts a replacement, which has not joined. Gives its batch.
    fn replace(&mut self, rank: usize) -> Batch {
        let spawn = self.job.next_id;
        self.request(spawn, 0..1, vec![replacement(rank)]);
        let batch = self.take_batch();
        self.report(Report::Started(batch.world.clone()));
        self.notify(0, Notice::Adopt(CommId(spawn)));
        self.orders.retain(|order| !matches!(order, Order::Spawned(..)));
        batch
    }

    /// The outcome, and every message.
    fn finish(mut self) -> (Outcome, Vec<String>) {
        assert!(self.job.is_over());
        let (outcome, effects) = self.job.finish();
        for effect in effects {
            if let Effect::Say(message) = effect {
                self.messages.push(message);
            }
        }
        (outcome, self.messages)
    }

    fn status(self) -> u8 {
        self.finish().0.status
    }
}

#[test]
fn the_result_is_printed_once_and_every_printer_proceeds() {
    let mut job = Harness::joined(2, "");
    for (id, text) in [(0, "7"), (1, "7"), (1, "8")] {
        job.said(id, FromRank::PrintOnce { text: text.into() });
    }
    assert_eq!(job.printed, ["7", "", ""]);
}
