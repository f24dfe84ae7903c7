//! The one grammar of faults: that of `--fault`, of `ULFM_FAULT` and of the simulator.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use ulfm_core::point::Point;

/// The variable that stands in for `--fault`. Ranks do not inherit it.
pub const ENV_FAULT: &str = "ULFM_FAULT";

const MIN_PERIOD: Duration = Duration::from_millis(1);

/// A failure to inject, written `ACTION:TARGET@WHEN`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What is done.
    pub action: Action,
    /// To whom.
    pub target: Target,
    /// When.
    pub when: When,
}

/// What a fault does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// SIGKILL.
    Kill,
    /// SIGSTOP.
    Freeze,
}

/// Whom a fault hits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Whoever holds this rank at the time.
    Rank(usize),
    /// A rank that the seed chooses.
    AnyRank,
    /// The daemon and the ranks of the host with this name.
    Node(Arc<str>),
    /// The node of a rank that the seed chooses.
    AnyNode,
    /// The process with this identity, which may be a replacement or a child.
    Process(u64),
}

impl Target {
    /// Whether it is a whole node.
    pub fn is_node(&self) -> bool {
        matches!(self, Self::Node(_) | Self::AnyNode)
    }

    /// The position among `hosts` of the node that it names.
    pub fn find_host<'a>(&self, mut hosts: impl Iterator<Item = &'a str>) -> Option<usize> {
        let Self::Node(name) = self else { return None };
        hosts.position(|host| host.eq_ignore_ascii_case(name))
    }
}

/// When a fault hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// This long after the ranks' start.
    After(Duration),
    /// Again and again, this far apart.
    Every(Duration),
    /// As the target is about to enter a point.
    At {
        /// The point.
        point: Point,
        /// Which of one process's visits, from 1.
        visit: u64,
    },
    /// As the target is about to send this frame, from 1.
    Frame(u64),
}

impl When {
    /// For a timed fault, the time from the ranks' start until it first fires.
    pub fn delay(self) -> Option<Duration> {
        match self {
            Self::After(time) | Self::Every(time) => Some(time),
            Self::At { .. } | Self::Frame(_) => None,
        }
    }
}

/// What the injector of a job can aim at.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities<'a> {
    /// How many ranks the job has.
    pub ranks: usize,
    /// The names of its hosts, or why no node can be hit, such as "needs a host list".
    pub hosts: Result<&'a [&'a str], &'a str>,
    /// Whether it runs in the simulator, which alone can aim at an identity or at a frame.
    pub is_simulated: bool,
}

/// Why some text is not a [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad fault `{}`: {cause}", text.escape_debug())]
pub struct FaultError {
    text: String,
    cause: String,
}

impl Fault {
    /// Reads faults that are separated by commas or spaces. `none` stands for no fault.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, FaultError> {
        text.split(|c: char| c == ',' || c.is_whitespace())
            .filter(|word| !word.is_empty() && *word != "none")
            .map(str::parse)
            .collect()
    }

    /// Refuses a fault that the job's injector could never fire.
    pub fn validate(&self, job: &Capabilities<'_>) -> Result<(), String> {
        let is_exact =
            matches!((&self.target, self.when), (Target::Process(_), _) | (_, When::Frame(_)));
        let problem = match (&self.target, job.hosts) {
            _ if is_exact && !job.is_simulated => "works only in the simulator".to_owned(),
            (&Target::Rank(rank), _) if rank >= job.ranks => {
                format!("names rank {rank}, but the last is {}", job.ranks - 1)
            }
            (target, Err(problem)) if target.is_node() => problem.to_owned(),
            (node @ Target::Node(_), Ok(hosts))
                if node.find_host(hosts.iter().copied()).is_none() =>
            {
                "names a node that is not in the host list".to_owned()
            }
            _ => return Ok(()),
        };
        Err(format!("fault `{self}` {problem}"))
    }
}

