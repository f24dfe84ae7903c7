//! Faults by name: the syntax of `ulfm run --fault`, and what only a simulator can do.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use ulfm_core::point::Point;

use crate::cluster::Id;
use crate::timing::Nanos;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Kill(Target, When),
    /// The launcher cannot start the children of this spawn, counting from 1.
    FailSpawn(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// Whoever holds this rank at the time.
    Rank(usize),
    AnyRank,
    /// By identity, which also reaches one replacement or child.
    Process(Id),
    Node(String),
}

/// Visits and frames are those of one process, and count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    Time(Nanos),
    Point(Point, u64),
    /// This frame and all later ones are never sent.
    Frame(u64),
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || match (text.split_once('@'), text.strip_prefix("fail:")) {
            (Some((target, when)), _) => Ok(Self::Kill(target.parse()?, when.parse()?)),
            (None, Some(rest)) => match counted(rest)? {
                ("spawn", count) => Ok(Self::FailSpawn(count)),
                _ => Err("only a spawn can fail, as in `fail:spawn#2`".to_owned()),
            },
            (None, None) => Err("write kill:TARGET@WHEN, such as `kill:rank=3@20us`".to_owned()),
        };
        parse().map_err(|cause: String| format!("bad fault `{}`: {cause}", text.escape_debug()))
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let target = match text.split_once('=') {
            Some(("kill:rank", "any")) => Some(Self::AnyRank),
            Some(("kill:rank", rank)) => rank.parse().ok().map(Self::Rank),
            Some(("kill:process", id)) => id.parse().ok().map(Self::Process),
            Some(("kill:node", name)) => Some(Self::Node(name.to_owned())),
            _ => None,
        };
        target.ok_or_else(|| {
            "start with kill:rank=N, kill:rank=any, kill:process=N or kill:node=NAME".to_owned()
        })
    }
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.starts_with(char::is_alphabetic) {
            let time = humantime::parse_duration(text).ok();
            let nanos = time.and_then(|time| time.as_nanos().try_into().ok());
            return nanos.map(Self::Time).ok_or(format!("`{text}` is not a time, such as `20us`"));
        }
        let (name, count) = counted(text)?;
        match Point::all().find(|point| point.to_string() == name) {
            Some(point) => Ok(Self::Point(point, count)),
            None if name == "frame" => Ok(Self::Frame(count)),
            None => {
                let names: Vec<_> = Point::all().map(|point| point.to_string()).collect();
                Err(format!("`{name}` is not a time, `frame`, or one of {}", names.join(", ")))
            }
        }
    }
}

/// Splits `name#count`.
fn counted(text: &str) -> Result<(&str, u64), String> {
    let (name, count) = text.split_once('#').unwrap_or((text, "1"));
    let parsed = count.parse().ok().filter(|&count| count > 0);
    parsed.map(|count| (name, count)).ok_or(format!("`{count}` is not a count from 1"))
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (target, when) = match self {
            Self::FailSpawn(count) => return write!(f, "fail:spawn#{count}"),
            Self::Kill(target, when) => (target, *when),
        };
        match target {
            Target::Rank(rank) => write!(f, "kill:rank={rank}@"),
            Target::AnyRank => write!(f, "kill:rank=any@"),
            Target::Process(id) => write!(f, "kill:process={id}@"),
            Target::Node(name) => write!(f, "kill:node={name}@"),
        }?;
        match when {
            When::Time(nanos) => {
                let time = humantime::format_duration(Duration::from_nanos(nanos));
                f.write_str(&time.to_string().replace(' ', ""))
            }
            When::Point(point, visit) => write!(f, "{point}#{visit}"),
            When::Frame(count) => write!(f, "frame#{count}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_displayed_fault_reads_back() {
        for text in [
            "kill:rank=3@1ms20us7ns",
            "kill:rank=any@repair.merge#2",
            "kill:process=9@frame#17",
            "kill:node=n1@0s",
            "fail:spawn#2",
        ] {
            assert_eq!(text.parse::<Fault>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn an_error_names_the_cause() {
        for (text, expected) in [
            ("kill:rank=1", "kill:TARGET@WHEN"),
            ("freeze:rank=1@1s", "start with kill:rank=N"),
            ("kill:rank=1@200", "not a time"),
            ("kill:rank=1@teatime", "one of init, send"),
            ("kill:rank=1@frame#0", "count from 1"),
            ("fail:merge", "only a spawn"),
        ] {
            let message = text.parse::<Fault>().unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
