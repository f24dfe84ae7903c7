//! Where the ranks of a job start.

use ulfm_core::id::HostId;

use crate::hostlist::HostEntry;

/// The most ranks that a job starts with.
pub const MAX_RANKS: usize = 1 << 24;

/// Why the ranks do not fit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlacementError {
    /// The list would be too small even with every host up.
    #[error(
        "too few slots for {ranks} ranks: the hosts have {slots}{}{}",
        if *spares > 0 { ", not counting those held back as spares" } else { "" },
        if *has_bare_name { ". A name alone counts as 1 slot: add `slots=N` or `:N`" } else { "" },
    )]
    TooFewSlots {
        /// How many ranks were asked for.
        ranks: usize,
        /// The slots of the hosts that are not held back.
        slots: usize,
        /// How many hosts are held back.
        spares: usize,
        /// Whether a host may have been listed without its slots.
        has_bare_name: bool,
    },
    /// There are more than [`MAX_RANKS`].
    #[error("cannot run {0} ranks: the most is {MAX_RANKS}")]
    TooManyRanks(usize),
    /// No host is left for ranks to start on.
    #[error("every host of the list is held back as a spare")]
    OnlySpares,
    /// The spares cannot make up for the hosts that are unusable.
    #[error("too few slots for {ranks} ranks: the usable hosts have {slots}, spares included")]
    TooFewUsable {
        /// How many ranks were asked for.
        ranks: usize,
        /// The slots of all usable hosts.
        slots: usize,
    },
}

/// Whether `host` is marked `spare` or is one of the last `spare_nodes`.
pub fn is_held_back(hosts: &[HostEntry], spare_nodes: usize, host: HostId) -> bool {
    hosts[host].spare || hosts.len() - host <= spare_nodes
}

/// The slots of the hosts that are not held back: the most ranks that a job can start with.
pub fn working_slots(hosts: &[HostEntry], spare_nodes: usize) -> usize {
    let working = (0..hosts.len()).filter(|&host| !is_held_back(hosts, spare_nodes, host));
    working.map(|host| hosts[host].slots).sum()
}

/// The host of each rank. Ranks fill the hosts' slots in order.
///
/// A host is `unusable` if it is down, or is a second name of another. It gets no rank, and only
/// then do the hosts that are held back get any.
pub fn place(
    hosts: &[HostEntry],
    ranks: usize,
    spare_nodes: usize,
    unusable: impl Fn(HostId) -> bool,
) -> Result<Vec<HostId>, PlacementError> {
    let (spares, working): (Vec<HostId>, Vec<HostId>) =
        (0..hosts.len()).partition(|&host| is_held_back(hosts, spare_nodes, host));
    let slots = working_slots(hosts, spare_nodes);
    if working.is_empty() {
        return Err(PlacementError::OnlySpares);
    } else if slots < ranks {
        let has_bare_name = working.iter().any(|&host| hosts[host].slots == 1);
        let spares = spares.len();
        return Err(PlacementError::TooFewSlots { ranks, slots, spares, has_bare_name });
    } else if ranks > MAX_RANKS {
        return Err(PlacementError::TooManyRanks(ranks));
    }
    let usable = working.into_iter().chain(spares).filter(|&host| !unusable(host));
    let placed: Vec<HostId> =
        usable.flat_map(|host| std::iter::repeat_n(host, hosts[host].slots)).take(ranks).collect();
    if placed.len() < ranks {
        return Err(PlacementError::TooFewUsable { ranks, slots: placed.len() });
    }
    Ok(placed)
}
