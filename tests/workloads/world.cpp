#include "world.h"

#include <sys/wait.h>

namespace {

Job job_with_gpu(const Options& options) {
    const Job job = Job::from_environment();
    if (job.size % 4 != 0) die("the scenarios need 4 ranks, or a multiple, not " + std::to_string(job.size));
    job.use_gpu(options.name);
    return job;
}

}  // namespace

World::World(const Options& options) : Job(job_with_gpu(options)), ids(share_ids(2)) {
    CHECKED(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECKED(ncclCommInitRank(&comm, size, ids[0], rank));
    step();
}

World::~World() {
    for (ncclComm_t child : children_) {
        CHECKED(ncclCommDestroy(child));
    }
    CHECKED(ncclCommDestroy(comm));
    CHECKED(cudaStreamDestroy(stream));
}

ncclComm_t World::split(int color) {
    ncclComm_t child = nullptr;
    CHECKED(ncclCommSplit(comm, color, rank, &child, nullptr));
    if (child != nullptr) children_.push_back(child);
    return child;
}

void World::enqueue_sum(ncclComm_t group) const {
    CHECKED(ncclAllReduce(buffer.data(), buffer.data(), buffer.count(), ncclFloat32, ncclSum, group, stream));
}

void World::step(ncclComm_t group) const {
    int ranks = 0;
    CHECKED(ncclCommCount(group, &ranks));
    buffer.fill(1, stream);
    enqueue_sum(group);
    buffer.expect(ranks, stream);
}

void World::send(const Buffer& from, int peer, ncclComm_t group) const {
    CHECKED(ncclSend(from.data(), from.count(), ncclFloat32, peer, group, stream));
}

void World::receive(const Buffer& into, int peer, ncclComm_t group) const {
    CHECKED(ncclRecv(into.data(), into.count(), ncclFloat32, peer, group, stream));
}

void World::wait() const {
    CHECKED(cudaStreamSynchronize(stream));
}

int reap(int child) {
    int status = 0;
    if (waitpid(child, &status, 0) != child) die("waitpid failed");
    return status;
}
