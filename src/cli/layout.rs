//! The options that say where ranks start, and where they go when they are lost.

use std::str::FromStr;

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use ulfm_respawn::settings::{Choice, Policy, RepairSettings, UnknownChoice, WhenExhausted};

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
    #[arg(long, value_parser = choice::<Policy>(), ignore_case = true, default_value_t, env = "ULFM_POLICY")]
    policy: Policy,

    /// What a repair does when there is no room, or no repair left
    #[arg(long, value_name = "WHAT", value_parser = choice::<WhenExhausted>(), ignore_case = true, default_value_t, env = "ULFM_WHEN_EXHAUSTED")]
    when_exhausted: WhenExhausted,

    /// How many repairs may start replacements [default: any number]
    #[arg(long, value_name = "N", env = "ULFM_MAX_REPAIRS")]
    max_repairs: Option<u64>,
}

/// Offers the words of a [`Choice`] in the help and in completions.
fn choice<T: Choice + FromStr<Err = UnknownChoice> + Send + Sync>()
-> impl TypedValueParser<Value = T> {
    let words = T::VALUES.iter().map(|&(_, word, meaning)| PossibleValue::new(word).help(meaning));
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}

impl LayoutOptions {
    pub fn repair_settings(&self, spare_ranks: usize) -> RepairSettings {
        let Self { policy, when_exhausted, max_repairs, .. } = *self;
        RepairSettings { policy, when_exhausted, max_repairs, spare_ranks }
    }
}
