#include "agent/exec_cache.h"

#include <algorithm>
#include <climits>

#include "util/strings.h"

namespace nccl_diag {
namespace {

std::optional<int> rank_in(const std::string& text) {
    const auto number = leading_number(text);
    if (!number || *number > INT_MAX) return std::nullopt;
    return static_cast<int>(*number);
}

/// Reading the memory of a process in D state could block the agent too.
bool is_in_d_state(const ProcessStat& stat) {
    return stat.state == 'D';
}

}  // namespace

ExecCache::Image& ExecCache::image_of(int pid, const ProcessStat& stat) {
    used_.insert(unused_.extract(pid));
    Image& image = used_[pid];
    if (image.started != stat.started || image.stack_base != stat.stack_base) {
        image = {.started = stat.started, .stack_base = stat.stack_base};
    }
    return image;
}

RankVariables ExecCache::ranks(int pid, const ProcessStat& stat) {
    Image& image = image_of(pid, stat);
    if (!image.ranks && !is_in_d_state(stat)) {
        Variables variables = ProcessTable().environment(pid);
        if (variables.empty()) return {};  // It may be in the middle of an exec.
        image.ranks = {rank_in(variables["RANK"]), rank_in(variables["LOCAL_RANK"]),
                       variables["TORCHELASTIC_RUN_ID"]};
    }
    return image.ranks.value_or(RankVariables{});
}

bool ExecCache::has_nccl(int pid, const ProcessStat& stat, Moment now, bool urgent) {
    Image& image = image_of(pid, stat);
    const Seconds pause = urgent ? 0.4 : std::clamp(age_of(stat) / 8, 0.4, 30.0);
    if (!image.nccl && stat.size != image.size_when_read && now - image.read_at >= pause &&
        !is_in_d_state(stat)) {
        image.nccl = ProcessTable().has_nccl(pid);
        image.size_when_read = stat.size;
        image.read_at = now;
    }
    return image.nccl;
}

}  // namespace nccl_diag
