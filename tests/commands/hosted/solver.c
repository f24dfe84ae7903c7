/* A plain MPI program with a restart file of its own, in its working directory.
 * It idles at step PAUSE until the file `go` exists, so that a test can inject faults at leisure. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { STEPS = 12, SAVE_EVERY = 4, PAUSE = 6, MOST_RANKS = 64 };

int main(int argc, char **argv) {
    int rank, size, go = 0;
    long saved[1 + MOST_RANKS] = {0}, step, value, left, sum = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    FILE *file = fopen("restart", "rb");
    if (file && (fread(saved, sizeof saved, 1, file) != 1 || fclose(file))) MPI_Abort(MPI_COMM_WORLD, 9);
    step = saved[0], value = step ? saved[1 + rank] : rank + 1;
    if (rank == 0) printf("from step %ld\n", step), fflush(stdout);
    while (step < STEPS) {
        MPI_Sendrecv(&value, 1, MPI_LONG, (rank + 1) % size, 0, &left, 1, MPI_LONG,
                     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        value = (31 * value + left + step) % 1000003;
        MPI_Allreduce(&value, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (++step % SAVE_EVERY == 0 && step < STEPS) {
            MPI_Gather(&value, 1, MPI_LONG, saved + 1, 1, MPI_LONG, 0, MPI_COMM_WORLD);
            saved[0] = step;
            if (rank == 0 && (!(file = fopen("restart.new", "wb")) || fwrite(saved, sizeof saved, 1, file) != 1 ||
                              fclose(file) || rename("restart.new", "restart")))
                MPI_Abort(MPI_COMM_WORLD, 9);
        }
        while (step == PAUSE && !go) {
            usleep(50000);
            go = access("go", F_OK) == 0;
            MPI_Bcast(&go, 1, MPI_INT, 0, MPI_COMM_WORLD);
        }
    }
    if (rank == 0) printf("sum %ld\n", sum);
    return MPI_Finalize();
}
