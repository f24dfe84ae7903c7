//! `ulfm jobs`, `ulfm ps` and `ulfm kill`, and finding the record that a user means.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use clap::Args;
use ulfm_launch::EXIT_FAILURE;
use ulfm_launch::record::{Invocation, Process, Record, State, Store, StoredJob};

use crate::text::print;

/// What names the job that started last.
const LAST: &str = "last";

/// How long `ulfm kill` waits. A launcher needs a few seconds only if a node is stuck.
const KILL_TIME: Duration = Duration::from_secs(30);

/// How much of a command `ulfm jobs` shows.
const COMMAND_CHARS: usize = 60;

pub fn list() -> Result<u8, String> {
    let row = |record: &Record| {
        let state = record.state();
        vec![
            record.job.id.clone(),
            state.to_string(),
            record.end.as_ref().map_or("-".into(), |end| end.status.to_string()),
            record.job.size.to_string(),
            record.deaths.len().to_string(),
            record.repairs.len().to_string(),
            date(record.job.time),
            duration(elapsed(record, state)),
            brief(&record.job.command),
        ]
    };
    let head = "JOB STATE STATUS RANKS DEATHS REPAIRS STARTED TIME COMMAND";
    let rows = oldest_first(row)?;
    print(|out| write_table(out, head, rows))
}

#[derive(Args)]
pub struct Ps {
    /// A job's id or the start of it, `last`, or a record's file
    #[arg(value_name = "JOB")]
    job: OsString,
}

impl Ps {
    pub fn execute(self) -> Result<u8, String> {
        let record = find_record(&self.job)?;
        let state = record.state();
        let mut processes: Vec<_> = record.processes.values().collect();
        processes.sort_by_key(|process| (process.start.spawn, process.start.rank));
        let row = |process: &&Process| {
            let start = &process.start;
            vec![
                rank_name(process),
                start.host.clone(),
                start.pid.to_string(),
                format!("{:.3}", start.at),
                process.exit.as_ref().map_or("-".into(), |exit| format!("{:.3}", exit.at)),
                describe(process, state),
            ]
        };
        print(|out| {
            for (name, value) in facts(&record, state) {
                writeln!(out, "{name:<10} {}", printable(&value))?;
            }
            writeln!(out)?;
            write_table(out, "RANK HOST PID START END STATE", processes.iter().map(row).collect())?;
            let sizes = record.message_sizes.lines();
            if !sizes.is_empty() {
                writeln!(out, "\nMessages sent, by size:\n{}", sizes.join("\n"))?;
            }
            Ok(())
        })
    }
}

#[derive(Args)]
pub struct Kill {
    /// A job's id or the start of it, or `last`
    #[arg(value_name = "JOB")]
    job: String,
}

impl Kill {
    /// It takes no file, since a file from someone else could name any process.
    pub fn execute(self) -> Result<u8, String> {
        let record = find_job(&self.job)?;
        let (id, launcher) = (&record.job.id, &record.job.launcher);
        let problem = match record.state() {
            State::Running => match launcher.terminate(KILL_TIME) {
                Ok(true) => return Ok(0),
                Ok(false) => format!("job {id} was told to end, and still runs"),
                Err(cause) => format!("cannot signal the launcher of job {id}: {cause}"),
            },
            State::Elsewhere => format!(
                "job {id} was started on another machine or in another container: \
                 run `ulfm kill` there, on {}",
                launcher.host
            ),
            state => format!("job {id} is not running: {state}"),
        };
        let _ = writeln!(io::stderr(), "ulfm: {}", printable(&problem));
        Ok(EXIT_FAILURE)
    }
}

/// The record of a job of the user's, or else the record in a file.
pub fn find_record(name: &OsStr) -> Result<Record, String> {
    let path = Path::new(name);
    let read = || Record::read(path).map_err(|cause| printable(&cause.to_string()));
    match name.to_str().filter(|name| !name.contains(['/', '.'])) {
        Some(id) => find_job(id).or_else(|cause| if path.exists() { read() } else { Err(cause) }),
        None => read(),
    }
}

fn find_job(name: &str) -> Result<Record, String> {
    let id = match name {
        LAST => oldest_first(|it| it.job.id.clone())?.pop().ok_or("you have no job on record")?,
        _ => name.to_ascii_lowercase(),
    };
    let mut records = Vec::new();
    for job in stored_jobs()?.iter().filter(|job| !id.is_empty() && job.id.starts_with(&id)) {
        records.extend(job.read().map_err(|cause| printable(&cause.to_string()))?);
    }
    let name = printable(name);
    match records.len() {
        0 => Err(format!("there is no job `{name}`; `ulfm jobs` lists them")),
        1 => Ok(records.remove(0)),
        count => Err(format!("the ids of {count} jobs start with `{name}`; give more of the id")),
    }
}

