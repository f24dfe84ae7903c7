//! Where the ranks of a job start.

use ulfm_core::id::HostId;

use crate::hostlist::HostEntry;

/// The most ranks that a job starts with.
pub const MAX_RANKS: usize = 1 << 24;

/// Whether `host` is marked `spare` or is one of the last `spare_nodes`.
pub fn is_held_back(hosts: &[HostEntry], spare_nodes: usize, host: HostId) -> bool {
    hosts[host].spare || hosts.len() - host <= spare_nodes
}

/// The slots of the hosts that are not held back: the most ranks that a job can start with.
pub fn working_slots(hosts: &[HostEntry], spare_nodes: usize) -> usize {
    let working = (0..hosts.len()).filter(|&host| !is_held_back(hosts, spare_nodes, host));
    working.map(|host| hosts[host].slots).sum()
}

/// The host of each rank, or why the ranks do not fit. Ranks fill the hosts' slots in order.
///
/// A host is `unusable` if it is down, or is a second name of another. It gets no rank, and only
/// then do the hosts that are held back get any.
pub fn place(
    hosts: &[HostEntry],
    ranks: usize,
    spare_nodes: usize,
    unusable: impl Fn(HostId) -> bool,
) -> Result<Vec<HostId>, String> {
    let (spares, working): (Vec<HostId>, Vec<HostId>) =
        (0..hosts.len()).partition(|&host| is_held_back(hosts, spare_nodes, host));
    let slots = working_slots(hosts, spare_nodes);
    if working.is_empty() {
        return Err("every host of the list is held back as a spare".into());
    } else if slots < ranks {
        let mut cause = format!("too few slots for {ranks} ranks: the hosts have {slots}");
        if !spares.is_empty() {
            cause += ", not counting those held back as spares";
        }
        if working.iter().any(|&host| hosts[host].slots == 1) {
            cause += ". A name alone counts as 1 slot: add `slots=N` or `:N`";
        }
        return Err(cause);
    } else if ranks > MAX_RANKS {
        return Err(format!("cannot run {ranks} ranks: the most is {MAX_RANKS}"));
    }
    let usable = working.into_iter().chain(spares).filter(|&host| !unusable(host));
    let placed: Vec<HostId> =
        usable.flat_map(|host| std::iter::repeat_n(host, hosts[host].slots)).take(ranks).collect();
    match placed.len() {
        slots if slots < ranks => Err(format!(
            "too few slots for {ranks} ranks: the usable hosts have {slots}, spares included"
        )),
        _ => Ok(placed),
    }
}
