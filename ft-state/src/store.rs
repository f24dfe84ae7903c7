//! The serialized data that a rank holds, and how it gets to the other holders and back.

use std::collections::BTreeMap;

use futures::future::{try_join, try_join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ulfm_core::error::error;
use ulfm_core::message::Tag;
use ulfm_core::op::Max;
use ulfm_core::{Comm, ErrorKind, Result, codec};

use crate::placement::ReplicaPlacement;

/// The most copies of one rank's data. Each holder has a bit in an [`Entry`].
pub(crate) const MAX_COPIES: usize = 31;

/// Data travels in messages of at most this length, which bounds the buffers on its way.
const PIECE_BYTES: usize = 8 << 20;

/// Serialized data, by the rank that owns it.
type ShardMap = BTreeMap<usize, Vec<u8>>;

/// The committed version, and the one that is being made.
#[derive(Default)]
pub(crate) struct Store {
    /// How many ranks the committed version has. Zero if this rank has seen none.
    size: usize,
    /// Every owner in `states` is in `constants` too.
    states: ShardMap,
    constants: ShardMap,
    /// The draft. Between commits, the previous version's buffers, which are reused to avoid page
    /// faults.
    next_states: ShardMap,
    /// `None` if the draft keeps the committed constants.
    next_constants: Option<ShardMap>,
}

/// For one rank of the committed version: the lowest rank that has its data, and a bit for each of
/// its holders that lacks it.
type Entry = [u32; 2];
const NOBODY: u32 = u32::MAX;

/// Which ranks have which replicas of the committed version. Every rank has the same inventory.
pub(crate) struct Inventory(Vec<Entry>);

impl Inventory {
    /// How many ranks the version has.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The rank that serves `owner`'s data.
    pub fn source(&self, owner: usize) -> usize {
        self.0[owner][0] as usize
    }

    fn lacks(&self, owner: usize, replica: usize) -> bool {
        self.0[owner][1] >> replica & 1 == 1
    }
}

impl Store {
    /// The committed constant and state of `owner`, which this rank must hold.
    pub fn get(&self, owner: usize) -> (&[u8], &[u8]) {
        (&self.constants[&owner], &self.states[&owner])
    }

    /// Starts a new version with this rank's data. With no `constant`, the committed one stays.
    pub fn draft(
        &mut self,
        me: usize,
        constant: Option<&impl Serialize>,
        state: &impl Serialize,
    ) -> Result<()> {
        let constant = constant.map(codec::encode).transpose()?;
        self.next_constants = constant.map(|bytes| ShardMap::from([(me, bytes)]));
        let bytes = self.next_states.entry(me).or_default();
        bytes.clear();
        codec::encode_into(state, bytes)
    }

    /// Checks that a first draft can be read back. Some types cannot, which would otherwise come
    /// to light only after the first failure.
    pub fn check_draft<C: DeserializeOwned, S: DeserializeOwned>(&self, me: usize) -> Result<()> {
        let constant = self.next_constants.iter().map(|it| codec::decode::<C>(&it[&me]).map(drop));
        let state = codec::decode::<S>(&self.next_states[&me]).map(drop);
        constant.chain([state]).collect::<Result<()>>().map_err(|cause| {
            let hint = "its serde format must not rely on field names or describe itself";
            error(
                ErrorKind::Codec,
                format_args!("the state could not be restored: {hint} ({cause})"),
            )
        })
    }

    /// Exchanges the new version with the other holders.
    pub async fn share(&mut self, comm: &Comm, placement: &ReplicaPlacement) -> Result<()> {
        for shards in self.next_constants.iter_mut().chain([&mut self.next_states]) {
            let me = comm.rank();
            let mut old = std::mem::take(shards);
            shards.extend(
                placement
                    .held_by(me)
                    .map(|(owner, _)| (owner, old.remove(&owner).unwrap_or_default())),
            );
            drop(old);
            let (own, others): (Vec<_>, Vec<_>) =
                shards.iter_mut().partition(|(owner, _)| **owner == me);
            let sends =
                placement.holders_of(me)[1..].iter().map(|&to| send(comm, to, me, own[0].1));
            let receives =
                others.into_iter().map(|(&owner, bytes)| receive(comm, owner, owner, bytes));
            try_join(try_join_all(sends), try_join_all(receives)).await?;
        }
        Ok(())
    }

    /// Replaces the committed version with the draft. Call this once all ranks have agreed that
    /// they have the draft.
    pub fn commit(&mut self, size: usize) {
        self.size = size;
        std::mem::swap(&mut self.states, &mut self.next_states);
        if let Some(constants) = self.next_constants.take() {
            self.constants = constants;
        }
        self.constants.retain(|owner, _| self.states.contains_key(owner));
    }

    /// Finds the replicas that are left after a repair. `None` if no rank has a committed version.
    pub async fn take_inventory(
        &mut self,
        comm: &Comm,
        placement: &ReplicaPlacement,
    ) -> Result<Option<Inventory>> {
        self.size = comm.allreduce_one(self.size, Max).await?;
        if self.size == 0 {
            return Ok(None);
        }
        let mut entries = vec![[NOBODY, 0]; self.size];
        self.states.keys().for_each(|&owner| entries[owner][0] = comm.rank() as u32);
        for (owner, replica) in placement.held_by(comm.rank()).filter(|it| it.0 < self.size) {
            entries[owner][1] = u32::from(!self.states.contains_key(&owner)) << replica;
        }
        comm.allreduce(&mut entries, |a: Entry, b: Entry| [a[0].min(b[0]), a[1] | b[1]]).await?;
        match entries.iter().position(|entry| entry[0] == NOBODY) {
            None => Ok(Some(Inventory(entries))),
            Some(owner) => Err(error(
                ErrorKind::StateLost,
                format_args!("the state of rank {owner} is lost: every rank that held it has died"),
            )),
        }
    }

    /// Sends each holder the replicas that it lacks. The job must have the size of the committed
    /// version.
    pub async fn restore(
        &mut self,
        comm: &Comm,
        placement: &ReplicaPlacement,
        inventory: &Inventory,
    ) -> Result<()> {
        let (me, this) = (comm.rank(), &*self);
        let served = this.states.keys().copied().filter(|&owner| inventory.source(owner) == me);
        let transfers = served.flat_map(|owner| {
            let replicas = placement.holders_of(owner).iter().enumerate();
            replicas
                .filter(move |&(replica, _)| inventory.lacks(owner, replica))
                .map(move |(_, &to)| (owner, to))
        });
        let sends = transfers.map(|(owner, to)| async move {
            let (constant, state) = this.get(owner);
            send(comm, to, owner, constant).await?;
            send(comm, to, owner, state).await
        });
        let lacking =
            placement.held_by(me).filter(|&(owner, replica)| inventory.lacks(owner, replica));
        let receives = lacking.map(|(owner, _)| async move {
            let (mut constant, mut state) = (Vec::new(), Vec::new());
            receive(comm, inventory.source(owner), owner, &mut constant).await?;
            receive(comm, inventory.source(owner), owner, &mut state).await?;
            Ok((owner, constant, state))
        });
        let (sends, receives) = (try_join_all(sends), try_join_all(receives));
        for (owner, constant, state) in try_join(sends, receives).await?.1 {
            self.constants.insert(owner, constant);
            self.states.insert(owner, state);
        }
        Ok(())
    }
}

/// Sends `bytes` in pieces. A short piece, which may be empty, marks the end.
async fn send(comm: &Comm, to: usize, owner: usize, bytes: &[u8]) -> Result<()> {
    for start in (0..=bytes.len()).step_by(PIECE_BYTES) {
        comm.send(to, owner as Tag, &bytes[start..bytes.len().min(start + PIECE_BYTES)]).await?;
    }
    Ok(())
}

/// Receives what [`send`] sent, into `bytes`, whose allocation is reused.
async fn receive(comm: &Comm, from: usize, owner: usize, bytes: &mut Vec<u8>) -> Result<()> {
    let mut start = 0;
    loop {
        let end = start + comm.probe(from, owner as Tag).await?.count::<u8>();
        bytes.resize(bytes.len().max(end), 0);
        comm.recv(from, owner as Tag, &mut bytes[start..end]).await?;
        if end - start < PIECE_BYTES {
            bytes.truncate(end);
            return Ok(());
        }
        start = end;
    }
}
