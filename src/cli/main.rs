//! The `ulfm` command.

mod run;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ulfm_launch::{DAEMON_SUBCOMMAND, EXIT_FAILURE, EXIT_USAGE};

/// Keeps a parallel job running when its processes die.
#[derive(Parser)]
#[command(name = "ulfm", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a program as a job of several ranks, and watch over it
    Run(run::Run),
    /// Serve one node of a job. The launcher starts this
    #[command(name = DAEMON_SUBCOMMAND, hide = true)]
    Daemon,
}

fn main() -> ExitCode {
    let (status, cause) = match parse(std::env::args_os().collect()).command {
        Command::Run(run) => match run.execute() {
            Ok(status) => return status.into(),
            Err(cause) => (EXIT_USAGE, cause),
        },
        Command::Daemon => match ulfm_launch::run_daemon() {
            Ok(()) => return ExitCode::SUCCESS,
            Err(cause) => (EXIT_FAILURE, format!("the daemon is ending: {cause}")),
        },
    };
    let _ = writeln!(io::stderr(), "ulfm: {cause}");
    status.into()
}

/// Takes `-np` for `-n`, as `mpirun` does. Among the options it always fails to parse, as `-n p`,
/// so one that belongs to the program is left alone.
fn parse(mut args: Vec<OsString>) -> Cli {
    Cli::try_parse_from(&args).unwrap_or_else(|_| {
        if let Some(arg) = args.iter_mut().find(|arg| *arg == "-np") {
            *arg = "-n".into();
        }
        Cli::parse_from(args)
    })
}
