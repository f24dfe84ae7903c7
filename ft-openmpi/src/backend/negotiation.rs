//! The agreements by which the members of a communicator settle which call they make next.
//!
//! Open MPI makes communicators only in blocking calls, and wants all members to make the same
//! calls in the same order, which after a failure they may not. So each starts a *negotiation*,
//! whose first step is an `MPIX_Comm_iagree` in which every member states its purpose. A member
//! blocks only once all are known to want the same call. An agree on a small flag needs only that
//! first step. A member that has freed the communicator keeps proposing to close it, until all do.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use ulfm_core::backend::{CallResult, SpawnRequest};
use ulfm_core::comm_state::CommState;
use ulfm_core::error::failure;
use ulfm_core::id::CommId;
use ulfm_core::{ErrorKind, Group, Result};

use crate::mpi::{Decision, Transfer};
use crate::watchdog::Timing;

// The bits of the opening step. A member clears the one for its purpose.
pub const AGREE: u32 = 1 << 31;
const SHRINK: u32 = 1 << 30;
pub const CREATE: u32 = 1 << 29;
pub const CLOSE: u32 = 1 << 28;
const PURPOSES: u32 = AGREE | SHRINK | CREATE | CLOSE;
/// Whether the flag's top 8 bits, which do not fit, have any ones, and whether they are all ones.
const HIGH_ANY: u32 = 1 << 27;
const HIGH_ALL: u32 = 1 << 26;
/// The rest of the flag, or a creation's signature beside its complement.
const LOW: u32 = (1 << 24) - 1;
const SIGNATURE: u32 = (1 << 12) - 1;

// The bits of a claim.
const FREE_TO_BLOCK: u32 = 1;
const HEALTHY: u32 = 2;

pub enum Creation {
    Dup,
    Split { color: Option<u32>, key: i64 },
    Subset(Group),
    Merge { high: bool },
    Spawn { root: usize, request: Option<SpawnRequest> },
}

impl Creation {
    /// A hash of what must be the same at every member.
    fn signature(&self) -> u32 {
        let mut hasher = FxHasher::default();
        std::mem::discriminant(self).hash(&mut hasher);
        match self {
            Self::Subset(group) => group.hash(&mut hasher),
            Self::Spawn { root, .. } => root.hash(&mut hasher),
            _ => {}
        }
        CommId(hasher.finish()).derive(&[]).0 as u32
    }
}

pub enum Purpose {
    Agree { flag: u32 },
    Shrink,
    Create(Creation),
    Close,
}

impl Purpose {
    fn flag(&self) -> u32 {
        match self {
            Self::Agree { flag } => *flag,
            Self::Shrink => 0,
            Self::Close => u32::MAX,
            Self::Create(creation) => {
                let signature = creation.signature() & SIGNATURE;
                signature | (signature ^ SIGNATURE) << SIGNATURE.count_ones()
            }
        }
    }

    fn opening(&self) -> u32 {
        let own = match self {
            Self::Agree { .. } => AGREE,
            Self::Shrink => SHRINK,
            Self::Create(_) => CREATE,
            Self::Close => CLOSE,
        };
        let (flag, bit) = (self.flag(), |holds, bit| if holds { bit } else { 0 });
        PURPOSES ^ own | bit(flag > LOW, HIGH_ANY) | bit(flag >= !LOW, HIGH_ALL) | flag & LOW
    }
}

/// One agreement of a negotiation. Every member derives the same steps from the same decisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Opening,
    /// The whole flag of one group.
    Flag(usize),
    /// Whether all know of the same deaths. Open MPI may raise for one that it does not list yet.
    CompareDead,
    /// Which of the 32 members from this number on are dead, or have freed the communicator.
    ListAbsent(usize),
    /// Whether every member had acknowledged the absent ones.
    CheckAcknowledged,
    /// Whether every member promises to make this communicator's blocking calls next. Members may
    /// finish negotiating on two communicators in different orders, and would then deadlock.
    Claim,
}

#[derive(Default)]
pub struct Negotiation {
    pub steps: VecDeque<Step>,
    pub agreement: Transfer<u32>,
    pub purposes: u32,
    flags: [u32; 2],
    raised: bool,
    pub absent: Vec<usize>,
    pub is_healthy: bool,
    /// From the claim on, all members are known to be in the call, and nothing interrupts it.
    pub timing: Option<Timing>,
}

impl Negotiation {
    pub fn new() -> Self {
        Self { steps: [Step::Opening].into(), ..Self::default() }
    }

