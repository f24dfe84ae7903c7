/* Groups, communicators, topologies, intercommunicators and spawning. */
#include <limits.h>
#include <unistd.h>

#include "check.h"

static int ranks_of(MPI_Comm comm) {
    MPI_Group group;
    MPI_Comm_group(comm, &group);
    return members(group);
}

static int likeness(MPI_Comm a, MPI_Comm b) {
    int result;
    MPI_Comm_compare(a, b, &result);
    return result;
}

#define MAKES(digits, call) do { call; EQUAL(members(made), digits); } while (0)

CASE(groups) {
    MPI_Group world, a, b, made;
    int value, ranks[3];
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 3, (int[]){3, 0, 1}, &a);
    MPI_Group_excl(world, 2, (int[]){3, 0}, &b);
    MAKES(93012, MPI_Group_union(a, b, &made));
    MAKES(91, MPI_Group_intersection(a, b, &made));
    MAKES(930, MPI_Group_difference(a, b, &made));
    MAKES(9310, MPI_Group_range_incl(world, 2, (int[][3]){{3, 0, -2}, {0, 0, 1}}, &made));
    MAKES(913, MPI_Group_range_excl(world, 1, (int[][3]){{0, 3, 2}}, &made));
    MPI_Group_difference(a, world, &made);
    CHECK(made == MPI_GROUP_EMPTY);
    MPI_Group_free(&made);
    MPI_Group_rank(a, &value);
    EQUAL(value, ((int[]){1, 2, MPI_UNDEFINED, 0})[rank]);
    MPI_Group_translate_ranks(a, 3, (int[]){2, 0, MPI_PROC_NULL}, b, ranks);
    INTS(ranks, 0, MPI_UNDEFINED, MPI_PROC_NULL);
    MPI_Group_union(a, b, &made);
    MPI_Group_compare(made, world, &ranks[0]);
    MPI_Group_compare(a, b, &ranks[1]);
    MPI_Group_compare(a, a, &ranks[2]);
    INTS(ranks, MPI_SIMILAR, MPI_UNEQUAL, MPI_IDENT);
    MPI_Group_free(&made);

    FAILS(MPI_ERR_GROUP, MPI_Group_size(MPI_GROUP_NULL, &value));
    FAILS(MPI_ERR_RANK, MPI_Group_incl(a, 1, (int[]){3}, &made));
    UNLESS_OPEN_MPI("it lets a rank be named twice, and gives MPI_ERR_RANK for a stride of 0") {
        FAILS(MPI_ERR_RANK, MPI_Group_incl(a, 2, (int[]){1, 1}, &made));
        FAILS(MPI_ERR_ARG, MPI_Group_range_incl(a, 1, (int[][3]){{0, 1, 0}}, &made));
    }
    FAILS(MPI_ERR_RANK, MPI_Group_range_incl(a, 1, (int[][3]){{0, INT_MAX, 1}}, &made));
    MPI_Group_free(&a), MPI_Group_free(&b), MPI_Group_free(&world);
}

CASE(dup_split_and_create) {
    MPI_Comm comm;
    MPI_Group world, half;
    char name[MPI_MAX_OBJECT_NAME];
    int value;
    MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, &comm);
    CHECK(likeness(comm, WORLD) == MPI_CONGRUENT && likeness(comm, comm) == MPI_IDENT);
    MPI_Comm_set_name(comm, "work");
    MPI_Comm_get_name(comm, name, &value);
    CHECK(!strcmp(name, "work") && value == 4);
    MPI_Comm_free(&comm);
    CHECK(comm == MPI_COMM_NULL);

    MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : 5, -rank, &comm);
    if (rank == 1) CHECK(comm == MPI_COMM_NULL);
    if (rank != 1) CHECK(ranks_of(comm) == 9320 && likeness(comm, WORLD) == MPI_UNEQUAL);
    if (rank != 1) MPI_Comm_free(&comm);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, rank % 2, MPI_INFO_NULL, &comm);
    CHECK(ranks_of(comm) == 90213 && likeness(comm, WORLD) == MPI_SIMILAR);
    MPI_Comm_free(&comm);

    /* Each half passes a group of its own. */
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 2, (int[]){rank | 1, rank & 2}, &half);
    MPI_Comm_create(WORLD, half, &comm);
    EQUAL(ranks_of(comm), rank < 2 ? 910 : 932);
    MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, comm);
    EQUAL(value, rank < 2 ? 1 : 5);
    MPI_Comm_free(&comm);
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm_size(comm, &value);
    CHECK(value == 1 && ranks_of(comm) == 90 + rank);
    MPI_Comm_free(&comm);
    FAILS(MPI_ERR_ARG, MPI_Comm_split(WORLD, -3, 0, &comm));
    UNLESS_OPEN_MPI("it gives an intracommunicator a remote size of 0")
    FAILS(MPI_ERR_COMM, MPI_Comm_remote_size(WORLD, &value));
    MPI_Group_free(&half), MPI_Group_free(&world);
}

