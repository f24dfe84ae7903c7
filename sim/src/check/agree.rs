//! Rules 28 to 34.
//!
//! They promise one outcome to the survivors. A rank that returns and then dies may have had another,
//! but every other rule holds for it too.

use ulfm_core::comm::CommExt;
use ulfm_core::group::GroupExt;
use ulfm_core::{Comm, ErrorKind, Group, RangeSet, Result};

use super::{Answers, Call, Checker, members};
use crate::cluster::Cluster;
use crate::violation::Checked;

const FLAG_BITS: usize = u32::BITS as usize;

/// What `rank` must contribute. Up to 32 ranks, the agreed flag then shows who was counted.
fn own_flag(rank: usize) -> u32 {
    !(1 << (rank % FLAG_BITS))
}

#[derive(Default)]
pub(super) struct Agreement {
    /// A bit for each rank that has entered.
    entered: u32,
    acknowledged_by_all: Option<RangeSet>,
    meets_shrink: bool,
    outcomes: Answers<Agreed>,
}

#[derive(Debug, PartialEq)]
enum Agreed {
    Raised { flag: u32 },
    Succeeded { flag: u32, acknowledged: RangeSet },
}

impl Checker {
    /// Calls agree with [`own_flag`]. The future tells whether it succeeded.
    pub fn agree<'a>(&'a self, comm: &'a Comm) -> impl Future<Output = bool> + 'a {
        let (call, count) = (self.next_agreement(comm), comm.ack_failed(0));
        let acknowledged = match count {
            0 => RangeSet::new(),
            _ => comm.get_failed().select(std::iter::once(0..count)).identities(),
        };
        self.note(format_args!("has acknowledged {acknowledged:?}"), |records, _, _| {
            let agreement = records.agreements.entry(call).or_default();
            agreement.entered |= !own_flag(comm.rank());
            let common = agreement.acknowledged_by_all.get_or_insert_with(|| acknowledged.clone());
            common.intersect_with(&acknowledged);
        });
        let agreeing = comm.agree(own_flag(comm.rank()));
        async move {
            let result = agreeing.await;
            self.agreed(comm, call, &result, acknowledged);
            result.is_ok()
        }
    }

    /// The caller is about to shrink. If it alone got the last outcome, and then dies, the others
    /// may meet that call in an agree, which then raises with no bit set.
    pub(super) fn entering_shrink(&self, comm: &Comm) {
        let call = self.next_agreement(comm);
        self.0.borrow_mut().agreements.entry(call).or_default().meets_shrink = true;
    }

    /// Calls meet by their order, whichever step of its program each rank has come to.
    fn next_agreement(&self, comm: &Comm) -> Call {
        let records = &mut *self.0.borrow_mut();
        let begun = records.agreements_begun.entry((comm.id(), comm.rank())).or_default();
        *begun += 1;
        (comm.id(), *begun - 1)
    }

    fn agreed(&self, comm: &Comm, call: Call, result: &Result<u32>, acknowledged: RangeSet) {
        let failed = comm.get_failed().identities();
        self.hear(format_args!("gets {result:x?} from agree {call:?}"), |records, cluster, id| {
            let flag = match result {
                Ok(flag) => Some(*flag),
                Err(error) => error.agreed_flag().filter(|_| error.kind() == ErrorKind::ProcFailed),
            };
            demand!(flag.is_some(), "rule 34: agree gives a flag", "p{id} got {result:?}");
            let flag = flag.unwrap_or_default();
            for listed in failed.iter() {
                let rule = "rule 18: only the dead are listed";
                demand!(cluster.has_died(listed as usize), rule, "p{id} lists p{listed}");
            }
            let left_out = members(comm.group()).take(FLAG_BITS).enumerate();
            for (_, other) in left_out.filter(|(rank, _)| flag >> rank & 1 == 1) {
                let (known, rule) = match result {
                    Ok(_) => (&acknowledged, "rule 29: agree raises for a rank that it leaves out"),
                    Err(_) => (&failed, "rule 32: a rank that agree leaves out is listed"),
                };
                demand!(known.contains(other as u64), rule, "p{id} got {flag:x}, without p{other}");
            }

            let outcome = match result {
                Ok(_) => Agreed::Succeeded { flag, acknowledged },
                Err(_) => Agreed::Raised { flag },
            };
            let agreement = records.agreements.get_mut(&call).expect("it has entered");
            let rule = "rules 28, 30 and 33: agree has one outcome at all survivors";
            if agreement.outcomes.add(cluster, id, outcome, rule)? {
                agreement.check_cause(cluster, comm.group(), flag, result.is_err())?;
            }
            Ok(())
        });
    }
}

impl Agreement {
    fn check_cause(&self, cluster: &Cluster, group: &Group, flag: u32, raised: bool) -> Checked {
        if self.meets_shrink && raised && flag == 0 {
            return Ok(());
        }
        let rule = "rule 28: the flag is the AND of the contributions";
        demand!(!flag & !self.entered == 0, rule, "{flag:x} counts a rank that has not entered");
        let known = self.acknowledged_by_all.as_ref().expect("someone has entered");
        let is_news = |member| cluster.has_died(member) && !known.contains(member as u64);
        demand!(
            !raised || members(group).any(is_news),
            "rule 31: agree raises only for an unacknowledged death",
            "all had acknowledged {known:?}, and nobody else is dead"
        );
        Ok(())
    }
}
