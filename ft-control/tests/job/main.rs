//! The launcher's decisions, with the test in the daemon's place.

mod checkpoints;
mod faults;
mod hosted;
mod nodes;
mod restart;
mod spawns;
mod tree;
mod verdicts;
mod watch;
mod wire_format;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ulfm_control::event::{Event, LossCause};
use ulfm_control::fault::{Action, Fault};
use ulfm_control::injector::Injector;
use ulfm_control::job::{Job, JobConfig, Transmit, WatchConfig};
use ulfm_control::protocol::{
    Batch, Command, Exit, Injection, Key, Machine, Order, Report, Settings,
};
use ulfm_control::rank_protocol::FromRank;
use ulfm_control::verdict::Verdict;
use ulfm_core::RangeSet;
use ulfm_core::environment::{ChildSpec, Notice, SpawnOrder};
use ulfm_core::group::{Group, GroupExt};
use ulfm_core::id::{CommId, HostId, ProcId};
use ulfm_respawn::hostlist::HostEntry;

const KILLED: Exit = Exit::Signal(9);
const CRASHED: Exit = Exit::Signal(11);
const SLOTS: usize = 8;
const MANY: u64 = 200;
const LINK_TIMEOUT_MILLIS: u64 = 2000;

struct Harness {
    job: Job,
    injector: Injector,
    now: Duration,
    /// To any host.
    orders: Vec<Order>,
    /// The same with their hosts.
    addressed: Vec<(HostId, Order)>,
    events: Vec<(Duration, Event)>,
    spawns: u64,
}

struct Spec {
    ranks: usize,
    faults: Vec<Fault>,
    seed: u64,
    settings: Settings,
    watch: Option<WatchConfig>,
}

fn spec(ranks: usize, faults: &str) -> Spec {
    Spec {
        ranks,
        faults: Fault::parse_list(faults).unwrap(),
        seed: 0,
        settings: Settings::default(),
        watch: None,
    }
}

fn machine(name: &str) -> Machine {
    Machine { identity: "boot".into(), name: name.into() }
}

fn replacement(rank: usize) -> ChildSpec {
    ChildSpec { takes_rank: Some(rank), ..ChildSpec::default() }
}

impl Harness {
    /// A job whose daemons have not come.
    fn new(spec: &Spec, hosts: &[HostEntry]) -> Self {
        let command = Command {
            program: "/bin/solver".into(),
            args: vec!["input".into()],
            directory: "/home".into(),
            env: [("A".into(), "1".into())].into(),
        };
        let job = Job::new(JobConfig {
            ranks: spec.ranks,
            hosts: hosts.into(),
            spare_nodes: 0,
            map_by: Default::default(),
            other_programs: Vec::new(),
            stdin_rank: 0,
            grace: Duration::from_secs(10),
            timeout: None,
            settings: Settings { command, ..spec.settings.clone() },
            key: Key([0; 32]),
            link_timeout: Duration::from_millis(LINK_TIMEOUT_MILLIS),
            max_per_host: 4096,
            max_processes: 1 << 20,
            watch: spec.watch,
            excuses_unnoticed_deaths: false,
        });
        let injector = Injector::new(&spec.faults, spec.seed, spec.ranks, &job);
        let (now, orders, addressed, events, spawns) = Default::default();
        Self { job, injector, now, orders, addressed, events, spawns }
    }

