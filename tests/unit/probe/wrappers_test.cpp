#include <atomic>
#include <set>
#include <thread>

#include "own_ledger.h"
#include "probe/nccl_hash.h"

using namespace nccl_diag;
using enum CommunicatorState;
using probe::in_progress;
using probe::invalid_argument;

namespace {

History history_of(const Communicator& communicator) {
    REQUIRE(communicator.calls.history);
    return communicator.calls.history.value_or(History{});
}

void poll_until(Handle comm, Result state) {
    null_nccl()->async_state = state;
    ncclCommGetAsyncError(comm, &state);
}

std::uint64_t times(std::uint64_t a, std::uint64_t b) {
    return static_cast<__uint128_t>(a) * b % digest_modulus;
}

}  // namespace

TEST_CASE_METHOD(OwnLedger, "an init is evidence while it blocks, under NCCL's own hash") {
    const UniqueId id{{'\x80', 2, '\x80', 2, '\x80', 2, '\x80', 2, 2, 0, 0x73, 0x73, 0x7f, 0, 0, 1}};
    Handle comm = nullptr;
    const Moment before = now();
    during([&] { ncclCommInitRankScalable(&comm, 8, 5, 1, &id, nullptr); },
           [&] { CHECK(last().state == initialising); });
    const Communicator seen = last();
    CHECK(seen.id == 0xd6b5ebaf9f0d668d);
    CHECK(seen.nccl_hash == seen.id);
    CHECK(seen.init_call == "ncclCommInitRankScalable");
    CHECK((seen.rank == 5 && seen.size == 8 && seen.state == ready && seen.wrapped && !seen.profiled));
    CHECK((before.seconds - 1 < seen.entered_at.seconds && seen.entered_at <= seen.changed_at));
    during([&] { ncclCommFinalize(comm); }, [&] { CHECK(last().state == closing); });
    CHECK(last().state == destroyed);
    ncclCommDestroy(comm);
    CHECK(last().state == destroyed);
}

TEST_CASE_METHOD(OwnLedger, "grouped inits begin at the outermost end, and share an id") {
    const UniqueId id = new_unique_id();
    Handle comms[2];
    ncclGroupStart();
    ncclGroupStart();
    ncclCommInitRank(&comms[0], 2, id, 0);
    ncclCommInitRank(&comms[1], 2, id, 1);
    ncclGroupEnd();
    CHECK(all().empty());
    during(ncclGroupEnd, [&] { CHECK((all().size() == 2 && last().state == initialising)); });
    CHECK((all()[0].id == all()[1].id && all()[0].state == ready));

    // As under NCCL_COMM_ID, where the next communicator has the same id, and we may have another rank in it.
    new_communicator(4, 3, id);
    CHECK(last().id != all()[0].id);
    CHECK(last().nccl_hash == all()[0].id);
}

TEST_CASE_METHOD(OwnLedger, "a refused init does not use up its id") {
    const UniqueId id = new_unique_id();
    answering(invalid_argument, [&] { new_communicator(4, 9, id); });
    CHECK((last().state == failed && last().error == invalid_argument));
    new_communicator(4, 1, id);
    CHECK(all()[0].id == all()[1].id);
}

TEST_CASE_METHOD(OwnLedger, "a non-blocking init ends when polled, used or aborted") {
    Handle comm = nullptr;
    null_nccl()->async_state = in_progress;
    answering(GENERATE(0, in_progress), [&] { comm = new_communicator(); });
    poll_until(comm, in_progress);
    CHECK(last().state == initialising);
    SECTION("success") {
        poll_until(comm, 0);
        CHECK(last().state == ready);
    }
    SECTION("failure") {
        poll_until(comm, 6);
        CHECK((last().state == failed && last().error == 6));
    }
    SECTION("use") {
        all_reduce(comm);
        CHECK((last().state == ready && last().calls.count == 1));
    }
    SECTION("abort") {
        during([&] { ncclCommAbort(comm); }, [&] { CHECK(last().state == aborted); });
    }
}

TEST_CASE_METHOD(OwnLedger, "each InitAll has an id of its own") {
    Handle comms[2];
    ncclCommInitAll(comms, 2, nullptr);
    ncclCommInitAll(comms, 2, nullptr);
    const auto seen = all();
    REQUIRE(seen.size() == 4);
    CHECK((seen[0].id == seen[1].id && seen[1].id != seen[2].id && seen[2].id == seen[3].id));
    CHECK((seen[3].rank == 1 && seen[3].origin == Origin::init_all && seen[3].state == ready));
}