impl FromStr for Fault {
    type Err = FaultError;

    fn from_str(text: &str) -> Result<Self, FaultError> {
        parse_fault(text).map_err(|cause| FaultError { text: text.to_owned(), cause })
    }
}

fn parse_fault(text: &str) -> Result<Fault, String> {
    const FORM: &str = "write ACTION:TARGET@WHEN, such as `kill:rank=3@200ms`";
    let (action, rest) = text.split_once(':').ok_or(FORM)?;
    let (target, when) = rest.split_once('@').ok_or(FORM)?;
    let action = match action {
        "kill" => Action::Kill,
        "freeze" => Action::Freeze,
        _ => return Err(format!("unknown action `{action}`; use `kill` or `freeze`")),
    };
    let unknown = || format!("unknown target `{target}`; use `rank=N` or `node=NAME`, or `any`");
    let target = match target.split_once('=') {
        Some(("rank", "any")) => Target::AnyRank,
        Some(("rank", rank)) => Target::Rank(rank.parse().map_err(|_| unknown())?),
        Some(("node", "any")) => Target::AnyNode,
        Some(("node", name)) if !name.is_empty() => Target::Node(name.into()),
        Some(("process", id)) => Target::Process(id.parse().map_err(|_| unknown())?),
        _ => return Err(unknown()),
    };
    Ok(Fault { action, target, when: parse_when(when)? })
}

fn parse_when(text: &str) -> Result<When, String> {
    if let Some(period) = text.strip_prefix("every=") {
        return match parse_time(period)? {
            period if period < MIN_PERIOD => Err(format!("the least period is {MIN_PERIOD:?}")),
            period => Ok(When::Every(period)),
        };
    }
    if !text.starts_with(char::is_alphabetic) {
        return parse_time(text).map(When::After);
    }
    let (name, visit) = parse_counted(text)?;
    match Point::all().find(|point| point.to_string() == name) {
        Some(point) => Ok(When::At { point, visit }),
        None if name == "frame" => Ok(When::Frame(visit)),
        None => Err(unknown_point(name)),
    }
}

/// Splits `NAME#COUNT`. The count is 1 if it is left out.
pub fn parse_counted(text: &str) -> Result<(&str, u64), String> {
    let (name, count) = text.split_once('#').unwrap_or((text, "1"));
    match count.parse() {
        Ok(count @ 1..) => Ok((name, count)),
        _ => Err(format!("`{count}` is not a visit; they count from 1, as in `{name}#10`")),
    }
}

fn parse_time(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| format!("`{text}` is not a time; give a number and a unit, such as `200ms`"))
}

fn unknown_point(name: &str) -> String {
    let typed = name.to_lowercase();
    let names: Vec<_> = Point::all().map(|point| point.to_string()).collect();
    let distance = |known: &String| {
        let last_word = known.rsplit('.').next().unwrap_or(known);
        strsim::osa_distance(&typed, known).min(strsim::osa_distance(&typed, last_word))
    };
    match names.iter().min_by_key(|known| distance(known)) {
        Some(nearest) if distance(nearest) <= 2 => {
            format!("unknown point `{name}`; did you mean `{nearest}`?")
        }
        _ => format!(
            "unknown point `{name}`; use a time, `every=TIME`, or one of {}",
            names.join(", ")
        ),
    }
}

