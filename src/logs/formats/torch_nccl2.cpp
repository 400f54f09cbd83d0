// The lines of PyTorch's backend nccl2, the default from 2.15. They name no operation.
#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

/// The tag before the message, "[TC][rank=3][name=0]", gives the process group and the rank within it.
void read_operation_timeout(LogLine& line, const Groups& groups) {
    const std::string_view tag = after(line.text, "[TC]");
    const std::string_view name = until(after(tag, "[name="), "]");
    const int rank = leading_int(after(tag, "[rank=")).value_or(-1);
    const Quote quote = line.quote(groups[0].substr(0, 300));
    LineLabels labels = line.labels;
    if (name == "0" && !labels.rank && rank >= 0 && rank < max_logged_ranks) labels.rank = rank;
    const GroupTag group{process_group_text(name), name == "0", name.empty() ? -1 : rank};
    if (CollectiveProgress* progress = progress_in(line, group, 0);
        progress != nullptr && !progress->timed_out) {
        progress->timed_out = true;
        progress->quote = quote;
    }
    line.add_event(
        {.kind = FaultKind::timed_out, .quote = quote, .code = groups.number(1).value_or(0) / 1000}, labels);
}

}  // namespace

constinit const LineRules torch_nccl2_rules = {
    {R"(\[TC\]\S* Operation timed out after (\d+) ms)", read_operation_timeout},
    {R"(Aborting process (?:on rank \d+ )?due to timeout|NCCL operation timed out|Work timed out during finalize)",
     note_event<FaultKind::timed_out>},
    {R"(CUDA error during (?:start|end) event query: (.*))",
     [](LogLine& line, const Groups& groups) { add_cuda_error(line, groups[1], FaultKind::exception); }},
    {R"(Aborting process (?:on rank \d+ )?due to |\[TC\]\S* (?:nccl hit a|A)sync error on rank |Timeout watchdog caught exception: (?:failed to get async error|NCCL ))",
     note_nccl_failure},
    {R"((?:Error|what\(\)): +(?:NCCL (?:Async Error|\w+ failed)|Failed to (?:initialize NCCL communicator|get NCCL unique ID)|failed to get async error))",
     note_nccl_failure},
};

}  // namespace nccl_diag::logs
