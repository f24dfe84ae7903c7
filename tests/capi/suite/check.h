/* The C suite's cases and checks. Every case runs on RANKS ranks, on ulfm and on Open MPI.
 *
 * The predefined communicators have a handler that fails the case, so every call is checked without
 * saying so, and FAILS proves that an error went through the handler. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <mpi-ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { RANKS = 4, LARGE = 50000 /* ints, in a rendezvous message */ };

extern int rank, next, previous;
extern char *program;
/* In a child: the intercommunicator to its parents, and the arguments after its role's name. */
extern MPI_Comm parents;
extern char **role_arguments;
extern MPI_Errhandler strict;
extern int errors_expected, errors_seen;

void enroll(const char *name, void (*body)(void), int is_case);
void fail(const char *file, int line, const char *what, long got, long wanted);
int class_of(int code);
/* A new array of `count` ints from `first` up, and whether an array is one such. */
int *series(int first, int count);
int is_series(const int *values, int first, int count);
/* The ranks in the world of a group's members, as digits after a 9, such as 9013. It frees the group. */
int members(MPI_Group group);
/* Kills `victim` once every rank has got here, and returns when its death is known. */
void kill_and_detect(int victim, MPI_Comm comm);

#define ENROLLED(name, is_case)                                                                    \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void enroll_##name(void) { enroll(#name, name, is_case); } \
    static void name(void)
/* A case. The table in ../cases.rs must list it, with the outcome that it expects. */
#define CASE(name) ENROLLED(name, 1)
/* What a spawned child runs, or a program that a test runs with options of its own. */
#define ROLE(name) ENROLLED(name, 0)

#define EQUAL(got, wanted)                                                                         \
    do {                                                                                           \
        long got_ = (long)(got), wanted_ = (long)(wanted);                                         \
        if (got_ != wanted_) fail(__FILE__, __LINE__, #got, got_, wanted_);                        \
    } while (0)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define INTS(array, ...) CHECK(!memcmp(array, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__})))

/* The class of the error of a call that may fail. */
#define TRY(call) (errors_expected = 1, errors_seen = 0, class_of(call))
#define FAILS(kind, call)                                                                          \
    do {                                                                                           \
        EQUAL(TRY(call), kind);                                                                    \
        CHECK(errors_seen > 0);                                                                    \
    } while (0)

/* Guards a check that Open MPI does not pass, and says why. */
#ifdef ULFM_MPI
#define UNLESS_OPEN_MPI(reason) if (1)
#else
#define UNLESS_OPEN_MPI(reason) if (0)
#ifndef MPI_ERR_ERRHANDLER
#define MPI_ERR_ERRHANDLER MPI_ERR_UNKNOWN
#endif
#endif

#endif
