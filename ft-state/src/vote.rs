//! What the ranks of a resilient loop agree on, as the bits of an agreement's flag.

use ulfm_core::{Comm, Result};

use crate::interval::MAX_LEVEL;

/// One rank's claims or, once agreed, the claims that hold at every survivor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Vote(u32);

impl Vote {
    /// No claim.
    pub const NOTHING: Self = Self(0);
    /// There has been no error, other than a failure that a repair cures.
    pub const CURABLE: Self = Self(1);
    /// All went well since the last vote. An agreement that raises withdraws this claim.
    pub const WELL: Self = Self(1 | 2);
    /// The rank has taken its last step.
    pub const DONE: Self = Self(4);
    /// The rank has taken no step since its last version.
    pub const IDLE: Self = Self(8);

    const LEVEL_SHIFT: u32 = u32::BITS - MAX_LEVEL;

    pub fn and_if(self, holds: bool, claim: Self) -> Self {
        if holds { Self(self.0 | claim.0) } else { self }
    }

    /// Adds a level as that many zeros, so that the agreed level is the highest: that of the rank
    /// whose commits cost most.
    pub fn and_level(self, log2_steps: u32) -> Self {
        Self(self.0 | u32::MAX.unbounded_shl(Self::LEVEL_SHIFT + log2_steps))
    }

    pub fn claims(self, claim: Self) -> bool {
        self.0 & claim.0 == claim.0
    }

    pub fn log2_steps(self) -> u32 {
        MAX_LEVEL - (self.0 >> Self::LEVEL_SHIFT).count_ones()
    }

    pub async fn agree(self, comm: &Comm) -> Result<Self> {
        comm.agree(self.0).await.map(Self).or_else(|error| {
            error.agreed_flag().map(|flag| Self(flag & Self::CURABLE.0)).ok_or(error)
        })
    }
}
