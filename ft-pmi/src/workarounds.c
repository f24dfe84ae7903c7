/* Keeps defects of Open MPI 5.0 from crashing or hanging the survivors of a failure.
 *
 * Ranks preload this under `--with-ft ulfm`. It stands in front of functions inside libmpi that
 * only start-up, the making of communicators and failures reach, and knows none of their types. In
 * a build that binds those functions at link time, it has no effect. */
#include "preload.h"
#include <pthread.h>
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

/* MPI_Finalize calls this for a last exchange on the communicators that span worlds, if it counts
 * more than one. Repairs leave such communicators inside Open MPI, whatever the program frees, and
 * by then it has closed its networks. So the exchange can only crash or hang. */
int ompi_dpm_dyn_finalize(void) { return 0; }

/* A death or a revoke reaches every communicator, also one that has no collectives yet, and then
 * crashes the rank. So for such a one it is held back until it has them. */

enum { MOST_HELD = 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *complete; /* The tree of the communicators that have collectives. */
static struct held { void *comm; _Bool is_whole; } held[MOST_HELD];
static unsigned held_count;
static _Atomic int has_seen_failure;

static int by_address(const void *a, const void *b) { return (a > b) - (a < b); }

static struct held take_held(void *comm) {
    struct held found = {0};
    for (int at = 0; at < MOST_HELD; at++)
        if (held[at].comm == comm) found = held[at], held[at].comm = NULL;
    return found;
}

/* It tells whether the revoke is news, which the caller then passes on to other ranks. */
_Bool ompi_comm_revoke_local(void *comm, _Bool is_collectives_only) {
    _Bool (*revoke)(void *, _Bool) = next(__func__);
    has_seen_failure = 1;
    pthread_mutex_lock(&lock);
    _Bool is_early = complete && !tfind(comm, &complete, by_address);
    struct held before = take_held(comm);
    if (is_early) held[held_count++ % MOST_HELD] = (struct held){comm, before.is_whole || !is_collectives_only};
    pthread_mutex_unlock(&lock);
    return is_early ? !before.is_whole : revoke(comm, is_collectives_only);
}

int mca_coll_base_comm_select(void *comm) {
    int (*select)(void *) = next(__func__);
    int code = select(comm);
    pthread_mutex_lock(&lock);
    struct held missed = take_held(comm);
    /* Without memory for the entry, the communicator could never be revoked. */
    if (code == 0 && !tsearch(comm, &complete, by_address)) code = -2;
    pthread_mutex_unlock(&lock);
    if (code == 0 && missed.comm) ompi_comm_revoke_local(comm, !missed.is_whole);
    return code;
}

int mca_coll_base_comm_unselect(void *comm) {
    int (*unselect)(void *) = next(__func__);
    pthread_mutex_lock(&lock);
    tdelete(comm, &complete, by_address);
    pthread_mutex_unlock(&lock);
    return unselect(comm);
}

/* Two groups make a communicator in rounds, and need only a few. After a failure a rank can lose a
 * round's error and start another, for ever. Each round takes two requests, so a rank that has taken
 * MOST_REQUESTS is told that none is left, and its call fails.
 *
 * A rank can also miss the failure, and wait for a peer that has left the call. Nothing ends that
 * wait. So a rank that still waits STUCK_SECONDS after the failure kills itself, and is repaired. */

enum { MOST_REQUESTS = 128, STUCK_SECONDS = 2, TURNS_PER_CHECK = 256 };

/* The modes OMPI_COMM_CID_INTER, _INTRA_BRIDGE and _INTRA_PMIX. The others have one group, or go on
 * after a failure. */
enum { BETWEEN_GROUPS = 0x40 | 0x80 | 0x100 };

static __thread struct making { void *from; unsigned requests, turns; time_t failed_at; } making;

void *ompi_comm_request_get(void) {
    void *(*get)(void) = next(__func__);
    return making.from && has_seen_failure && ++making.requests > MOST_REQUESTS ? NULL : get();
}

static int has_failed(void *comm) {
    int (*is_revoked)(void *, int *) = next("PMPIX_Comm_is_revoked");
    int (*get_failed)(void *, void **) = next("PMPIX_Comm_get_failed");
    int (*size_of)(void *, int *) = next("PMPI_Group_size");
    int (*free_group)(void **) = next("PMPI_Group_free");
    int revoked = 0, dead = 0;
    void *group;
    is_revoked(comm, &revoked);
    if (get_failed(comm, &group) == 0) size_of(group, &dead), free_group(&group);
    return revoked || dead;
}

/* Open MPI calls this in each turn of a wait. */
static int watch(void) {
    struct timespec now;
    if (!making.from || !has_seen_failure || ++making.turns % TURNS_PER_CHECK) return 0;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (!making.failed_at && has_failed(making.from)) making.failed_at = now.tv_sec;
    if (making.failed_at && now.tv_sec > making.failed_at + STUCK_SECONDS - 1) {
        fputs("ulfm: Open MPI is stuck making a communicator after a failure, so this rank ends itself\n", stderr);
        raise(SIGKILL);
    }
    return 0;
}

static void start_watching(void) {
    int (*add)(int (*)(void)) = next("opal_progress_register_lp");
    if (add) add(watch);
}

typedef int step(void *made, void *from, void *bridge, const void *, const void *, _Bool sends_first, int mode);

static int take_step(const char *name, void *comm, void *made, void *from, void *bridge,
                     const void *first, const void *second, _Bool sends_first, int mode) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    step *real = next(name);
    struct making outer = making;
    making = (struct making){.from = mode & BETWEEN_GROUPS ? from : NULL};
    if (making.from) pthread_once(&once, start_watching);
    int code = real(made, from, bridge, first, second, sends_first, mode);
    making = outer;
    if (code != 0) {
        /* The communicator is freed, and the next may get its address. */
        pthread_mutex_lock(&lock);
        take_held(comm);
        pthread_mutex_unlock(&lock);
    }
    return code;
}

int ompi_comm_nextcid(void *made, void *from, void *bridge, const void *first, const void *second,
                      _Bool sends_first, int mode) {
    return take_step(__func__, made, made, from, bridge, first, second, sends_first, mode);
}

int ompi_comm_activate(void **made, void *from, void *bridge, const void *first, const void *second,
                       _Bool sends_first, int mode) {
    return take_step(__func__, *made, made, from, bridge, first, second, sends_first, mode);
}