CASE(cartesian_topologies) {
    MPI_Comm grid, copy, row;
    int dims[3] = {0, 0, 0}, periods[2] = {0, 1}, at[2], from, to;
    MPI_Dims_create(60, 3, dims);
    INTS(dims, 5, 4, 3);
    dims[0] = dims[2] = 0, dims[1] = 3;
    MPI_Dims_create(24, 3, dims);
    INTS(dims, 4, 3, 2);
    FAILS(MPI_ERR_DIMS, MPI_Dims_create(7, 2, (int[]){2, 0}));

    MPI_Cart_create(WORLD, 2, (int[]){2, 2}, periods, 0, &copy);
    MPI_Comm_dup(copy, &grid);
    MPI_Comm_free(&copy);
    MPI_Topo_test(grid, &from), MPI_Topo_test(WORLD, &to);
    CHECK(from == MPI_CART && to == MPI_UNDEFINED);
    MPI_Cart_get(grid, 2, dims, periods, at);
    CHECK(dims[0] == 2 && dims[1] == 2 && !periods[0] && periods[1]);
    INTS(at, rank / 2, rank % 2);
    MPI_Cart_coords(grid, 2, 2, at);
    INTS(at, 1, 0);
    MPI_Cart_rank(grid, (int[]){1, -1}, &to);
    EQUAL(to, 3);
    MPI_Cart_shift(grid, 0, 1, &from, &to);
    CHECK(rank < 2 ? from == MPI_PROC_NULL && to == rank + 2 : from == rank - 2 && to == MPI_PROC_NULL);
    MPI_Cart_shift(grid, 1, -3, &from, &to);
    CHECK(from == (rank ^ 1) && to == from);
    MPI_Cart_sub(grid, (int[]){1, 0}, &row);
    MPI_Cartdim_get(row, &to);
    CHECK(to == 1 && ranks_of(row) == (rank % 2 ? 913 : 902));
    FAILS(MPI_ERR_ARG, MPI_Cart_rank(grid, (int[]){2, 0}, &to));
    FAILS(MPI_ERR_TOPOLOGY, MPI_Cartdim_get(WORLD, &to));
    MPI_Comm_free(&row), MPI_Comm_free(&grid);

    MPI_Cart_map(WORLD, 1, (int[]){3}, periods, &to);
    if (rank < 3) EQUAL(to, rank);
    UNLESS_OPEN_MPI("it maps the first rank that is off the grid too")
    EQUAL(to == MPI_UNDEFINED, rank == 3);
    MPI_Cart_create(WORLD, 1, (int[]){3}, periods, 0, &row);
    EQUAL(row == MPI_COMM_NULL, rank == 3);
    if (rank < 3) MPI_Comm_free(&row);
    FAILS(MPI_ERR_ARG, MPI_Cart_create(WORLD, 1, (int[]){5}, periods, 0, &row));
}

