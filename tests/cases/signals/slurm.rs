//! Batch scripts under real Slurm, whose nodes each claim 16 CPUs and 2 GPUs.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::{TempDir, tempdir};
use testkit::cluster::Cluster;
use testkit::mpirun::with_quick_start;
use testkit::paths::{source, ulfm_path};
use testkit::{Job, Trial, assert_has, tests};

use super::steps::Program::OpenMpi;
use super::steps::assert_none_repeated;

/// Slurm looks at time limits twice a minute.
const DEADLINE: Duration = Duration::from_secs(180);

pub fn tests() -> Vec<Trial> {
    tests![
        a_step_has_all_that_the_job_has_on_its_node: "root and Slurm",
        each_way_of_signalling_a_job_reaches_each_rank_once: "root and Slurm",
        a_heterogeneous_job_and_a_program_under_srun_are_refused: "root and Slurm",
        a_job_outlives_its_time_limit_and_a_preemption_and_repeats_no_step: "root, Slurm and Open MPI",
    ]
}

/// A cluster, and the folder in which its jobs run. They write to `out`.
struct Site {
    cluster: Cluster,
    folder: TempDir,
}

impl Site {
    fn new() -> Self {
        let cluster = Cluster::up();
        cluster.order("slurm");
        Self { cluster, folder: tempdir().unwrap() }
    }

    fn command(&self, words: &str) -> Job {
        let own = Path::new(ulfm_path()).parent().unwrap().display();
        let job =
            self.cluster.on_head().env("PATH", format!("{own}:{}", std::env::var("PATH").unwrap()));
        // A job outlives the command that submits it, and its records must too.
        let unmarked =
            job.args(["env", "-u", "ULFM_TEST_JOB"]).env("XDG_STATE_HOME", self.folder.path());
        with_quick_start(unmarked).current_dir(&self.folder).args(words.split_whitespace())
    }

    fn ask(&self, words: &str) -> String {
        self.command(words).run().assert_status(0).stdout.trim().to_owned()
    }

    /// Gives the job's id. In `script`, `ulfm` is ours whatever the job exports.
    fn submit(&self, options: &str, script: &str) -> String {
        let text = format!(
            "#!/bin/sh\n#SBATCH --no-kill\nulfm() {{ exec {} \"$@\"; }}\n{script}\n",
            ulfm_path()
        );
        fs::write(self.folder.path().join("script"), text).unwrap();
        fs::write(self.folder.path().join("out"), "").unwrap();
        self.ask(&format!("sbatch --parsable --output out --error errors {options} script"))
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap_or_default()
    }

