/* Tells the launcher when Open MPI raises a process's failure to the program, or shrinks a
 * communicator. Status 0 rests on that: a death that no survivor was told of may have cost part of
 * the result, and PMIx does not show what the program was told.
 *
 * Ranks preload this under `--with-ft ulfm`. It is on no path that a job without failures takes,
 * other than shrink. Open MPI's handles are pointers, so no header of it is needed. */
#include "preload.h"

enum { ERR_PROC_FAILED = 75, ERR_PROC_FAILED_PENDING = 76, ERR_INTERN = 17 };

/* ulfm's own library sets this for its calls, and names the deaths that it shows the program. */
_Atomic _Bool ulfm_observer_is_muted;

static void report(void) {
    if (!ulfm_observer_is_muted) publish(&(struct info){.key = "ulfm.observed"});
}

/* Every error goes through here on its way to the program. A handler need not return. */
int ompi_errhandler_invoke(void *handler, void *object, int type, int code, const char *text) {
    int (*invoke)(void *, void *, int, int, const char *) = next(__func__);
    if (code == ERR_PROC_FAILED || code == ERR_PROC_FAILED_PENDING) report();
    return invoke ? invoke(handler, object, type, code, text) : code;
}

/* The Fortran bindings and profilers call the names that start with P. */
#define SHRINK(name, parameters, arguments)            \
    int name parameters {                              \
        int(*shrink) parameters = next(#name);         \
        int code = shrink ? shrink arguments : ERR_INTERN; \
        if (code == 0) report();                       \
        return code;                                   \
    }
SHRINK(MPIX_Comm_shrink, (void *comm, void *shrunk), (comm, shrunk))
SHRINK(PMPIX_Comm_shrink, (void *comm, void *shrunk), (comm, shrunk))
