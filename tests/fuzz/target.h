#pragma once

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag::fuzz {

using Random = std::mt19937_64;

/// An input that is sound but large would slow the whole run, and so is not built upon.
enum class Input { keep, too_large };

struct Target {
    std::string_view name;
    Input (*run)(std::string_view input);
    std::vector<std::string> (*seeds)();
    /// A change that the parser will accept, to reach what lies behind it. Nothing leaves it to libFuzzer.
    std::optional<std::string> (*mutate)(std::string_view input, Random& random) = nullptr;
};

extern const Target evidence_target, hostlist_target, ledger_target, logs_target, options_target,
    pickle_target, protocol_target;

inline void expect(bool holds, const char* promise) {
    if (holds) return;
    std::fprintf(stderr, "broken promise: %s\n", promise);
    std::abort();
}

/// Stands between the files or messages of one input.
inline constexpr std::string_view divider = "\n--- ";

inline std::vector<std::string_view> parts_of(std::string_view input) {
    std::vector<std::string_view> parts;
    for (std::size_t end = 0; (end = input.find(divider)) != std::string_view::npos;) {
        parts.push_back(input.substr(0, end));
        input.remove_prefix(end + divider.size());
    }
    parts.push_back(input);
    return parts;
}

template <class Text>
std::string joined(const std::vector<Text>& parts) {
    std::string input;
    for (const Text& part : parts) {
        input.append(&part == parts.data() ? "" : divider).append(part);
    }
    return input;
}

/// A copy with nothing after its last byte, so that the sanitizer sees a read past the end of a part.
class Exact {
  public:
    explicit Exact(std::string_view text) : bytes_(text.begin(), text.end()) {}
    std::string_view view() const { return {bytes_.data(), bytes_.size()}; }

  private:
    std::vector<char> bytes_;
};

}  // namespace nccl_diag::fuzz
