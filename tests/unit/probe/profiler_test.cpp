#include "own_ledger.h"
#include "probe/nccl_hash.h"
#include "profiler_calls.h"

using namespace nccl_diag;

namespace {

/// Rank 1 of 4, seen by both hooks.
struct Profiled : OwnLedger {
    Profiled() {
        const UniqueId id = new_unique_id();
        during([&] { comm = new_communicator(4, 1, id); }, [&] { nccl.init(probe::nccl_hash(id), 4, 1); });
    }

    bool sees_gpu() const {
        if (nccl.mask != 70) WARN("Skipped: /dev/shm has under 256 MiB free, so GPU events are off.");
        return nccl.mask == 70;
    }

    ProfilerCalls nccl;
    Handle comm = nullptr;
};

}  // namespace

TEST_CASE_METHOD(Profiled, "the GPU is followed though the host is thousands ahead") {
    if (!sees_gpu()) return;
    REQUIRE((all().size() == 1 && last().wrapped && last().profiled));
    std::vector<void*> operations(5000);
    for (void*& operation : operations) {
        nccl.new_kernel();
        operation = nccl.collective();
    }
    CHECK((last().launches.count == 5000 && last().started == 0 && last().calls.count == 0));
    nccl.stop_channel(nccl.start_channel(operations[0], 0));
    void* first = nccl.start_channel(operations[1], 0);
    void* second = nccl.start_channel(operations[1], 63);
    nccl.stop_channel(first);
    CHECK((last().started == 2 && last().running == 2));
    nccl.stop_channel(second);
    CHECK((last().started == 2 && last().running == 0));
    const Operation shape = last().launches.history.value_or(History{}).shapes.at(0).operation;
    CHECK(shape == Operation{"AllReduce", 1024, "float32", "", std::nullopt, shape.fingerprint});
}

TEST_CASE_METHOD(Profiled, "lost and stray events leave nothing running") {
    if (!sees_gpu()) return;
    nccl.new_kernel();
    void* never_stopped = nccl.start_channel(nccl.collective(), 5);
    void* stale = nccl.start_channel(nccl.collective(), 0);
    CHECK((last().started == 2 && last().running == 1));
    nccl.new_kernel();
    void* current = nccl.start_channel(nccl.collective(), 0);
    nccl.stop_channel(stale);
    nccl.stop_channel(never_stopped);
    CHECK(last().running == 3);
    nccl.stop_channel(current);
    CHECK(last().running == 0);
    CHECK(nccl.start_channel(nullptr, 0) == nullptr);
}

TEST_CASE_METHOD(Profiled, "time inside counts once, and only where all ranks must meet") {
    if (!sees_gpu()) return;
    constexpr std::uint64_t ms = 1'000'000;
    void* reduce = nccl.collective();
    void* shares[] = {nccl.start_channel(reduce, 0, 100 * ms), nccl.start_channel(reduce, 1, 100 * ms)};
    nccl.stop_channel(shares[0], 150 * ms);
    nccl.stop_channel(shares[1], 151 * ms);
    nccl.stop_channel(nccl.start_channel(nccl.collective("Broadcast"), 0, 200 * ms), 5000 * ms);
    CHECK(std::abs(last().time_inside.total - 0.05) < 1e-9);
    CHECK(last().time_inside.longer_than == std::array<std::uint64_t, 4>{1, 1, 0, 0});
}

TEST_CASE_METHOD(Profiled, "transfers are followed by peer and direction") {
    if (!sees_gpu()) return;
    ncclRecv(nullptr, 1, int8, 3, comm, nullptr);
    void* send = nccl.start_channel(nccl.p2p("Send", 0), 0);
    void* receive = nccl.start_channel(nccl.p2p("Recv", 3), 0);
    nccl.p2p("Recv", 3);
    nccl.stop_channel(send);
    CHECK(last().peers ==
          std::vector<PeerTraffic>{{0, {0, 1, 1, false}, {}}, {3, {}, {1, 2, 1, true, {1, 1, 1}, {{1, 2}}}}});
    CHECK((last().in_p2p && last().running == 0 && last().p2p_ops == 1));
    nccl.stop_channel(receive);
    CHECK(!last().in_p2p);
}

TEST_CASE_METHOD(Profiled, "GPU events are distrusted once NCCL has lost step, but launches go on") {
    if (!sees_gpu()) return;
    nccl.collective("AllReduce", nccl.call(false));
    void* captured = nccl.call(true);
    nccl.collective("AllReduce", captured);
    CHECK(last().profiled);
    if (GENERATE(true, false)) {
        nccl.call(false);
    } else {
        nccl.p2p("Send", 1);
    }
    nccl.start_channel(nccl.collective("AllReduce", captured), 0);
    CHECK((!last().profiled && last().running == 0 && last().launches.count == 3));
}

TEST_CASE_METHOD(Profiled, "splits made together get the right profiler each") {
    if (!sees_gpu()) return;
    Handle children[2];
    ProfilerCalls views[2];
    const bool foreseen = GENERATE(true, false);
    const std::uint64_t parent = last().nccl_hash;
    ncclGroupStart();
    ncclCommSplit(comm, 9, 2, &children[0], nullptr);
    ncclCommSplit(comm, 9, 2, &children[1], nullptr);
    during(ncclGroupEnd, [&] {
        views[1].init(foreseen ? probe::nccl_hash(parent, 2, 9) : 1111, 4, 2);
        views[0].init(foreseen ? probe::nccl_hash(parent, 1, 9) : 2222, 4, 2);
    });
    views[1].collective();
    const auto seen = all();
    REQUIRE(seen.size() == 3);
    CHECK((seen[1].profiled == foreseen && seen[2].profiled == foreseen));
    CHECK((seen[1].launches.count == 0 && seen[2].launches.count == (foreseen ? 1 : 0)));
}

TEST_CASE_METHOD(OwnLedger, "InitAll learns NCCL's hash from the profiler") {
    Handle comms[2];
    ProfilerCalls views[2];
    during([&] { ncclCommInitAll(comms, 2, nullptr); },
           [&] {
               views[1].init(4242, 2, 1);
               views[0].init(4242, 2, 0);
           });
    REQUIRE(all().size() == 2);
    CHECK((all()[0].nccl_hash == 4242 && all()[1].nccl_hash == 4242));
}

TEST_CASE_METHOD(OwnLedger, "a communicator that only the profiler sees has a record of its own") {
    ProfilerCalls nccl;
    const bool amid_another = GENERATE(false, true);
    const std::uint64_t hash = 31337 + amid_another;
    if (amid_another) {
        during([] { new_communicator(4, 1); }, [&] { nccl.init(hash, 8, 6); });
    } else {
        nccl.init(hash, 8, 6);
    }
    nccl.collective();
    const Communicator seen = last();
    CHECK((seen.id == hash && seen.rank == 6 && seen.size == 8 && seen.launches.count == 1));
    CHECK((!seen.wrapped && seen.origin == Origin::unknown && seen.state == CommunicatorState::ready));
    nccl.finalize();
    CHECK(last().state == CommunicatorState::destroyed);
}
