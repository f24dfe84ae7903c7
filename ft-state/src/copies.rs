//! Where the copies of a rank's state are kept, and how they get there and back.

use futures::future::{try_join, try_join_all};
use ulfm_core::message::Tag;
use ulfm_core::{Comm, Result};

/// How many ranks hold each state: its owner and two others.
const HOLDERS: usize = 3;

/// The tags of one purpose. The receiver's place among the state's holders is added.
const SAVE: Tag = 0;
const INVENTORY: Tag = SAVE + HOLDERS as Tag;
const RESTORE: Tag = INVENTORY + HOLDERS as Tag;

/// The holders of a state, evenly spaced around the ranks, because neighbours tend to die together.
/// Place 0 is the owner.
#[derive(Clone, Copy)]
struct Ring {
    me: usize,
    size: usize,
}

impl Ring {
    fn of(comm: &Comm) -> Self {
        Self { me: comm.rank(), size: comm.size() }
    }

    fn places(self) -> std::ops::Range<usize> {
        0..HOLDERS.min(self.size)
    }

    /// The rank in place `theirs` for the state in which this rank has place `mine`.
    fn holder(self, mine: usize, theirs: usize) -> usize {
        let offset = |place: usize| place * self.size / self.places().len();
        (self.me + self.size - offset(mine) + offset(theirs)) % self.size
    }
}

/// The states of one version that this rank holds, by its place among their holders.
#[derive(Default)]
pub(crate) struct Copies([Option<Vec<u8>>; HOLDERS]);

impl Copies {
    /// This rank's own state.
    pub fn own(&self) -> Option<&[u8]> {
        self.0[0].as_deref()
    }

    /// Whether this rank holds no state at all.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// Makes a new version from every rank's `own` state. It counts only once all have agreed that
    /// they have it.
    pub async fn save(comm: &Comm, own: Vec<u8>) -> Result<Self> {
        let ring = Ring::of(comm);
        let others = || ring.places().skip(1);
        let receives =
            others().map(|place| comm.recv_vec(ring.holder(place, 0), SAVE + place as Tag));
        let sends =
            others().map(|place| comm.send(ring.holder(0, place), SAVE + place as Tag, &own));
        let (received, _) = try_join(try_join_all(receives), try_join_all(sends)).await?;

        let mut states = std::iter::once(own).chain(received.into_iter().map(|(state, _)| state));
        Ok(Self(std::array::from_fn(|_| states.next())))
    }

    /// Gives every holder the states that it lacks and another still has. A rank talks only to its
    /// fellow holders, so the cost does not grow with the job.
    pub async fn restore(&mut self, comm: &Comm) -> Result<()> {
        let ring = Ring::of(comm);
        let states = self.0.iter_mut().zip(ring.places());
        try_join_all(states.map(|(state, mine)| restore_one(comm, ring, mine, state)))
            .await
            .map(drop)
    }
}

async fn restore_one(
    comm: &Comm,
    ring: Ring,
    mine: usize,
    state: &mut Option<Vec<u8>>,
) -> Result<()> {
    let others = || ring.places().filter(|&place| place != mine);
    let mut has = [0u8; HOLDERS];
    has[mine] = state.is_some().into();
    for place in others() {
        comm.send(ring.holder(mine, place), INVENTORY + place as Tag, &has[mine..=mine]).await?;
    }
    for place in others() {
        comm.recv(ring.holder(mine, place), INVENTORY + mine as Tag, &mut has[place..=place])
            .await?;
    }

    match (has.iter().position(|&has| has != 0), &*state) {
        (Some(giver), Some(bytes)) if giver == mine => {
            let lacking = others().filter(|&place| has[place] == 0);
            let sends = lacking
                .map(|place| comm.send(ring.holder(mine, place), RESTORE + place as Tag, bytes));
            try_join_all(sends).await?;
        }
        (Some(giver), None) => {
            *state = Some(comm.recv_vec(ring.holder(mine, giver), RESTORE + mine as Tag).await?.0);
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_holders_of_a_state_are_distinct_and_know_each_other() {
        for size in 1..20 {
            let owner = Ring { me: size - 1, size };
            let holders: Vec<usize> = owner.places().map(|place| owner.holder(0, place)).collect();
            assert_eq!(std::collections::HashSet::<_>::from_iter(&holders).len(), size.min(3));
            for (mine, &me) in holders.iter().enumerate() {
                let ring = Ring { me, size };
                assert!(
                    ring.places().map(|place| ring.holder(mine, place)).eq(holders.iter().copied())
                );
            }
        }
    }
}
