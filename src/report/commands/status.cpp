#include "report/commands/output.h"

#include <fmt/core.h>

#include "slurm/hostlist.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag {

std::string status_text(const Evidence& evidence, const std::vector<RankStatus>& ranks) {
    struct Row {
        std::vector<int> ranks;
        std::vector<std::string> hosts;
    };
    std::map<std::string, Row> by_state;
    for (const RankStatus& rank : ranks) {
        Row& row = by_state[rank.nccl + "; " + rank.doing + (rank.place.empty() ? "" : " at " + rank.place)];
        if (rank.rank) row.ranks.push_back(*rank.rank);
        row.hosts.push_back(rank.host);
    }
    std::vector<std::pair<std::string, Row>> rows(by_state.begin(), by_state.end());
    std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.hosts.size(); });
    std::string text = printable(fmt::format("step {}, watched for {}:", evidence.step,
                                             duration_text(evidence.now.seconds))) +
                       '\n';
    for (const auto& [state, row] : rows) {
        const std::string who = fmt::format("{} [{}] on {}", count_text(row.hosts.size(), "rank"),
                                            ranges_text(row.ranks), compress_hostlist(row.hosts));
        text += printable(fmt::format("  {:<32} {}", who, state)) + '\n';
    }
    return text;
}

}  // namespace nccl_diag
