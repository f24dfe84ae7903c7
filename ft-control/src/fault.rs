//! The syntax of `--fault`.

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

/// Whom a fault strikes.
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
}

impl Target {
    /// Whether it is a whole node.
    pub fn is_node(&self) -> bool {
        matches!(self, Self::Node(_) | Self::AnyNode)
    }
}

/// When a fault strikes.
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
    let (name, visit) = text.split_once('#').unwrap_or((text, "1"));
    let point = Point::all().find(|point| point.to_string() == name);
    let point = point.ok_or_else(|| unknown_point(name))?;
    match visit.parse() {
        Ok(visit @ 1..) => Ok(When::At { point, visit }),
        _ => Err(format!("`{visit}` is not a visit; they count from 1, as in `{name}#10`")),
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
        }
        match self.when {
            When::After(delay) => write!(f, "@{}", time(delay)),
            When::Every(period) => write!(f, "@every={}", time(period)),
            When::At { point, visit: 1 } => write!(f, "@{point}"),
            When::At { point, visit } => write!(f, "@{point}#{visit}"),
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
            prop::sample::select(&["n1", "fe80::1"]).prop_map(|name| Target::Node(name.into()))
        ];
        let point = prop::sample::select(Point::all().collect::<Vec<_>>());
        let when = prop_oneof![
            any::<u64>().prop_map(|nanos| When::After(Duration::from_nanos(nanos))),
            (1..1u64 << 32).prop_map(|millis| When::Every(Duration::from_millis(millis))),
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
