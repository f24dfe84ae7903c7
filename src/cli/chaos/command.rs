//! The `ulfm run` command for a schedule. Each run is started from the words that a user is shown.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use ulfm_launch::JobSpec;

use super::schedule::is_freeze;
use crate::run::RunOptions;

/// A job stands still until its freeze is found. The daemon tells a starved rank from a frozen one,
/// so a short timeout is safe on one host. It also bounds a node's silence, which needs more.
const QUICK_HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(250);
const QUICK_NODE_TIMEOUT: Duration = Duration::from_secs(1);

/// A config file has been turned into flags by now, and chaos has its own use for the rest.
const NOT_PASSED: [&str; 4] = ["config", "ranks", "seed", "stats"];

/// The options of `ulfm run`, parsed and also as words to pass on.
pub struct PassedOptions {
    parsed: RunOptions,
    words: Vec<OsString>,
    sets_heartbeat_timeout: bool,
}

impl PassedOptions {
    pub fn job(&self, program: &OsStr, default_ranks: usize) -> Result<JobSpec, String> {
        self.parsed.job(program, |slots| slots.unwrap_or(default_ranks))
    }
}

impl Args for PassedOptions {
    fn augment_args(command: Command) -> Command {
        RunOptions::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        RunOptions::augment_args_for_update(command)
    }
}

impl FromArgMatches for PassedOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_typed = |id: &str| matches.value_source(id) == Some(ValueSource::CommandLine);
        let mut words = Vec::new();
        for option in Self::augment_args(Command::new("run")).get_arguments() {
            let id = option.get_id().as_str();
            let name = match (option.get_long(), option.get_short()) {
                _ if !is_typed(id) || NOT_PASSED.contains(&id) => continue,
                (Some(long), _) => format!("--{long}"),
                (None, short) => format!("-{}", short.unwrap_or_default()),
            };
            if ["faults", "record"].contains(&id) {
                let cause = format!("chaos sets {name} itself; give it to `ulfm run` instead");
                return Err(clap::Error::raw(ErrorKind::ArgumentConflict, cause));
            }
            if !option.get_action().takes_values() {
                words.push(name.into());
                continue;
            }
            for value in matches.get_raw(id).into_iter().flatten() {
                if value.as_bytes().starts_with(b"-") {
                    words.push([name.as_ref(), value].join("=".as_ref()));
                } else {
                    words.extend([name.clone().into(), value.to_owned()]);
                }
            }
        }
        let parsed = RunOptions::from_arg_matches(matches)?;
        Ok(Self { parsed, words, sets_heartbeat_timeout: is_typed("heartbeat_timeout") })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// All of a run's command line but its faults.
pub struct RunCommand {
    options: Vec<OsString>,
    /// The heartbeat timeout of a run with a freeze, unless the user has chosen one.
    quick_timeout: Option<Duration>,
    /// The longest that one failure may go unnoticed.
    pub detection_time: Duration,
    pub program: Vec<OsString>,
    pub input: Option<PathBuf>,
}

impl RunCommand {
    pub fn new(
        options: PassedOptions,
        job: &JobSpec,
        program: Vec<OsString>,
        input: Option<PathBuf>,
    ) -> Self {
        let is_default = !options.sets_heartbeat_timeout
            && job.heartbeat_timeout == Some(JobSpec::DEFAULT_HEARTBEAT_TIMEOUT);
        let quick = if job.hosts.is_empty() { QUICK_HEARTBEAT_TIMEOUT } else { QUICK_NODE_TIMEOUT };
        let quick_timeout = is_default.then_some(quick);
        Self {
            options: [vec!["-n".into(), job.ranks.to_string().into()], options.words].concat(),
            quick_timeout,
            detection_time: quick_timeout.or(job.heartbeat_timeout).unwrap_or_default(),
            program,
            input,
        }
    }

    /// What follows `ulfm run`.
    pub fn words(&self, faults: &[String]) -> Vec<OsString> {
        let mut words = self.options.clone();
        if let Some(timeout) = self.quick_timeout.filter(|_| faults.iter().any(|it| is_freeze(it)))
        {
            words.extend(["--heartbeat-timeout".into(), format!("{timeout:?}").into()]);
        }
        let list = if faults.is_empty() { "none".to_owned() } else { faults.join(",") };
        words.extend(["--fault".into(), list.into()]);
        if self.program[0].as_bytes().starts_with(b"-") {
            words.push("--".into());
        }
        words.extend_from_slice(&self.program);
        words
    }

    /// The same as a line for a shell.
    pub fn line(&self, faults: &[String]) -> String {
        let input = self.input.as_ref().map(|path| format!(" < {}", quote(path.as_ref())));
        format!("ulfm run {}{}", quote_all(&self.words(faults)), input.unwrap_or_default())
    }
}

pub fn quote_all(words: &[OsString]) -> String {
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

/// One word for a shell. Bytes that cannot be shown or pasted take the `$'...'` form.
fn quote(word: &OsStr) -> String {
    let is_plain = |(at, c): (usize, char)| {
        c.is_ascii_alphanumeric() || "-_./:,@%+".contains(c) || (c == '=' && at > 0)
    };
    match word.to_str() {
        Some(text) if !text.is_empty() && text.char_indices().all(is_plain) => text.to_owned(),
        Some(text) if !text.contains(char::is_control) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        _ => {
            let escape = |&byte: &u8| match byte {
                b'\'' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
                _ => char::from(byte).to_string(),
            };
            format!("$'{}'", word.as_bytes().iter().map(escape).collect::<String>())
        }
    }
}
