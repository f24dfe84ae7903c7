/* The job of tools/scale. With an argument, its first generation waits to be killed. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (sum == size * (size - 1) / 2) puts("right");
    fflush(stdout);
    while (argc > 1 && atoi(getenv("ULFM_RESTART_COUNT")) == 0) pause();
    return MPI_Finalize();
}
