/* A plain MPI program with a restart file of its own: resumes FILE STEPS */
#define _POSIX_C_SOURCE 200809L
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv) {
    struct timespec work = {0, 10 * 1000 * 1000};
    long state[2] = {0, 0}, *step = &state[0], *total = &state[1];
    char draft[4096];
    int rank;
    FILE *file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    snprintf(draft, sizeof draft, "%s.new", argv[1]);
    if (rank == 0 && (file = fopen(argv[1], "rb"))) {
        if (fread(state, sizeof state, 1, file) != 1) MPI_Abort(MPI_COMM_WORLD, 3);
        fclose(file);
    }
    MPI_Bcast(state, 2, MPI_LONG, 0, MPI_COMM_WORLD);
    while (*step < atol(argv[2])) {
        long largest = ++*step;
        nanosleep(&work, NULL);
        MPI_Allreduce(MPI_IN_PLACE, &largest, 1, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
        *total += largest;
        if (rank != 0) continue;
        printf("step %ld\n", *step);
        fflush(stdout);
        if (*step % 5 != 0) continue;
        file = fopen(draft, "wb");
        fwrite(state, sizeof state, 1, file);
        fclose(file);
        rename(draft, argv[1]);
    }
    if (rank == 0) printf("total %ld\n", *total), fflush(stdout);
    return MPI_Finalize();
}
