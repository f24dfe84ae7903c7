// A C++ program whose error handler throws.
#include <complex>
#include <csignal>
#include <cstdio>
#include <ulfm.h>

struct Failure { int code; };

static void throw_failure(MPI_Comm *, int *code, ...) { throw Failure{*code}; }

int main(int argc, char **argv) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    int rank, is_replacement;
    MPI_Init(&argc, &argv);
    MPI_Comm_create_errhandler(throw_failure, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    ulfm_join(&comm, &is_replacement);
    MPI_Comm_rank(comm, &rank);
    if (rank == 1 && !is_replacement) std::raise(SIGKILL);
    for (;;) {
        try {
            std::complex<double> sum(rank, 1);
            MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_CXX_DOUBLE_COMPLEX, MPI_SUM, comm);
            std::printf("%g+%gi\n", sum.real(), sum.imag());
            return MPI_Finalize();
        } catch (Failure) {
            ulfm_repair(&comm, nullptr);
        }
    }
}
