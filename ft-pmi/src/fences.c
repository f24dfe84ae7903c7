/* Keeps a rank of Open MPI from waiting for the dead when it connects or disconnects.
 *
 * libpmix passes such a call on only when all of the node's members have made it, and one that is
 * dead, or has seen a death, never does. A timeout would not do, since a live member may come
 * hours late. So a rank that waits asks its server now and then whether all the members live. */
#include "preload.h"
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>

enum { PROC_BYTES = 260, ERR_UNREACH = -25, ERR_NOMEM = -32, OPERATION_SUCCEEDED = -157 };
enum { CHECK_NANOSECONDS = 50 * 1000 * 1000, SECOND = 1000 * 1000 * 1000 };

/* A call that is given up may still complete, so whichever side is done last frees this. */
struct call { sem_t done; int status; _Atomic int holders; };

static void release(struct call *call) {
    if (--call->holders == 0) free(call);
}

static void complete(int status, void *token) {
    struct call *call = token;
    call->status = status;
    sem_post(&call->done);
    release(call);
}

static int has_completed_soon(struct call *call) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += CHECK_NANOSECONDS;
    until = (struct timespec){until.tv_sec + until.tv_nsec / SECOND, until.tv_nsec % SECOND};
    return sem_timedwait(&call->done, &until) == 0;
}

static int run(const char *name, const void *members, size_t count, const void *infos, size_t length) {
    int (*start)(const void *, size_t, const void *, size_t, void (*)(int, void *), void *) = next(name);
    struct call *call = malloc(sizeof *call);
    if (!call) return ERR_NOMEM;
    sem_init(&call->done, 0, 0);
    call->holders = 2;
    int status = start(members, count, infos, length, complete, call);
    if (status != 0) {
        free(call);
        return status == OPERATION_SUCCEEDED ? 0 : status;
    }
    struct info alive = {.key = "ulfm.alive", .type = PMIX_BYTE_OBJECT, .bytes = members, .length = count * PROC_BYTES};
    int has_completed;
    while (!(has_completed = has_completed_soon(call)) && publish(&alive) != ERR_UNREACH) {}
    status = has_completed ? call->status : ERR_UNREACH;
    release(call);
    return status;
}

int PMIx_Connect(const void *members, size_t count, const void *infos, size_t length) {
    return run("PMIx_Connect_nb", members, count, infos, length);
}

/* MPI_Comm_disconnect makes this call. */
int PMIx_Fence(const void *members, size_t count, const void *infos, size_t length) {
    return run("PMIx_Fence_nb", members, count, infos, length);
}

/* The roots of two groups meet by exchanging names. If the other group has lost a member, the
 * exchange fails, and Open MPI's root leaves the call without telling its own group, which waits for
 * ever. So the root revokes that group's communicator. */

static __thread int has_exchange_failed;

int opal_pmix_base_exchange(void *mine, void *theirs, int seconds) {
    int (*exchange)(void *, void *, int) = next(__func__);
    int code = exchange(mine, theirs, seconds);
    has_exchange_failed |= code != 0;
    return code;
}

int ompi_dpm_connect_accept(void *comm, int root, const char *port, _Bool sends_first, void **made) {
    int (*meet)(void *, int, const char *, _Bool, void **) = next(__func__);
    int (*is_initialized)(int *) = next("PMPI_Initialized");
    int (*size_of)(void *, int *) = next("PMPI_Comm_size");
    int (*revoke)(void *) = next("PMPIX_Comm_revoke");
    int is_ready = 0, size = 0;
    has_exchange_failed = 0;
    int code = meet(comm, root, port, sends_first, made);
    /* Children that fail inside MPI_Init are killed. */
    if (code != 0 && has_exchange_failed) is_initialized(&is_ready);
    if (is_ready) size_of(comm, &size);
    if (size > 1) revoke(comm);
    return code;
}
