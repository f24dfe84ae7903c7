//! Chooses a host for each lost rank.

use ulfm_core::environment::Host;
use ulfm_core::id::HostId;

/// There are fewer free slots on live hosts than lost ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NoRoom {
    pub free_slots: usize,
}

/// The new host of each lost rank, given where the survivors are and where the lost ranks were.
///
/// A rank goes back to its own host if that lives. Otherwise it goes to a spare, which is a host
/// that no survivor is on, and failing that to any free slot.
pub(crate) fn plan(
    hosts: &[Host],
    survivors: impl IntoIterator<Item = HostId>,
    lost: &[HostId],
) -> Result<Vec<HostId>, NoRoom> {
    let mut free: Vec<usize> =
        hosts.iter().map(|host| if host.alive { host.slots } else { 0 }).collect();
    let mut spare = vec![true; hosts.len()];
    for host in survivors {
        free[host] = free[host].saturating_sub(1);
        spare[host] = false;
    }
    let no_room = NoRoom { free_slots: free.iter().sum() };
    let mut take = |host: HostId| free[host].checked_sub(1).map(|left| free[host] = left).is_some();

    // Those who can stay go first, so that a move never takes their slot.
    let stays: Vec<bool> = lost.iter().map(|&host| take(host)).collect();
    lost.iter().for_each(|&host| spare[host] = false);
    let (spares, others): (Vec<HostId>, Vec<HostId>) =
        (0..hosts.len()).partition(|&host| spare[host]);
    let mut candidates = spares.into_iter().chain(others).peekable();
    let mut next_free = || {
        while candidates.next_if(|&host| !take(host)).is_some() {}
        candidates.peek().copied().ok_or(no_room)
    };
    lost.iter()
        .zip(stays)
        .map(|(&host, stays)| if stays { Ok(host) } else { next_free() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts of two slots each.
    fn hosts(alive: &[bool]) -> Vec<Host> {
        alive.iter().map(|&alive| Host { name: "n".into(), slots: 2, alive }).collect()
    }

    #[test]
    fn a_rank_returns_to_its_own_host() {
        assert_eq!(plan(&hosts(&[true; 3]), [0, 0, 1], &[1]), Ok(vec![1]));
    }

    #[test]
    fn a_dead_hosts_ranks_go_to_a_live_spare_before_a_free_slot() {
        let hosts = hosts(&[true, false, false, true]);
        assert_eq!(plan(&hosts, [0], &[1, 1]), Ok(vec![3, 3]));
    }

    #[test]
    fn a_move_does_not_take_the_slot_of_a_rank_that_can_stay() {
        let hosts = hosts(&[false, true, true]);
        assert_eq!(plan(&hosts, [1, 2], &[0, 1]), Ok(vec![2, 1]));
    }

    #[test]
    fn too_few_slots_is_an_error() {
        assert_eq!(plan(&hosts(&[true, false]), [0], &[1, 1]), Err(NoRoom { free_slots: 1 }));
    }
}
