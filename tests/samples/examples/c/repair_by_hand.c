/* Repair with nothing but MPI and ULFM: shrink, spawn with a host for each child, merge and split.
 *
 *     ulfm-mpicc -O2 repair_by_hand.c -o repair_by_hand
 *     ulfm run --host a:2,b:2,c:2 --spare-nodes 1 --fault kill:node=b@100ms ./repair_by_hand 100000 c
 *
 * The arguments are the number of rounds, and then the spare hosts. A lost rank goes back to its own
 * host. If it cannot be started there, all the ranks lost from that host move to the next spare. */
#include <mpi.h>
#include <mpi-ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANKS = 256, MAX_FAILED_SPAWNS = 16 };

/* What every rank knows, and a replacement is sent. */
static struct {
    long round, total;
    int size, spares_used;
    char hosts[MAX_RANKS][MPI_MAX_PROCESSOR_NAME];
} job;

static int rank, argument_count;
static char **arguments;

static void give_up(const char *why) {
    fprintf(stderr, "repair_by_hand: %s\n", why);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Whether a step succeeded everywhere. A rank where it did not first releases the others. */
static int all_ok(MPI_Comm comm, int code) {
    int ok = code == MPI_SUCCESS;
    if (!ok) MPIX_Comm_revoke(comm);
    return MPIX_Comm_agree(comm, &ok) == MPI_SUCCESS && ok;
}

/* The steps that survivors and replacements take together. It frees `bridge`. */
static int unite(MPI_Comm bridge, int is_replacement, MPI_Comm *repaired) {
    MPI_Comm merged;
    int ok = 0;
    if (MPI_Intercomm_merge(bridge, is_replacement, &merged) == MPI_SUCCESS) {
        int code = MPI_Bcast(&job, sizeof job, MPI_BYTE, 0, merged);
        *repaired = MPI_COMM_NULL;
        if (code == MPI_SUCCESS) code = MPI_Comm_split(merged, 0, rank, repaired);
        ok = all_ok(merged, code);
        if (!ok && *repaired != MPI_COMM_NULL) MPI_Comm_free(repaired);
        MPI_Comm_free(&merged);
    }
    if (!ok) MPIX_Comm_revoke(bridge);
    MPI_Comm_free(&bridge);
    return ok;
}

/* Starts a replacement for each lost rank, on the host that `job` has for it. */
static int spawn(MPI_Comm survivors, int count, const int lost[], MPI_Comm *bridge) {
    char *programs[MAX_RANKS], numbers[MAX_RANKS][12], **argvs[MAX_RANKS];
    int ones[MAX_RANKS], code;
    MPI_Info infos[MAX_RANKS];
    for (int i = 0; i < count; i++) {
        /* Our own arguments, and then the rank to take. */
        argvs[i] = calloc(argument_count + 1, sizeof(char *));
        memcpy(argvs[i], arguments + 1, (argument_count - 1) * sizeof(char *));
        sprintf(argvs[i][argument_count - 1] = numbers[i], "%d", lost[i]);
        programs[i] = arguments[0], ones[i] = 1;
        MPI_Info_create(&infos[i]);
        MPI_Info_set(infos[i], "host", job.hosts[lost[i]]);
    }
    code = MPI_Comm_spawn_multiple(count, programs, argvs, ones, infos, 0, survivors, bridge,
                                   MPI_ERRCODES_IGNORE);
    for (int i = 0; i < count; i++) MPI_Info_free(&infos[i]), free(argvs[i]);
    return code;
}

/* After a failed spawn: a host with no survivor is taken for dead, and replaced by a spare. */
static void move_to_spares(int count, const int lost[]) {
    for (int i = 0; i < count; i++) {
        char host[MPI_MAX_PROCESSOR_NAME];
        int living = 0, is_first = 1;
        strcpy(host, job.hosts[lost[i]]);
        for (int r = 0; r < job.size; r++) living += !strcmp(job.hosts[r], host);
        for (int j = 0; j < count; j++) {
            living -= !strcmp(job.hosts[lost[j]], host);
            is_first &= j >= i || strcmp(job.hosts[lost[j]], host);
        }
        if (living || !is_first) continue;
        if (2 + job.spares_used == argument_count) give_up("there is no spare host left");
        for (int j = i; j < count; j++)
            if (!strcmp(job.hosts[lost[j]], host))
                snprintf(job.hosts[lost[j]], sizeof host, "%s", arguments[2 + job.spares_used]);
        job.spares_used++;
    }
}

static MPI_Comm repair(MPI_Comm broken) {
    MPI_Comm survivors, bridge, repaired;
    MPIX_Comm_revoke(broken);
    for (int failed_spawns = 0, done = 0; !done;) {
        MPI_Group before, after;
        int lost[MAX_RANKS], count = 0, kind, refused;
        MPIX_Comm_shrink(broken, &survivors);
        MPI_Comm_group(broken, &before);
        MPI_Comm_group(survivors, &after);
        for (int r = 0, now; r < job.size; r++) {
            MPI_Group_translate_ranks(before, 1, &r, after, &now);
            if (now == MPI_UNDEFINED) lost[count++] = r;
        }
        MPI_Group_free(&before);
        MPI_Group_free(&after);
        if (count == 0) {
            repaired = survivors;
            break;
        }

        MPI_Error_class(spawn(survivors, count, lost, &bridge), &kind);
        if (kind == MPI_SUCCESS) done = unite(bridge, 0, &repaired);
        /* Some may have seen a death where others saw the refusal, so they act on it all or none. */
        refused = kind == MPI_ERR_SPAWN;
        if (!done) MPIX_Comm_agree(survivors, &refused);
        if (refused && ++failed_spawns > MAX_FAILED_SPAWNS) give_up("cannot start replacements");
        if (refused) move_to_spares(count, lost);
        MPI_Comm_free(&survivors);
    }
    if (broken != MPI_COMM_WORLD) MPI_Comm_free(&broken);
    return repaired;
}

/* Adds up the ranks, round after round. A round counts only if it succeeded everywhere. */
static int compute(MPI_Comm comm, long rounds) {
    for (long sum; job.round < rounds; job.round++, job.total += sum) {
        sum = rank;
        if (!all_ok(comm, MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, comm))) return 0;
    }
    return all_ok(comm, MPI_SUCCESS);
}