/* Between rank 1 alone and the other three. */
CASE(intercommunicators) {
    MPI_Comm side, inter, copy, merged;
    MPI_Group remote;
    int alone = rank == 1, me, value, all[3] = {0};
    MPI_Comm_split(WORLD, alone, 0, &side);
    MPI_Intercomm_create(side, alone ? 0 : 2, WORLD, alone ? 3 : 1, 7, &copy);
    MPI_Comm_dup(copy, &inter);
    EQUAL(likeness(copy, inter), MPI_CONGRUENT);
    MPI_Comm_free(&copy);
    MPI_Comm_rank(inter, &me);
    MPI_Comm_test_inter(inter, &value);
    CHECK(value);
    MPI_Comm_remote_size(inter, &value);
    MPI_Comm_remote_group(inter, &remote);
    CHECK(value == (alone ? 3 : 1) && members(remote) == (alone ? 9023 : 91));
    if (alone || me == 1) {
        MPI_Sendrecv(&rank, 1, MPI_INT, alone, 0, &value, 1, MPI_INT, alone, 0, inter, IGNORE);
        EQUAL(value, alone ? 2 : 1);
    }

    int from_alone = alone ? MPI_ROOT : 0, from_three = alone ? 2 : me == 2 ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Barrier(inter);
    value = rank;
    MPI_Bcast(&value, 1, MPI_INT, from_three, inter);
    EQUAL(value, alone ? 3 : rank);
    MPI_Gather(&rank, 1, MPI_INT, all, 1, MPI_INT, from_alone, inter);
    if (alone) INTS(all, 0, 2, 3);
    MPI_Scatter((int[]){7, 8, 9}, 1, MPI_INT, &value, 1, MPI_INT, from_alone, inter);
    if (!alone) EQUAL(value, 7 + me);
    MPI_Reduce(&rank, &value, 1, MPI_INT, MPI_SUM, from_alone, inter);
    if (alone) EQUAL(value, 5);
    MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_MAX, inter);
    EQUAL(value, alone ? 3 : 1);
    MPI_Allgather(&next, 1, MPI_INT, all, 1, MPI_INT, inter);
    CHECK(alone ? all[0] == 1 && all[1] == 3 && all[2] == 0 : all[0] == 2);
    MPI_Alltoall((int[]){rank, 5, 6}, 1, MPI_INT, all, 1, MPI_INT, inter);
    CHECK(alone ? all[2] == 3 : all[0] == (me ? 4 + me : 1));
    MPI_Reduce_scatter((int[]){rank, 2 * rank, 3 * rank}, all, alone ? (int[]){3} : (int[]){1, 1, 1},
                       MPI_INT, MPI_SUM, inter);
    if (alone) INTS(all, 5, 10, 15);
    if (!alone) EQUAL(all[0], me + 1);
    UNLESS_OPEN_MPI("it hangs in this agreement") {
        value = alone ? 6 : 3;
        MPIX_Comm_agree(inter, &value);
        EQUAL(value, alone ? 3 : 6);
    }

    for (int high = 0; high < 2; high++) {
        MPI_Intercomm_merge(inter, alone == high, &merged);
        EQUAL(ranks_of(merged), high ? 90231 : 91023);
        MPI_Comm_free(&merged);
    }
    FAILS(MPI_ERR_COMM, MPI_Scan(&rank, &value, 1, MPI_INT, MPI_SUM, inter));
    FAILS(MPI_ERR_COMM, MPI_Intercomm_merge(side, 0, &merged));
    MPI_Comm_free(&inter), MPI_Comm_free(&side);
}

/* Checks the groups of an intercommunicator, and that messages cross it. It frees it. */
static void joins(MPI_Comm inter, int local, int remote) {
    MPI_Group group;
    int theirs;
    MPI_Comm_remote_group(inter, &group);
    CHECK(ranks_of(inter) == local && members(group) == remote);
    MPI_Allreduce(&local, &theirs, 1, MPI_INT, MPI_MAX, inter);
    EQUAL(theirs, remote);
    MPI_Comm_free(&inter);
}

