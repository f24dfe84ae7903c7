//! What the page draws, worked out from a record. Times are seconds since the ranks' start.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use ulfm_launch::record::{Entry, NodeLoss, Process, Record, Repair, State};

/// How many processes, and how many repairs, a page shows. The earliest are kept.
pub const MAX_PROCESSES: usize = 20_000;
pub const MAX_REPAIRS: usize = 1_000;

/// The phase from a failure until the survivor that reported the repair began it.
pub const NOTICE: &str = "notice";

pub struct Timeline<'a> {
    pub state: State,
    pub end: f64,
    pub nodes: Vec<Node<'a>>,
    /// Every repair, shown or not.
    pub outages: Vec<Outage<'a>>,
    /// How long at least one outage lasted.
    pub time_lost: f64,
    /// By a process's number: the next holder of its rank, and the previous one.
    pub successors: HashMap<u64, &'a Process>,
    pub predecessors: HashMap<u64, &'a Process>,
    /// The children of failed attempts at repair. They take over from nobody.
    pub discarded: HashSet<u64>,
    /// When a fault was injected into each process that then died.
    pub injected_at: HashMap<u64, f64>,
}

#[derive(Default)]
pub struct Node<'a> {
    pub name: &'a str,
    pub spare: bool,
    pub loss: Option<&'a Entry<NodeLoss>>,
    /// The processes that held each rank on this node, by spawn and rank.
    pub lanes: BTreeMap<(Option<u64>, usize), Vec<&'a Process>>,
}

/// A repair, from the first of its failures.
pub struct Outage<'a> {
    pub repair: &'a Repair,
    pub time: Range<f64>,
    pub lost: Vec<&'a Process>,
    /// The phases, end to end. A phase that several attempts went through is one piece.
    pub phases: Vec<(&'a str, Range<f64>)>,
}

impl<'a> Timeline<'a> {
    pub fn of(record: &'a Record) -> Self {
        let state = record.state();
        let injected_at = injection_times(record);
        let outages: Vec<_> =
            record.repairs.iter().map(|repair| Outage::of(record, repair, &injected_at)).collect();
        let (mut successors, mut predecessors) = (HashMap::new(), HashMap::new());
        let (discarded, mut holders) = (discarded(record), HashMap::new());
        for (&id, new) in record.processes.iter().filter(|(id, _)| !discarded.contains(id)) {
            if let Some(old) = holders.insert((new.start.spawn, new.start.rank), new) {
                successors.insert(old.start.process, new);
                predecessors.insert(id, old);
            }
        }
        let since_latest =
            crate::records::elapsed(record, state) + record.job.time - record.latest.time;
        Self {
            state,
            end: (record.latest.at + since_latest.max(0.0)).max(1e-3),
            nodes: nodes(record),
            time_lost: covered(outages.iter().map(|outage| outage.time.clone()).collect()),
            outages,
            successors,
            predecessors,
            discarded,
            injected_at,
        }
    }
}

impl<'a> Outage<'a> {
    fn of(record: &'a Record, repair: &'a Entry<Repair>, injected_at: &HashMap<u64, f64>) -> Self {
        let lost: Vec<_> = repair.lost.iter().filter_map(|id| record.processes.get(id)).collect();
        let failed_at = |process: &&Process| {
            let injected = injected_at.get(&process.start.process).copied();
            injected.or(process.death.as_ref().map(|death| death.at))
        };
        let begun = repair.at - repair.phases.iter().map(|phase| phase.seconds).sum::<f64>();
        let mut at = begun.max(0.0);
        let time = lost.iter().filter_map(failed_at).fold(at, f64::min)..repair.at;
        let mut phases = vec![(NOTICE, time.start..at)];
        for phase in &repair.phases {
            phases.push((&phase.name, at..at + phase.seconds));
            at += phase.seconds;
        }
        phases.retain(|(_, time)| !time.is_empty());
        Self { repair, time, lost, phases }
    }
}

fn injection_times(record: &Record) -> HashMap<u64, f64> {
    let faults = || record.faults.iter();
    let on_process: HashMap<_, _> = faults().filter_map(|it| Some((it.process?, it.at))).collect();
    let on_node: HashMap<_, _> =
        faults().filter(|it| it.process.is_none()).map(|it| (&it.host, it.at)).collect();
    let injection = |(&id, process): (&u64, &Process)| {
        process.death.as_ref().filter(|death| death.injected)?;
        Some((id, *on_process.get(&id).or(on_node.get(&process.start.host))?))
    };
    record.processes.iter().filter_map(injection).collect()
}

/// The processes that the launcher ended while the job went on.
fn discarded(record: &Record) -> HashSet<u64> {
    let last_start = record.processes.values().next_back().map_or(0.0, |last| last.start.at);
    let went_on_until = record.repairs.last().map_or(0.0, |last| last.at).max(last_start);
    let exits = record.processes.values().filter_map(|process| process.exit.as_ref());
    exits.filter(|exit| exit.dismissed && exit.at < went_on_until).map(|it| it.process).collect()
}

/// The hosts of the list in their order, and then any others.
fn nodes(record: &Record) -> Vec<Node<'_>> {
    let mut nodes = BTreeMap::<_, Node<'_>>::new();
    let order: HashMap<_, _> = record.job.hosts.iter().map(|it| &*it.name).zip(0..).collect();
    let key = |name| (order.get(name).copied().unwrap_or(usize::MAX), name);
    for host in &record.job.hosts {
        nodes.entry(key(&*host.name)).or_default().spare = host.spare;
    }
    for loss in &record.lost_nodes {
        nodes.entry(key(&loss.host)).or_default().loss = Some(loss);
    }
    for process in record.processes.values().take(MAX_PROCESSES) {
        let lanes = &mut nodes.entry(key(&process.start.host)).or_default().lanes;
        lanes.entry((process.start.spawn, process.start.rank)).or_default().push(process);
    }
    nodes.into_iter().map(|((_, name), node)| Node { name, ..node }).collect()
}

/// The length of the union of `spans`.
fn covered(mut spans: Vec<Range<f64>>) -> f64 {
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));
    let (mut total, mut reached) = (0.0, 0.0f64);
    for span in spans {
        total += (span.end - span.start.max(reached)).max(0.0);
        reached = reached.max(span.end);
    }
    total
}
