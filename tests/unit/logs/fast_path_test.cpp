#include "logs/fast_path.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "logs/assemble/parse_state.h"
#include "store/saved.h"
#include "testing.h"

namespace nccl_diag::logs {
namespace {

struct LogShape {
    int ranks = 0;
    int inits = 0;
    int damage_percent = 0;  ///< Of the lines, which are spliced, cut, coloured or the like.
};

/// Writes a job's log, in which every rank goes through several inits and some collectives, and stops
/// anywhere.
class LogWriter {
  public:
    LogWriter(unsigned seed, LogShape shape) : random_(seed), shape_(shape), label_style_(seed % 4) {}

    std::string text() {
        std::vector<std::vector<std::string>> left(shape_.ranks);
        for (int rank = 0; rank < shape_.ranks; ++rank) {
            left[rank] = messages_of(rank);
            if (chance(30)) left[rank].resize(1 + below(std::ssize(left[rank])));
            std::ranges::reverse(left[rank]);
        }
        std::string log;
        while (std::ranges::any_of(left, [](const auto& messages) { return !messages.empty(); })) {
            for (int rank = 0; rank < shape_.ranks; ++rank) {
                for (int burst = below(6); burst > 0 && !left[rank].empty(); --burst) {
                    log += damaged(prefix_of(rank) + left[rank].back(), rank);
                    left[rank].pop_back();
                }
            }
        }
        if (chance(50)) log.resize(log.size() - 1 - below(20));
        return log;
    }

  private:
    int below(std::ptrdiff_t limit) { return static_cast<int>(random_() % limit); }
    bool chance(int percent) { return below(100) < percent; }

    std::string prefix_of(int rank) {
        ++clock_;
        const std::string labels[] = {"", fmt::format("{:4}: ", rank), fmt::format("<worker {}> ", rank),
                                      fmt::format("2025-11-18T{:02}:{:02}:{:02}.5Z ", clock_ / 3600 % 24,
                                                  clock_ / 60 % 60, clock_ % 60)};
        return fmt::format("{}n{}:{}:9 [{}] NCCL ", labels[label_style_], rank / 8, 1000 + rank, rank % 8);
    }

    std::vector<std::string> messages_of(int rank) {
        std::vector<std::string> all{"INFO Bootstrap: Using ib0:10.0.0.1<0>", "INFO NCCL version 2.28.9"};
        for (int init = 1; init <= shape_.inits; ++init) {
            const std::string milestone = fmt::format(
                "INFO ncclCommInitRank comm 0x5{0} rank {1} nranks {2} busId 1b000 commId 0x9{0} - Init ",
                init, rank, shape_.ranks);
            const auto connect = [&] {
                const char* routes[] = {"P2P/CUMEM", "NET/IB/0/GDRDMA", "NET/IB/1/GDRDMA", "SHM/direct"};
                all.push_back(fmt::format("INFO Channel 00/0 : {}[0] -> 1[1] via {}", rank,
                                          routes[below(chance(90) ? 1 : 4)]));
            };
            all.insert(all.end(), {"INFO Using network IB", milestone + "START"});
            for (const char* line :
                 {"INFO Bootstrap timings total 0.004", "INFO comm 0x51 rank 0 nRanks 8 nNodes 1",
                  "INFO Trees [0] 1/-1/-1->0->-1", "INFO Channel 00/02 : 0 1",
                  "INFO 16 coll channels, 32 p2p channels", "INFO NCCL_ALGO set by environment to Ring",
                  "INFO Connected all rings", "INFO Init timings - rank 0 total 0.47 (rest 0.05)",
                  "INFO Setting affinity"}) {
                if (chance(40)) all.emplace_back(line);
                if (chance(20)) connect();
            }
            if (chance(5)) all.emplace_back("WARN Connection closed by remote peer n1<4000>");
            if (chance(5)) all.emplace_back("INFO connect returned Connection refused, retrying");
            all.push_back(milestone + "COMPLETE");
            for (int call = 0; call < 3; ++call) {
                connect();
                all.push_back(
                    fmt::format("INFO AllReduce: opCount {} sendbuff 0x7f00 recvbuff 0x7f00 count {} "
                                "datatype 7 op 0 root 0 "
                                "comm 0x5{} [nranks={}] stream 0x66",
                                call, chance(2) ? 8 : 1024, init, shape_.ranks));
            }
        }
        return all;
    }

