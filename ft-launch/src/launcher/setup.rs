//! From a [`JobSpec`] to a launcher that runs: whatever can be refused before a daemon starts.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;
use ulfm_control::fault::Action;
use ulfm_control::injector::Injector;
use ulfm_control::job::{Job, JobConfig};
use ulfm_control::liveness::{launcher_timeout, link_timeout, reap_timeout};
use ulfm_control::mode::OnFailure;
use ulfm_control::protocol::{Command, Settings};
use ulfm_control::rank_protocol::{ENV_APPNUM, ENV_INITIAL_ERRHANDLER};
use ulfm_control::tree::Times;
use ulfm_control::verdict::Verdict;
use ulfm_respawn::hostlist::HostEntry;
use ulfm_runtime::segment::{MAX_PROCESSES, MAX_SERIALS};

use super::checkpoint_dir::{CheckpointDir, start_upkeep};
use super::child::block_on;
use super::console::{Console, ConsoleOptions};
use super::daemon_set::{DaemonSet, Timeouts};
use super::daemons::Daemons;
use super::journal::Journal;
use super::method::LaunchMethod;
use super::takeover::{self, JobInfo};
use super::tree::{Boot, Tree};
use super::{Launcher, slurm, stand_in, stdin};
use crate::drain::DrainRequests;
use crate::greeting::this_machine;
use crate::handshake::{random_key, random_tag};
use crate::mpi_choice::{self, MpiChoice};
use crate::outcome::Outcome;
use crate::record::{RecordPlace, Recorder};
use crate::signals::Signals;
use crate::spec::{JobSpec, LauncherKind, Program};
use crate::{program, record, signals};

/// With more hosts, the launcher starts a tree of relays, and not each daemon.
const MAX_DIRECT_HOSTS: usize = 32;

/// The relays of hosts that one machine plays compete with every rank for its cores.
const MIN_LOCAL_SILENCE: Duration = Duration::from_secs(1);

/// Runs a job to its end, and prints the launcher's messages on standard error as it goes. When it
/// returns, no process of the job is left.
///
/// It takes the signals that concern a job, if no other thread does. SIGTERM, SIGUSR1, SIGUSR2 and
/// SIGXFSZ stay blocked afterwards.
pub fn launch(spec: JobSpec) -> Outcome {
    try_launch(spec).unwrap_or_else(|cause| {
        let _ = writeln!(io::stderr(), "ulfm: {cause}");
        let mut outcome = Outcome::default();
        outcome.set_verdict(&Verdict::NotStarted(cause));
        outcome
    })
}

fn try_launch(mut spec: JobSpec) -> Result<Outcome, String> {
    spec.check()?;
    // A write past `ulimit -f` then fails, and is reported.
    signals::block(nix::sys::signal::SIGXFSZ);
    let (command, choice, other_programs) = commands(&spec)?;
    let method = LaunchMethod::choose(&spec)?;
    spec.check_mpi(&choice.mpi)?;
    let is_remote = |host| method.command(host).1;
    if spec.on_failure == OnFailure::Restart
        && spec.heartbeat_timeout.is_none()
        && spec.hosts.iter().any(is_remote)
    {
        return Err("`--on-failure restart` on other machines needs a heartbeat timeout, by which a node that is cut off kills its ranks".into());
    }
    let not_started = |cause: io::Error| format!("cannot start the job: {cause}");
    let id = record::new_id().map_err(not_started)?;
    let place = RecordPlace::new(&id, spec.record.as_deref());
    if spec.takes_over()
        && method.uses_slurm()
        && File::open("/dev/tty").is_err()
        && let Some(status) = stand_in::fork_launcher(&place).map_err(not_started)?
    {
        return Ok(Outcome { status, ..Outcome::default() });
    }
    let claim = |path| CheckpointDir::claim(path, spec.resume, &id);
    let checkpoint_dir = spec.checkpoint_dir.as_deref().map(claim).transpose()?;
    spec.checkpoint_dir = checkpoint_dir.as_ref().map(|it| it.path.clone());
    spec.output.iter().try_for_each(|path| redirect_output(path, spec.resume))?;
    let run = || {
        let warnings = choice.warnings.clone();
        let config = job_config(&spec, command, other_programs, &method, choice)?;
        block_on(async {
            let launcher =
                assemble(place, &spec, config, method, &warnings, checkpoint_dir).await?;
            Ok(launcher.run().await)
        })
    };
    run().map_err(not_started)
}

