#include "slurm/hostlist.h"
#include "util/strings.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <map>
#include <optional>
#include <set>

namespace nccl_diag {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t max_host_length = 255;
constexpr std::size_t max_digits = 18;

std::optional<std::uint64_t> host_number(std::string_view digits) {
    std::uint64_t number = 0;
    const auto [rest, error] = std::from_chars(digits.begin(), digits.end(), number);
    if (error != std::errc{} || rest != digits.end() || digits.size() > max_digits) return std::nullopt;
    return number;
}

/// "08-10,3" gives 08, 09, 10 and 3. Nothing if it is malformed or gives more than `room`.
Names expand_ranges(std::string_view text, std::size_t room) {
    Names numbers;
    for (const std::string_view range : split_fields(text, ',')) {
        const std::string_view low = range.substr(0, range.find('-'));
        const auto first = host_number(low);
        const auto last = low.size() == range.size() ? first : host_number(range.substr(low.size() + 1));
        if (!first || !last || *last < *first || *last - *first >= room - numbers.size()) return {};
        for (std::uint64_t number = *first; number <= *last; ++number) {
            numbers.push_back(fmt::format("{:0{}}", number, low.size()));
        }
    }
    return numbers;
}

/// One name with any number of brackets, such as "rack[1-2]n[1-8]".
Names expand_pattern(std::string_view pattern, std::size_t room) {
    Names names{""};
    while (!pattern.empty()) {
        const std::string_view plain = pattern.substr(0, pattern.find('['));
        pattern.remove_prefix(plain.size());
        if (plain.find(']') != std::string_view::npos) return {};
        Names numbers{""};
        if (!pattern.empty()) {
            const std::size_t close = pattern.find(']');
            if (close == std::string_view::npos) return {};
            numbers = expand_ranges(pattern.substr(1, close - 1), room / names.size());
            pattern.remove_prefix(close + 1);
        }
        if (numbers.empty()) return {};
        Names longer;
        for (const auto& name : names) {
            for (const auto& number : numbers) {
                if (name.size() + plain.size() + number.size() > max_host_length) return {};
                longer.push_back(fmt::format("{}{}{}", name, plain, number));
            }
        }
        names = std::move(longer);
    }
    return names;
}

/// The length of the first pattern: a comma inside brackets does not end it.
std::size_t pattern_length(std::string_view text) {
    bool inside = false;
    for (std::size_t at = 0; at < text.size(); ++at) {
        if (text[at] == '[' || text[at] == ']') inside = text[at] == '[';
        if (!inside && std::string_view(", \t\r\n").find(text[at]) != std::string_view::npos) return at;
    }
    return text.size();
}

/// A name's trailing number, as its count of digits and its value: 7 and 07 are different hosts.
using Suffix = std::pair<std::size_t, std::uint64_t>;

std::string suffix_text(Suffix suffix) {
    return fmt::format("{:0{}}", suffix.second, suffix.first);
}

std::string compress_ranges(const std::set<Suffix>& suffixes) {
    std::string text;
    for (auto next = suffixes.begin(); next != suffixes.end();) {
        const Suffix first = *next++;
        Suffix last = first;
        while (next != suffixes.end() && suffix_text(*next) == suffix_text({first.first, last.second + 1})) {
            last = *next++;
        }
        text += (text.empty() ? "" : ",") + suffix_text(first);
        if (last != first) text += "-" + suffix_text(last);
    }
    return suffixes.size() == 1 ? text : "[" + text + "]";
}

}  // namespace

std::vector<std::string> expand_hostlist(std::string_view text, std::size_t max_count) {
    Names hosts;
    while (!text.empty()) {
        const std::size_t length = pattern_length(text);
        if (length > 0) {
            const Names names = expand_pattern(text.substr(0, length), max_count - hosts.size());
            if (names.empty() || hosts.size() + names.size() > max_count) return {};
            hosts.insert(hosts.end(), names.begin(), names.end());
        }
        text.remove_prefix(std::min(length + 1, text.size()));
    }
    return hosts;
}

std::string compress_hostlist(const std::vector<std::string>& hosts) {
    std::map<std::pair<std::string, bool>, std::set<Suffix>> families;  // By stem, and whether numbered.
    for (const auto& host : hosts) {
        const std::size_t stem = host.find_last_not_of("0123456789") + 1;
        if (const auto number = host_number(std::string_view(host).substr(stem))) {
            families[{host.substr(0, stem), true}].emplace(host.size() - stem, *number);
        } else if (!host.empty()) {
            families.try_emplace({host, false});
        }
    }
    std::string text;
    for (const auto& [family, suffixes] : families) {
        text += (text.empty() ? "" : ",") + family.first + (family.second ? compress_ranges(suffixes) : "");
    }
    return text;
}

}  // namespace nccl_diag
