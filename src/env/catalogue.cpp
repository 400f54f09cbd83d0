#include "env/catalogue.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "env/spelling.h"
#include "util/secrets.h"

namespace nccl_diag::env {
namespace {

constexpr std::string_view table =
#include "variables.inc"
    ;

constexpr std::array kind_names{"text",       "integer", "threads", "typed-flag", "boolean",    "word",
                                "exact-word", "words",   "choices", "distance",   "interfaces", "adapters",
                                "address",    "input",   "output",  "plugin",     "unread"};
constexpr std::array role_names{"", "must-agree", "should-agree", "debug"};

template <typename Enum, typename Names>
Enum named(std::string_view name, const Names& names) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) throw std::logic_error(fmt::format("variables.tsv: unknown word {}", name));
    return static_cast<Enum>(found - names.begin());
}

std::vector<Entry> read_table() {
    std::vector<Entry> entries;
    std::string_view rows = table;
    take_until(rows, '\n');
    while (!rows.empty()) {
        auto row = take_until(rows, '\n');
        const auto cell = [&] { return take_until(row, '\t'); };
        entries.push_back({cell(), named<Kind>(cell(), kind_names), cell(), cell(), cell(), cell(), cell(),
                           named<Role>(cell(), role_names), cell(), cell(), cell()});
    }
    return entries;
}

bool is_between(Version version, std::string_view first, std::string_view last) {
    return version >= parse_version(first).value_or(version) &&
           version <= parse_version(last).value_or(version);
}

std::vector<const Entry*> family_entries() {
    std::vector<const Entry*> families;
    for (const Entry& entry : catalogue()) {
        if (entry.name.ends_with('*')) families.push_back(&entry);
    }
    return families;
}

}  // namespace

std::optional<Version> parse_version(std::string_view text) {
    const auto major = leading_int(take_until(text, '.'));
    const auto minor = leading_int(take_until(text, '.'));
    if (!major || !minor) return std::nullopt;
    return Version{*major, *minor, leading_int(text).value_or(0)};
}

std::string to_text(Version version) {
    return fmt::format("{}.{}.{}", version.major, version.minor, version.patch);
}

bool Entry::is_read_by(Version nccl) const {
    return reader != "nccl" || is_between(nccl, first, last);
}

bool Entry::is_strict_in(Version nccl) const {
    return !strict.empty() && is_between(nccl, strict, "");
}

std::optional<Range> Entry::range() const {
    const auto low = leading_int<long long>(values);
    const auto high = leading_int<long long>(after(values, ".."));
    return low && high ? std::optional(Range{*low, *high}) : std::nullopt;
}

std::vector<std::string_view> Entry::words(Version nccl) const {
    std::vector<std::string_view> known;
    for (auto rest = values; !rest.empty();) {
        auto item = take_until(rest, ',');
        const auto word = take_until(item, '@');
        const auto since = take_until(item, '-');
        if (is_between(nccl, since, item)) known.push_back(word);
    }
    return known;
}

const std::vector<Entry>& catalogue() {
    static const std::vector<Entry> entries = read_table();
    return entries;
}

const Entry* find_entry(std::string_view name) {
    const auto& entries = catalogue();
    const auto found = std::ranges::lower_bound(entries, name, {}, &Entry::name);
    if (found != entries.end() && found->name == name) return &*found;
    static const std::vector<const Entry*> families = family_entries();
    for (const Entry* entry : families) {
        if (name.starts_with(entry->name.substr(0, entry->name.size() - 1))) return entry;
    }
    return nullptr;
}

bool is_relevant(std::string_view name) {
    return starts_with_any(name, {"NCCL_", "RCCL_", "TORCH_NCCL_", "TORCH_FR_", "OFI_NCCL_", "GLOO_"}) ||
           find_entry(name) != nullptr;
}

bool is_private(std::string_view name) {
    if (name.starts_with("NCCL_DIAG_")) return true;
    if (!has_any(upper(name), {"TOKEN", "PASSW", "_PASS", "_PWD", "PASSPHRASE", "SECRET", "CREDENTIAL",
                               "AUTH", "_KEY", "APIKEY", "ACCESSKEY", "PRIVATE"}))
        return false;
    const Entry* entry = find_entry(name);
    return entry == nullptr || entry->name != name;
}

bool is_private(std::string_view name, const std::string& value) {
    return is_private(name) || holds_a_secret(value);
}

}  // namespace nccl_diag::env
