/* Loaded into mpirun, it leaves one answer as PMIx's race does: queued, and not sent until the same
 * process asks something else. It is the answer to the first look-up that follows a death. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

/* From libevent. */
enum { EV_WRITE = 4 };
struct event;
short event_get_events(const struct event *);
int event_get_fd(const struct event *);

/* The connection on which that question came, and the event that should have sent its answer. */
static atomic_int asker = -1;
static struct event *_Atomic sender;

int event_add(struct event *event, const void *timeout) {
    static int has_fired;
    if (asker < 0 || gettid() != getpid() || has_fired || REAL(event_get_fd)(event) != asker ||
        !(REAL(event_get_events)(event) & EV_WRITE))
        return REAL(event_add)(event, timeout);
    has_fired = 1;
    fputs("an answer is left unsent\n", stderr);
    sender = event;
    return 0;
}

ssize_t read(int fd, void *buffer, size_t room) {
    if (sender && fd == asker)
        REAL(event_add)(atomic_exchange(&sender, NULL), NULL);
    ssize_t len = REAL(read)(fd, buffer, room);
    const char *text = "ulfm-aborted";
    int is_pmix = strcmp(program_invocation_short_name, "prterun") == 0 && gettid() != getpid();
    if (is_pmix && asker < 0 && len > 0 && memmem(buffer, len, text, strlen(text)))
        asker = fd;
    return len;
}
