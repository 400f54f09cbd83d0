#include <re2/re2.h>
#include <re2/set.h>

#include <climits>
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
             {traceback_rules, slurm_rules, torch_watchdog_rules, torch_nccl2_rules, launcher_rules,
              mpi_rules, nccl_test_rules, ras_rules, stack_rules, kernel_rules, torch_store_rules,
              finish_rules, error_rules, output_rules}) {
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

/// The rule for one shape of the program's own lines. A job prints the same few lines with other numbers for
/// days, and a line's shape is found many times faster than its rule.
struct KnownShape {
    std::uint64_t shape = 0;
    int rule = 0;
};

constexpr int no_rule = INT_MAX;
constexpr std::size_t max_lead_in_quote = 120;

}  // namespace

FaultEvent LogLine::completed(FaultEvent event) const {
    if (event.quote.text.empty()) event.quote = quote();
    if (!event.time) event.time = time;
    if (event.kind == FaultKind::cancelled) state.output.mark_end(parsed);
    // NCCL's own words for a remote error allow that the network is at fault, and not a peer.
    if (event.kind == FaultKind::peer_closed) event.inconclusive = has(event.quote.text, "network error");
    // The words of a timeout or a lost connection do not say that it was the rendezvous that met it.
    const bool is_of_store = event.kind == FaultKind::key_awaited || event.kind == FaultKind::peer_closed;
    if (is_of_store && traceback != nullptr && traceback->in_rendezvous && !state.output.has_steps()) {
        event.reason =
            event.kind == FaultKind::key_awaited ? Reason::rendezvous_timed_out : Reason::rendezvous_broke;
        event.kind = FaultKind::rendezvous_failed;
    }
    return event;
}

bool apply_first_rule(LogLine& line, std::uint64_t shape, bool may_be_output) {
    static const CompiledRules compiled;
    thread_local std::array<KnownShape, 2048> shapes;
    const re2::StringPiece subject(line.text.data(), line.text.size());
    KnownShape& known = shapes[(shape >> 32) % shapes.size()];
    int first = known.rule;
    if (known.shape != shape) {
        std::vector<int> found;
        first = compiled.all.Match(subject, &found) ? std::ranges::min(found) : no_rule;
    }
    if (first >= std::ssize(compiled.rules) - std::ssize(output_rules)) {
        known = {shape, first};
        if (first == no_rule || !may_be_output) return false;
        static constexpr Groups none{};
        compiled.rules[first].read(line, none);
        return true;
    }
    const RE2& pattern = compiled.each[first];
    std::array<re2::StringPiece, Groups::max_count> pieces;
    const int count = std::min<int>(pattern.NumberOfCapturingGroups() + 1, pieces.size());
    pattern.Match(subject, 0, subject.size(), RE2::UNANCHORED, pieces.data(), count);
    const auto lead = static_cast<std::size_t>(pieces.front().data() - subject.data());
    if (lead > max_lead_in_quote) line.quote_from = lead;
    Groups groups;
    std::ranges::transform(pieces, groups.texts.begin(),
                           [](auto piece) { return std::string_view(piece.data(), piece.size()); });
    compiled.rules[first].read(line, groups);
    return true;
}

}  // namespace nccl_diag::logs
