"""Runs ulfmbench.c once, under either launcher, and reads its log."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

# Namespaces of its own end whatever a hung job leaves behind.
NAMESPACES = "unshare --net --pid --ipc --fork --kill-child --mount-proc"
ISOLATED = """ip link set lo up; mount -t tmpfs none /dev/shm
export TMPDIR=/dev/shm XDG_STATE_HOME=/dev/shm
start=${EPOCHREALTIME/./}; timeout --foreground -s KILL "$@"
echo "job-end $? $((${EPOCHREALTIME/./} - start))" """

# Without these, a respawn takes Open MPI 30 times as long.
OPENMPI_QUICK = (
    "--mca btl_tcp_if_include lo --mca osc sm --mca accelerator null "
    "--mca coll basic,tuned,libnbc,inter,self,ftagree"
)
OPENMPI_TUNED = f"--allow-run-as-root --with-ft ulfm {OPENMPI_QUICK} --mca async_mpi_finalize 1"
QUIET_UCX = ["env", "UCX_MEM_EVENTS=no", "UCX_MEM_MMAP_HOOK_MODE=none"]
OPENMPI_DETECTOR = (
    "--mca mpi_ft_detector 1 --mca mpi_ft_detector_period 0.1 --mca mpi_ft_detector_timeout 0.4"
)


@dataclass(frozen=True)
class Job:
    """How to run the program. `SEED` in its mode stands for the trial's number."""

    ranks: int
    mode: str
    pinned: bool = False
    tcp: bool = False
    env: dict[str, str] = field(default_factory=dict)

    @property
    def freezes(self) -> bool:
        return "stop" in self.mode.split()


@dataclass(frozen=True)
class Ended:
    status: int
    millis: float
    log: list[list[str]]
    errors: str

    def is_right(self, ranks: int) -> bool:
        return len(self.fields("ok")) == ranks and not self.fields("wrong")

    def fields(self, word: str) -> list[list[str]]:
        """The rest of each line that starts with `word`."""
        return [line[1:] for line in self.log if line[0] == word]


@dataclass(frozen=True)
class Side:
    """An MPI, and the benchmark as built for it."""

    prefix: Path
    program: Path
    is_ulfm: bool

    def launchers(self, job: Job) -> list[list[str]]:
        """Each configuration that is worth trying. The first is the usual one."""
        if self.is_ulfm:
            flags = ["--bind-to=core"] * job.pinned + ["--transport=tcp"] * job.tcp
            flags += ["--heartbeat-timeout=400ms"] * job.freezes
            return [[f"{self.prefix}/bin/ulfm", "run", *flags]]
        placement = (
            "--map-by hwthread:OVERSUBSCRIBE --bind-to hwthread --mca mpi_yield_when_idle 0"
            if job.pinned
            else "--map-by :OVERSUBSCRIBE --bind-to none --mca mpi_yield_when_idle 1"
        )
        shared = "--mca btl self,sm,tcp"
        variants = [] if job.tcp else [shared, f"{shared} --mca mpi_event_tick_rate 100"]
        common = f"{OPENMPI_TUNED} {placement} {OPENMPI_DETECTOR * job.freezes}"
        return [
            [*QUIET_UCX, f"{self.prefix}/bin/mpirun", *f"{common} {variant}".split()]
            for variant in [*variants, "--mca btl self,tcp"]
        ]

    def run(self, launcher: list[str], job: Job, seed: int, seconds: int) -> Ended:
        with tempfile.NamedTemporaryFile("r") as log:
            mode = job.mode.replace("SEED", str(seed)).split()
            command = [*launcher, "-n", str(job.ranks), str(self.program), log.name, *mode]
            shell = subprocess.run(
                [*NAMESPACES.split(), "bash", "-c", ISOLATED, "job", str(seconds), *command],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                env=os.environ | job.env,
            )
            end = re.search(r"job-end (\d+) (\d+)", shell.stdout)
            if end is None:
                raise SystemExit(
                    f"cannot run a job in namespaces, which needs root: {shell.stderr}"
                )
            lines = [line.split() for line in log if line.strip()]
            return Ended(int(end[1]), int(end[2]) / 1000, lines, shell.stderr)


def build(prefix: Path, program: Path, is_ulfm: bool) -> Side:
    compiler = prefix / "bin" / ("ulfm-mpicc" if is_ulfm else "mpicc")
    if not compiler.exists():
        raise SystemExit(f"there is no {compiler}")
    source = Path(__file__).with_name("ulfmbench.c")
    subprocess.run(
        [str(compiler), "-O2", str(source), "-o", str(program), f"-Wl,-rpath,{prefix}/lib"],
        check=True,
        env=os.environ | {"OMPI_CC": "gcc", "MPICH_CC": "gcc"},
    )
    return Side(prefix, program, is_ulfm)
