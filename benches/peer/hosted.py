#!/usr/bin/env python3
"""Runs ulfmbench.c, built for another MPI, under that MPI's launcher and under `ulfm run`.

speed     a restart beside calling the launcher again, an empty job, and messages
survival  how many jobs on Open MPI's ULFM finish right despite each kind of fault

It needs root, and exits 1 if ulfm misses a target.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jobs import OPENMPI_QUICK, QUIET_UCX, Ended, Job, Side, build
from rows import SURVIVAL, logged

RANKS = 16
AGAIN = ["bash", "-c", '"$@" || "$@"', "again"]
TIMED_OUT = 137
SECONDS_TO_HANG = 10

# Four hosts have the ranks, and three are spares.
HOSTS = "a:2,b:2,c:2,d:2,e:2,f:2,g:2"
LOST_NODES = {
    "a lost node": Job(8, "ft spawn node 8 1 SEED 0"),
    "three lost nodes in a row": Job(8, "ft spawn node 8 3 SEED 0"),
}
# Stands in for ssh, so that mpirun too plays those hosts on this machine.
LOGIN = """#!/bin/sh
exec unshare --uts sh -c 'hostname "$0" && exec sh -c "$*"' "$@"
"""


@dataclass(frozen=True)
class Hosted:
    """An MPI, and the two launchers of its jobs."""

    name: str
    side: Side
    ulfm: Path

    def launchers(self, pinned: bool) -> tuple[list[str], list[str]]:
        """Its own and ours, with the same settings."""
        own = [*QUIET_UCX, f"{self.side.prefix}/bin/mpiexec"]
        ours = [*QUIET_UCX, str(self.ulfm), "run", "--on-failure=restart"]
        ours += ["--bind-to=core"] * pinned
        if self.name == "MPICH":
            return own + ["-bind-to", "hwthread"] * pinned, ours
        shared = f"{OPENMPI_QUICK} --mca pml ob1 --mca btl self,sm,tcp"
        shared += f" --mca mpi_yield_when_idle {int(not pinned)}"
        placement = "hwthread:OVERSUBSCRIBE --bind-to hwthread"
        placement = placement if pinned else ":OVERSUBSCRIBE --bind-to none"
        # Otherwise mpirun waits a second before it kills the survivors.
        flags = f"--allow-run-as-root --prtemca odls_base_sigkill_timeout 0 --map-by {placement}"
        return own + f"{flags} {shared}".split(), ours + shared.split()


def killed_at(ended: Ended) -> float:
    return float(ended.fields("killed")[0][0])


def restart_millis(ended: Ended) -> float:
    """From the kill until the last rank has returned from `MPI_Init` and a barrier."""
    running = [float(time) for time, _ in ended.fields("running")]
    if ended.status != 0 or len(running) != RANKS:
        raise SystemExit(f"a job did not restart: {ended.errors}")
    return (max(running) - killed_at(ended)) * 1000


def millis_to_last_exec(ended: Ended, record: Path) -> float:
    """The record has the time at which the launcher heard of each `exec`."""
    events = map(json.loads, record.read_text().splitlines())
    last: float = max(event["time"] for event in events if event["event"] == "start")
    return (last - killed_at(ended)) * 1000


def report(name: str, pairs: list[tuple[float, float]], target: float) -> bool:
    """Prints the medians and their ratio, and tells whether that misses the target."""
    theirs, ours = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"{name:52}{theirs:10.2f}{ours:10.2f}{ours / theirs:8.2f}{target:8}", flush=True)
    return bool(ours / theirs > target)


def speed(mpi: Hosted, trials: int, record: Path) -> int:
    own, ours = mpi.launchers(pinned=False)
    restarts, shares, inits = [], [], []
    for _ in range(trials):
        again = mpi.side.run(AGAIN + own, Job(RANKS, "restart"), 0, 120)
        restarted = mpi.side.run([*ours, f"--record={record}"], Job(RANKS, "restart"), 0, 120)
        whole = restart_millis(restarted)
        restarts.append((restart_millis(again), whole))
        shares.append((whole, millis_to_last_exec(restarted, record)))
        inits.append((whole, max(float(time) for _, time in restarted.fields("running")) / 1000))
    misses = int(report(f"{mpi.name}: kill to a running job (ms)", restarts, 0.75))
    misses += report("  of ours, the whole and the part to the last exec", shares, 0.1)
    report("  of ours, the whole and the longest MPI_Init", inits, 1.0)

    rows: list[tuple[str, Job, Callable[[Ended], float], float]] = [
        ("empty job (ms)", Job(RANKS, "empty"), lambda ended: ended.millis, 1.0),
        ("one way 8 B (µs)", Job(2, "pingpong", pinned=True), logged("oneway8"), 1.1),
        ("one way 1 MiB (µs)", Job(2, "pingpong", pinned=True), logged(f"oneway{1 << 20}"), 1.1),
    ]
    for name, job, figure, target in rows:
        pairs = []
        for _ in range(trials):
            first, second = (mpi.side.run(it, job, 0, 120) for it in mpi.launchers(job.pinned))
            if first.status or second.status:
                raise SystemExit(f"a job failed: {first.errors}{second.errors}")
            pairs.append((figure(first), figure(second)))
        misses += report(f"{mpi.name}: {name}", pairs, target)
    return misses


def ulfm_launchers(mpi: Hosted, job: Job, login: Path) -> list[list[str]]:
    """mpirun with the flags that serve it best, and `ulfm run`."""
    own = mpi.side.launchers(job)[0]
    for parameter in ("state_base_recoverable", "state_base_notify_errors"):
        own += ["--prtemca", parameter, "1"]
    ours = [*QUIET_UCX, str(mpi.ulfm), "run", "--with-ft=ulfm", *OPENMPI_QUICK.split()]
    ours += ["--mca", "btl", "self,sm,tcp"] + ["--heartbeat-timeout=400ms"] * job.freezes
    if job in LOST_NODES.values():
        own += ["--host", HOSTS, "--prtemca", "plm_ssh_agent", str(login)]
        own += ["--prtemca", "plm_ssh_no_tree_spawn", "1"]
        ours += ["--launcher=local", f"--host={HOSTS}", "--spare-nodes=3"]
    return [own, ours]


def score(mpi: Hosted, launcher: list[str], job: Job, trials: int) -> tuple[int, int, int, int]:
    """How many jobs were right, were right and exited 0, hung, and were not right but exited 0."""
    jobs = [mpi.side.run(launcher, job, seed, SECONDS_TO_HANG) for seed in range(1, trials + 1)]
    for seed, ended in enumerate(jobs, 1):
        if str(mpi.ulfm) in launcher and (ended.status or not ended.is_right(job.ranks)):
            print(f"`{job.mode}`, seed {seed}: {ended.errors[-2000:]}", file=sys.stderr)
    return (
        sum(it.is_right(job.ranks) for it in jobs),
        sum(it.is_right(job.ranks) and it.status == 0 for it in jobs),
        sum(it.status == TIMED_OUT and it.millis >= SECONDS_TO_HANG * 1000 for it in jobs),
        sum(not it.is_right(job.ranks) and it.status == 0 for it in jobs),
    )


def survival(mpi: Hosted, trials: list[int], only: str, login: Path) -> int:
    login.write_text(LOGIN)
    login.chmod(0o755)
    print("right / and exited 0 / hung / exited 0 though not right")
    print(f"{'':30}{f'mpirun, of {trials[0]}':>22}{f'ulfm run, of {trials[1]}':>22}")
    misses = 0
    for name, job in (item for item in (SURVIVAL | LOST_NODES).items() if only in item[0]):
        sides = zip(ulfm_launchers(mpi, job, login), trials, strict=True)
        theirs, ours = (score(mpi, launcher, job, count) for launcher, count in sides)
        misses += ours[1] * trials[0] < theirs[1] * trials[1] or any(ours[2:])
        cells = (" / ".join(map(str, counts)) for counts in (theirs, ours))
        print(f"{name:30}" + "".join(f"{cell:>22}" for cell in cells), flush=True)
    return misses


def main() -> int:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("table", choices=("speed", "survival"))
    parser.add_argument("--ulfm", required=True, type=Path, help="the ulfm command")
    parser.add_argument("--openmpi", type=Path, help="where Open MPI 5 is installed")
    parser.add_argument("--mpich", type=Path, help="where MPICH is installed, for `speed`")
    parser.add_argument("--trials", type=int, default=5, help="jobs for each figure")
    parser.add_argument("--mpirun-trials", type=int, help="fewer for mpirun, whose hangs are slow")
    parser.add_argument("--only", default="", help="the rows of `survival` that contain this")
    args = parser.parse_args()
    if args.trials < 1 or not (args.openmpi or (args.mpich and args.table == "speed")):
        parser.error("give an MPI that the table can use, and at least 1 trial")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        mpis = [
            Hosted(name, build(prefix.resolve(), scratch / name[0], False), args.ulfm.resolve())
            for name, prefix in (("Open MPI", args.openmpi), ("MPICH", args.mpich))
            if prefix
        ]
        if args.table == "survival":
            trials = [args.mpirun_trials or args.trials, args.trials]
            misses = survival(mpis[0], trials, args.only, scratch / "login")
        else:
            print(f"{'':52}{'its own':>10}{'ulfm run':>10}{'ratio':>8}{'target':>8}")
            misses = sum(speed(mpi, args.trials, scratch / "record") for mpi in mpis)
    print(f"{misses} rows miss their target")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
