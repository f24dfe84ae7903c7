/* The program that `ulfm doctor` builds with the site's mpicc. Its argument says what to do:
 *
 *   version   print the MPI's name, and whether it has Open MPI's ULFM
 *   sum       add up the ranks
 *   restart   the same, but only once the job has been restarted
 *   repair    the same, but only once a spawn has replaced the lost ranks, or after a restart */
#define _POSIX_C_SOURCE 200809L
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#endif

/* Returns when a barrier fails. It sleeps in between, so that it leaves the processors alone. */
static void await_failure(void) {
    struct timespec pause = {0, 10 * 1000 * 1000};
    while (MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS) nanosleep(&pause, NULL);
}

static void add_up(MPI_Comm comm) {
    int rank, size, sum;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    if (rank == 0) printf("%d ranks add up to %d\n", size, sum);
}

#ifdef OMPI_HAVE_MPI_EXT_FTMPI
#define ULFM "with ULFM"

static void repair(char **argv) {
    MPI_Comm bridge, survivors = MPI_COMM_NULL, merged;
    int size, left;
    MPI_Comm_get_parent(&bridge);
    if (bridge == MPI_COMM_NULL) {
        MPI_Comm_size(MPI_COMM_WORLD, &size);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        await_failure();
        MPIX_Comm_revoke(MPI_COMM_WORLD);
        if (MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors) != MPI_SUCCESS) exit(1);
        MPI_Comm_set_errhandler(survivors, MPI_ERRORS_ARE_FATAL);
        MPI_Comm_size(survivors, &left);
        MPI_Comm_spawn(argv[0], argv + 1, size - left, MPI_INFO_NULL, 0, survivors, &bridge,
                       MPI_ERRCODES_IGNORE);
    }
    MPI_Intercomm_merge(bridge, survivors == MPI_COMM_NULL, &merged);
    add_up(merged);
    /* Open MPI's MPI_Finalize can hang while these exist. */
    MPI_Comm_free(&merged);
    MPI_Comm_free(&bridge);
    if (survivors != MPI_COMM_NULL) MPI_Comm_free(&survivors);
}
#else
#define ULFM "without ULFM"
#define repair(argv) MPI_Abort(MPI_COMM_WORLD, 2)
#endif

int main(int argc, char **argv) {
    const char *restarts = getenv("ULFM_RESTART_COUNT");
    int is_first_start = !restarts || atoi(restarts) == 0;
    if (argc != 2) return 2;
    if (strcmp(argv[1], "version") == 0) {
        static char version[MPI_MAX_LIBRARY_VERSION_STRING];
        int length;
        MPI_Get_library_version(version, &length);
        printf("%s\n%s\n", ULFM, version);
        return 0;
    }
    MPI_Init(&argc, &argv);
    if (strcmp(argv[1], "repair") == 0 && is_first_start) {
        repair(argv);
    } else {
        if (strcmp(argv[1], "restart") == 0 && is_first_start) await_failure();
        add_up(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
