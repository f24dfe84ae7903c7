//! Rules 37 to 40. They hold for every rank that returns, even if it then dies.

use ulfm_core::comm::CommExt;
use ulfm_core::group::GroupExt;
use ulfm_core::id::ProcId;
use ulfm_core::{Comm, Group, RangeSet, Result};

use super::{Checker, members};
use crate::cluster::Cluster;
use crate::id::Id;
use crate::violation::Checked;

#[derive(Default)]
pub(super) struct Shrink {
    /// The deaths that each process had been told of when it entered.
    told: Vec<(Id, RangeSet)>,
    first: Option<(Id, Group)>,
}

impl Checker {
    pub async fn shrink(&self, comm: &Comm, number: usize) -> Result<Comm> {
        self.entering_shrink(comm);
        let (call, told) = ((comm.id(), number), comm.get_failed().identities());
        self.note(format_args!("knows that {told:?} are dead"), |records, _, id| {
            records.shrinks.entry(call).or_default().told.push((id, told.clone()));
        });
        let result = comm.shrink().await;
        let new = result.as_ref().map(Comm::group);
        self.hear(format_args!("gets {new:?} from shrink {call:?}"), |records, cluster, id| {
            demand!(new.is_ok(), "rule 37: shrink does not raise", "p{id} got {new:?}");
            let shrink = records.shrinks.get_mut(&call).expect("it has entered");
            new.map_or(Ok(()), |new| shrink.check(cluster, id, comm.group(), new))
        });
        result
    }
}

impl Shrink {
    fn check(&mut self, cluster: &Cluster, id: Id, old: &Group, new: &Group) -> Checked {
        let holds = |id: Id| new.rank_of(ProcId(id as u64)).is_some();
        let rule = "rule 38: shrink gives one group, which holds all who return";
        demand!(holds(id), rule, "p{id} got {new:?}");
        if let Some((other, first)) = &self.first {
            demand!(first == new, rule, "p{other} got {first:?}, p{id} {new:?}");
            return Ok(());
        }
        self.first = Some((id, new.clone()));
        for (member, told) in std::mem::take(&mut self.told) {
            demand!(
                !holds(member) || !told.iter().any(|dead| holds(dead as Id)),
                "rule 39: shrink omits the deaths that had been raised",
                "p{member} knew that {told:?} were dead, and p{id} got {new:?}"
            );
        }
        check_survivors(cluster, old, new)
    }
}

/// Demands that `new` is `old` without some of its dead.
pub(super) fn check_survivors(cluster: &Cluster, old: &Group, new: &Group) -> Checked {
    let mut kept = members(new).peekable();
    let omitted = members(old).filter(|member| kept.next_if_eq(member).is_none());
    let only_dead = omitted.filter(|&member| !cluster.has_died(member)).count() == 0;
    let rule = "rule 40: the survivors stay, in their order";
    demand!(only_dead && kept.next().is_none(), rule, "{old:?} became {new:?}");
    Ok(())
}
