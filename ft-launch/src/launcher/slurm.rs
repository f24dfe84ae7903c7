//! Starting daemons inside a Slurm allocation.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fs, io};

use ulfm_respawn::hostlist::read_inline;

use crate::procfs::Stat;

/// The variables by which srun would give its one task only a task's share of the node, or would ask
/// one node for the whole job's GPUs.
const PER_TASK: [&str; 12] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_CPUS_PER_GPU",
    "SLURM_GPUS",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_GPU_BIND",
    "SLURM_TRES_BIND",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_TRES",
    "SLURM_THREADS_PER_CORE",
];

pub fn is_in_slurm() -> bool {
    job_id().is_some()
}

/// The script's values of the variables that srun must not see. The ranks get them back, since scripts
/// set `OMP_NUM_THREADS` from `SLURM_CPUS_PER_TASK`.
pub fn hidden_variables() -> BTreeMap<OsString, OsString> {
    PER_TASK.into_iter().filter_map(|name| Some((name.into(), env::var_os(name)?))).collect()
}

/// Ends an allocation, and with it this process.
pub fn cancel(job: &str) -> io::Result<ExitStatus> {
    Command::new("scancel").arg(job).stdin(Stdio::null()).status()
}

pub fn job_id() -> Option<String> {
    env::var("SLURM_JOB_ID").ok().filter(|id| !id.is_empty())
}

/// An srun with one task on each of `hosts`, which has yet to get its program. `gres` are the job's generic
/// resources on each, if the step must ask for them.
pub fn srun(hosts: &[&str], gres: Option<&String>) -> Command {
    let (mut srun, count) = (Command::new("srun"), hosts.len());
    srun.args([
        format!("--nodes={count}"),
        format!("--ntasks={count}"),
        format!("--nodelist={}", hosts.join(",")),
    ]);
    srun.arg("--ntasks-per-node=1");
    // The ranks are the daemon's children, so the step needs all the job's cores on the node.
    srun.args(["--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--job-name=ulfm"]);
    // Slurm ignores `--no-kill` on such a step, and kills it everywhere when it marks one node down.
    srun.env_remove("SLURM_EXTERNAL_LAUNCHER");
    PER_TASK.into_iter().for_each(|name| _ = srun.env_remove(name));
    // `--gpus` would leave some of the nodes short.
    srun.args(gres.map(|gres| format!("--gres={gres}")));
    // `sbatch --export=NONE` is about the submitting shell's variables, not the script's.
    srun.args(["--export=ALL", "--quiet"]);
    // These would label the stream or send it elsewhere.
    for name in
        ["SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SRUN_INPUT", "SRUN_OUTPUT"]
    {
        srun.env_remove(name);
    }
    srun
}

/// The job's generic resources on each host, as `--gres` takes them, if it has asked for GPUs by the job
/// or by the task. A step would otherwise inherit that request, and ask one node for all of the job's GPUs,
/// or for one task's.
pub fn gres_by_host() -> HashMap<String, String> {
    let requests =
        ["SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET", "SLURM_NTASKS_PER_GPU"];
    // Slurm 24.11 tells of `--gpus-per-task` only in this variable.
    let by_task = env::var("SLURM_TRES_PER_TASK").is_ok_and(|tres| tres.contains("gres"));
    let is_asked = by_task || requests.into_iter().any(|name| env::var_os(name).is_some());
    let job = job_id().filter(|_| is_asked);
    let details = job.and_then(|job| scontrol(&["--details", "show", "job", &job]));
    parse_gres(&details.unwrap_or_default())
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=0-3 Mem=200 GRES=gpu:a100:2(IDX:0,2),nic(CNT:1)`.
fn parse_gres(details: &str) -> HashMap<String, String> {
    let of_line = |line: &str| {
        let hosts = line.trim_start().strip_prefix("Nodes=")?.split(' ').next()?;
        let listed = line.split_once(" GRES=")?.1.split(' ').next()?;
        let items = listed.split(')').filter_map(|item| {
            let (name, note) = item.trim_start_matches(',').split_once('(')?;
            Some(note.strip_prefix("CNT:").map_or(name.into(), |count| format!("{name}:{count}")))
        });
        let gres = Some(Vec::from_iter(items).join(",")).filter(|it| !it.is_empty());
        let (gres, hosts) =
            (gres.unwrap_or("none".into()), read_inline("scontrol", hosts).ok()?.hosts);
        Some(hosts.into_iter().map(move |host| (host.name, gres.clone())))
    };
    details.lines().filter_map(of_line).flatten().collect()
}

/// Slurm does not tell whether a job has `--no-kill`, so this looks where it would have been given.
pub fn no_kill_warning() -> Option<&'static str> {
    const WARNING: &str = "found no --no-kill for this allocation. Without it Slurm ends the job \
        when a node fails: use `#SBATCH --no-kill` or `salloc --no-kill`";
    let is_set = |name| env::var_os(name).is_some_and(|value| value != "off");
    let found = ["SBATCH_NO_KILL", "SALLOC_NO_KILL", "SLURM_NO_KILL"].into_iter().any(is_set)
        || ancestors_arguments().any(|line| salloc_has_no_kill(&line))
        || batch_script().is_some_and(|script| script_has_no_kill(&script));
    (!found).then_some(WARNING)
}

