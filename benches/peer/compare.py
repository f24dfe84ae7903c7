#!/usr/bin/env python3
"""Builds ulfmbench.c for ulfm and for Open MPI 5, and runs the two in turn. It needs root.

speed     the ratio of ulfm's figure to that of Open MPI's best configuration, for each row
survival  how many jobs finish right despite each kind of fault
rust      the Rust API and `repair`, as `cargo bench --bench speed` times them

It exits 1 if ulfm misses a target.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from jobs import Job, Side, build
from plot import draw
from rows import SPEED, SURVIVAL, Row

ROOT = Path(__file__).resolve().parents[2]
TABLES = ("speed", "survival", "rust")


def measure(row: Row, peer: Side, ours: Side, trials: int) -> tuple[float, float]:
    """Each trial runs every configuration, so that the machine's drift hits them alike."""
    runs = [(side, launcher) for side in (peer, ours) for launcher in side.launchers(row.job)]
    figures = [
        [row.figure(side.run(launcher, row.job, seed, 60)) for side, launcher in runs]
        for seed in range(1, trials + 1)
    ]
    *theirs, own = (statistics.median(column) for column in zip(*figures, strict=True))
    return min(theirs), own


def speed(peer: Side, ours: Side, trials: int, only: str, plot: Path | None) -> int:
    print(f"{'':38}{'ranks':>6}{'Open MPI':>12}{'ulfm':>12}{'ratio':>8}{'target':>8}")
    ratios: list[tuple[Row, float]] = []
    for row in (row for row in SPEED if only in row.name):
        theirs, own = measure(row, peer, ours, trials)
        ratios.append((row, own / theirs))
        figures = f"{theirs:12.2f}{own:12.2f}{own / theirs:8.2f}{row.target:8}"
        print(f"{row.name:38}{row.job.ranks:6}{figures}", flush=True)
    if plot:
        plot.write_text(draw(ratios))
    return sum(not 0 < ratio <= row.target for row, ratio in ratios)


def score(side: Side, job: Job, trials: int) -> tuple[int, int]:
    """How many jobs finished right, and how many of those also exited 0."""
    ended = [side.run(side.launchers(job)[0], job, seed, 6) for seed in range(1, trials + 1)]
    right = [it for it in ended if it.is_right(job.ranks)]
    return len(right), sum(it.status == 0 for it in right)


def survival(peer: Side, ours: Side, trials: int, only: str) -> int:
    print(f"{f'finished right / and exited 0, of {trials}':44}{'Open MPI':>12}{'ulfm':>12}")
    misses = 0
    for name, job in (item for item in SURVIVAL.items() if only in item[0]):
        scores = [score(side, job, trials) for side in (peer, ours)]
        misses += scores[1][1] < trials
        print(f"{name:44}" + "".join(f"{f'{a} / {b}':>12}" for a, b in scores), flush=True)
    return misses


def main() -> int:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("table", nargs="?", choices=TABLES, help="the default is all three")
    parser.add_argument("--openmpi", required=True, type=Path, help="where Open MPI 5 is installed")
    parser.add_argument("--ulfm", type=Path, help="an installed ulfm, instead of this checkout")
    parser.add_argument("--trials", type=int, default=5, help="jobs for each figure")
    parser.add_argument("--only", default="", help="the rows whose names contain this")
    parser.add_argument("--plot", type=Path, help="draw the ratios in this SVG file")
    args = parser.parse_args()
    if args.trials < 1:
        parser.error("--trials must be at least 1")
    tables, misses = [args.table] if args.table else TABLES, 0
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        peer = build(args.openmpi.resolve(), scratch / "peer", is_ulfm=False)
        if not args.ulfm:
            subprocess.run(["make", "install", f"PREFIX={scratch}"], cwd=ROOT, check=True)
        ours = build((args.ulfm or scratch).resolve(), scratch / "ours", is_ulfm=True)
        if "speed" in tables:
            misses += speed(peer, ours, args.trials, args.only, args.plot)
        if "survival" in tables:
            misses += survival(peer, ours, args.trials, args.only)
    print(f"{misses} rows miss their target", flush=True)
    if "rust" in tables:
        misses += subprocess.run(["cargo", "bench", "--bench", "speed"], cwd=ROOT).returncode != 0
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
