//! What every part of a job works with, and what outlives a generation.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulfm_core::environment::Host;
use ulfm_core::id::HostId;
use ulfm_respawn::hostlist::HostEntry;
use ulfm_respawn::placement::MapBy;
use ulfm_respawn::plan::RepairHistory;

use super::announcements::Announcements;
use super::membership::Membership;
use super::stdin::StdinRoute;
use super::watch::WatchConfig;
use crate::compact;
use crate::event::Event;
use crate::protocol::{Address, Command, Key, Settings};

/// What a job is given at its start, and never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobConfig {
    /// How many ranks to start, not counting spare ranks.
    pub ranks: usize,
    /// The hosts, of which there is at least one.
    #[serde(with = "compact::hosts")]
    pub hosts: Vec<HostEntry>,
    /// How many of the last hosts are held back as spares.
    pub spare_nodes: usize,
    /// The order in which the ranks take their slots.
    pub map_by: MapBy,
    /// The programs after the first, each with its number of ranks. They have the last ranks.
    pub other_programs: Vec<(usize, Command)>,
    /// The rank that gets the standard input.
    pub stdin_rank: usize,
    /// How long the ranks have to end or to halt, after SIGTERM or in a drain.
    pub grace: Duration,
    /// When the grace time begins by itself.
    pub timeout: Option<Duration>,
    /// What each daemon is told. The job fills in `hosts` and `me`.
    pub settings: Settings,
    /// What the daemons prove to each other.
    pub key: Key,
    /// How long a broken link may take to come back before one of its ends is evicted.
    pub link_timeout: Duration,
    /// The most processes that a host can run at a time, whatever its slots.
    pub max_per_host: usize,
    /// The most processes that the job can start in its life.
    pub max_processes: u64,
    /// With `None` the launcher never asks what the ranks wait for, and sets no timer for that.
    pub watch: Option<WatchConfig>,
    /// Whether a death that no survivor was told of only gets a warning.
    pub excuses_unnoticed_deaths: bool,
}

/// How many different texts [`Context::say_once`] shows, and how much of each.
const MAX_TEXTS: usize = 64;
const MAX_TEXT_BYTES: usize = 4096;

pub struct Context {
    pub config: JobConfig,
    pub nodes: Membership,
    /// Where each daemon listens. It is empty until all do.
    pub addresses: Arc<[Option<Address>]>,
    /// The time since the first ranks had all started, and zero until then.
    pub now: Duration,
    /// Each with its time. The driver empties it after each input.
    pub events: VecDeque<(Duration, Event)>,
    pub stdin: StdinRoute,
    /// The restarts, and the repairs of another MPI's ranks, as the planner counts them.
    pub history: RepairHistory,
    /// How many roll calls there have been.
    pub roll_calls: u64,
    /// Whether some process has printed the job's result.
    pub has_printed: bool,
    /// The hosts on which a process could not be reaped, or did not join in time.
    pub suspect_hosts: BTreeSet<HostId>,
    /// The hosts that are being drained, or have been.
    pub draining: BTreeSet<HostId>,
    /// The topics that have had their text.
    said: BTreeSet<String>,
}

impl Context {
    pub fn new(mut config: JobConfig) -> Self {
        let host = |entry: &HostEntry| Host {
            name: entry.name.as_str().into(),
            slots: entry.slots.min(config.max_per_host),
            alive: true,
        };
        config.settings.hosts = config.hosts.iter().map(host).collect();
        let announcements = Announcements::new(config.settings.heartbeat_timeout);
        let nodes = Membership::new(config.settings.hosts.clone(), announcements);
        Self {
            stdin: StdinRoute::new(config.settings.may_restart() || config.settings.takeover),
            config,
            nodes,
            addresses: [].into(),
            now: Duration::ZERO,
            events: VecDeque::new(),
            history: RepairHistory::default(),
            roll_calls: 0,
            has_printed: false,
            suspect_hosts: BTreeSet::new(),
            draining: BTreeSet::new(),
            said: BTreeSet::new(),
        }
    }

    /// Whether a host gets a replacement only if no other has room.
    pub fn is_avoided(&self, host: HostId) -> bool {
        self.suspect_hosts.contains(&host) || self.draining.contains(&host)
    }

    pub fn warn(&mut self, text: String) {
        self.emit(Event::Warning(text));
    }

    /// Warns, unless the job has had a warning on this topic.
    pub fn warn_once(&mut self, topic: &str, text: String) {
        self.say_once(topic, text, Event::Warning);
    }

    pub fn say_once(&mut self, topic: &str, text: String, kind: fn(String) -> Event) {
        if self.said.len() < MAX_TEXTS && self.said.insert(shortened(topic)) {
            self.emit(kind(shortened(&text)));
            if self.said.len() == MAX_TEXTS {
                self.warn("further warnings are not shown".into());
            }
        }
    }

    pub fn emit(&mut self, event: Event) {
        self.events.push_back((self.now, event));
    }
}

fn shortened(text: &str) -> String {
    (0..=MAX_TEXT_BYTES).rev().find_map(|end| text.get(..end)).unwrap_or_default().to_owned()
}