impl fmt::Display for Fault {
    /// `{:#}` also writes the count of a first visit.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |time| humantime::format_duration(time).to_string().replace(' ', "");
        f.write_str(match self.action {
            Action::Kill => "kill",
            Action::Freeze => "freeze",
        })?;
        match &self.target {
            Target::Rank(rank) => write!(f, ":rank={rank}")?,
            Target::AnyRank => f.write_str(":rank=any")?,
            Target::Node(name) => write!(f, ":node={name}")?,
            Target::AnyNode => f.write_str(":node=any")?,
            Target::Process(id) => write!(f, ":process={id}")?,
        }
        match self.when {
            When::After(delay) => write!(f, "@{}", time(delay)),
            When::Every(period) => write!(f, "@every={}", time(period)),
            When::At { point, visit: 1 } if !f.alternate() => write!(f, "@{point}"),
            When::At { point, visit } => write!(f, "@{point}#{visit}"),
            When::Frame(count) => write!(f, "@frame#{count}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_fault() -> impl Strategy<Value = Fault> {
        let action = prop_oneof![Just(Action::Kill), Just(Action::Freeze)];
        let target = prop_oneof![
            Just(Target::AnyRank),
            any::<usize>().prop_map(Target::Rank),
            Just(Target::AnyNode),
            any::<u64>().prop_map(Target::Process),
            prop::sample::select(&["n1", "fe80::1"]).prop_map(|name| Target::Node(name.into()))
        ];
        let point = prop::sample::select(Point::all().collect::<Vec<_>>());
        let when = prop_oneof![
            any::<u64>().prop_map(|nanos| When::After(Duration::from_nanos(nanos))),
            (1..1u64 << 32).prop_map(|millis| When::Every(Duration::from_millis(millis))),
            (1..4u64).prop_map(When::Frame),
            (point, 1..4u64).prop_map(|(point, visit)| When::At { point, visit }),
        ];
        (action, target, when).prop_map(|(action, target, when)| Fault { action, target, when })
    }

    proptest! {
        #[test]
        fn a_displayed_fault_reads_back(fault in any_fault()) {
            prop_assert_eq!(Fault::parse_list(&fault.to_string()), Ok(vec![fault]));
        }
    }

    #[test]
    fn a_list_takes_commas_spaces_and_none() {
        let list = Fault::parse_list(" kill:rank=1@1.5s, none\tfreeze:rank=any@allreduce#10,");
        let shown: Vec<_> = list.unwrap().iter().map(Fault::to_string).collect();
        assert_eq!(shown, ["kill:rank=1@1s500ms", "freeze:rank=any@allreduce#10"]);
    }

    #[test]
    fn a_fault_that_could_never_fire_is_refused() {
        let job = Capabilities { ranks: 2, hosts: Ok(&["a"]), is_simulated: false };
        let problem = |text: &str, job| text.parse::<Fault>().unwrap().validate(&job).err();
        for (text, job, expected) in [
            ("kill:rank=2@1s", job, "the last is 1"),
            ("kill:node=b@1s", job, "not in the host list"),
            (
                "kill:node=any@1s",
                Capabilities { hosts: Err("has no nodes"), ..job },
                "has no nodes",
            ),
            ("kill:process=0@1s", job, "only in the simulator"),
            ("kill:rank=0@frame#2", job, "only in the simulator"),
        ] {
            assert!(problem(text, job).is_some_and(|it| it.contains(expected)), "{text}");
        }
        assert_eq!(problem("freeze:node=A@1s", job), None);
        assert_eq!(
            problem("kill:process=9@frame", Capabilities { is_simulated: true, ..job }),
            None
        );
    }

    #[test]
    fn an_error_names_the_cause_and_a_way_out() {
        for (text, expected) in [
            ("kill:rank=1", "ACTION:TARGET@WHEN"),
            ("stop:rank=1@1s", "unknown action `stop`"),
            ("kill:rank=-1@1s", "unknown target `rank=-1`"),
            ("kill:node=@1s", "unknown target `node=`"),
            ("kill:rank=1@200", "a number and a unit"),
            ("kill:rank=1@", "is not a time"),
            ("kill:rank=1@every=0s", "least period"),
            ("kill:rank=1@alreduce", "did you mean `allreduce`"),
            ("kill:rank=1@restore", "did you mean `loop.restore`"),
            ("kill:rank=1@teatime", "one of init, send"),
            ("kill:rank=1@send#0", "count from 1"),
        ] {
            let message = text.parse::<Fault>().unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
