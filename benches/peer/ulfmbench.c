/* Baseline timings and fault trials for a ULFM MPI.
 *
 *   ulfmbench LOG empty | pingpong | allreduce | agree | revoke | detect | restart
 *   ulfmbench LOG bulk allreduce | broadcast | alltoall
 *   ulfmbench LOG ft REPAIR FAULT N ROUNDS SEED WINDOW_US
 *     REPAIR  spawn | shrink | spare (launch N + spares processes)
 *     FAULT   one | two | zero | during | stop | init | node (the victim also kills its parent, the node's daemon)
 *     WINDOW_US  "during" and "init" kill at a uniform time inside this window
 *
 * Ranks append lines to LOG; compare.py reduces them. Times are CLOCK_MONOTONIC, in us.
 * BALLAST_MB makes the victim of "detect" touch that much memory first. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifndef MPICH
#include <mpi-ext.h>
#endif

#define IS(a, b) (!strcmp(a, b))
#define LOG(...) dprintf(logfd, __VA_ARGS__)
enum { MAXP = 256 };

static int logfd, n, id, round_no; /* id: the rank this process must hold; -1 = idle spare */
static char **args;
static MPI_Comm comm = MPI_COMM_NULL, pool = MPI_COMM_NULL; /* pool = workers + spares */
static double t_shrink, t_spawn, t_merge, t_split;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}

static void die(int sig) { LOG("kill %d %.1f\n", round_no, now()); raise(sig); }

static void die_within(long window_us) {
    long us = 1 + drand48() * window_us;
    struct sigevent ev = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec in = {.it_value = {us / 1000000, us % 1000000 * 1000}};
    timer_t t;
    LOG("timer %.1f\n", now() + us);
    timer_create(CLOCK_MONOTONIC, &ev, &t);
    timer_settime(t, 0, &in, NULL);
}

/* Open MPI reports a death late during the first ~50 ms after MPI_Init; time the steady state. */
static void settle(void) { usleep(100000); MPI_Barrier(MPI_COMM_WORLD); }

static int agreed(MPI_Comm c, int ok) { return MPIX_Comm_agree(c, &ok) == MPI_SUCCESS && ok; }

/* After a failed repair step, unblock the others. */
static void unblock(MPI_Comm c, int rc) { if (rc) MPIX_Comm_revoke(c); }

static int all_ok(MPI_Comm c, int rc) { unblock(c, rc); return agreed(c, !rc); }

static void replace(MPI_Comm c) {
    if (comm != MPI_COMM_NULL && comm != MPI_COMM_WORLD) MPI_Comm_free(&comm);
    comm = c;
}

static MPI_Comm shrunk(MPI_Comm c) {
    MPI_Comm s;
    int rc = MPIX_Comm_shrink(c, &s);
    if (rc) { LOG("fatal shrink %d\n", rc); MPI_Abort(MPI_COMM_WORLD, 3); }
    MPI_Comm_set_errhandler(s, MPI_ERRORS_RETURN);
    t_shrink = now();
    return s;
}

/* Merge and reorder; `local` is this side of `inter`. */
static int join(MPI_Comm local, MPI_Comm inter, int high) {
    MPI_Comm merged, ordered;
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    t_spawn = now();
    int rc = MPI_Intercomm_merge(inter, high, &merged);
    unblock(inter, rc);
    if (high && rc) return 0; /* the parents may have given this attempt up: do not wait for them */
    int ok = agreed(local, !rc);
    if (!agreed(inter, ok) || !ok) return 0;
    MPI_Comm_free(&inter);
    MPI_Comm_set_errhandler(merged, MPI_ERRORS_RETURN);
    t_merge = now();
    if (!all_ok(merged, MPI_Comm_split(merged, 0, id, &ordered))) return 0;
    MPI_Comm_free(&merged);
    t_split = now();
    replace(ordered);
    return 1;
}