    std::string damaged(const std::string& line, int rank) {
        if (!chance(shape_.damage_percent)) return line + '\n';
        // A damaged call makes the reader distrust all calls, so most logs have none.
        if (contains(line, "opCount") && label_style_ != 2) return line + '\n';
        const std::string part = line.substr(0, 1 + below(std::ssize(line)));
        const std::string forms[] = {
            part,
            part + '\n',
            line + prefix_of(rank) + "INFO Using network Socket\n",
            line + ' ' + prefix_of(below(shape_.ranks)) + "INFO Trees [0] 1/-1/-1->0->-1\n",
            part + fmt::format("[rank{}]: RuntimeError: CUDA error: out of memory\n", rank),
            fmt::format("srun: error: n{}: task {}: Killed ", rank / 8, rank) + line + '\n',
            "\r 10%|#   | 1/10\r" + line + "\r\n",
            "\x1b[1m" + line + "\x1b[0m\n",
            line + "\nsocketStartConnect: Connect to 10.0.0.2<4000> failed : No route to host\n",
            line + (chance(5) ? " [repeated 3x across cluster]\n" : "\n")};
        return forms[below(std::ssize(forms))];
    }

    std::mt19937 random_;
    LogShape shape_;
    unsigned label_style_;
    int clock_ = 0;
};

/// The saved form of the evidence, line by line, and what the reader knows beside it.
Strings evidence_of(const Strings& paths, const std::function<void(ByteSource&, JobLog&)>& read_lines) {
    ParseState parsed;
    for (const std::string& path : paths) {
        parsed.files.push_back(path);
        JobLog log(parsed, [] {});
        read_lines(*open_input(path), log);
        log.finish();
    }
    std::string text;
    for (const LoggedProcess& logged : parsed.processes) {
        text += fmt::format("{}:{} lines {} to {}\n", logged.host, logged.process.pid, logged.first_line,
                            logged.last_line);
    }
    return split(text + to_saved(assemble(parsed)), "\n");
}

void check_paths_agree(unsigned seed, LogShape shape, int files) {
    const TempFolder folder;
    LogWriter writer(seed, shape);
    Strings paths;
    for (int file = 0; file < files; ++file) {
        paths.push_back(folder.write(fmt::format("{}.log", file), writer.text()));
    }
    std::uint64_t fast_lines = 0;
    const Strings fast =
        evidence_of(paths, [&](auto& source, auto& log) { fast_lines += read_lines_fast(source, log); });
    const Strings slow = evidence_of(paths, split_lines);
    INFO("seed " << seed);
    CHECK(std::cmp_greater(fast_lines, shape.ranks));
    REQUIRE(fast.size() == slow.size());
    if (const auto [one, other] = std::ranges::mismatch(fast, slow); one != fast.end()) CHECK(*one == *other);
}

}  // namespace

TEST_CASE("the fast path gives the same evidence as JobLog alone, for small jobs") {
    for (unsigned seed = 0; seed < 48; ++seed) {
        check_paths_agree(seed, {.ranks = 12, .inits = 3, .damage_percent = seed < 8 ? 0 : 10},
                          seed % 3 == 0 ? 2 : 1);
    }
}

TEST_CASE("the fast path gives the same evidence as JobLog alone, for large jobs") {
    check_paths_agree(1, {.ranks = 1100, .inits = 2}, 1);
    check_paths_agree(2, {.ranks = 1100, .inits = 2, .damage_percent = 5}, 1);
    check_paths_agree(3, {.ranks = 1100, .inits = 3, .damage_percent = 5}, 1);
}

}  // namespace nccl_diag::logs
