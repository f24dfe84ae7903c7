/* The `ping-pong BYTES` of calls.rs in plain MPI, with the same batches. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCHES = 11 };

int main(int argc, char **argv) {
    int rank, bytes = atoi(argv[2]), trips = bytes <= 1024 ? 2000 : 20;
    char *buffer = memset(malloc(bytes), 1, bytes);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int batch = 0; batch <= BATCHES; batch++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double started = MPI_Wtime();
        for (int trip = 0; trip < trips; trip++) {
            if (rank == 0) MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(buffer, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 1) MPI_Send(buffer, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        }
        if (rank == 0 && batch > 0) printf("value %f\n", (MPI_Wtime() - started) * 1e6 / trips / 2);
    }
    free(buffer);
    return MPI_Finalize();
}
