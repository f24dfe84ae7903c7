/* Linked into a program that is built with -DMPI_Allreduce=gated_allreduce. Rank 0 pauses at its
 * 20th reduction until its input ends, so that a test's fault is sure to come in mid-run. */
#undef MPI_Allreduce
#include <mpi.h>
#include <stdio.h>

int gated_allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                    MPI_Comm comm) {
    static int calls;
    int rank;
    MPI_Comm_rank(comm, &rank);
    if (++calls == 20 && rank == 0) {
        fputs("at the gate\n", stderr);
        while (getchar() != EOF) continue;
    }
    return MPI_Allreduce(in, out, count, type, op, comm);
}