static int repair_spawn(void) {
    MPI_Comm s = shrunk(comm), inter;
    MPI_Group was, is;
    char num[MAXP + 1][12], *av[MAXP + 10] = {0}; /* our arguments, the round, the lost ranks */
    int lost = 0;
    memcpy(av, args + 1, 8 * sizeof *av);
    sprintf(av[8] = num[MAXP], "%d", round_no);
    MPI_Comm_group(comm, &was);
    MPI_Comm_group(s, &is);
    for (int r = 0, to; r < n; r++) {
        MPI_Group_translate_ranks(was, 1, &r, is, &to);
        if (to == MPI_UNDEFINED) sprintf(av[9 + lost++] = num[r], "%d", r);
    }
    MPI_Group_free(&was);
    MPI_Group_free(&is);
    if (!lost) { replace(s); return 1; }
    int rc = MPI_Comm_spawn(args[0], av, lost, MPI_INFO_NULL, 0, s, &inter, MPI_ERRCODES_IGNORE);
    if (rc) LOG("spawnerr %d\n", rc);
    int ok = all_ok(s, rc);
    if (!ok && !rc) MPIX_Comm_revoke(inter);
    ok = ok && join(s, inter, 0);
    MPI_Comm_free(&s);
    return ok;
}

static int repair_spare(void) {
    int ids[MAXP], taken[MAXP] = {0}, me, size, slot = 0, next = id;
    MPI_Comm ordered;
    MPIX_Comm_revoke(pool);
    pool = shrunk(pool);
    MPI_Comm_rank(pool, &me);
    MPI_Comm_size(pool, &size);
    if (!all_ok(pool, MPI_Allgather(&id, 1, MPI_INT, ids, 1, MPI_INT, pool))) return 0;
    for (int r = 0; r < size; r++) if (ids[r] >= 0) taken[ids[r]] = 1;
    for (int r = 0; r < size; r++) {
        while (taken[slot]) slot++;
        if (ids[r] < 0 && slot < n) { taken[slot] = 1; if (r == me) next = slot; }
    }
    if (!all_ok(pool, MPI_Comm_split(pool, next < 0 ? MPI_UNDEFINED : 0, next, &ordered))) return 0;
    t_split = now();
    id = next;
    replace(ordered);
    return 1;
}

static void repair(const char *how) {
    if (comm != MPI_COMM_NULL) MPIX_Comm_revoke(comm);
    if (IS(how, "shrink")) { replace(shrunk(comm)); return; }
    for (int tries = 0; tries < 10; tries++)
        if (IS(how, "spawn") ? repair_spawn() : repair_spare()) return;
    LOG("fatal retries\n");
    MPI_Abort(MPI_COMM_WORLD, 4);
}

/* Collective check that ranks kept their order (and their numbers, unless shrinking). */
static int verify(int same_size) {
    int ids[MAXP], size;
    MPI_Comm_size(comm, &size);
    if (MPI_Allgather(&id, 1, MPI_INT, ids, 1, MPI_INT, comm)) return 0;
    for (int r = 0; r < size; r++)
        if (same_size ? size != n || ids[r] != r : r && ids[r] <= ids[r - 1]) LOG("wrong %d\n", r);
    return 1;
}

