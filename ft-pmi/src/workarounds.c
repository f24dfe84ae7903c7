/* Keeps two defects of Open MPI 5.0 from crashing or hanging a job that has repaired itself.
 *
 * Ranks preload this under `--with-ft ulfm`. It stands in front of functions inside libmpi, and
 * knows none of their types. In a build that binds those at link time, it has no effect. */
#include "next.h"

/* MPI_Finalize calls this for a last exchange on the communicators that span worlds, if it counts
 * more than one. Repairs leave such communicators inside Open MPI, whatever the program frees, and
 * by then it has closed its networks. So the exchange can only crash or hang. */
int ompi_dpm_dyn_finalize(void) { return 0; }

/* Two groups choose the id of a new communicator in rounds, and need only a few. If a member dies,
 * a rank can lose the round's error and start another, for ever. Each round takes two requests. So
 * after a death, a rank that has taken this many is told that none is left, and the call fails. */
enum { MOST_REQUESTS = 128 };

static _Atomic int has_seen_death;
static __thread int is_choosing_id, requests;

int ompi_comm_set_rank_failed(void *comm, int rank, _Bool is_remote) {
    int (*set)(void *, int, _Bool) = next(__func__);
    has_seen_death = 1;
    return set(comm, rank, is_remote);
}

int ompi_comm_nextcid(void *made, void *comm, void *bridge, const void *first, const void *second,
                      _Bool sends_first, int mode) {
    int (*choose)(void *, void *, void *, const void *, const void *, _Bool, int) = next(__func__);
    is_choosing_id = 1;
    requests = 0;
    int code = choose(made, comm, bridge, first, second, sends_first, mode);
    is_choosing_id = 0;
    return code;
}

void *ompi_comm_request_get(void) {
    void *(*get)(void) = next(__func__);
    return is_choosing_id && has_seen_death && ++requests > MOST_REQUESTS ? NULL : get();
}
