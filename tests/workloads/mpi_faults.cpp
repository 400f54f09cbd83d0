// An MPI program whose rank 2 commits the fault that its argument names, before the third all-reduce.
#include <mpi.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

#include "job.h"

[[gnu::noinline]] static void wait_for_lost_message() {
    int message = 0;
    MPI_Recv(&message, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void commit(std::string_view fault) {
    if (fault == "lost-message") wait_for_lost_message();
    if (fault == "abort") MPI_Abort(MPI_COMM_WORLD, 7);
    if (fault == "exit") exit(3);
    if (fault == "kill") raise(SIGKILL);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    const std::string_view fault = argc > 1 ? argv[1] : "";
    Job job = Job::from_environment();
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    job.use_gpu("mpi_faults");

    ncclUniqueId id{};
    if (job.rank == 0) CHECKED(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    ncclComm_t comm = nullptr;
    CHECKED(ncclCommInitRank(&comm, job.size, id, job.rank));

    const Buffer ones(1024);
    for (int step = 1; step <= 3; ++step) {
        if (step == 3 && job.rank == 2) commit(fault);
        if (step == 3 && job.rank != 2 && fault == "skips-barrier") MPI_Barrier(MPI_COMM_WORLD);
        ones.fill(1, nullptr);
        CHECKED(ncclAllReduce(ones.data(), ones.data(), ones.count(), ncclFloat32, ncclSum, comm, nullptr));
        ones.expect(job.size, nullptr);
    }
    CHECKED(ncclCommDestroy(comm));
    MPI_Finalize();
    return 0;
}
