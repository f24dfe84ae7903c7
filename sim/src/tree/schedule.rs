//! Random schedules of faults, and the measurement of a large tree.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use ulfm_control::job::JobConfig;
use ulfm_control::mode::OnFailure;
use ulfm_control::protocol::{Exit, Settings};
use ulfm_control::status::SIGKILL;
use ulfm_control::tree::{FANOUT, Times};
use ulfm_respawn::hostlist::HostEntry;

use super::network::{Cut, FOR_GOOD};
use super::{Event, Place, World};
use crate::cluster::simulated_job;
use crate::random::{Random, Stream};

const SECOND: Duration = Duration::from_secs(1);

/// By then every process must have ended.
const TIME_LIMIT: Duration = Duration::from_secs(1000);

/// What a campaign must reach.
pub const TAKEOVER_PATHS: [&str; 9] = [
    "a host takes over",
    "a second host takes over",
    "two candidates stand at once",
    "a candidate gives up",
    "a leader is deposed",
    "a leader is left with a minority",
    "a host takes a new parent before it has lost the old",
    "the kernel ends a daemon's lease",
    "the job finishes after a takeover",
];

/// Whom a fault hits: a host, or wherever the leader is at that time.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Host(Place),
    Leader,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Every process there ends. Unless the crash is silent, their links are closed.
    Crash {
        target: Target,
        is_silent: bool,
    },
    KillLeader,
    FreezeLeader(Duration),
    FreezeRelay(Place, Duration),
    KillDaemon(Place),
    StickDaemon(Place),
    KillRank(Place),
    /// The target and the places of the mask cannot send to the rest, or hear from it, or both.
    Cut {
        target: Target,
        with: u64,
        outward: bool,
        inward: bool,
        time: Duration,
    },
}

/// A violation, with what is needed to repeat it.
pub struct TreeFailure(String);

impl fmt::Debug for TreeFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Runs the schedule of a seed, and gives which of [`TAKEOVER_PATHS`] it has reached.
pub fn check_takeover(seed: u64) -> Result<BTreeSet<&'static str>, TreeFailure> {
    let mut random = Random::new(seed, Stream::Faults);
    let (hosts, fanout) = (3 + random.scaled(6) as usize, random.pick(&[1, 2, 2, 3, FANOUT]));
    let mut world = World::new(seed, hosts, fanout, random.pick(&[0, hosts]));
    // The job must survive crashes of a minority, once every host knows what a takeover needs.
    let (must_finish, mut time) = (random.one_in(4), Duration::ZERO);
    let count = if must_finish { 2.min((hosts - 1) / 2) } else { 1 + random.index(5) };
    let mut shown = Vec::new();
    for _ in 0..count {
        let gap = if random.one_in(2) { random.scaled(12_000) } else { random.below(12_000) };
        time = (time + Duration::from_millis(gap)).max(SECOND * u32::from(must_finish));
        let fault = draw_fault(&mut random, hosts, must_finish);
        world.at(time, Event::Fault(world.faults.len()));
        world.faults.push(fault);
        shown.push(format!("{time:?}: {fault:?}"));
    }
    if random.one_in(8) {
        world.candidate_delay = Duration::from_millis(random.below(8_000));
        shown.push(format!("a candidate starts in {:?}", world.candidate_delay));
    }
    world.run(TIME_LIMIT);
    let hosts_left =
        Vec::from_iter(world.nodes.iter().filter(|it| !it.is_gone()).map(|it| it.host));
    let leaders_left =
        Vec::from_iter(world.leaders.iter().filter_map(|it| it.runs_at.and(Some(it.place))));
    if !hosts_left.is_empty() || !leaders_left.is_empty() {
        world.violate(format!(
            "a process hangs: relays on {hosts_left:?}, leaders on {leaders_left:?}"
        ));
    } else if must_finish && !world.statuses.contains(&0) && !world.has_done_work {
        world.violate(format!(
            "a majority has not finished the job, whose statuses are {:?}",
            world.statuses
        ));
    } else if let Some(host) = world.needless_loss().filter(|_| must_finish) {
        world.violate(format!("a healthy host is lost: {host}"));
    } else if world.statuses.contains(&0) && world.current_leader() > 0 {
        world.paths.insert("the job finishes after a takeover");
    }
    let (place, faults) = (world.leaders[0].place, shown.join("\n"));
    let explain = |text| {
        format!(
            "{text}\nseed: {seed}\n{hosts} hosts, fanout {fanout}, launcher at {place}\n{faults}"
        )
    };
    world.violation.map(explain).map(TreeFailure).map_or(Ok(world.paths), Err)
}