static void ft(int argc, char **argv) {
    const char *how = argv[3], *fault = argv[4];
    int rounds = atoi(argv[6]), seed = atoi(argv[7]), fresh = argc > 9, doomed = 0, x = 0;
    long window = atol(argv[8]);
    const char *env = getenv("PMIX_RANK") ? getenv("PMIX_RANK") : getenv("ULFM_RANK");
    n = atoi(argv[5]);
    srand48(seed);
    if (IS(fault, "init") && !fresh && atoi(env) == n - 1) {
        if (!window) die(SIGKILL);
        die_within(window), doomed = 1;
    }
    MPI_Init(NULL, NULL);
    if (doomed) LOG("survived_init\n"), pause();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &id);
    LOG("up %d %d\n", id, fresh);
    if (fresh) {
        MPI_Comm parent;
        MPI_Comm_get_parent(&parent);
        round_no = atoi(argv[9]), id = atoi(argv[10 + id]);
        if (!join(MPI_COMM_WORLD, parent, 1)) LOG("orphan\n"), raise(SIGKILL);
    } else {
        if (id >= n) id = -1;
        if (IS(how, "spare")) pool = MPI_COMM_WORLD;
        if (IS(fault, "init")) comm = id < 0 ? MPI_COMM_NULL : MPI_COMM_WORLD;
        else {
            MPI_Comm_split(MPI_COMM_WORLD, id < 0 ? MPI_UNDEFINED : 0, id, &comm);
            settle();
        }
        if (IS(fault, "init") && IS(how, "spawn")) MPIX_Comm_revoke(comm);
    }
    for (; round_no < rounds; round_no++) {
        double t_err = 0, t_done;
        if (!fresh && id < 0) {
            MPI_Recv(&x, 1, MPI_INT, MPI_ANY_SOURCE, 0, pool, MPI_STATUS_IGNORE);
        } else if (!fresh) {
            int me, size;
            MPI_Comm_rank(comm, &me);
            MPI_Comm_size(comm, &size);
            srand48(seed * 1000 + round_no);
            int a = IS(fault, "zero") ? 0 : 1 + lrand48() % (size - 1);
            int b = (a + 1 + lrand48() % (size - 1)) % size;
            if (!IS(fault, "init") && (me == a || (me == b && IS(fault, "two")))) {
                long at = (long)(now() / 20000 + 2) * 20000; /* a tick both victims share */
                struct timespec t = {at / 1000000, at % 1000000 * 1000};
                clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL);
                if (IS(fault, "node")) kill(getppid(), SIGKILL);
                die(IS(fault, "stop") ? SIGSTOP : SIGKILL);
            }
            if (!MPI_Allreduce(MPI_IN_PLACE, &x, 1, MPI_INT, MPI_SUM, comm)) LOG("wrong success\n");
            t_err = now();
            if (me == b && IS(fault, "during")) die_within(window), doomed = 1;
        }
        for (int ok = 0; !ok; fresh = 0) {
            if (!fresh) repair(how);
            int rc = id < 0 ? 0 : MPI_Barrier(comm);
            t_done = now();
            if (doomed) LOG("survived_repair\n"), pause();
            ok = id < 0 || (!rc && verify(!IS(how, "shrink")));
            if (!ok) MPIX_Comm_revoke(comm);
            ok = agreed(pool == MPI_COMM_NULL ? comm : pool, ok);
        }
        if (id >= 0)
            LOG("round %d %.1f %.1f %.1f %.1f %.1f %.1f\n", round_no, t_err, t_shrink, t_spawn,
                t_merge, t_split, t_done);
    }
    if (id < 0) return;
    LOG("ok %d\n", id);
    MPI_Comm_free(&comm); /* Open MPI 5.0.11 can crash in Finalize if a merged comm is left */
}

static void pingpong(int bytes, int iters) {
    char *buf = memset(malloc(bytes), 1, bytes);
    for (int batch = -1; batch < 11; batch++) {
        double t = now();
        for (int i = 0; i < iters; i++) {
            if (!id) MPI_Send(buf, bytes, MPI_BYTE, 1, 0, comm);
            MPI_Recv(buf, bytes, MPI_BYTE, !id, 0, comm, MPI_STATUS_IGNORE);
            if (id) MPI_Send(buf, bytes, MPI_BYTE, 0, 0, comm);
        }
        if (!id && batch >= 0) LOG("val oneway%d %f\n", bytes, (now() - t) / iters / 2);
    }
    free(buf);
}

static void collective(const char *op) {
    int iters = n <= 4 ? 200 : 640 / n;
    long x = 0, kb;
    for (int batch = -1; batch < 11; batch++) {
        MPI_Barrier(comm);
        double t = now();
        for (int i = 0; i < iters; i++)
            if (IS(op, "agree")) agreed(comm, 1);
            else MPI_Allreduce(MPI_IN_PLACE, &x, 1, MPI_LONG, MPI_SUM, comm);
        if (!id && batch >= 0) LOG("val %s %f\n", op, (now() - t) / iters);
    }
    char line[128];
    FILE *f = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, f))
        if (sscanf(line + 1, "ss: %ld", &kb) == 1) LOG("val %.3s %ld\n", line, kb);
    fclose(f);
    MPI_Barrier(comm);
}

