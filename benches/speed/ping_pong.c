/* The `volley BYTES` of openmpi.rs in plain MPI. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    int rank, bytes = atoi(argv[2]);
    int batches = bytes <= 1024 ? 1001 : 101, trips = bytes <= 1024 ? 50 : 1;
    char *buffer = memset(malloc(bytes), 1, bytes);
    double times[1001];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int batch = 0; batch < batches; batch++) {
        double started = MPI_Wtime();
        for (int trip = 0; trip < trips; trip++) {
            if (rank == 0) MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(buffer, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 1) MPI_Send(buffer, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        }
        times[batch] = MPI_Wtime() - started;
    }
    qsort(times, batches, sizeof *times, ascending);
    if (rank == 0) printf("%f\n", times[batches / 2] * 1e6 / (2 * trips));
    free(buffer);
    return MPI_Finalize();
}
