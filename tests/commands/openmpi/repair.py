"""Repairs a job by hand with mpi4py: revoke, shrink, spawn, merge and split.

Rank 1 kills itself in the third step, or with the argument `freeze` stops itself.
"""

import os
import signal
import sys

from mpi4py import MPI

RANKS = 3
STEPS = 6
VICTIM = 1


def reorder(bridge: MPI.Intercomm, rank: int, is_child: bool) -> MPI.Comm:
    """Gives the communicator of both groups, in which this process has `rank`."""
    merged = bridge.Merge(is_child)
    whole = merged.Split(0, rank)
    merged.Free()
    bridge.Free()
    return whole


def repair(broken: MPI.Comm) -> MPI.Comm:
    """Replaces the victim."""
    broken.Revoke()
    survivors = MPI.Intracomm(broken.Shrink())
    assert survivors.size == RANKS - 1
    bridge = survivors.Spawn(sys.executable, [__file__], maxprocs=1)
    survivors.Free()
    return reorder(bridge, broken.rank, is_child=False)


def main() -> None:
    parent = MPI.Comm.Get_parent()
    is_child = parent != MPI.COMM_NULL
    comm = reorder(parent, VICTIM, is_child) if is_child else MPI.COMM_WORLD
    # A replacement takes the state from rank 0, as the survivors do after a repair.
    step, total = comm.bcast((0, 0))
    while step < STEPS:
        if step == 2 and comm.rank == VICTIM and not is_child:
            how = signal.SIGSTOP if "freeze" in sys.argv else signal.SIGKILL
            os.kill(os.getpid(), how)
        try:
            total += comm.allreduce(step * comm.rank)
            comm.Agree(1)
            step += 1
        except MPI.Exception as error:
            if error.error_class not in (MPI.ERR_PROC_FAILED, MPI.ERR_REVOKED):
                raise
            comm = repair(comm)
            step, total = comm.bcast((step, total))
    if comm.rank == 0:
        print(f"{comm.size} ranks have the total {total}")
    if comm != MPI.COMM_WORLD:
        comm.Free()


if __name__ == "__main__":
    main()
