//! The options that say where ranks start, and where they go when they are lost.

use clap::{Args, ValueEnum};
use ulfm_core::environment::{Policy, RepairSettings, WhenExhausted};
use ulfm_respawn::hostlist::HostEntry;
use ulfm_respawn::placement::working_slots;

use crate::hosts::HostOptions;

#[derive(Args)]
pub struct LayoutOptions {
    /// How many ranks to start (also -np) [default: one for each slot, or each core of this host]
    #[arg(short = 'n', long = "np", value_name = "N")]
    pub ranks: Option<usize>,

    #[command(flatten)]
    pub list: HostOptions,

    /// Hold back the last K hosts as spares
    #[arg(long, value_name = "K", default_value_t = 0)]
    pub spare_nodes: usize,

    /// Where a lost rank goes
    #[arg(long, value_enum, ignore_case = true, default_value_t = PolicyName::SameNode, env = "ULFM_POLICY")]
    policy: PolicyName,

    /// What a repair does when there is no room, or no repair left
    #[arg(long, value_name = "WHAT", value_enum, ignore_case = true, default_value_t = Exhausted::Fail, env = "ULFM_WHEN_EXHAUSTED")]
    when_exhausted: Exhausted,

    /// How many repairs may start replacements [default: any number]
    #[arg(long, value_name = "N", env = "ULFM_MAX_REPAIRS")]
    max_repairs: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum PolicyName {
    /// Its own host if that lives, otherwise a spare, otherwise any free slot
    SameNode,
    /// An unused spare. Its own host gets no new rank
    SpareNode,
    /// Nowhere: the job goes on smaller
    Shrink,
}

#[derive(Clone, Copy, ValueEnum)]
enum Exhausted {
    Fail,
    Shrink,
}

impl LayoutOptions {
    /// How many ranks `hosts` have room for. `None` if there is no list.
    pub fn slots(&self, hosts: &[HostEntry]) -> Option<usize> {
        (!hosts.is_empty()).then(|| working_slots(hosts, self.spare_nodes))
    }

    pub fn repair_settings(&self) -> RepairSettings {
        RepairSettings {
            policy: match self.policy {
                PolicyName::SameNode => Policy::SameNode,
                PolicyName::SpareNode => Policy::SpareNode,
                PolicyName::Shrink => Policy::Shrink,
            },
            when_exhausted: match self.when_exhausted {
                Exhausted::Fail => WhenExhausted::Fail,
                Exhausted::Shrink => WhenExhausted::Shrink,
            },
            max_repairs: self.max_repairs,
            spare_ranks: 0,
        }
    }
}
