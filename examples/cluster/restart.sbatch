#!/bin/sh
# Runs an unchanged MPI program on three nodes, and restarts it on a spare if one is lost.
#
#   sbatch restart.sbatch lmp -in in.melt
#
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=2
# Without this, Slurm ends the job as soon as a node fails.
#SBATCH --no-kill

# This takes the place of mpirun or srun. The program must go on from its own restart files.
exec ulfm run --on-failure restart --spare-nodes 1 "$@"
