//! The variables that stand in for the options of `ulfm run`.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use ulfm_control::fault::{Capabilities, ENV_FAULT, Fault};
use ulfm_respawn::settings::{RepairSettings, UnknownChoice};

use crate::os::{bad, variable};
use crate::watchdog::timeout;

/// The job's settings. One process reads them for all, since `mpirun` passes its variables only to
/// the ranks on its own host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub repair: RepairSettings,
    pub timeout: Duration,
    /// The text of `ULFM_FAULT`, which has been checked.
    faults: String,
    pub seed: u64,
    /// How many ranks run the program.
    pub workers: usize,
}

impl Settings {
    pub fn read(processes: usize) -> Result<Self, String> {
        let repair = RepairSettings {
            policy: choice("ULFM_POLICY")?,
            when_exhausted: choice("ULFM_WHEN_EXHAUSTED")?,
            max_repairs: number("ULFM_MAX_REPAIRS")?,
            spare_ranks: number("ULFM_SPARE_RANKS")?.unwrap_or(0),
        };
        let spares = repair.spare_ranks;
        let workers = processes.checked_sub(spares).filter(|&it| it > 0).ok_or_else(|| {
            format!("ULFM_SPARE_RANKS={spares} leaves none of {processes} processes to do the work")
        })?;

        let faults = variable(ENV_FAULT).unwrap_or_default();
        let hosts = Err("names a node, and Open MPI does not survive a node's loss");
        let capabilities = Capabilities { ranks: workers, hosts, is_simulated: false };
        for fault in Fault::parse_list(&faults).map_err(|cause| format!("{ENV_FAULT}: {cause}"))? {
            fault.validate(&capabilities).map_err(|cause| format!("{ENV_FAULT}: {cause}"))?;
        }
        let clock = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos().into();
        let seed = number("ULFM_SEED")?.unwrap_or_else(clock);
        Ok(Self { repair, timeout: timeout()?, faults, seed, workers })
    }

    pub fn faults(&self) -> Vec<Fault> {
        Fault::parse_list(&self.faults).expect("it has been read once")
    }
}

fn number<T: FromStr>(name: &str) -> Result<Option<T>, String> {
    let parse = |text: String| text.parse().map_err(|_| bad(name, &text, "a whole number"));
    variable(name).map(parse).transpose()
}

fn choice<T: Default + FromStr<Err = UnknownChoice>>(name: &str) -> Result<T, String> {
    let Some(text) = variable(name) else { return Ok(T::default()) };
    text.parse().map_err(|wanted: UnknownChoice| bad(name, &text, &wanted.to_string()))
}