/* Between the even ranks and the odd ones. */
CASE(split_and_create_on_an_intercommunicator) {
    MPI_Comm side, inter, part;
    MPI_Group local, chosen;
    int odd = rank % 2;
    MPI_Comm_split(WORLD, odd, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, !odd, 0, &inter);
    MPI_Comm_split(inter, 0, odd ? -rank : 0, &part);
    joins(part, odd ? 931 : 902, odd ? 902 : 931);
    MPI_Comm_split(inter, rank / 2, 0, &part);
    joins(part, 90 + rank, 90 + (rank ^ 1));
    /* Rank 2 has a color that the other group lacks. */
    MPI_Comm_split(inter, rank == 3 ? MPI_UNDEFINED : rank / 2, 0, &part);
    EQUAL(part == MPI_COMM_NULL, rank >= 2);
    if (rank < 2) joins(part, 90 + rank, 91 - rank);

    MPI_Comm_group(inter, &local);
    MPI_Group_incl(local, 2 - odd, (int[]){odd, 1}, &chosen);
    MPI_Comm_create(inter, chosen, &part);
    EQUAL(part == MPI_COMM_NULL, rank == 1);
    if (rank != 1) joins(part, odd ? 93 : 902, odd ? 902 : 93);
    MPI_Group_free(&local), MPI_Group_free(&chosen);
    MPI_Comm_free(&inter), MPI_Comm_free(&side);
}

/* Its arguments are its MPI_APPNUM, and the directory that it should be in. */
ROLE(child) {
    char directory[PATH_MAX];
    int *appnum, found, value;
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &appnum, &found);
    CHECK(found && *appnum == atoi(role_arguments[0]));
    if (role_arguments[1]) CHECK(!strcmp(getcwd(directory, sizeof directory), role_arguments[1]));
    MPI_Bcast(&value, 1, MPI_INT, 1, parents);
    value += rank;
    MPI_Reduce(&value, NULL, 1, MPI_INT, MPI_SUM, 1, parents);
    MPI_Comm_disconnect(&parents);
    MPI_Comm_get_parent(&parents);
    CHECK(parents == MPI_COMM_NULL);
    puts("passed spawning");
}

static void meet_children(MPI_Comm children, int count) {
    int value = 10, root = rank == 1 ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Bcast(&value, 1, MPI_INT, root, children);
    MPI_Reduce(NULL, &value, 1, MPI_INT, MPI_SUM, root, children);
    if (rank == 1) EQUAL(value, 10 * count + count * (count - 1) / 2);
    MPI_Comm_disconnect(&children);
}

CASE(spawning) {
    MPI_Comm children;
    MPI_Info infos[2] = {MPI_INFO_NULL};
    char *first[] = {"child", "0", NULL}, *second[] = {"child", "1", "/", NULL};
    int codes[3] = {-1, -1, -1};
    MPI_Comm_spawn(rank == 2 ? program : NULL, first, 1, MPI_INFO_NULL, 2, WORLD, &children,
                   MPI_ERRCODES_IGNORE);
    meet_children(children, 1);
    MPI_Info_create(&infos[1]);
    MPI_Info_set(infos[1], "wdir", "/");
    MPI_Comm_spawn_multiple(2, (char *[]){program, program}, (char **[]){first, second},
                            (int[]){1, 2}, infos, 0, WORLD, &children, codes);
    if (rank == 0) INTS(codes, MPI_SUCCESS, MPI_SUCCESS, MPI_SUCCESS);
    meet_children(children, 3);
    MPI_Info_free(&infos[1]);
}

CASE(a_failed_spawn_raises_at_every_parent) {
    MPI_Comm children;
    MPI_Info info;
    int code = MPI_SUCCESS;
    FAILS(MPI_ERR_SPAWN, MPI_Comm_spawn("/no/such/program", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD,
                                        &children, &code));
    CHECK(children == MPI_COMM_NULL && (rank || code == MPI_ERR_SPAWN));
    FAILS(MPI_ERR_ARG, MPI_Comm_spawn(program, NULL, -1, MPI_INFO_NULL, 0, WORLD, &children, NULL));
    FAILS(MPI_ERR_SPAWN, MPI_Comm_spawn(program, NULL, INT_MAX, MPI_INFO_NULL, 0, WORLD, &children, NULL));
    MPI_Info_create(&info);
    MPI_Info_set(info, "host", "not-in-this-job:2");
    FAILS(MPI_ERR_SPAWN, MPI_Comm_spawn(program, NULL, 1, info, 0, WORLD, &children, NULL));
    MPI_Info_free(&info);
    MPI_Barrier(WORLD);
}
