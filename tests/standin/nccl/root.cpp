#include <poll.h>

#include "nccl/bootstrap.h"
#include "nccl/release.h"

namespace standin {
namespace {

class Root {
  public:
    explicit Root(const RootHandle& handle) : magic_(handle.magic), listener_(handle.address) {}

    const Address& address() const { return listener_.address(); }

    void serve() {
        const CheckIn first = next_check_in();
        const int begin = first_rank_of_root(first.root, first.size, first.root_count);
        const int end = first_rank_of_root(first.root + 1, first.size, first.root_count);
        // With several roots, the first rank of the next run checks in here too, as rank `end`.
        const size_t expected = end - begin + (first.root_count > 1 ? 1 : 0);
        for (CheckIn arrival = first;; arrival = next_check_in()) {
            check(first, arrival);
            addresses_[arrival.rank] = arrival.address;
            const int ring = first.root_count > 1 ? first.size + 2 : first.size;
            const int previous = (arrival.rank + ring - 1) % ring;
            if (previous != arrival.rank) introduce(previous, arrival.rank);
            introduce(arrival.rank, (arrival.rank + 1) % ring);
            if (addresses_.size() == expected) return;
        }
    }

  private:
    CheckIn next_check_in() {
        // A greeting follows its connection closely, so the short wait is soon given up.
        for (int tries = 0;; ++tries) {
            if (auto socket = listener_.take({magic_, Greeting::Purpose::check_in})) {
                CheckIn arrival{};
                socket->receive(&arrival, sizeof arrival, {});
                return arrival;
            }
            pollfd readable{listener_.fd(), POLLIN};
            if (poll(&readable, 1, tries < 100 ? 1 : 500) > 0) tries = 0;
        }
    }

    void check(const CheckIn& first, const CheckIn& arrival) const {
        if (arrival.size != first.size && release_imitated.old) {
            fail(ncclInvalidUsage, "bootstrap.cc:126",
                 "Bootstrap Root : mismatch in rank count from procs %d : %d", first.size, arrival.size);
        }
        if (arrival.size != first.size || arrival.root_count != first.root_count ||
            arrival.root != first.root) {
            fail(ncclInvalidUsage, "bootstrap.cc:327",
                 "Bootstrap Root : mismatch in info from procs, nranks %d vs %d, nroots %d vs %d, iroot %d "
                 "vs %d",
                 first.size, arrival.size, first.root_count, arrival.root_count, first.root, arrival.root);
        }
        if (addresses_.contains(arrival.rank)) {
            fail(ncclInvalidUsage, "bootstrap.cc:334",
                 "Bootstrap Root : rank %d of %d ranks has already checked in", arrival.rank, first.size);
        }
    }

    void introduce(int rank, int next) {
        if (!addresses_.contains(rank) || !addresses_.contains(next)) return;
        Socket::connect(addresses_[rank], {magic_, Greeting::Purpose::root_reply}, {})
            .send(&addresses_[next], sizeof(Address), {});
    }

    uint64_t magic_;
    Listener listener_;
    std::map<int, Address> addresses_;
};

}  // namespace
}  // namespace standin

// After a failure the root just leaves, and the ranks that have checked in wait for ever.
static void* bootstrapRoot(void* argument) {
    const std::unique_ptr<standin::Root> root(static_cast<standin::Root*>(argument));
    standin::result_of([&] { root->serve(); });
    return nullptr;
}

int standin::first_rank_of_root(int root, int size, int root_count) {
    return root * (size / root_count) + std::min(root, size % root_count);
}

standin::Address standin::start_root(const RootHandle& handle) {
    auto* root = new Root(handle);
    const Address address = root->address();
    start_thread(bootstrapRoot, root);
    return address;
}