    #[track_caller]
    fn wait_until(&self, what: &str, condition: impl Fn() -> bool) {
        let began = Instant::now();
        while !condition() {
            assert!(
                began.elapsed() < DEADLINE,
                "timed out waiting until {what}\n{}\n{}",
                self.ask("squeue --long"),
                self.read("errors")
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Gives the lines of the job's output, sorted.
    #[track_caller]
    fn finish(&self, id: &str, status: u8) -> Vec<String> {
        self.wait_until("the job ends", || self.ask("squeue --noheader").is_empty());
        let details = self.ask(&format!("scontrol show job {id}"));
        assert_has(format!("{details}\n{}", self.read("errors")), &format!(" ExitCode={status}:0"));
        let mut lines = Vec::from_iter(self.read("out").lines().map(str::to_owned));
        lines.sort_unstable();
        lines
    }
}

fn a_step_has_all_that_the_job_has_on_its_node() {
    let site = Site::new();
    let script = r#"export MINE=mine; ulfm run -N 2 sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS $SLURM_LOCALID \
        $MINE [$SLURM_CPUS_PER_TASK] [$CUDA_VISIBLE_DEVICES] \
        $(scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID | grep " TRES=" | grep -o "cpu=[0-9]*\|mem=[0-9]*")'"#;
    // The step spans both nodes.
    for (options, seen) in [
        ("--ntasks-per-node=4 -c4", "[4] [] cpu=32 mem=3200"),
        ("--ntasks-per-node=2 --gpus=4", "[] [0,1] cpu=4 mem=400"),
        ("--gpus=4 --ntasks-per-gpu=1", "[] [0,1] cpu=4 mem=400"),
        ("--ntasks-per-node=2 --gpus-per-task=1 -c3", "[3] [0,1] cpu=12 mem=1200"),
        ("--ntasks-per-node=2 --gres=gpu:2 --mem=1000", "[] [0,1] cpu=4 mem=2000"),
        ("--ntasks-per-node=2 --export=NONE", "[] [] cpu=4 mem=400"),
    ] {
        let id = site.submit(&format!("-N2 {options}"), script);
        let expected = [0, 1, 2, 3].map(|rank| format!("{rank}/4 {} mine {seen}", rank % 2));
        assert_eq!(site.finish(&id, 0), expected, "{options}");
    }
    // A step on one of the two nodes must not ask for the whole job's GPUs.
    let id = site.submit("-N2 --ntasks-per-node=2 --gpus=4 -c3", &script.replace("-N 2", "-H n2"));
    assert_eq!(site.finish(&id, 0), ["0/1 0 mine [3] [0,1] cpu=6 mem=600"]);
}

/// To the steps, as `--signal=USR1@60` does, and to the script, as `--signal=B:USR1@60` does.
fn each_way_of_signalling_a_job_reaches_each_rank_once() {
    let site = Site::new();
    let id = site.submit(
        "-N2 --ntasks-per-node=2",
        &format!("ulfm run --grace 4s sh -c '{}'", super::grace::TRAPS),
    );
    for (lines, options) in
        [(4, "--signal=USR1"), (8, "--batch --signal=USR2"), (12, "--signal=TERM")]
    {
        site.wait_until("the ranks have answered", || site.read("out").lines().count() >= lines);
        site.ask(&format!("scancel {options} {id}"));
    }
    assert_eq!(site.finish(&id, 143), ["TERM", "USR1", "USR2", "ready"].map(|it| [it; 4]).concat());
    assert!(!site.read("errors").contains("lost"), "{}", site.read("errors"));
}

fn a_heterogeneous_job_and_a_program_under_srun_are_refused() {
    let site = Site::new();
    let id = site.submit(
        "-N2 --ntasks-per-node=1",
        &format!("srun {} 8 2", testkit::paths::example("heat").display()),
    );
    site.finish(&id, 2);
    assert_has(site.read("errors"), "`ulfm run -n 2 ");
    let id = site.submit("-N1 : -N1", "ulfm run true");
    site.finish(&format!("{id}+0"), 2);
    assert_has(site.read("errors"), "heterogeneous job");
}

fn a_job_outlives_its_time_limit_and_a_preemption_and_repeats_no_step() {
    let site = Site::new();
    // The program's last step is in a file, so that it runs for as long as Slurm takes.
    let last = site.folder.path().join("last");
    fs::write(&last, super::steps::NEVER.to_string()).unwrap();
    let job = site
        .command("sbatch --parsable --output out --error errors --time 1 --nodes 3 --exclusive");
    let job = job.args([source("examples/checkpoint/job.sbatch")]);
    let job = job.args([
        "--checkpoint-interval=1h",
        "--mpi=pmix",
        "sh",
        "-c",
        r#"exec "$0" $(cat last)"#,
    ]);
    let id = job.args([&OpenMpi.words(0)[0]]).run().assert_status(0).stdout.trim().to_owned();

    // Waits for the job's next save, and spares the two minutes for which Slurm holds a requeued job.
    let await_requeue = |saves: usize| {
        site.wait_until("the job saves", || {
            site.read("errors").matches(" is on disk").count() == saves
        });
        site.wait_until("it is requeued", || {
            site.ask(&format!("squeue -h -j {id} -o %T")) == "PENDING"
        });
        let errors = site.read("errors");
        errors.rsplit("Step ").next().unwrap().split(' ').next().unwrap().parse::<u64>().unwrap()
    };
    // A node refuses a credential from the second in which it revoked the last, and the job is held.
    let release = || site.ask(&format!("scontrol update job={id} StartTime=now+2 TimeLimit=10"));
    let first = await_requeue(1);
    release();
    site.wait_until("it resumes", || {
        site.read("errors").contains(&format!("restored step {first} from disk"))
    });
    site.ask("sbatch --partition urgent --nodes 5 --exclusive --output /dev/null --wrap true");
    let second = await_requeue(2);
    fs::write(&last, (second + 50).to_string()).unwrap();
    release();
    site.finish(&id, 0);
    assert_eq!(
        assert_none_repeated(&site.read("out"), 4),
        [second + 50; 4],
        "{}",
        site.read("errors")
    );
}