TEST_CASE_METHOD(OwnLedger, "ranks agree on their children's ids, though one sat out a shrink") {
    Handle parents[2];
    Handle child = nullptr;
    ncclCommInitAll(parents, 2, nullptr);
    int excluded[] = {1};
    ncclCommShrink(parents[0], excluded, 1, &child, nullptr, 0);
    CHECK((last().origin == Origin::shrink && last().excluded == std::vector{1} && last().size == 1));

    Handle children[2];
    ncclGroupStart();
    ncclCommSplit(parents[0], 7, 1, &children[0], nullptr);
    ncclCommSplit(parents[1], 7, 0, &children[1], nullptr);
    during(ncclGroupEnd, [&] { CHECK((last().rank == -1 && last().state == initialising)); });
    const auto seen = all();
    CHECK(seen[3].id == seen[4].id);
    CHECK((seen[3].rank == 1 && seen[4].rank == 0 && seen[3].size == 2));
    CHECK((seen[3].parent_serial == seen[0].serial && seen[3].child_number == 2 && seen[0].children == 2));

    during([&] { ncclCommSplit(parents[0], -1, 0, &child, nullptr); },
           [&] { CHECK(last().state == initialising); });
    CHECK(last().state == destroyed);
}

TEST_CASE_METHOD(OwnLedger, "a non-blocking split is found through its parent or at its first use") {
    Handle parent = new_communicator();
    Handle child = nullptr;
    null_nccl()->defer_split = true;
    ncclCommSplit(parent, 0, 3, &child, nullptr);
    poll_until(parent, in_progress);
    CHECK(last().state == initialising);
    child = null_nccl()->deferred;
    if (GENERATE(true, false)) {
        poll_until(parent, 0);
        CHECK((last().state == ready && last().rank == 3));
    }
    all_reduce(child);
    CHECK((last().state == ready && last().rank == 3 && last().calls.count == 1));
}

TEST_CASE_METHOD(OwnLedger, "old and new ranks agree on a grown communicator") {
    const UniqueId first = new_unique_id();
    std::uint64_t magic = 0;
    std::memcpy(&magic, first.bytes, sizeof magic);
    magic = probe::nccl_hash(magic, std::uint64_t{1});
    UniqueId second{};
    std::memcpy(second.bytes, &magic, sizeof magic);

    Handle parent = new_communicator(2, 1, first);
    Handle grown[2];
    ncclGroupStart();
    ncclCommGrow(parent, 3, nullptr, -1, &grown[0], nullptr);
    ncclCommGrow(nullptr, 3, &second, 2, &grown[1], nullptr);
    ncclGroupEnd();
    CHECK((all()[1].id == all()[2].id && all()[1].rank == 1 && all()[2].rank == 2));
}

TEST_CASE_METHOD(OwnLedger, "an operation is counted on entry, unless NCCL refuses or drops it") {
    Handle comm = new_communicator();
    during([&] { all_reduce(comm); }, [&] { CHECK((last().calls.count == 1 && last().in_call)); });
    const Communicator before = last();
    CHECK((!before.in_call && before.thread != 0));
    answering(invalid_argument, [&] { CHECK(all_reduce(comm, 77) == invalid_argument); });
    answering(invalid_argument, [&] { ncclSend(nullptr, 1, int8, 0, comm, nullptr); });
    all_reduce(comm, 0);
    CHECK(last().calls == before.calls);
    CHECK((last().error == invalid_argument && last().p2p_ops == 0 && last().peers.empty()));
    ncclBcast(nullptr, 5, int32, 2, comm, nullptr);
    const History history = history_of(last());
    REQUIRE(history.recent == std::vector{0, 1});
    const Operation& operation = history.shapes[1].operation;
    CHECK(operation == Operation{"Broadcast", 5, "int32", "", 2, operation.fingerprint});
}

