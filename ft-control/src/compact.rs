//! Encodings of the lists that have an entry for each host or rank, for `#[serde(with)]`.
//!
//! Every host is sent these lists. They travel as runs, so that `n[0001-9999]` costs no more than it
//! takes to type.

use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use ulfm_core::environment::Host;
use ulfm_core::id::{HostId, ProcId};
use ulfm_respawn::hostlist::HostEntry;

use crate::protocol::Address;

/// The longest lists that are decoded. No job has more hosts, or starts more processes.
const MAX_HOSTS: u64 = 1 << 16;
const MAX_PROCESSES: u64 = 1 << 23;

/// A run has no longer name than a host can have.
const MAX_NAME_BYTES: usize = 1024;

/// Which of a name's numbers may count up, from the last.
const PLACES: u8 = 3;

/// Something with a host's name in it.
pub trait Numbered: Clone + PartialEq {
    /// The same for the next host, whose name has one more in this place.
    fn next(&self, place: u8) -> Option<Self>;
}

fn next_name(name: &str, place: u8) -> Option<String> {
    let is_digit = |it: char| it.is_ascii_digit();
    let mut number = name.len()..name.len();
    for _ in 0..=place {
        let end = name[..number.start].rfind(is_digit)? + 1;
        number = name[..end].trim_end_matches(is_digit).len()..end;
    }
    let (next, width) = (name[number.clone()].parse::<u64>().ok()?.checked_add(1)?, number.len());
    let (before, after) = (&name[..number.start], &name[number.end..]);
    (name.len() <= MAX_NAME_BYTES).then(|| format!("{before}{next:0width$}{after}"))
}

impl Numbered for Host {
    fn next(&self, place: u8) -> Option<Self> {
        Some(Self { name: Arc::from(next_name(&self.name, place)?), ..*self })
    }
}

impl Numbered for HostEntry {
    fn next(&self, place: u8) -> Option<Self> {
        Some(Self { name: next_name(&self.name, place)?, user: self.user.clone(), ..*self })
    }
}

impl Numbered for Option<Address> {
    fn next(&self, place: u8) -> Option<Self> {
        let Some(Address { names, port }) = self else { return Some(None) };
        let names = names.iter().map(|name| next_name(name, place)).collect::<Option<_>>();
        Some(Some(Address { names: names.filter(|it: &Vec<_>| it.len() <= 2)?, port: *port }))
    }
}

/// A list with an entry for each host.
pub mod hosts {
    use super::*;

    /// Each run is its first entry, the place that counts up, and its length.
    pub fn serialize<T, S>(list: &[T], serializer: S) -> Result<S::Ok, S::Error>
    where
        T: Numbered + Serialize,
        S: Serializer,
    {
        let mut runs: Vec<(&T, u8, u32)> = Vec::new();
        for (at, entry) in list.iter().enumerate() {
            let follows = |&place: &u8| list[at - 1].next(place).as_ref() == Some(entry);
            let place = match runs.last() {
                Some((_, _, 1)) => (0..PLACES).find(follows),
                Some(&(_, place, _)) => Some(place).filter(follows),
                None => None,
            };
            match (runs.last_mut(), place) {
                (Some(run), Some(place)) => (run.1, run.2) = (place, run.2 + 1),
                _ => runs.push((entry, 0, 1)),
            }
        }
        runs.serialize(serializer)
    }

    /// The reverse.
    pub fn deserialize<'de, T, L, D>(deserializer: D) -> Result<L, D::Error>
    where
        T: Numbered + Deserialize<'de>,
        L: From<Vec<T>>,
        D: Deserializer<'de>,
    {
        let runs = Vec::<(T, u8, u32)>::deserialize(deserializer)?;
        let (len, mut list) = (runs.iter().map(|run| u64::from(run.2)).sum(), Vec::new());
        for (first, place, count) in runs.into_iter().filter(|_| len <= MAX_HOSTS) {
            list.extend(
                std::iter::successors(Some(first), |it| it.next(place)).take(count as usize),
            );
        }
        if list.len() as u64 == len {
            Ok(list.into())
        } else {
            Err(D::Error::custom("bad host list"))
        }
    }
}

/// The host of each process.
pub mod placement {
    use super::*;

    /// Each run is its first host, how many processes in a row each has, and how many hosts follow each other.
    pub fn serialize<S: Serializer>(hosts: &[HostId], serializer: S) -> Result<S::Ok, S::Error> {
        let mut runs: Vec<(u32, u32, u32)> = Vec::new();
        for same in hosts.chunk_by(HostId::eq) {
            let (host, each) = (same[0] as u32, same.len() as u32);
            match runs.last_mut() {
                Some(run) if (run.0.checked_add(run.2), run.1) == (Some(host), each) => run.2 += 1,
                _ => runs.push((host, each, 1)),
            }
        }
        runs.serialize(serializer)
    }

    /// The reverse.
    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<HostId>, D::Error> {
        let runs = Vec::<(u32, u32, u32)>::deserialize(deserializer)?;
        let lens = runs.iter().map(|&(_, each, count)| u64::from(each.max(1)) * u64::from(count));
        if lens.fold(0, u64::saturating_add) > MAX_PROCESSES {
            return Err(D::Error::custom("too many processes"));
        }
        let run = |(first, each, count): (u32, u32, u32)| {
            (0..count as HostId)
                .flat_map(move |nth| std::iter::repeat_n(first as HostId + nth, each as usize))
        };
        Ok(runs.into_iter().flat_map(run).collect())
    }
}

/// A list of processes, in the runs of a [`placement`].
pub mod processes {
    use super::*;

    /// A job's identities fit in the 32 bits of a run.
    pub fn serialize<S: Serializer>(ids: &[ProcId], serializer: S) -> Result<S::Ok, S::Error> {
        placement::serialize(&Vec::from_iter(ids.iter().map(|id| id.0 as usize)), serializer)
    }

    /// The reverse.
    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<ProcId>, D::Error> {
        Ok(placement::deserialize(deserializer)?.into_iter().map(|id| ProcId(id as u64)).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use ulfm_core::codec::{decode, encode};

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Lists(#[serde(with = "hosts")] Vec<HostEntry>, #[serde(with = "placement")] Vec<HostId>);

    fn encoded_len(names: impl Iterator<Item = String>, placement: Vec<HostId>) -> usize {
        let lists = Lists(names.map(|name| HostEntry::new(name, 2)).collect(), placement);
        let bytes = encode(&lists).unwrap();
        assert_eq!(decode::<Lists>(&bytes).unwrap(), lists);
        bytes.len()
    }

    #[test]
    fn a_range_of_hosts_is_one_run() {
        let by_slot = Vec::from_iter((0..40_000).map(|rank| rank / 4));
        assert!(encoded_len((1..=10_000).map(|it| format!("n{it}")), by_slot) < 30);
        let by_node = Vec::from_iter((0..20_000).map(|rank| rank % 10_000));
        assert!(encoded_len((0..10_000).map(|it| format!("r2n{it:04}-ib0")), by_node) < 40);
    }

    proptest! {
        #[test]
        fn any_lists_come_back(names in vec("é?[019]{0,2}a?[01]?", 0..30), hosts in vec(0..4_usize, 0..30)) {
            encoded_len(names.into_iter(), hosts);
        }
    }
}
