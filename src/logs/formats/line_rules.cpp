#include <re2/re2.h>
#include <re2/set.h>

#include <deque>
#include <stdexcept>

#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

RE2::Options pattern_options() {
    RE2::Options options(RE2::Latin1);
    options.set_max_mem(std::int64_t{16} << 20);
    return options;
}

struct CompiledRules {
    CompiledRules() {
        for (const LineRules some :
             {slurm_rules, torch_watchdog_rules, torch_nccl2_rules, launcher_rules, nccl_test_rules,
              ras_rules, stack_rules, kernel_rules, torch_store_rules, error_rules}) {
            rules.insert(rules.end(), some.begin(), some.end());
        }
        for (const LineRule& rule : rules) {
            if (std::string error; all.Add(rule.pattern, &error) < 0) throw std::logic_error(error);
            each.emplace_back(rule.pattern, pattern_options());
        }
        if (!all.Compile()) throw std::bad_alloc();
    }

    std::vector<LineRule> rules;
    RE2::Set all{pattern_options(),
                 RE2::UNANCHORED};  ///< Tries every pattern in one pass, but gives no groups.
    std::deque<RE2> each;
};

}  // namespace

bool apply_first_rule(LogLine& line) {
    static const CompiledRules compiled;
    const re2::StringPiece subject(line.text.data(), line.text.size());
    std::vector<int> found;
    if (!compiled.all.Match(subject, &found)) return false;
    const int first = std::ranges::min(found);
    const RE2& pattern = compiled.each[first];
    std::array<re2::StringPiece, Groups::max_count> pieces;
    const int count = std::min<int>(pattern.NumberOfCapturingGroups() + 1, pieces.size());
    pattern.Match(subject, 0, subject.size(), RE2::UNANCHORED, pieces.data(), count);
    Groups groups;
    std::ranges::transform(pieces, groups.texts.begin(),
                           [](auto piece) { return std::string_view(piece.data(), piece.size()); });
    compiled.rules[first].read(line, groups);
    return true;
}

}  // namespace nccl_diag::logs
