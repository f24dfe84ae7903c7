#!/bin/sh
# Runs a program on three nodes, and keeps a fourth as a spare.
#
#   sbatch job.sbatch ./solver input.dat
#   sbatch job.sbatch                        runs the demo instead
#
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=2
# Without this, Slurm ends the job as soon as a node fails.
#SBATCH --no-kill

# The hosts and their slots come from the allocation. Do not put srun in front.
if [ $# -eq 0 ]; then
    exec ulfm demo --spare-nodes 1
fi
exec ulfm run --spare-nodes 1 "$@"
