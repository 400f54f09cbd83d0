#include "bench/programs/collectives.h"

#include <algorithm>

#include "util/clock.h"

namespace nccl_diag::bench {
namespace {

/// A rank's values repeat after this prime, so that a block in the wrong place shows. Sums of them stay
/// exact.
constexpr std::size_t period = 509;
constexpr std::size_t staged_floats = period * 2048;
constexpr std::size_t gathered_floats_per_rank = 256;
constexpr std::size_t max_samples = std::size_t{1} << 20;

std::vector<float> values_of(int rank) {
    std::vector<float> cycle(period);
    for (std::size_t index = 0; index < period; ++index)
        cycle[index] = static_cast<float>(1 + (index * (1 + rank % (period - 1)) + rank) % period);
    return cycle;
}

std::vector<float> sums_of(int ranks) {
    std::vector<float> sums(period);
    for (int rank = 0; rank < ranks; ++rank)
        std::ranges::transform(sums, values_of(rank), sums.begin(), std::plus());
    return sums;
}

bool is_in_blocks(Collective collective) {
    return collective == Collective::all_gather || collective == Collective::reduce_scatter ||
           collective == Collective::all_to_all;
}

std::size_t floats_for(std::uint64_t bytes, int ranks) {
    return std::max<std::size_t>(bytes / sizeof(float), ranks);
}

}  // namespace

Collectives::Collectives(const Job& job, std::uint64_t max_size)
    : job_(job),
      sent_(floats_for(max_size, job.size)),
      received_(sent_.count()),
      gathered_(gathered_floats_per_rank * job.size),
      staging_(std::min(staged_floats, sent_.count())) {
    CHECKED(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    const std::vector<float> cycle = values_of(job.rank);
    for (std::size_t index = 0; index < staging_.size(); ++index)
        staging_[index] = cycle[index % period];
    for (std::size_t start = 0; start < sent_.count(); start += staging_.size()) {
        const std::size_t bytes = std::min(staging_.size(), sent_.count() - start) * sizeof(float);
        CHECKED(
            cudaMemcpyAsync(sent_.data() + start, staging_.data(), bytes, cudaMemcpyHostToDevice, stream_));
    }
    CHECKED(cudaStreamSynchronize(stream_));
    CHECKED(ncclCommInitRank(&communicator_, job.size, job.share_ids(1).front(), job.rank));
}

Collectives::~Collectives() {
    ncclCommDestroy(communicator_);
    cudaStreamDestroy(stream_);
}

void Collectives::gather_bytes(const void* own, void* all, std::size_t size) {
    if (size > gathered_floats_per_rank * sizeof(float)) die("a record is too large to gather");
    char* start = reinterpret_cast<char*>(gathered_.data());
    CHECKED(cudaMemcpyAsync(start + size * job_.rank, own, size, cudaMemcpyHostToDevice, stream_));
    CHECKED(ncclAllGather(start + size * job_.rank, start, size, ncclChar, communicator_, stream_));
    CHECKED(cudaMemcpyAsync(all, start, size * job_.size, cudaMemcpyDeviceToHost, stream_));
    CHECKED(cudaStreamSynchronize(stream_));
}

void Collectives::launch(Collective collective, std::size_t count) {
    const std::size_t block = count / job_.size;
    const float* from = sent_.data();
    float* to = received_.data();
    switch (collective) {
        case Collective::all_reduce:
            return CHECKED(ncclAllReduce(from, to, count, ncclFloat, ncclSum, communicator_, stream_));
        case Collective::all_gather:
            return CHECKED(ncclAllGather(from, to, block, ncclFloat, communicator_, stream_));
        case Collective::reduce_scatter:
            return CHECKED(ncclReduceScatter(from, to, block, ncclFloat, ncclSum, communicator_, stream_));
        case Collective::broadcast:
            return CHECKED(ncclBroadcast(from, to, count, ncclFloat, 0, communicator_, stream_));
        case Collective::all_to_all:
            CHECKED(ncclGroupStart());
            for (int peer = 0; peer < job_.size; ++peer) {
                CHECKED(ncclSend(from + peer * block, block, ncclFloat, peer, communicator_, stream_));
                CHECKED(ncclRecv(to + peer * block, block, ncclFloat, peer, communicator_, stream_));
            }
            return CHECKED(ncclGroupEnd());
        case Collective::send_receive:
            CHECKED(ncclGroupStart());
            CHECKED(ncclSend(from, count, ncclFloat, (job_.rank + 1) % job_.size, communicator_, stream_));
            CHECKED(ncclRecv(to, count, ncclFloat, (job_.rank + job_.size - 1) % job_.size, communicator_,
                             stream_));
            return CHECKED(ncclGroupEnd());
    }
}

void Collectives::clear_result(std::size_t count) {
    CHECKED(cudaMemsetAsync(received_.data(), 0, count * sizeof(float), stream_));
}

std::uint64_t Collectives::count_mismatches(std::size_t start, std::size_t count,
                                            const std::vector<float>& cycle, std::size_t phase) {
    std::uint64_t wrong = 0;
    phase %= period;
    for (std::size_t done = 0; done < count; done += staging_.size()) {
        const std::size_t part = std::min(staging_.size(), count - done);
        CHECKED(cudaMemcpyAsync(staging_.data(), received_.data() + start + done, part * sizeof(float),
                                cudaMemcpyDeviceToHost, stream_));
        CHECKED(cudaStreamSynchronize(stream_));
        for (std::size_t index = 0; index < part; ++index) {
            wrong += staging_[index] != cycle[phase] ? 1 : 0;
            if (++phase == period) phase = 0;
        }
    }
    return wrong;
}

std::uint64_t Collectives::count_wrong(Collective collective, std::size_t count) {
    const std::size_t block = count / job_.size;
    if (collective == Collective::all_reduce) return count_mismatches(0, count, sums_of(job_.size), 0);
    if (collective == Collective::reduce_scatter)
        return count_mismatches(0, block, sums_of(job_.size), job_.rank * block);
    if (collective == Collective::broadcast) return count_mismatches(0, count, values_of(0), 0);
    if (collective == Collective::send_receive)
        return count_mismatches(0, count, values_of((job_.rank + job_.size - 1) % job_.size), 0);
    std::uint64_t wrong = 0;
    for (int peer = 0; peer < job_.size; ++peer)
        wrong += count_mismatches(peer * block, block, values_of(peer),
                                  collective == Collective::all_to_all ? job_.rank * block : 0);
    return wrong;
}

Row Collectives::measure(Collective collective, std::uint64_t bytes, int iterations, double seconds,
                         void (*on_progress)()) {
    const std::size_t ranks = is_in_blocks(collective) ? job_.size : 1;
    const std::size_t count = floats_for(bytes, static_cast<int>(ranks)) / ranks * ranks;
    std::vector<cudaEvent_t> events(iterations + 1);
    for (cudaEvent_t& event : events)
        CHECKED(cudaEventCreate(&event));

    // The first operation connects the ranks.
    clear_result(count);
    launch(collective, count);
    Row own{
        .collective = collective, .bytes = count * sizeof(float), .wrong = count_wrong(collective, count)};
    std::vector<float> samples;
    double total = 0;
    const double end = monotonic_seconds() + seconds;
    // Rank 0 says when to stop, which also lines the ranks up after their checks.
    while (gather<int>(own.operations == 0 || monotonic_seconds() < end).front() != 0) {
        // Keeps the GPU busy while the timed ones are queued.
        launch(collective, count);
        clear_result(count);
        CHECKED(cudaEventRecord(events[0], stream_));
        for (int index = 1; index <= iterations; ++index) {
            launch(collective, count);
            CHECKED(cudaEventRecord(events[index], stream_));
        }
        CHECKED(cudaStreamSynchronize(stream_));
        for (int index = 1; index <= iterations; ++index) {
            float milliseconds = 0;
            CHECKED(cudaEventElapsedTime(&milliseconds, events[index - 1], events[index]));
            total += milliseconds / 1e3;
            if (samples.size() < max_samples) samples.push_back(milliseconds / 1e3F);
        }
        own.operations += iterations;
        own.wrong += count_wrong(collective, count);
        on_progress();
    }
    for (cudaEvent_t event : events)
        cudaEventDestroy(event);

    std::ranges::sort(samples);
    own.mean = total / static_cast<double>(own.operations);
    own.min = samples.front();
    own.median = samples[samples.size() / 2];
    own.p99 = samples[samples.size() * 99 / 100];
    own_wrong_ += own.wrong;
    const std::vector<Row> all = gather(own);
    Row slowest = *std::ranges::max_element(all, {}, &Row::mean);
    slowest.collective = collective;
    slowest.wrong = 0;
    for (const Row& row : all)
        slowest.wrong += row.wrong;
    return slowest;
}

}  // namespace nccl_diag::bench