fn draw_fault(random: &mut Random, hosts: usize, is_crash: bool) -> Fault {
    let (host, time) = (random.index(hosts), Duration::from_millis(random.below(15_000)));
    let target = if random.one_in(2) { Target::Leader } else { Target::Host(host) };
    match random.below(if is_crash { 3 } else { 13 }) {
        0 | 1 => Fault::Crash { target, is_silent: random.one_in(2) },
        2 => Fault::KillLeader,
        3 => Fault::FreezeLeader(time),
        4 => Fault::FreezeRelay(host, time),
        5 => Fault::KillDaemon(host),
        6 => Fault::StickDaemon(host),
        7 => Fault::KillRank(host),
        _ => {
            let (outward, inward) =
                random.pick(&[(true, true), (true, true), (true, false), (false, true)]);
            let with = if random.one_in(2) { 0 } else { random.next() };
            Fault::Cut {
                target,
                with,
                outward,
                inward,
                time: if random.one_in(4) { FOR_GOOD } else { time },
            }
        }
    }
}

/// What the tree of a large job costs.
#[derive(Clone, Copy, Debug)]
pub struct TreeCost {
    /// The most links that any process has had to its children.
    pub links: usize,
    /// The mean of the bytes on the link between a host and its parent, until all ranks run.
    pub launch_bytes: u64,
    /// The same from the loss of ten hosts that have children until the ranks run again, with heartbeats.
    pub failure_bytes: u64,
    /// The same from then until the ranks have finalized and every process has ended.
    pub ending_bytes: u64,
}

/// Starts a rank on each of `hosts` but ten, which are spares, crashes the first ten, and has the job finish.
pub fn measure_tree(hosts: usize) -> Result<TreeCost, TreeFailure> {
    const LOST: usize = 10;
    let mut world = World::new(0, hosts, FANOUT, hosts);
    world.work = FOR_GOOD;
    let bytes_until_running = |world: &mut World, first: u64| {
        world.network.bytes = vec![0; hosts];
        let ranks = (hosts - LOST) as u64;
        while world.latest != (first..first + ranks, ranks) && world.violation.is_none() {
            match world.events.peek().map(|next| next.0.0).filter(|&time| time < 60 * SECOND) {
                Some(time) => world.run(time),
                None => world.violate("the ranks do not start".into()),
            }
        }
        world.network.mean_bytes()
    };
    let launch_bytes = bytes_until_running(&mut world, 0);
    world.run(world.now + SECOND);
    (0..LOST).for_each(|host| {
        world.inject(Fault::Crash { target: Target::Host(host), is_silent: true })
    });
    let failure_bytes = bytes_until_running(&mut world, (hosts - LOST) as u64);
    world.run(world.now + SECOND);
    world.network.bytes = vec![0; hosts];
    world.finish_work(world.latest.0.start, world.latest_term);
    world.run(TIME_LIMIT);
    if world.statuses != [0] {
        world.violate(format!("the job's statuses are {:?}", world.statuses));
    }
    let (links, ending_bytes) = (world.network.most_links, world.network.mean_bytes());
    let cost = TreeCost { links, launch_bytes, failure_bytes, ending_bytes };
    world.violation.map(TreeFailure).map_or(Ok(cost), Err)
}