fn redirect_output(path: &Path, appends: bool) -> Result<(), String> {
    let file =
        File::options().write(true).create(true).append(appends).truncate(!appends).open(path);
    let redirected = file.and_then(|file| Ok(rustix::stdio::dup2_stdout(file)?));
    redirected.map_err(|cause| format!("cannot write the output to {}: {cause}", path.display()))
}

async fn assemble(
    place: RecordPlace,
    spec: &JobSpec,
    config: JobConfig,
    method: LaunchMethod,
    warnings: &[String],
    checkpoint_dir: Option<CheckpointDir>,
) -> io::Result<Launcher> {
    let (mut signals, takeover, hosts) =
        (Signals::catch()?, spec.takes_over(), config.hosts.clone());
    let shortest = if method.is_local() { MIN_LOCAL_SILENCE } else { Duration::ZERO };
    let times = Times::new(spec.heartbeat_timeout.map(|it| it.max(shortest)), spec.launch_timeout);
    let takeover_time = takeover.then(|| times.retirement() + times.candidacy());
    let (recorder, header) = Recorder::open(&place, spec, &config.settings, takeover_time)?;
    let directory = spec.output_directory.as_ref().map(std::path::absolute).transpose()?;
    let (JobSpec { tag_output, capture_stdout, .. }, copies) =
        (spec, directory.map(|it| (it.into(), spec.ranks)));
    let options = ConsoleOptions {
        tag_output: *tag_output,
        capture_stdout: *capture_stdout,
        copies,
        appends: false,
    };
    let (mut console, receipts) = Console::open(options.clone())?;
    let lacks_timeout = spec.heartbeat_timeout.is_none()
        && spec.faults.iter().any(|it| it.action == Action::Freeze);
    let lacks_locks = checkpoint_dir.as_ref().is_some_and(|it| !it.lock.is_enforced);
    let more = [
        method.warning(&hosts),
        lacks_timeout.then_some("with no heartbeat timeout, a frozen rank hangs the job"),
        lacks_locks.then_some("the file system of --checkpoint-dir has no locks, so a job on another machine is not kept out"),
    ];
    for warning in warnings.iter().map(String::as_str).chain(more.into_iter().flatten()) {
        console.say(&format!("warning: {warning}"));
    }

    let (key, port, heartbeat_timeout) =
        (config.key.clone(), config.settings.preferred_port() + 1, spec.heartbeat_timeout);
    let boot = Boot { key, times, heartbeat_timeout, method: method.clone(), port };
    let info = |outputs| JobInfo {
        config: config.clone(),
        boot: boot.clone(),
        console: options,
        outputs,
        record: place.clone(),
        header,
        has_faults: !spec.faults.is_empty(),
        slurm_job: slurm::job_id().filter(|_| method.uses_slurm()),
    };
    let info = takeover.then(|| takeover::output_files(&place.job).map(info)).transpose()?;
    let journal = Journal::new(console, recorder, &config, spec.seed, spec.resume);
    let mut job = Job::new(config);
    // With no list, evicting the only node would save nothing.
    let timeouts = Timeouts {
        heartbeat: heartbeat_timeout,
        launch: spec.launch_timeout,
        watches_nodes: !spec.hosts.is_empty(),
    };
    let daemons =
        if takeover || hosts.len() > if method.uses_slurm() { 1 } else { MAX_DIRECT_HOSTS } {
            tokio::select! {
                biased;
                tree = Tree::launch(boot, hosts, takeover) => Daemons::Tree(tree.into()),
                signal = signals.next_ending() => {
                    job.handle_signal(Duration::ZERO, signal);
                    Daemons::Direct(DaemonSet::start(timeouts, Vec::new(), method).into())
                }
            }
        } else {
            Daemons::Direct(DaemonSet::start(timeouts, hosts, method).into())
        };
    let (upkeep, upkeep_done) = start_upkeep(checkpoint_dir)?;
    Ok(Launcher {
        drains: DrainRequests::listen(&place.job)?,
        injector: Injector::new(&spec.faults, spec.seed, spec.ranks, &job),
        job,
        journal,
        daemons,
        receipts,
        upkeep,
        upkeep_done,
        signals,
        input: stdin::read_chunks(spec.stdin_rank.is_some())?,
        epoch: Instant::now(),
        suspended_at: None,
        stop_at: None,
        deadline: None,
        takeover: info,
        is_successor: false,
    })
}

