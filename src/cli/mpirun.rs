//! The flags of `mpirun` in job scripts: each becomes one of ours, or is ignored with a warning.

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{Arg, Command};

/// `mpirun`'s name for a flag, and ours.
const RENAMED: [(&str, &str); 7] = [
    ("c", "np"),
    ("n", "np"),
    ("H", "host"),
    ("hosts", "host"),
    ("f", "hostfile"),
    ("machinefile", "hostfile"),
    ("am", "tune"),
];

/// Flags that take a name and a value: ours, and what goes in front of the name.
const PARAMETERS: [(&[&str], &str); 2] =
    [(&["mca", "gmca", "omca"], "--mca="), (&["pmixmca"], "-xPMIX_MCA_")];

/// Flags that mean nothing to a command that lacks them, how many values each takes, and why.
const IGNORED: [(&[&str], usize, &str); 8] = [
    (&["with-ft"], 1, "fault tolerance is always on"),
    (&["enable-recovery"], 0, "fault tolerance is always on"),
    (&["oversubscribe"], 0, "ranks may always outnumber cores, but not a host list's slots"),
    (&["allow-run-as-root"], 0, "root needs no permission"),
    (&["mca", "gmca", "omca", "pmixmca"], 2, "it tunes Open MPI"),
    (&["prtemca"], 2, "it tunes mpirun"),
    (&["tune"], 1, "it tunes Open MPI"),
    (&["map-by", "rank-by"], 1, "ranks fill the hosts' slots in order"),
];

/// Rewrites the options of a subcommand that starts or places ranks. As for `mpirun`, a long flag
/// may have one dash. The program and its arguments are left alone.
pub fn translate(cli: &Command, args: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let command = args.get(1).and_then(|name| cli.find_subcommand(name));
    let Some(command) = command.filter(|command| long(command, "np").is_some()) else {
        return Ok(args);
    };
    let mut args = args.into_iter().peekable();
    let mut result: Vec<_> = args.by_ref().take(2).collect();
    while let Some(arg) = args.next_if(|it| it != "--" && it.as_encoded_bytes().starts_with(b"-")) {
        let text = arg.to_str().unwrap_or_default();
        let (flag, attached) = text.split_at(text.find('=').unwrap_or(text.len()));
        let (name, given) = (flag.trim_start_matches('-'), usize::from(!attached.is_empty()));

        let name = RENAMED.iter().find(|(theirs, _)| *theirs == name).map_or(name, |it| it.1);
        let ours = long(command, name);
        if let Some((_, start)) = PARAMETERS.iter().find(|(names, _)| names.contains(&name))
            && long(command, "mca").is_some()
        {
            let mut next = || args.next().ok_or_else(|| format!("`{flag}` lacks a value"));
            let mut parameter =
                attached.strip_prefix('=').map_or_else(&mut next, |it| Ok(it.into()))?;
            if !parameter.as_encoded_bytes().contains(&b'=') {
                parameter = [parameter, next()?].join("=".as_ref());
            }
            result.push([start.into(), parameter].join("".as_ref()));
            continue;
        }
        if let Some((_, values, why)) = IGNORED.iter().find(|(names, ..)| names.contains(&name))
            && ours.is_none()
        {
            let mut words = text.to_owned();
            for _ in given..*values {
                let value = args.next().ok_or_else(|| format!("`{flag}` lacks a value"))?;
                words = format!("{words} {}", value.display());
            }
            let _ = writeln!(io::stderr(), "ulfm: warning: ignoring `{words}`: {why}");
            continue;
        }
        let takes_value =
            ours.or_else(|| short(command, name)).is_some_and(|it| it.get_action().takes_values());
        result.push(if ours.is_some() { format!("--{name}{attached}").into() } else { arg });
        result.extend(args.next_if(|_| takes_value && given == 0));
    }
    result.extend(args);
    Ok(result)
}

fn long<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| arg.get_long() == Some(name))
}

fn short<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| arg.get_short().is_some_and(|it| name.chars().eq([it])))
}