int main(int argc, char **argv) {
    MPI_Comm comm = MPI_COMM_WORLD, parents;
    char host[MPI_MAX_PROCESSOR_NAME] = "";
    int len;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parents);
    MPI_Get_processor_name(host, &len);
    arguments = argv, argument_count = argc - (parents != MPI_COMM_NULL);
    if (argument_count < 2) give_up("usage: repair_by_hand ROUNDS [SPARE_HOST...]");

    if (parents == MPI_COMM_NULL) {
        /* Errors are still fatal: until the hosts are known, there is nothing to repair with. */
        MPI_Comm_rank(comm, &rank);
        MPI_Comm_size(comm, &job.size);
        if (job.size > MAX_RANKS) give_up("too many ranks");
        MPI_Allgather(host, sizeof host, MPI_CHAR, job.hosts, sizeof host, MPI_CHAR, comm);
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    } else {
        rank = atoi(argv[argc - 1]);
        MPI_Comm_set_errhandler(parents, MPI_ERRORS_RETURN);
        /* If the attempt fails, the survivors make another with new processes. */
        if (!unite(parents, 1, &comm)) return MPI_Finalize();
    }

    while (!compute(comm, atol(argv[1]))) comm = repair(comm);
    if (rank == 0) printf("total %ld\n", job.total);
    printf("rank %d finished on %s\n", rank, host);
    if (comm != MPI_COMM_WORLD) MPI_Comm_free(&comm);
    return MPI_Finalize();
}
