// Rank 2 spins in MPI for a message that nobody sends, while the others wait for it in an all-reduce. With
// the argument "skips-barrier" it goes on to that all-reduce while the others spin in MPI_Barrier.
#include <mpi.h>

#include "job.h"

[[gnu::noinline]] static void wait_for_lost_message() {
    int message = 0;
    MPI_Recv(&message, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    Job job = Job::from_environment();
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    job.use_gpu("mpi_wait");

    ncclUniqueId id{};
    if (job.rank == 0) CHECKED(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    ncclComm_t comm = nullptr;
    CHECKED(ncclCommInitRank(&comm, job.size, id, job.rank));

    const Buffer ones(1024);
    for (int step = 1; step <= 3; ++step) {
        if (step == 3 && job.rank == 2 && argc == 1) wait_for_lost_message();
        if (step == 3 && job.rank != 2 && argc != 1) MPI_Barrier(MPI_COMM_WORLD);
        ones.fill(1, nullptr);
        CHECKED(ncclAllReduce(ones.data(), ones.data(), ones.count(), ncclFloat32, ncclSum, comm, nullptr));
        ones.expect(job.size, nullptr);
    }
    CHECKED(ncclCommDestroy(comm));
    MPI_Finalize();
    return 0;
}