impl World {
    /// A small job has room for all its ranks on any host. A large one has ten spares.
    fn new(seed: u64, hosts: usize, fanout: usize, launcher: Place) -> Self {
        let times = Times { tick: SECOND / 3, ..Times::new(Some(SECOND), 3 * SECOND) };
        let (ranks, slots, spare_nodes) =
            if hosts < 64 { (hosts - 1, hosts, 0) } else { (hosts - 10, 1, 10) };
        let mut world = Self {
            now: Duration::ZERO,
            events: Default::default(),
            random: Random::new(seed, Stream::Timing),
            times,
            fanout,
            hosts,
            work: 10 * SECOND,
            candidate_delay: Duration::ZERO,
            faults: Vec::new(),
            network: Default::default(),
            is_crashed: vec![false; hosts + 1],
            nodes: Vec::new(),
            leaders: Vec::new(),
            latest: (0..0, 0),
            latest_term: Default::default(),
            has_done_work: false,
            statuses: Vec::new(),
            paths: BTreeSet::new(),
            violation: None,
        };
        let settings =
            Settings { on_failure: OnFailure::Restart, takeover: true, ..Settings::default() };
        let config = JobConfig {
            ranks,
            hosts: (0..hosts).map(|host| HostEntry::new(format!("n{host}"), slots)).collect(),
            spare_nodes,
            map_by: ulfm_respawn::placement::MapBy::Node,
            ..simulated_job(settings, times.silence)
        };
        world.launch(launcher, config);
        world
    }

    pub(super) fn inject(&mut self, fault: Fault) {
        let (now, leader) = (self.now, self.current_leader());
        let place_of = |target| {
            if let Target::Host(host) = target { host } else { self.leaders[leader].place }
        };
        let node_on = |host| self.nodes.iter().rposition(|it| it.host == host && !it.is_gone());
        let freeze = |runs_at: &mut Option<Duration>, time| {
            runs_at.iter_mut().for_each(|at| *at = (now + time).max(*at))
        };
        match fault {
            Fault::Crash { target, is_silent } => self.crash(place_of(target), is_silent),
            Fault::KillLeader => self.end_leader(leader),
            Fault::FreezeLeader(time) => freeze(&mut self.leaders[leader].runs_at, time),
            Fault::FreezeRelay(host, time) => {
                node_on(host).into_iter().for_each(|it| freeze(&mut self.nodes[it].runs_at, time))
            }
            Fault::KillDaemon(host) => {
                node_on(host).into_iter().for_each(|node| self.end_daemon(node))
            }
            Fault::StickDaemon(host) => {
                node_on(host).into_iter().for_each(|node| self.make_daemon_stuck(node))
            }
            Fault::KillRank(host) => {
                let victim =
                    node_on(host).and_then(|node| Some((node, self.nodes[node].ranks().next()?)));
                victim
                    .into_iter()
                    .for_each(|(node, id)| self.end_rank(node, id, Exit::Signal(SIGKILL)));
            }
            Fault::Cut { target, with, outward, inward, time } => {
                let side = with | 1 << place_of(target);
                let cuts = [
                    (outward, Cut(side, !side, now + time)),
                    (inward, Cut(!side, side, now + time)),
                ];
                self.network.cuts.extend(cuts.into_iter().filter(|it| it.0).map(|it| it.1));
            }
        }
    }

    fn crash(&mut self, place: Place, is_silent: bool) {
        self.is_crashed[place] = true;
        if is_silent {
            self.network.silent.push(place);
        }
        let nodes =
            Vec::from_iter((0..self.nodes.len()).filter(|&it| self.nodes[it].host == place));
        nodes.into_iter().for_each(|node| self.end_node(node));
        let leaders =
            Vec::from_iter((0..self.leaders.len()).filter(|&it| self.leaders[it].place == place));
        leaders.into_iter().for_each(|leader| self.end_leader(leader));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minority stands more often, so the host that both sides reach always has the higher term.
    #[test]
    fn a_host_that_follows_a_minority_does_not_hold_up_the_majority() {
        let (minority, majority) = (0x7f, 0xff80);
        for seed in 0..20 {
            let mut world = World::new(seed, 17, FANOUT, 17);
            world.run(SECOND);
            world.inject(Fault::KillLeader);
            let cuts = [Cut(minority, majority, FOR_GOOD), Cut(majority, minority, FOR_GOOD)];
            world.network.cuts.extend(cuts);
            world.run(TIME_LIMIT);
            assert_eq!((world.violation, world.statuses), (None, vec![0]));
        }
    }
}