    pub fn has(&self, purpose: u32) -> bool {
        self.purposes & purpose != 0
    }

    pub fn is_claiming(&self) -> bool {
        self.steps.front() == Some(&Step::Claim)
    }

    pub fn signatures_match(&self) -> bool {
        (self.flags[0] | self.flags[0] >> SIGNATURE.count_ones()) & SIGNATURE == SIGNATURE
    }

    /// This member's flag for the next step. `dead` is Open MPI's list.
    pub fn flag(
        &self,
        purpose: &Purpose,
        comm: &CommState,
        dead: &[usize],
        holds_claim: bool,
    ) -> u32 {
        match self.steps[0] {
            Step::Opening => purpose.opening(),
            Step::Flag(side) if side == comm.side() => purpose.flag(),
            Step::Flag(_) => u32::MAX,
            Step::CompareDead => {
                let hash = |&member: &usize| comm.id().derive(&[member as u64]).0 as u16;
                let hash = dead.iter().map(hash).fold(0, u16::wrapping_add);
                u32::from(hash) << u16::BITS | u32::from(!hash)
            }
            Step::ListAbsent(first) => {
                let own = matches!(purpose, Purpose::Close).then_some(comm.me());
                let bit = |member: &usize| 1u32.checked_shl(member.checked_sub(first)? as u32);
                dead.iter().chain(&own).filter_map(bit).fold(u32::MAX, |all, it| all & !it)
            }
            Step::CheckAcknowledged => {
                let is_acknowledged = |&member: &usize| comm.acknowledged().any(|it| it == member);
                (comm.is_freed() || self.absent.iter().all(is_acknowledged)).into()
            }
            Step::Claim if !holds_claim => 0,
            Step::Claim => FREE_TO_BLOCK | if comm.is_healthy() { HEALTHY } else { 0 },
        }
    }

    pub fn record(&mut self, step: Step, Decision { flag, raised }: Decision, comm: &CommState) {
        self.raised |= raised;
        match step {
            Step::Opening => self.open(flag, comm),
            Step::Flag(side) => self.flags[side] = flag,
            Step::CompareDead if (flag | flag >> u16::BITS) as u16 == u16::MAX => {}
            Step::CompareDead => self.list_absent(comm),
            Step::ListAbsent(first) => {
                self.absent.extend((0..32).filter(|at| flag >> at & 1 == 0).map(|at| first + at))
            }
            Step::CheckAcknowledged => self.raised |= flag == 0,
            Step::Claim if flag & FREE_TO_BLOCK == 0 => self.steps.push_back(Step::Claim),
            Step::Claim => self.is_healthy = flag & HEALTHY != 0 && !raised,
        }
    }

    fn open(&mut self, word: u32, comm: &CommState) {
        self.purposes = !word & PURPOSES;
        self.flags[0] = word & LOW | if word & HIGH_ALL != 0 { !LOW } else { 0 };
        if self.has(CREATE) || self.purposes == CLOSE {
            let goes_ahead = self.purposes == CREATE && self.signatures_match() && !self.raised;
            self.steps.extend(goes_ahead.then_some(Step::Claim));
            return;
        }
        if self.has(AGREE) && comm.layout().boundary.is_some() {
            self.steps.extend([Step::Flag(0), Step::Flag(1)]);
        } else if word & (HIGH_ANY | HIGH_ALL) == HIGH_ANY {
            self.steps.push_back(Step::Flag(0));
        }
        if self.has(CLOSE) {
            // Members that have freed the communicator acknowledge deaths only between steps, so
            // the opening may have raised on their account. `CheckAcknowledged` decides instead.
            self.raised = false;
            self.list_absent(comm);
            self.steps.extend(self.has(AGREE).then_some(Step::CheckAcknowledged));
        } else if self.raised && self.has(AGREE) {
            self.steps.push_back(Step::CompareDead);
        }
        self.steps.extend((!self.has(AGREE)).then_some(Step::Claim));
    }

    fn list_absent(&mut self, comm: &CommState) {
        self.steps.extend((0..comm.size()).step_by(32).map(Step::ListAbsent));
    }

    /// The outcome of an agree. It depends on the decisions alone, so all get the same class.
    pub fn agreed(&self, comm: &CommState) -> Result<CallResult> {
        let blamed = comm.failed().nth(comm.acknowledged().len()).or(comm.failed().next_back());
        let error = || failure(ErrorKind::ProcFailed, blamed.and_then(|member| comm.rank(member)));
        comm.agree_outcome(self.flags, self.raised.then(error), self.has(SHRINK))
    }
}
