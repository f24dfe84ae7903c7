//! The `ulfm` command.

mod demo;
mod hosts;
mod layout;
mod run;
mod text;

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
    /// Run a heat solver, kill some of its processes, and check that the answer is unchanged
    Demo(demo::Demo),
    /// Be one process of the demo. The demo starts this
    #[command(name = demo::RANK_SUBCOMMAND, hide = true)]
    DemoRank(demo::DemoRank),
    /// Start a program as a job of several ranks, and watch over it
    Run(run::Run),
    /// Print each host of a list or of the scheduler's allocation, with its slots
    Hosts(hosts::Hosts),
    /// Serve one node of a job. The launcher starts this
    #[command(name = DAEMON_SUBCOMMAND, hide = true)]
    Daemon,
}

fn main() -> ExitCode {
    ulfm::__internal::init_logging();
    let usage = |cause| (EXIT_USAGE, cause);
    let result = match parse(std::env::args_os().collect()).command {
        Command::Demo(demo) => demo.execute().map_err(usage),
        Command::DemoRank(rank) => return rank.execute(),
        Command::Run(run) => run.execute().map_err(usage),
        Command::Hosts(hosts) => hosts.execute().map_err(usage),
        Command::Daemon => ulfm_launch::run_daemon()
            .map(|()| 0)
            .map_err(|cause| (EXIT_FAILURE, format!("the daemon is ending: {cause}"))),
    };
    let (status, cause) = match result {
        Ok(status) => return status.into(),
        Err(failure) => failure,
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
