"""What is compared, and how a job's log becomes one figure."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from jobs import Ended, Job

Reduce = Callable[[Ended], float]


@dataclass(frozen=True)
class Row:
    name: str
    job: Job
    reduce: Reduce
    target: float
    """The most that ulfm's figure may be, as a share of Open MPI's."""

    def figure(self, ended: Ended) -> float:
        """Infinite for a job that went wrong, or logged nothing."""
        try:
            return float("inf") if ended.fields("wrong") else self.reduce(ended)
        except ValueError:
            return float("inf")


def logged(name: str) -> Reduce:
    return lambda ended: statistics.median(float(v) for k, v in ended.fields("val") if k == name)


def since_fault(ended: Ended) -> float:
    """The median over rounds of the time from the fault to the last rank's last stamp."""
    return statistics.median(
        max(float(done[-1]) for done in ended.fields("round") if done[0] == turn) - float(at)
        for turn, at in ended.fields("kill")
    )


def across(name: str, mode: str, reduce: Reduce, target: float) -> list[Row]:
    return [Row(name, Job(n, mode.format(n=n)), reduce, target) for n in (4, 16, 64)]


def one_way(name: str, size: int, target: float, tcp: bool) -> Row:
    return Row(name, Job(2, "pingpong", pinned=True, tcp=tcp), logged(f"oneway{size}"), target)


LARGE_VICTIM = Job(4, "detect", env={"BALLAST_MB": "1024"})

SPEED = [
    *across("kill to respawned (µs)", "ft spawn one {n} 1 SEED 0", since_fault, 0.2),
    *across("kill to shrunk (µs)", "ft shrink one {n} 1 SEED 0", since_fault, 0.33),
    *across("kill to last error (µs)", "detect", since_fault, 0.25),
    Row("kill to last error, 1 GiB rank (µs)", LARGE_VICTIM, since_fault, 0.05),
    *across("revoke (µs)", "revoke", since_fault, 1.0),
    *across("agree (µs)", "agree", logged("agree"), 0.8),
    Row("agree, pinned (µs)", Job(2, "agree", pinned=True), logged("agree"), 1.0),
    *across("allreduce 8 B (µs)", "allreduce", logged("allreduce"), 1.0),
    *across("allreduce 8 MiB (µs)", "bulk allreduce", logged("bulk"), 1.1),
    *across("broadcast 8 MiB (µs)", "bulk broadcast", logged("bulk"), 1.1),
    *across("all-to-all 64 KiB (µs)", "bulk alltoall", logged("bulk"), 1.1),
    one_way("one way 8 B, pinned (µs)", 8, 1.1, tcp=False),
    one_way("one way 1 MiB, pinned (µs)", 1 << 20, 1.0, tcp=False),
    one_way("one way 8 B, TCP (µs)", 8, 1.1, tcp=True),
    one_way("one way 1 MiB, TCP (µs)", 1 << 20, 1.1, tcp=True),
    *across("empty job (ms)", "empty", lambda ended: ended.millis, 0.15),
    Row("resident memory per rank (KiB)", Job(16, "agree"), logged("Rss"), 0.5),
]

# Every rank of each must finish.
SURVIVAL = {
    "one kill": Job(8, "ft spawn one 8 1 SEED 0"),
    "rank 0 killed": Job(8, "ft spawn zero 8 1 SEED 0"),
    "two at once": Job(8, "ft spawn two 8 1 SEED 0"),
    "ten kills in a row": Job(8, "ft spawn one 8 10 SEED 0"),
    "second kill within 5 ms": Job(8, "ft spawn during 8 1 SEED 5000"),
    "second kill within 100 ms": Job(8, "ft spawn during 8 1 SEED 100000"),
    "frozen rank": Job(4, "ft spawn stop 4 1 SEED 0"),
    "kill before init": Job(4, "ft spawn init 4 1 SEED 0"),
}
