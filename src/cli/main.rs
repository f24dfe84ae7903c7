//! The `ulfm` command.

mod chaos;
mod completions;
mod config;
mod demo;
mod doctor;
mod hosts;
mod jobs;
mod layout;
mod mpirun;
mod plan;
mod records;
mod report;
mod run;
mod sim;
mod text;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use ulfm_launch::{DAEMON_SUBCOMMAND, EXIT_FAILURE, EXIT_USAGE, SUPERVISOR_SUBCOMMAND};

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
    /// Run a program many times with random faults, and report each wrong, hung or crashed run
    Chaos(chaos::Chaos),
    /// Print each host of a list or of the scheduler's allocation, with its slots
    Hosts(hosts::Hosts),
    /// Show where ranks would start, and where they would go after each failure
    Plan(plan::Plan),
    /// Check this machine, the hosts and any Open MPI, by killing and repairing a small job on each
    Doctor(doctor::Doctor),
    /// Be one process of such a job. The doctor starts this
    #[command(name = doctor::RANK_SUBCOMMAND, hide = true)]
    DoctorRank,
    /// List your jobs, running and ended
    Jobs,
    /// Show the processes of a job, running or ended
    Ps(jobs::Ps),
    /// End a running job
    Kill(jobs::Kill),
    /// Draw a job's deaths and repairs as one web page
    Report(report::Report),
    /// Check and measure revoke, agree, shrink and repair in the simulator
    Sim(sim::Sim),
    /// Print the script that makes a shell complete these commands
    Completions(completions::Completions),
    /// Serve one node of a job. The launcher starts this
    #[command(name = DAEMON_SUBCOMMAND, hide = true)]
    Daemon { host: String },
    /// Run a daemon, and end whatever it leaves. The launcher starts this on other machines
    #[command(name = SUPERVISOR_SUBCOMMAND, hide = true)]
    Keeper { host: String },
}

fn main() -> ExitCode {
    ulfm_runtime::init_logging();
    let usage = |cause| (EXIT_USAGE, cause);
    let command = match parse(std::env::args_os().collect()) {
        Ok(cli) => cli.command,
        Err(cause) => return fail(usage(cause)),
    };
    let result = match command {
        Command::Demo(demo) => demo.execute().map_err(usage),
        Command::DemoRank(rank) => return rank.execute(),
        Command::Run(run) => run.execute().map_err(usage),
        Command::Chaos(chaos) => chaos.execute().map_err(usage),
        Command::Hosts(hosts) => hosts.execute().map_err(usage),
        Command::Plan(plan) => plan.execute().map_err(usage),
        Command::Doctor(doctor) => doctor.execute().map_err(usage),
        Command::DoctorRank => return doctor::be_a_rank(),
        Command::Jobs => jobs::list().map_err(usage),
        Command::Ps(ps) => ps.execute().map_err(usage),
        Command::Kill(kill) => kill.execute().map_err(usage),
        Command::Report(report) => report.execute().map_err(usage),
        Command::Sim(sim) => sim.execute().map_err(usage),
        Command::Completions(completions) => completions.execute(&Cli::command()).map_err(usage),
        Command::Keeper { host } => ulfm_launch::run_supervisor(&host)
            .map_err(|cause| (EXIT_FAILURE, format!("the keeper of {host} is ending: {cause}"))),
        Command::Daemon { host } => ulfm_launch::run_daemon()
            .map(|()| 0)
            .map_err(|cause| (EXIT_FAILURE, format!("the daemon of {host} is ending: {cause}"))),
    };
    result.map_or_else(fail, ExitCode::from)
}

fn fail((status, cause): (u8, String)) -> ExitCode {
    let _ = writeln!(io::stderr(), "ulfm: {cause}");
    status.into()
}

/// Reads the command line, with the config file that it names.
fn parse(args: Vec<OsString>) -> Result<Cli, String> {
    // An empty variable counts as unset, as it does under `mpirun`.
    let is_empty = |name: &OsStr| std::env::var_os(name).is_some_and(|value| value.is_empty());
    let cli = Cli::command().mut_subcommands(|command| {
        command
            .mut_args(|arg| if arg.get_env().is_some_and(is_empty) { arg.env(None) } else { arg })
    });
    let mut args = mpirun::translate(&cli, args)?;
    if let Some((name, given)) = cli.clone().get_matches_from(&args).subcommand()
        && let Some(command) = cli.find_subcommand(name)
    {
        // The subcommand comes first, since `ulfm` has no option that goes with one.
        args.splice(2..2, config::flags(command, given)?);
    }
    Cli::from_arg_matches(&cli.get_matches_from(args)).map_err(|cause| cause.to_string())
}