TEST_CASE_METHOD(OwnLedger, "a group shows only once it ends") {
    Handle one = new_communicator();
    Handle other = new_communicator();
    ncclGroupStart();
    all_reduce(one, 1);
    all_reduce(one, 2);
    ncclSend(nullptr, 1, int8, 2, other, nullptr);
    ncclSend(nullptr, 1, int8, 2, other, nullptr);
    ncclRecv(nullptr, 1, int8, 0, other, nullptr);
    CHECK((all()[0].calls.count == 0 && !all()[0].in_call && all()[1].p2p_ops == 0));
    SECTION("well") {
        during(ncclGroupEnd,
               [&] { CHECK((all()[0].in_call && all()[1].in_call && all()[0].calls.count == 2)); });
        CHECK((all()[0].calls.regrouped && !all()[0].in_call));
        CHECK(history_of(all()[0]).mid_group == std::vector<std::uint64_t>{1});
        const std::vector<PeerTraffic> peers = last().peers;
        REQUIRE(peers.size() == 2);
        CHECK((peers[0].peer == 0 && peers[0].sends.called == 0 && peers[0].receives.called == 1));
        CHECK((peers[1].peer == 2 && peers[1].sends.called == 2 && peers[1].receives.called == 0));
        CHECK(peers[1].sends.sizes == Digest{.count = 2, .sum = 2, .weighted = 3});
    }
    SECTION("without blocking") {
        answering(in_progress, ncclGroupEnd);
        CHECK((all()[0].in_call && all()[1].in_call));
        poll_until(one, 0);
        CHECK((!all()[0].in_call && all()[1].in_call));
    }
    SECTION("in failure or simulation") {
        GENERATE(true, false) ? answering(5, ncclGroupEnd) : void(ncclGroupSimulateEnd(nullptr));
        CHECK((all()[0].calls.count == 0 && all()[1].p2p_ops == 0));
        all_reduce(one, 2);
        CHECK(history_of(all()[0]).shapes.at(0).first_use == 1);
    }
}

TEST_CASE_METHOD(OwnLedger, "the order of operations is kept by stream, over all communicators") {
    Handle one = new_communicator();
    Handle other = new_communicator();
    long second_stream = 0;
    all_reduce(one);
    ncclGroupStart();
    ncclRecv(nullptr, 1, int8, 2, other, nullptr);
    ncclRecv(nullptr, 1, int8, 2, other, nullptr);
    ncclSend(nullptr, 1, int8, 0, other, nullptr);
    ncclGroupEnd();
    ncclBcast(nullptr, 5, int32, 2, one, &second_stream);

    const std::vector<Queued> collectives = all()[0].queued;
    REQUIRE(collectives.size() == 2);
    const std::uint64_t first = collectives[0].ticket;
    CHECK(collectives[0] == Queued{first, 0, QueuedKind::collective, 0, 1, 1, Blocking::always});
    // A broadcast and a small send may finish before the other ranks have begun.
    CHECK(all()[1].queued ==
          std::vector<Queued>{{first + 1, 0, QueuedKind::receive, 2, 1, 2, Blocking::always},
                              {first + 1, 0, QueuedKind::send, 0, 1, 1, Blocking::never}});
    CHECK((collectives[1].ticket == first + 2 && collectives[1].stream != 0));
    CHECK(collectives[1].blocking == Blocking::never);
}

TEST_CASE_METHOD(OwnLedger, "fingerprints differ only where NCCL minds") {
    Handle comm = new_communicator();
    const auto print = [&](Result) {
        const History history = history_of(last());
        return history.shapes[history.recent.back()].operation.fingerprint;
    };
    const auto broadcast = [&](size_t count, int type, int root) {
        return print(ncclBroadcast(nullptr, nullptr, count, type, root, comm, nullptr));
    };
    const auto gather = [&](size_t count, int type) {
        return print(ncclAllGather(nullptr, nullptr, count, type, comm, nullptr));
    };
    const auto reduce = [&](int root) {
        return print(ncclReduce(nullptr, nullptr, 8, float32, sum, root, comm, nullptr));
    };
    CHECK(print(all_reduce(comm, 8, int32)) == print(all_reduce(comm, 8, uint32)));
    CHECK(print(all_reduce(comm, 8, float32, 1234)) == print(all_reduce(comm, 8, float32, 98765)));
    CHECK(broadcast(8, float32, 0) == broadcast(32, uint8, 0));
    CHECK(gather(8, float32) == gather(16, float16));
    const std::vector prints{print(all_reduce(comm, 8)),
                             print(all_reduce(comm, 4)),
                             print(all_reduce(comm, 8, int32)),
                             print(all_reduce(comm, 8, float16)),
                             print(all_reduce(comm, 8, bfloat16)),
                             print(all_reduce(comm, 8, float32, maximum)),
                             broadcast(8, float32, 0),
                             broadcast(8, float32, 1),
                             broadcast(8, int8, 0),
                             gather(8, float32),
                             reduce(0),
                             reduce(1)};
    CHECK(std::set(prints.begin(), prints.end()).size() == prints.size());
}

