/* Point to point, requests, and progress. */
#include "check.h"

static int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

CASE(messages_of_every_size_keep_their_order) {
    int sizes[] = {0, 1, 2048, 2049, LARGE, 3}, *out = series(rank, LARGE), *in = series(0, LARGE);
    MPI_Status status;
    for (int turn = 0; turn < 2; turn++)
        for (int i = 0; i < 6; i++) {
            if (rank % 2 == turn) {
                MPI_Send(out, sizes[i], MPI_INT, rank ^ 1, i, WORLD);
                continue;
            }
            status.MPI_ERROR = 42;
            MPI_Recv(in, LARGE, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
            CHECK(status.MPI_SOURCE == (rank ^ 1) && status.MPI_TAG == i && status.MPI_ERROR == 42);
            CHECK(count_of(&status, MPI_INT) == sizes[i] && is_series(in, rank ^ 1, sizes[i]));
        }
    EQUAL(count_of(&status, MPI_DOUBLE), MPI_UNDEFINED);
    free(in), free(out);
}

CASE(sendrecv_round_a_ring) {
    int *out = series(rank, LARGE), *in = series(0, LARGE);
    MPI_Status status;
    MPI_Sendrecv(out, LARGE, MPI_INT, next, 1, in, LARGE, MPI_INT, previous, 1, WORLD, &status);
    CHECK(is_series(in, previous, LARGE) && status.MPI_SOURCE == previous);
    MPI_Sendrecv_replace(in, LARGE, MPI_INT, previous, 2, next, 2, WORLD, IGNORE);
    CHECK(is_series(in, rank, LARGE));
    MPI_Sendrecv(out + 5, LARGE - 5, MPI_INT, 0, 3, in, LARGE, MPI_INT, 0, 3, MPI_COMM_SELF, IGNORE);
    CHECK(is_series(in, rank + 5, LARGE - 5));
    free(in), free(out);
}

CASE(a_synchronous_send_waits_for_its_match) {
    MPI_Request request;
    int done, value = -1;
    for (int count = 0; count < 2; count++) {
        MPI_Issend(&rank, count, MPI_INT, next, 0, WORLD, &request);
        /* The message has arrived, but is not matched. */
        MPI_Probe(previous, 0, WORLD, IGNORE);
        MPI_Barrier(WORLD);
        MPI_Test(&request, &done, IGNORE);
        CHECK(!done);
        MPI_Barrier(WORLD);
        MPI_Recv(&value, 1, MPI_INT, previous, 0, WORLD, IGNORE);
        MPI_Wait(&request, IGNORE);
    }
    CHECK(value == previous && request == MPI_REQUEST_NULL);

    /* The message after a blocking synchronous send cannot arrive before that one is received. */
    if (rank % 2) {
        MPI_Ssend(&rank, 1, MPI_INT, previous, 1, WORLD);
        MPI_Send(NULL, 0, MPI_INT, previous, 2, WORLD);
        return;
    }
    MPI_Probe(next, 1, WORLD, IGNORE);
    for (int i = 0; i < 100; i++) {
        MPI_Iprobe(next, 2, WORLD, &done, IGNORE);
        CHECK(!done);
    }
    MPI_Recv(&value, 1, MPI_INT, next, 1, WORLD, IGNORE);
    MPI_Recv(NULL, 0, MPI_INT, next, 2, WORLD, IGNORE);
    EQUAL(value, next);
}

CASE(ready_and_persistent_requests) {
    MPI_Request receives[3], sends[3], request;
    int in[3], out, done;
    for (int i = 0; i < 3; i++) MPI_Recv_init(&in[i], 1, MPI_INT, previous, i, WORLD, &receives[i]);
    MPI_Send_init(&out, 1, MPI_INT, next, 0, WORLD, &sends[0]);
    MPI_Ssend_init(&out, 1, MPI_INT, next, 1, WORLD, &sends[1]);
    MPI_Rsend_init(&out, 1, MPI_INT, next, 2, WORLD, &sends[2]);
    for (out = 0; out < 50; out++) {
        MPI_Startall(3, receives);
        MPI_Barrier(WORLD);
        for (int i = 0; i < 3; i++) MPI_Start(&sends[i]);
        MPI_Waitall(3, sends, MPI_STATUSES_IGNORE);
        MPI_Waitall(3, receives, MPI_STATUSES_IGNORE);
        INTS(in, out, out, out);
    }
    MPI_Test(&sends[0], &done, IGNORE);
    CHECK(done && sends[0] != MPI_REQUEST_NULL);

    MPI_Startall(2, receives);
    FAILS(MPI_ERR_REQUEST, MPI_Start(receives));
    MPI_Barrier(WORLD);
    MPI_Rsend(&rank, 1, MPI_INT, next, 0, WORLD);
    MPI_Irsend(&next, 1, MPI_INT, next, 1, WORLD, &request);
    MPI_Wait(&request, IGNORE);
    MPI_Waitall(3, receives, MPI_STATUSES_IGNORE);
    INTS(in, previous, rank);
    for (int i = 0; i < 3; i++) MPI_Request_free(&sends[i]), MPI_Request_free(&receives[i]);
}

CASE(probes_and_the_null_process) {
    MPI_Status status;
    MPI_Request request;
    int found = 0, in[3] = {7};
    MPI_Send((int[]){1, 2, 3}, 3, MPI_INT, next, 5, WORLD);
    while (!found) MPI_Iprobe(MPI_ANY_SOURCE, 5, WORLD, &found, &status);
    CHECK(status.MPI_SOURCE == previous && count_of(&status, MPI_INT) == 3);
    MPI_Probe(previous, MPI_ANY_TAG, WORLD, &status);
    EQUAL(status.MPI_TAG, 5);

    MPI_Send(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    for (int way = 0; way < 4; way++) {
        memset(&status, 1, sizeof status);
        if (way == 0) MPI_Recv(in, 3, MPI_INT, MPI_PROC_NULL, 5, WORLD, &status);
        if (way == 1) MPI_Probe(MPI_PROC_NULL, 5, WORLD, &status);
        if (way == 2) MPI_Iprobe(MPI_PROC_NULL, 5, WORLD, &found, &status);
        if (way == 3) MPI_Irecv(in, 3, MPI_INT, MPI_PROC_NULL, 5, WORLD, &request);
        if (way == 3) MPI_Wait(&request, &status);
        CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
        CHECK(count_of(&status, MPI_INT) == 0 && in[0] == 7 && found);
    }
    MPI_Recv(in, 3, MPI_INT, previous, 5, WORLD, IGNORE);
}

CASE(cancel_takes_only_an_unmatched_receive) {
    MPI_Request request;
    MPI_Status status;
    int value = -1, flag;
    MPI_Irecv(&value, 1, MPI_INT, previous, 0, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag && value == -1);
    MPI_Barrier(WORLD);

    MPI_Irecv(&value, 1, MPI_INT, previous, 0, WORLD, &request);
    MPI_Ssend(&rank, 1, MPI_INT, next, 0, WORLD);
    for (flag = 0; !flag;) MPI_Request_get_status(request, &flag, &status);
    CHECK(status.MPI_SOURCE == previous && request != MPI_REQUEST_NULL);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(!flag && value == previous);
}

CASE(any_some_and_all) {
    MPI_Request requests[4] = {MPI_REQUEST_NULL};
    MPI_Status statuses[4];
    int in[4], index, flag, count, indices[4];
    for (int waits = 0; waits < 2; waits++) {
        for (int i = 1; i < 4; i++) MPI_Irecv(&in[i], 1, MPI_INT, rank, i, WORLD, &requests[i]);
        MPI_Testany(4, requests, &index, &flag, statuses);
        CHECK(!flag && index == MPI_UNDEFINED);
        MPI_Testsome(4, requests, &count, indices, statuses);
        EQUAL(count, 0);

        MPI_Send((int[]){20}, 1, MPI_INT, rank, 2, WORLD);
        MPI_Testall(4, requests, &flag, statuses);
        CHECK(!flag && requests[2] != MPI_REQUEST_NULL);
        if (waits) MPI_Waitany(4, requests, &index, statuses);
        else while (!flag) MPI_Testany(4, requests, &index, &flag, statuses);
        CHECK(index == 2 && statuses[0].MPI_TAG == 2 && requests[2] == MPI_REQUEST_NULL);

        MPI_Send((int[]){30}, 1, MPI_INT, rank, 3, WORLD);
        while (!count) (waits ? MPI_Waitsome : MPI_Testsome)(4, requests, &count, indices, statuses);
        CHECK(count == 1 && indices[0] == 3 && statuses[0].MPI_TAG == 3);

        MPI_Send((int[]){10}, 1, MPI_INT, rank, 1, WORLD);
        if (waits) MPI_Waitall(4, requests, statuses);
        else for (flag = 0; !flag;) MPI_Testall(4, requests, &flag, statuses);
        CHECK(statuses[1].MPI_TAG == 1 && statuses[0].MPI_SOURCE == MPI_ANY_SOURCE);
        INTS(in + 1, 10, 20, 30);
    }
    MPI_Waitany(4, requests, &index, statuses);
    EQUAL(index, MPI_UNDEFINED);
    MPI_Waitsome(4, requests, &count, indices, statuses);
    EQUAL(count, MPI_UNDEFINED);
    MPI_Testany(4, requests, &index, &flag, statuses);
    CHECK(flag && index == MPI_UNDEFINED);
    MPI_Waitall(0, NULL, MPI_STATUSES_IGNORE);
}

/* Each blocking send needs a receive that its peer is not waiting on, behind many other requests. */
CASE(every_call_advances_every_request) {
    enum { MANY = 300 };
    MPI_Request requests[MANY + 1], token;
    int *out = series(rank, LARGE), *in = series(-1, LARGE), small[MANY], done = 0;
    for (int polls = 0; polls < 2; polls++) {
        for (int i = 0; i < MANY; i++) MPI_Irecv(&small[i], 1, MPI_INT, rank ^ 1, 1, WORLD, &requests[i]);
        MPI_Irecv(in, LARGE, MPI_INT, rank ^ 1, 2, WORLD, &requests[MANY]);
        if (rank % 2) {
            MPI_Irecv(NULL, 0, MPI_INT, rank ^ 1, 3, WORLD, &token);
            while (polls && !done) MPI_Test(&token, &done, IGNORE);
            MPI_Wait(&token, IGNORE);
        }
        MPI_Ssend(out, LARGE, MPI_INT, rank ^ 1, 2, WORLD);
        if (rank % 2 == 0) MPI_Send(NULL, 0, MPI_INT, rank ^ 1, 3, WORLD);
        for (int i = 0; i < MANY; i++) MPI_Send(&i, 1, MPI_INT, rank ^ 1, 1, WORLD);
        MPI_Waitall(MANY + 1, requests, MPI_STATUSES_IGNORE);
        CHECK(is_series(in, rank ^ 1, LARGE) && is_series(small, 0, MANY));
    }
    free(in), free(out);
}

CASE(a_request_outlives_its_handle_type_and_communicator) {
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Request send, receive;
    int *out = series(rank, LARGE), *in = series(-1, LARGE);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_contiguous(LARGE, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Isend(out, 1, type, next, 0, comm, &send);
    MPI_Irecv(in, 1, type, previous, 0, comm, &receive);
    MPI_Request_free(&send);
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    MPI_Wait(&receive, IGNORE);
    CHECK(is_series(in, previous, LARGE));
    MPI_Barrier(WORLD);
    free(in), free(out);
}

CASE(truncation_keeps_within_the_buffer) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int in[3] = {0, 0, -1};
    for (int i = 0; i < 2; i++) MPI_Send((int[]){1, 2, 3}, 3, MPI_INT, next, 4, WORLD);
    FAILS(MPI_ERR_TRUNCATE, MPI_Recv(in, 2, MPI_INT, MPI_ANY_SOURCE, 4, WORLD, statuses));
    EQUAL(statuses[0].MPI_SOURCE, previous);
    INTS(in, 1, 2, -1);
    MPI_Isend(in, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Irecv(in, 1, MPI_INT, previous, 4, WORLD, &requests[1]);
    FAILS(MPI_ERR_IN_STATUS, MPI_Waitall(2, requests, statuses));
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
}

CASE(bad_arguments_to_messages) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Datatype uncommitted;
    int x;
    MPI_Type_contiguous(1, MPI_INT, &uncommitted);
    FAILS(MPI_ERR_BUFFER, MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_COUNT, MPI_Send(&rank, -1, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Send(&rank, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Send(&rank, 1, uncommitted, 0, 0, WORLD));
    FAILS(MPI_ERR_RANK, MPI_Send(&rank, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    FAILS(MPI_ERR_TAG, MPI_Send(&rank, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
    FAILS(MPI_ERR_COMM, MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_NULL));
    FAILS(MPI_ERR_RANK, MPI_Recv(&x, 1, MPI_INT, RANKS, 0, WORLD, IGNORE));
    FAILS(MPI_ERR_TAG, MPI_Irecv(&x, 1, MPI_INT, 0, -9, WORLD, &request));
    FAILS(MPI_ERR_RANK, MPI_Probe(-9, 0, WORLD, IGNORE));
    FAILS(MPI_ERR_REQUEST, MPI_Cancel(&request));
    FAILS(MPI_ERR_REQUEST, MPI_Request_free(&request));
    FAILS(MPI_ERR_ARG, MPI_Waitall(-1, &request, MPI_STATUSES_IGNORE));
    MPI_Type_free(&uncommitted);
}
