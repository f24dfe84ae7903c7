/* Rank 1 dies once it has joined. With the argument `own`, the others meet that death in a call of
 * their own. Otherwise only the agreements that ulfm.h makes inside MPI_Finalize meet it. */
#include <mpi.h>
#include <signal.h>
#include <string.h>
#include <ulfm.h>

int main(int argc, char **argv) {
    MPI_Comm comm;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (argc != 2 || ulfm_join(&comm, NULL) != MPI_SUCCESS) return 3;
    MPI_Comm_rank(comm, &rank);
    if (rank == 1) raise(SIGKILL);
    if (!strcmp(argv[1], "own") && !MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, comm, MPI_STATUS_IGNORE))
        return 4;
    return MPI_Finalize();
}
