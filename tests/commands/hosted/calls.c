/* The calls of MPI that need its launcher. The first argument names the case. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static int rank, size;
static char **args;

static int is(const char *name) { return strcmp(args[1], name) == 0; }

/* Two children run this program, on the hosts that the second argument names. */
static int spawn(MPI_Comm parents, MPI_Comm *children) {
    char *arguments[] = {"child", "a b=c", NULL};
    MPI_Info info;
    MPI_Info_create(&info);
    if (args[2]) MPI_Info_set(info, "host", args[2]);
    return MPI_Comm_spawn(args[0], arguments, 2, info, 0, parents, children, MPI_ERRCODES_IGNORE);
}

static void publish(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    if (rank == 0) MPI_Publish_name("service", MPI_INFO_NULL, "harbour");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1) MPI_Lookup_name("service", MPI_INFO_NULL, port), printf("found %s\n", port);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) MPI_Unpublish_name("service", MPI_INFO_NULL, "harbour");
}

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
static int session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Allreduce(&rank, &size, 1, MPI_INT, MPI_SUM, comm);
    printf("sum %d\n", size);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    return MPI_Session_finalize(&session);
}
#endif

#if OMPI_MAJOR_VERSION >= 5
/* A spawn fails, and its parents agree on that with no revoke, as the usual repair does. */
static void spawn_the_doomed(void) {
    char *arguments[] = {"doomed", NULL};
    MPI_Comm children;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int failed = MPI_Comm_spawn(args[0], arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE) != 0;
    MPIX_Comm_agree(MPI_COMM_WORLD, &failed);
    printf("failed everywhere %d\n", failed);
}

/* The last rank dies, and the case says what the others do. */
static void lose_a_rank(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    int code = 0;
    MPI_Comm other;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (rank == size - 1) {
        MPI_Open_port(MPI_INFO_NULL, port);
        for (int to = 0; to < rank; to++) MPI_Ssend(port, sizeof port, MPI_CHAR, to, 0, MPI_COMM_WORLD);
        raise(SIGKILL);
    }
    MPI_Recv(port, sizeof port, MPI_CHAR, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (is("lose-unnoticed")) return;
    if (is("lose-connect")) code = MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
    int raised = MPI_Recv(port, 1, MPI_CHAR, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    printf("raised %d, connect failed %d\n", raised == MPIX_ERR_PROC_FAILED, code != 0);
}
#endif

int main(int argc, char **argv) {
    int sum = 0;
    MPI_Comm other;
    args = argv;
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    if (is("session")) return session();
#endif
    if (is("doomed") && atoi(getenv("ULFM_RANK")) == 1) raise(SIGKILL);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (is("sum")) {
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        printf("sum %d\n", sum);
    } else if (is("spawn")) {
        spawn(MPI_COMM_WORLD, &other);
        MPI_Bcast(&size, 1, MPI_INT, rank ? MPI_PROC_NULL : MPI_ROOT, other);
        MPI_Comm_disconnect(&other);
    } else if (is("child")) {
        MPI_Comm_get_parent(&other);
        MPI_Bcast(&sum, 1, MPI_INT, 0, other);
        printf("child of %d with `%s`\n", sum, argv[2]);
        MPI_Comm_disconnect(&other);
    } else if (is("publish")) {
        publish();
    } else if (is("abort") || is("exit") || is("kill")) {
        const char *restarts = getenv("ULFM_RESTART_COUNT");
        if (rank == 1 && is("abort")) MPI_Abort(MPI_COMM_WORLD, 42);
        if (rank == 1 && is("exit")) exit(42);
        if (rank == 1 && atoi(restarts) == 0) raise(SIGKILL);
        MPI_Barrier(MPI_COMM_WORLD);
    }
#if OMPI_MAJOR_VERSION >= 5
    if (is("spawn-doomed")) spawn_the_doomed();
    if (strncmp(argv[1], "lose-", 5) == 0) lose_a_rank();
#endif
    return MPI_Finalize();
}
