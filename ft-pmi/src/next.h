/* Finding the function of Open MPI's that one of ours stands in front of. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

/* A library that Python has loaded is not in the global scope, where RTLD_NEXT looks. */
static void *next(const char *name) {
    void *function = dlsym(RTLD_NEXT, name);
    void *library = function ? NULL : dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : function;
}