    /// A job on one host, whose ranks have started at time zero and have not joined.
    fn started(spec: &Spec) -> Self {
        let mut harness = Self::new(spec, &[HostEntry::new("Here", SLOTS)]);
        harness.job.handle_arrival(0, machine("here"), false);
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

    /// Hosts `n0`, `n1` and so on, of one slot each, whose daemons are on these machines.
    fn bootstrapped(spec: Spec, machines: &[&str]) -> Self {
        let hosts = (0..machines.len()).map(|host| HostEntry::new(format!("n{host}"), 1));
        let mut harness = Self::new(&spec, &Vec::from_iter(hosts));
        for (host, name) in machines.iter().enumerate() {
            harness.job.handle_arrival(host, machine(name), true);
            harness.report_from(host, Report::Ready);
        }
        (0..machines.len()).for_each(|host| harness.report_from(host, Report::Listening(9)));
        harness
    }

    /// Three ranks that have joined, each on the host of its number, and two spares.
    fn three_ranks(settings: Settings) -> Self {
        let ranks = 3 - settings.repair.spare_ranks;
        let spec = Spec { settings, ..spec(ranks, "") };
        let mut harness = Self::bootstrapped(spec, &["v", "w", "x", "y", "z"]);
        harness.start_world();
        harness
    }

    /// [`MANY`] ranks that have joined, each on the host of its number.
    fn of_many_hosts(settings: Settings) -> Self {
        let spec = Spec { settings, ..spec(MANY as usize, "") };
        let mut harness = Self::bootstrapped(spec, &["m"; MANY as usize]);
        harness.start_world();
        harness.addressed.clear();
        harness
    }

    /// The bytes of each order that has yet to be collected. A broadcast counts once.
    fn take_transmitted_lengths(&mut self) -> Vec<usize> {
        let len = |transmit| match transmit {
            Transmit::Order(_, order) | Transmit::Broadcast(_, order) => {
                ulfm_core::codec::encode(&order).unwrap().len()
            }
            Transmit::Evict(_) => 0,
        };
        std::iter::from_fn(|| self.job.poll_transmit()).map(len).collect()
    }

    /// Takes the orders that `pick` gives something for, each with its host.
    fn take<T>(&mut self, pick: impl Fn(&Order) -> Option<T>) -> Vec<(HostId, T)> {
        let picked = self.addressed.extract_if(.., |(_, order)| pick(order).is_some());
        picked.filter_map(|(host, order)| Some((host, pick(&order)?))).collect()
    }

    /// Starts and joins what has been ordered started. Gives the host of each process.
    fn start_world(&mut self) -> Vec<HostId> {
        let batches =
            self.take(|it| if let Order::Start(it) = it { Some(it.clone()) } else { None });
        let mut hosts = BTreeMap::new();
        for (host, batch) in batches {
            self.report_from(host, Report::Started(batch.world));
            hosts.extend(batch.members.iter().map(|member| (member.id.0, host)));
        }
        hosts.keys().for_each(|&id| self.join(id));
        hosts.into_values().collect()
    }

    /// Gives the processes that have been ordered killed, which then exit.
    fn obey_terminations(&mut self) -> Vec<u64> {
        let orders =
            self.take(|it| if let Order::Terminate(ids) = it { Some(ids.clone()) } else { None });
        let ids = Vec::from_iter(orders.into_iter().flat_map(|(_, ids)| ids).map(|id| id.0));
        ids.iter().for_each(|&id| self.exit(id, KILLED));
        ids
    }

    /// Answers the roll calls so far, and gives how many answers that took.
    fn answer_roll_calls(&mut self) -> usize {
        let calls = self.take(|it| if let Order::RollCall(it) = it { Some(*it) } else { None });
        calls.iter().for_each(|&(host, number)| self.report_from(host, Report::Present(number)));
        calls.len()
    }

    /// Ends a generation that has failed. Gives the hosts of the next, if one starts.
    fn restart(&mut self) -> Vec<HostId> {
        self.obey_terminations();
        for (host, ()) in self.take(|order| matches!(order, Order::Clear(_)).then_some(())) {
            self.report_from(host, Report::Cleared);
        }
        self.start_world()
    }

    fn lose(&mut self, host: HostId) {
        self.job.handle_loss(self.now, host, LossCause::Daemon("gone".into()));
        self.collect();
    }

    fn host_of(&self, id: u64) -> HostId {
        self.job.processes().get(ProcId(id)).map_or(0, |process| process.host())
    }

    fn collect(&mut self) {
        while let Some((at, event)) = self.job.poll_event() {
            self.injector.handle_event(&self.job, &event);
            self.events.push((at, event));
        }
        self.injector.fire_due(&mut self.job, self.now);
        while let Some(mut transmit) = self.job.poll_transmit() {
            self.injector.add_triggers(&self.job, &mut transmit);
            let (hosts, order) = match transmit {
                Transmit::Order(host, order) => (vec![host], order),
                Transmit::Broadcast(hosts, order) => (hosts, order),
                Transmit::Evict(_) => continue,
            };
            for host in hosts {
                self.orders.push(order.clone());
                self.addressed.push((host, order.clone()));
            }
        }
    }

    /// The deaths and the notices of start-up, in words.
    fn messages(&self) -> Vec<String> {
        let message = |(_, event): &(_, Event)| match event {
            Event::Died(death) => Some(death.to_string()),
            Event::StartUp(notice) => Some(notice.to_string()),
            _ => None,
        };
        self.events.iter().filter_map(message).collect()
    }

    fn next_timeout(&self) -> Option<Duration> {
        self.job.next_timeout().into_iter().chain(self.injector.next_timeout(&self.job)).min()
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
        self.injector.handle_report(&mut self.job, self.now, host, &report);
        self.job.handle_report(self.now, host, report);
        self.collect();
    }

    fn send(&mut self, id: u64, message: FromRank) {
        self.report_from(self.host_of(id), Report::FromRank(ProcId(id), message));
    }

    fn notify(&mut self, id: u64, notice: Notice) {
        self.send(id, FromRank::Notice(notice));
    }

    fn join(&mut self, id: u64) {
        self.send(id, FromRank::Hello { pid: 2, progress_tid: 3 });
    }

    fn finalize(&mut self, id: u64, tolerated: &[u64]) {
        self.notify(id, Notice::Finalized { tolerated: tolerated.iter().copied().collect() });
    }

    fn tell(&mut self, id: u64, dead: u64) {
        self.notify(id, Notice::FailureObserved(RangeSet::from_iter([dead])));
    }

    fn exit(&mut self, id: u64, exit: Exit) {
        let host = self.host_of(id);
        self.report_from(host, Report::Ended(ProcId(id)));
        self.report_from(host, Report::Exited(ProcId(id), exit));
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
        self.spawns += 1;
        let spawn = self.spawns;
        self.request(spawn, 0..1, vec![replacement(rank)]);
        let batch = self.take_batch();
        self.report(Report::Started(batch.world.clone()));
        self.notify(0, Notice::Adopt(CommId(spawn)));
        self.orders.retain(|order| !matches!(order, Order::Spawned(..)));
        batch
    }

    fn finish(&mut self) -> Verdict {
        assert!(self.job.is_over());
        let verdict = self.job.finish();
        self.collect();
        verdict
    }

    fn status(mut self) -> u8 {
        self.finish().status()
    }
}

#[test]
fn the_result_is_printed_once_and_every_printer_proceeds() {
    let mut job = Harness::joined(2, "");
    for (id, text) in [(0, "7"), (1, "7"), (1, "8")] {
        job.send(id, FromRank::PrintOnce { text: text.into() });
    }
    let printed = job.events.iter().filter_map(|(_, event)| match event {
        Event::Print(_, _, text) => Some(text),
        _ => None,
    });
    assert!(printed.eq(["7", "", ""]));
}