/* 8 MiB for a reduction or a broadcast, and 64 KiB between each pair for an all-to-all. */
static void bulk(const char *op) {
    int count = IS(op, "alltoall") ? 8 << 10 : 1 << 20, iters = n <= 4 ? 8 : 3;
    size_t bytes = (IS(op, "alltoall") ? n : 1) * count * sizeof(double);
    double *in = malloc(bytes), *out = memset(malloc(bytes), 0, bytes);
    for (size_t i = 0; i < bytes / sizeof *in; i++) in[i] = id;
    for (int batch = -1; batch < 5; batch++) {
        /* Others may leave the last batch's barrier, and start, long before rank 0 does. So a batch
         * is several calls, and no time passes uncounted between two batches. */
        double t = now();
        for (int i = 0; i < iters; i++)
            if (IS(op, "allreduce")) MPI_Allreduce(in, out, count, MPI_DOUBLE, MPI_SUM, comm);
            else if (IS(op, "broadcast")) MPI_Bcast(id == n - 1 ? in : out, count, MPI_DOUBLE, n - 1, comm);
            else MPI_Alltoall(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, comm);
        MPI_Barrier(comm);
        if (!id && batch >= 0) LOG("val bulk %f\n", (now() - t) / iters);
    }
    if (!id && out[bytes / sizeof *out - 1] != (IS(op, "allreduce") ? n * (n - 1) / 2 : n - 1))
        LOG("wrong result\n");
}

/* The last rank revokes, or dies, while everyone else is blocked receiving from it. */
static void propagate(int kill) {
    size_t bytes = id == n - 1 && getenv("BALLAST_MB") ? atol(getenv("BALLAST_MB")) << 20 : 0;
    volatile char *ballast = malloc(bytes);
    for (size_t at = 0; at < bytes; at += 4096) ballast[at] = 1;
    settle();
    for (; round_no < (kill ? 1 : 11); round_no++) {
        MPI_Comm c;
        int x;
        double t;
        MPI_Comm_dup(comm, &c);
        MPI_Comm_set_errhandler(c, MPI_ERRORS_RETURN);
        MPI_Barrier(comm);
        if (id == n - 1) {
            usleep(20000);
            if (kill) die(SIGKILL);
            t = now();
            MPIX_Comm_revoke(c);
        } else {
            if (!MPI_Recv(&x, 1, MPI_INT, n - 1, 0, c, MPI_STATUS_IGNORE)) LOG("wrong success\n");
            t = now();
        }
        if (!kill) MPI_Barrier(comm);
        LOG("%s %d %.1f\n", id == n - 1 ? "kill" : "round", round_no, t);
    }
}

/* The first job to use the log loses a rank. The second says when it runs, on the wall clock. */
static void restart(int is_second, double init_us) {
    struct timespec t;
    MPI_Barrier(comm);
    if (!is_second) sleep(2), MPI_Barrier(comm);
    clock_gettime(CLOCK_REALTIME, &t);
    if (is_second) LOG("running %ld.%09ld %.1f\n", (long)t.tv_sec, t.tv_nsec, init_us);
    else if (id == n - 1) LOG("killed %ld.%09ld\n", (long)t.tv_sec, t.tv_nsec), raise(SIGKILL);
    MPI_Barrier(comm);
}

int main(int argc, char **argv) {
    if (argc < 3 || (IS(argv[2], "ft") && argc < 9)) return fputs("usage: see source\n", stderr), 2;
    const char *mode = argv[2];
    args = argv;
    logfd = open(argv[1], O_WRONLY | O_APPEND | O_CREAT, 0644);
    if (IS(mode, "ft")) ft(argc, argv);
    else {
        int has_logged = lseek(logfd, 0, SEEK_END) > 0;
        double began = now();
        MPI_Init(NULL, NULL);
        comm = MPI_COMM_WORLD;
        MPI_Comm_rank(comm, &id);
        MPI_Comm_size(comm, &n);
        if (IS(mode, "restart")) restart(has_logged, now() - began);
        if (IS(mode, "pingpong")) pingpong(8, 1000), pingpong(1 << 20, 20);
        if (IS(mode, "allreduce") || IS(mode, "agree")) collective(mode);
        if (IS(mode, "bulk") && argc > 3) bulk(argv[3]);
        if (IS(mode, "revoke") || IS(mode, "detect")) propagate(IS(mode, "detect"));
    }
    MPI_Finalize();
    LOG("fin\n");
    return 0;
}
