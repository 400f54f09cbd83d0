// One rank sends 1 KiB to itself, which takes NCCL's real launch path with almost no work behind it.

#include "job.h"
#include "timing.h"

int main() {
    constexpr int exchanges = 500;
    constexpr int exchanges_in_graph = 50;
    const Job job;
    job.use_gpu("launch_loop");
    ncclComm_t comm = nullptr;
    CHECKED(ncclCommInitRank(&comm, 1, job.share_ids(1)[0], 0));
    cudaStream_t stream = nullptr;
    CHECKED(cudaStreamCreate(&stream));
    const Buffer from(256);
    const Buffer to(256);
    from.fill(1, stream);

    const auto exchange = [&](int times) {
        for (int i = 0; i < times; ++i) {
            CHECKED(ncclGroupStart());
            CHECKED(ncclSend(from.data(), from.count(), ncclFloat, 0, comm, stream));
            CHECKED(ncclRecv(to.data(), to.count(), ncclFloat, 0, comm, stream));
            CHECKED(ncclGroupEnd());
        }
    };
    // NCCL connects at first use, which is better not captured.
    exchange(1);
    to.expect(1, stream);

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    CHECKED(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    exchange(exchanges_in_graph);
    CHECKED(cudaStreamEndCapture(stream, &graph));
    CHECKED(cudaGraphInstantiateWithFlags(&replay, graph, 0));

    on_each_request([&] {
        from.fill(2, stream);
        report_time("eager launch", exchanges, [&] {
            exchange(exchanges);
            CHECKED(cudaStreamSynchronize(stream));
        });
        to.expect(2, stream);
        from.fill(3, stream);
        report_time("graph replay, per operation", exchanges, [&] {
            for (int i = 0; i < exchanges / exchanges_in_graph; ++i) {
                CHECKED(cudaGraphLaunch(replay, stream));
            }
            CHECKED(cudaStreamSynchronize(stream));
        });
        to.expect(3, stream);
    });

    CHECKED(cudaGraphExecDestroy(replay));
    CHECKED(cudaGraphDestroy(graph));
    CHECKED(ncclCommDestroy(comm));
}
