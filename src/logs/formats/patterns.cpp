#include "logs/formats/patterns.h"

#include <re2/re2.h>
#include <re2/set.h>

#include <deque>
#include <stdexcept>

namespace nccl_diag::logs {
namespace {

RE2::Options pattern_options() {
    RE2::Options options(RE2::Latin1);
    options.set_max_mem(std::int64_t{16} << 20);
    return options;
}

}  // namespace

struct Patterns::Compiled {
    RE2::Set all{pattern_options(), RE2::UNANCHORED};
    std::deque<RE2> each;  ///< A set gives no groups.
};

Patterns::Patterns(const std::vector<const char*>& patterns) : compiled_(std::make_unique<Compiled>()) {
    for (const char* pattern : patterns) {
        std::string error;
        if (compiled_->all.Add(pattern, &error) < 0) throw std::logic_error(error);
        compiled_->each.emplace_back(pattern, pattern_options());
    }
    if (!compiled_->all.Compile()) throw std::bad_alloc();
}

Patterns::~Patterns() = default;

std::optional<Patterns::Match> Patterns::find(std::string_view text) const {
    const re2::StringPiece subject(text.data(), text.size());
    std::vector<int> found;
    if (!compiled_->all.Match(subject, &found)) return std::nullopt;
    Match match{.index = static_cast<std::size_t>(*std::min_element(found.begin(), found.end()))};
    const RE2& pattern = compiled_->each[match.index];
    std::array<re2::StringPiece, std::tuple_size_v<decltype(Groups::texts)>> groups;
    const int count = std::min<int>(pattern.NumberOfCapturingGroups() + 1, groups.size());
    pattern.Match(subject, 0, text.size(), RE2::UNANCHORED, groups.data(), count);
    for (int i = 0; i < count; ++i) {
        match.groups.texts.at(i) = {groups.at(i).data(), groups.at(i).size()};
    }
    return match;
}

}  // namespace nccl_diag::logs