/// The other programs, each with its number of ranks.
type Others = Vec<(usize, Command)>;

/// The first program's command, the MPI that all the programs use, and the others' commands.
fn commands(spec: &JobSpec) -> Result<(Command, MpiChoice, Others), String> {
    let here = std::env::current_dir()
        .map_err(|cause| format!("cannot find the current directory: {cause}"))?;
    let prepare = |program: &Program, number: usize| {
        let mut command = Command {
            program: program.name.clone(),
            args: program.args.clone(),
            directory: program.directory.as_ref().map_or(here.clone(), |it| here.join(it)).into(),
            env: spec.env.iter().chain(&program.env).cloned().collect(),
        };
        let appnum = (!spec.other_programs.is_empty()).then(|| (ENV_APPNUM, number.to_string()));
        let handler = spec.initial_errhandler.map(|it| (ENV_INITIAL_ERRHANDLER, it.to_owned()));
        command
            .env
            .extend(appnum.into_iter().chain(handler).map(|(name, it)| (name.into(), it.into())));
        command.program = program::resolve(&command)?.into();
        mpi_choice::choose(spec, &mut command).map(|choice| (command, choice))
    };
    let (first, mut choice) = prepare(&spec.program, 0)?;
    let mut others = Vec::new();
    for (number, (ranks, program)) in (1..).zip(&spec.other_programs) {
        let (command, own) = prepare(program, number)?;
        if own.mpi.word() != choice.mpi.word() {
            let names = [&spec.program, program].map(|it| it.name.display());
            return Err(format!(
                "`{}` needs `--mpi {}`, and `{}` `--mpi {}`: a job's programs must use one MPI. If a script hides it, give --mpi",
                names[0],
                choice.mpi.word(),
                names[1],
                own.mpi.word()
            ));
        }
        choice.is_uncertain |= own.is_uncertain;
        others.push((*ranks, command));
    }
    Ok((first, choice, others))
}

fn job_config(
    spec: &JobSpec,
    command: Command,
    other_programs: Others,
    method: &LaunchMethod,
    choice: MpiChoice,
) -> io::Result<JobConfig> {
    let only_host = || vec![HostEntry::new(this_machine().name, MAX_PROCESSES)];
    let JobSpec { on_failure, heartbeat_timeout, binding, tcp_only, repair, stats, .. } = *spec;
    let launcher_timeout = heartbeat_timeout.map(launcher_timeout);
    Ok(JobConfig {
        ranks: spec.ranks,
        hosts: if spec.hosts.is_empty() { only_host() } else { spec.hosts.clone() },
        spare_nodes: spec.spare_nodes,
        map_by: spec.map_by,
        other_programs,
        stdin_rank: spec.stdin_rank.unwrap_or(0),
        grace: spec.grace,
        timeout: spec.timeout,
        settings: Settings {
            hosts: [].into(),
            me: 0,
            command,
            heartbeat_timeout,
            launcher_timeout,
            reap_timeout: Some(reap_timeout(heartbeat_timeout)),
            eager_credit: spec.eager_credit,
            binding,
            reports_bindings: spec.reports_bindings,
            tcp_only,
            repair,
            stats,
            forwarded_env: method.forwarded_environment(&choice.mpi),
            mpi: choice.mpi,
            is_mpi_uncertain: choice.is_uncertain,
            libhwloc: choice.libhwloc,
            on_failure,
            takeover: spec.takes_over(),
            checkpoints: spec.checkpoints,
            checkpoint_dir: spec.checkpoint_dir.clone().map(Into::into),
            tag: random_tag()?,
            is_local: spec.launcher == Some(LauncherKind::Local),
        },
        key: random_key()?,
        link_timeout: link_timeout(heartbeat_timeout),
        max_per_host: MAX_PROCESSES,
        max_processes: MAX_SERIALS.into(),
        watch: Some(spec.watch),
        excuses_unnoticed_deaths: spec.excuses_unnoticed_deaths,
    })
}
