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