fn ancestors_arguments() -> impl Iterator<Item = String> {
    let ancestors = Stat::of_process(rustix::process::getpid()).into_iter().flat_map(Stat::lineage);
    ancestors
        .filter_map(|it| fs::read_to_string(format!("/proc/{}/cmdline", it.pid.as_raw_pid())).ok())
}

fn batch_script() -> Option<String> {
    scontrol(&["write", "batch_script", &job_id()?, "-"])
}

fn scontrol(words: &[&str]) -> Option<String> {
    let output = Command::new("scontrol").args(words).stdin(Stdio::null()).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn is_no_kill(word: &str) -> bool {
    matches!(word, "-k" | "--no-kill")
}

fn salloc_has_no_kill(arguments: &str) -> bool {
    let mut words = arguments.split('\0');
    words.next().is_some_and(|program| program.ends_with("salloc")) && words.any(is_no_kill)
}

/// Slurm reads directives only up to the first command.
fn script_has_no_kill(script: &str) -> bool {
    let head =
        script.lines().take_while(|line| line.trim().chars().next().is_none_or(|it| it == '#'));
    let options = head.filter_map(|line| line.strip_prefix("#SBATCH")?.split('#').next());
    options.flat_map(str::split_whitespace).any(is_no_kill)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hosts_gres_are_read() {
        let details = "JobId=1\n   NumNodes=4 GRES=x(IDX:0)\n     Nodes=n[1-2] CPU_IDs=0 Mem=1 GRES=gpu:2(IDX:0-1)\n\
            Nodes=a CPU_IDs=0,2 Mem=1 GRES=gpu:a100:2(IDX:0,2),nic(CNT:1)\n Nodes=b CPU_IDs=0 Mem=1 GRES=\n";
        let expected = [("n1", "gpu:2"), ("n2", "gpu:2"), ("a", "gpu:a100:2,nic:1"), ("b", "none")];
        assert_eq!(
            parse_gres(details),
            expected.map(|(host, gres)| (host.into(), gres.into())).into()
        );
    }

    #[test]
    fn no_kill_counts_only_where_slurm_reads_it() {
        assert!(script_has_no_kill("#!/bin/sh\n\n#SBATCH -N 4 --no-kill # why\nulfm run x"));
        assert!(!script_has_no_kill("#!/bin/sh\n#SBATCH -N 4 # --no-kill\n##SBATCH -k"));
        assert!(!script_has_no_kill("#!/bin/sh\ncd work\n#SBATCH --no-kill"));
        assert!(salloc_has_no_kill("/usr/bin/salloc\0-N4\0-k\0"));
        assert!(
            !salloc_has_no_kill("salloc\0--no-kill=off\0") && !salloc_has_no_kill("make\0-k\0")
        );
    }
}
