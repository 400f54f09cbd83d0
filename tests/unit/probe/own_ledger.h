#pragma once

#include <functional>

#include "fake_agent.h"
#include "null_nccl.h"
#include "testing.h"
#include "util/clock.h"

/// The ledger of the test program itself, which is linked to the probe and then to the null NCCL.
/// There is one for all tests, so each looks only at the communicators that it has made.
class OwnLedger {
  public:
    OwnLedger() {
        *null_nccl() = {};
        refresh(false);
        first_serial_ = process().communicators.empty() ? 0 : process().communicators.back().serial + 1;
    }

    bool refresh(bool detail = true) {
        static nccl_diag::LedgerReader reader = connect();
        return reader.refresh(process(), now(), detail);
    }

    /// This test's communicators as they are now, in order of creation.
    std::vector<nccl_diag::Communicator> all() {
        refresh();
        std::vector<nccl_diag::Communicator> own = process().communicators;
        std::erase_if(own, [&](const auto& communicator) { return communicator.serial < first_serial_; });
        return own;
    }

    nccl_diag::Communicator last() {
        const auto own = all();
        REQUIRE(!own.empty());
        return own.back();
    }

    /// Runs `inside` within the next NCCL call that `action` makes, and has that call give `result`.
    static void during(const std::function<void()>& action, const std::function<void()>& inside,
                       Result result = 0) {
        static std::function<Result()> step;
        bool ran = false;
        step = [&] {
            null_nccl()->on_call = nullptr;
            inside();
            ran = true;
            return result;
        };
        null_nccl()->on_call = [] { return step(); };
        action();
        REQUIRE(ran);
    }

    static void answering(Result result, const std::function<void()>& action) {
        during(
            action, [] {}, result);
    }

    static nccl_diag::Process& process() {
        static nccl_diag::Process own;
        return own;
    }

    static nccl_diag::Moment now() { return {nccl_diag::monotonic_seconds() + skipped()}; }
    static nccl_diag::Seconds& skipped() {
        static nccl_diag::Seconds seconds = 0;
        return seconds;
    }

  private:
    static nccl_diag::LedgerReader connect() {
        FakeAgent agent;
        setenv("NCCL_DIAG_AGENT", agent.address().c_str(), 1);
        std::optional<nccl_diag::LedgerReader> reader;
        null_nccl()->id_blocks = true;
        during(new_unique_id, [&] { reader = agent.take_ledger(); });
        null_nccl()->id_blocks = false;
        if (!reader) throw std::runtime_error("the probe sent no ledger before NCCL could log");
        return std::move(*reader);
    }

    std::uint32_t first_serial_ = 0;
};