fn stored_jobs() -> Result<Vec<StoredJob>, String> {
    let store = Store::of_user().map_err(|cause| format!("cannot find your jobs: {cause}"))?;
    store.jobs().map_err(|cause| format!("cannot read {}: {cause}", store.path().display()))
}

/// What `pick` takes from each job's record. One that cannot be read gets a warning.
fn oldest_first<T>(pick: impl Fn(&Record) -> T) -> Result<Vec<T>, String> {
    let mut picked = Vec::new();
    for job in stored_jobs()? {
        match job.read() {
            Ok(record) => picked.extend(record.map(|it| (it.job.time, pick(&it)))),
            Err(cause) => {
                let _ = writeln!(io::stderr(), "ulfm: warning: {}", printable(&cause.to_string()));
            }
        }
    }
    picked.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(picked.into_iter().map(|(_, it)| it).collect())
}

/// What there is to say of a job as a whole, as names and values.
pub fn facts(record: &Record, state: State) -> Vec<(&'static str, String)> {
    let (job, end) = (&record.job, record.end.as_ref());
    let status = end.map_or(String::new(), |end| format!(" (status {})", end.status));
    let facts = [
        ("Job", job.id.clone()),
        ("State", format!("{state}{status}")),
        ("Cause", end.and_then(|end| end.message.clone()).unwrap_or_default()),
        ("Command", job.command.to_string()),
        ("Directory", job.command.directory.clone()),
        ("Variables", job.command.variables.join(" ")),
        ("Started", format!("{} by {}", date(job.time), job.user)),
        ("Launcher", format!("process {} on {}", job.launcher.pid, job.launcher.host)),
        ("Warning", flaws(record)),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// What keeps a record from telling the whole story. Empty if nothing does.
pub fn flaws(record: &Record) -> String {
    let flaw =
        |lines: u64, what| (lines > 0).then(|| format!("{} {what}", count(lines as usize, "line")));
    let flaws = [
        flaw(record.missing_lines, "missing from the record"),
        flaw(
            record.unknown_lines,
            "of the record passed over, with events that this ulfm does not know",
        ),
    ];
    flaws.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// What a process is doing, or how it ended.
pub fn describe(process: &Process, job: State) -> String {
    let mut text = match (&process.death, &process.exit, &process.waits) {
        (Some(death), ..) => {
            let who = format!("{} on {} ", process.label(), process.start.host);
            let how = death.message.strip_prefix(&who).unwrap_or(&death.message);
            format!("{how}{}", if death.injected { " (injected)" } else { "" })
        }
        (_, _, Some(waits)) if waits.is_empty() => "ended while in no call".into(),
        (_, _, Some(waits)) => format!("ended while in: {}", waits.join("; ")),
        (_, Some(exit), _) => match exit.code {
            Some(code) => format!("exited with code {code}"),
            None if exit.dismissed => "ended by the launcher".into(),
            None => "ended".into(),
        },
        _ if job == State::Running => "running".into(),
        _ => "unknown".into(),
    };
    if process.took_over {
        text += " (was a spare rank)";
    }
    if let Some(command) = &process.start.command {
        text += &format!(" [{}]", brief(command));
    }
    text
}

/// As `--tag-output` writes it.
pub fn rank_name(process: &Process) -> String {
    let rank = process.start.rank;
    match process.start.spawn {
        Some(spawn) => format!("{spawn}.{rank}"),
        None if process.start.spare => "spare".to_owned(),
        None => rank.to_string(),
    }
}

/// How many seconds the job has run, as far as is known.
pub fn elapsed(record: &Record, state: State) -> f64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    (if state == State::Running { now } else { record.latest.time } - record.job.time).max(0.0)
}

/// The command, without its program's folder, and cut short.
pub fn brief(command: &Invocation) -> String {
    let program = command.program.rsplit('/').next().unwrap_or_default().to_owned();
    let mut text = Invocation { program, ..command.clone() }.to_string();
    if let Some((end, _)) = text.char_indices().nth(COMMAND_CHARS) {
        text.replace_range(end.., "...");
    }
    text
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..0.01 => format!("{:.2} ms", seconds * 1e3),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.2} s"),
        _ => humantime::format_duration(Duration::from_secs(seconds as u64)).to_string(),
    }
}

fn date(time: f64) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(time as u64);
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Keeps text from a record from giving orders to the terminal.
fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

fn write_table(out: &mut dyn Write, head: &str, mut rows: Vec<Vec<String>>) -> io::Result<()> {
    /// A longer cell pushes its neighbours aside.
    const MAX_WIDTH: usize = 64;

    rows.insert(0, head.split(' ').map(str::to_owned).collect());
    rows.iter_mut().flatten().for_each(|cell| *cell = printable(cell));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len() - 1).filter_map(width).collect();
    for row in &rows {
        for (cell, &width) in row.iter().zip(&widths) {
            write!(out, "{cell:<0$}  ", width.min(MAX_WIDTH))?;
        }
        writeln!(out, "{}", row[widths.len()])?;
    }
    Ok(())
}
