/* Heat along a rod, with ulfm.h: it prints the same line whichever ranks die.
 *
 *     ulfm-mpicc -O2 heat.c -o heat
 *     ulfm run -n 4 --fault kill:rank=2@send#500 ./heat [STEPS] */
#include <stdio.h>
#include <stdlib.h>
#include <ulfm.h>

enum { CELLS = 1000, STEPS_PER_COMMIT = 100 };

/* Leaves the function at the first error, so that main can repair. */
#define TRY(call) do { int code = (call); if (code != MPI_SUCCESS) return code; } while (0)

/* All that a rank needs to go on. The first and the last cell mirror its neighbours'. */
static struct { long step; double heat[CELLS + 2]; } state;

static int take_step(MPI_Comm comm, int left, int right) {
    double *heat = state.heat, before;
    TRY(MPI_Sendrecv(&heat[1], 1, MPI_DOUBLE, left, 0, &heat[CELLS + 1], 1, MPI_DOUBLE, right, 0,
                     comm, MPI_STATUS_IGNORE));
    TRY(MPI_Sendrecv(&heat[CELLS], 1, MPI_DOUBLE, right, 0, &heat[0], 1, MPI_DOUBLE, left, 0,
                     comm, MPI_STATUS_IGNORE));
    before = heat[0];
    for (int i = 1; i <= CELLS; i++) {
        double here = heat[i];
        heat[i] += (before - 2 * here + heat[i + 1]) / 4;
        before = here;
    }
    state.step++;
    return MPI_SUCCESS;
}

/* Goes from the last commit, or from the start, to the end or to the next failure. */
static int solve(MPI_Comm comm, long steps) {
    int rank, size, restored;
    double squares = 0;
    char result[80];
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);

    TRY(ulfm_restore(comm, &restored));
    if (!restored) {
        state.step = 0;
        for (int i = 0; i < CELLS + 2; i++) state.heat[i] = i % (CELLS + 1) ? (rank + i) % 97 : 0;
    }
    while (state.step < steps) {
        TRY(take_step(comm, rank > 0 ? rank - 1 : MPI_PROC_NULL,
                      rank < size - 1 ? rank + 1 : MPI_PROC_NULL));
        if (state.step % STEPS_PER_COMMIT == 0) TRY(ulfm_commit(comm));
    }
    for (int i = 1; i <= CELLS; i++) squares += state.heat[i] * state.heat[i];
    TRY(MPI_Allreduce(MPI_IN_PLACE, &squares, 1, MPI_DOUBLE, MPI_SUM, comm));
    snprintf(result, sizeof result, "sum of squares after %ld steps: %.17g", steps, squares);
    return ulfm_finish(comm, result);
}

static void give_up(int code) {
    char text[MPI_MAX_ERROR_STRING];
    int len;
    MPI_Error_string(code, text, &len);
    fprintf(stderr, "heat: %s\n", text);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    MPI_Comm comm;
    int code, kind;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if ((code = ulfm_join(&comm, NULL))) give_up(code);
    ulfm_protect(0, &state, sizeof state);

    while ((code = solve(comm, argc > 1 ? atol(argv[1]) : 2000))) {
        MPI_Error_class(code, &kind);
        if (kind != MPIX_ERR_PROC_FAILED && kind != MPIX_ERR_REVOKED) give_up(code);
        if ((code = ulfm_repair(&comm, NULL))) give_up(code);
    }
    MPI_Finalize();
    return 0;
}
