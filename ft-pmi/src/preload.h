/* What the files of the preloaded library share. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

/* The function of Open MPI's or PMIx's with this name. A library that Python has loaded is not in
 * the global scope, where RTLD_NEXT looks. */
static void *next(const char *name) {
    void *function = dlsym(RTLD_NEXT, name);
    void *library = function ? NULL : dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : function;
}

enum { PMIX_BYTE_OBJECT = 27 };

/* pmix_info_t, with bytes or with no value. */
struct info {
    char key[512];
    uint32_t flags;
    uint16_t padding[2], type;
    const void *bytes;
    size_t length, unused;
};
_Static_assert(offsetof(struct info, type) == 520 && sizeof(struct info) == 552, "as in PMIx");

/* Tells the node's PMIx server, which answers names that start with `ulfm.` itself. */
static int publish(const struct info *info) {
    int (*call)(const struct info *, size_t) = next("PMIx_Publish");
    return call ? call(info, 1) : -1;
}