TEST_CASE_METHOD(OwnLedger, "a mismatch can be recovered after the ring has wrapped") {
    Handle right = new_communicator();
    Handle wrong = new_communicator();
    for (int number = 1; number <= 70'000; ++number) {
        all_reduce(right, 1 + number % 3);
        all_reduce(wrong, number == 1234 ? 99 : 1 + number % 3);
    }
    std::vector<std::uint64_t> counts;
    for (const Digest& digest : last().calls.digests) {
        counts.push_back(digest.count);
    }
    CHECK(counts == std::vector<std::uint64_t>{65'536, 69'632, 69'888, 70'000});
    const History ours = history_of(all()[0]);
    const History theirs = history_of(all()[1]);
    const auto less = [](std::uint64_t a, std::uint64_t b) {
        return (a + digest_modulus - b) % digest_modulus;
    };
    const std::uint64_t difference = less(theirs.digest.sum, ours.digest.sum);
    CHECK(less(theirs.digest.weighted, ours.digest.weighted) == times(1234, difference));
    CHECK((theirs.shapes.at(3).first_use == 1234 && theirs.recent.size() == 256));
    CHECK(difference == less(theirs.shapes[3].operation.fingerprint, ours.shapes[0].operation.fingerprint));
}

TEST_CASE_METHOD(OwnLedger, "more shapes, peers or grouped calls than fit lose only detail") {
    Handle comm = new_communicator(1000, 0);
    all_reduce(comm, 1);
    ncclGroupStart();
    for (int i = 2; i <= 1000; ++i) {
        all_reduce(comm, i);
        ncclSend(nullptr, 1, int8, i - 1, comm, nullptr);
    }
    CHECK(history_of(last()).recent.empty());
    ncclGroupEnd();
    const Communicator seen = last();
    const History history = history_of(seen);
    CHECK((seen.p2p_ops == 999 && seen.peers_incomplete && seen.peers.size() == 256));
    REQUIRE(history.recent.size() == 256);
    CHECK(history.shapes[history.recent.front()].operation.count == 745);
    CHECK(history.shapes[history.recent.back()].first_use == 0);
}

TEST_CASE_METHOD(OwnLedger, "detail comes on request or at the end, and is not progress") {
    Handle comm = new_communicator();
    all_reduce(comm);
    const auto& shown = process().communicators;
    CHECK((refresh(false) && !shown.back().calls.history));
    const Moment changed_at = shown.back().changed_at;
    poll_until(comm, 0);
    CHECK(!refresh(false));
    CHECK((refresh(true) && shown.back().calls.history));
    CHECK((shown.back().changed_at == changed_at && process().advanced_at == changed_at));
    ncclCommDestroy(comm);
    CHECK((refresh(false) && shown.back().calls.history));
}

TEST_CASE_METHOD(OwnLedger, "slots are reused, but never a live one") {
    Handle lasting = new_communicator();
    std::set<std::uint32_t> closed;
    for (int made = 1; made <= 3000; ++made) {
        Handle comm = new_communicator();
        all_reduce(comm);
        ncclCommDestroy(comm);
        if (made % 200 != 0) continue;
        for (const Communicator& seen : all()) {
            if (seen.state == destroyed && seen.calls.count == 1) closed.insert(seen.serial);
        }
    }
    CHECK(closed.size() == 3000);
    skipped() += 3;
    CHECK(all().size() == 1 + 64);

    std::vector<Handle> crowd(1100);
    for (Handle& comm : crowd) {
        comm = new_communicator();
    }
    all_reduce(lasting);
    null_nccl()->all_reduces = 0;
    CHECK((all_reduce(crowd.back()) == 0 && null_nccl()->all_reduces == 1));
    CHECK(all()[0].calls.count == 1);
    for (Handle comm : crowd) {
        ncclCommDestroy(comm);
    }
}

TEST_CASE_METHOD(OwnLedger, "a digest is never torn while it is written") {
    Handle comm = new_communicator();
    all_reduce(comm);
    const std::uint64_t print = last().calls.digests.back().sum;
    std::atomic<bool> stop = false;
    std::thread writer([&] {
        while (!stop)
            all_reduce(comm);
    });
    int torn = 0;
    for (int look = 0; look < 3000; ++look) {
        refresh(false);
        for (const Digest& digest : process().communicators.back().calls.digests) {
            torn += digest.sum != times(digest.count, print) ||
                    digest.weighted != times(digest.count * (digest.count + 1) / 2, print);
        }
    }
    stop = true;
    writer.join();
    CHECK(torn == 0);
}
