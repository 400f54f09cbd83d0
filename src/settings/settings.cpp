#include "settings/settings.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <vector>

#include "settings/values.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

using namespace std::string_view_literals;
using Text = std::string_view;

constexpr std::size_t max_option_length = 16384;

// Each is in the order of its enumeration.
constexpr std::array mode_words{"off"sv, "watch"sv, "on"sv};
constexpr std::array ranks_words{"plain"sv, "torch"sv};
constexpr std::array probe_words{"off"sv, "on"sv, "gpu"sv};
constexpr std::array env_words{"off"sv, "warn"sv, "strict"sv};
constexpr std::array net_words{"off"sv,    "auto"sv,   "ib"sv,   "ethernet"sv,
                               "socket"sv, "nvlink"sv, "pcie"sv, "shm"sv};
constexpr std::array tune_words{"off"sv, "conservative"sv, "balanced"sv, "aggressive"sv};

/// Zero means "for ever" to Slurm and "at once" to others, and one of those readings ends a healthy job.
std::optional<Seconds> parse_wait(Text key, Text value) {
    const auto wait = parse_duration(key, value);
    if (wait && *wait < 0.001) refuse_value(key, "at least 0.001 s, or off", value);
    return wait;
}

std::string duration_text(std::optional<Seconds> duration) {
    if (!duration) return "off";
    std::array<char, 400> digits;  // Holds any double without an exponent.
    return {digits.data(),
            std::to_chars(digits.begin(), digits.end(), *duration, std::chars_format::fixed).ptr};
}

std::string parse_path(Text key, Text value) {
    if (value.empty()) refuse_value(key, "a path", value);
    return std::string(value);
}

struct Key {
    Text name;
    void (*read)(Settings&, Text key, Text value);
    std::string (*write)(const Settings&);
    bool internal = false;  ///< Our own programs set it, and users are not told of it.
};

/// A restart in place takes seconds, so waiting long for a fault to pass no longer pays. Waits that the site
/// has set stay, and later keys replace these.
void supervise(Settings& settings, std::string outcome_file) {
    const Thresholds usual = Settings().thresholds;
    Thresholds& own = settings.thresholds;
    if (own.grace == usual.grace) own.grace = 3;
    if (own.timeout == usual.timeout && !own.idle_timeout) own.timeout = 5 * 60;
    own.supervised = true;
    settings.outcome_file = std::move(outcome_file);
}

template <auto member, const auto& words>
constexpr Key word_key(Text name) {
    return {name,
            [](Settings& s, Text key, Text value) {
                s.*member =
                    static_cast<std::remove_reference_t<decltype(s.*member)>>(parse_word(key, value, words));
            },
            [](const Settings& s) { return std::string(words[static_cast<std::size_t>(s.*member)]); }};
}

constexpr std::array keys{
    Key{"outcome", [](Settings& s, Text key, Text value) { supervise(s, parse_path(key, value)); },
        [](const Settings& s) { return s.outcome_file; }, true},
    Key{"notice",
        [](Settings& s, Text key, Text value) {
            s.thresholds.notice = parse_wait(key, value).value_or(max_duration);
        },
        [](const Settings& s) { return duration_text(s.thresholds.notice); }},
    Key{"grace", [](Settings& s, Text key, Text value) { s.thresholds.grace = parse_duration(key, value); },
        [](const Settings& s) { return duration_text(s.thresholds.grace); }},
    Key{"timeout",
        [](Settings& s, Text key, Text value) {
            s.thresholds.timeout = s.thresholds.idle_timeout = parse_wait(key, value);
        },
        // The default timeout is left out, since a timeout=30m that the user gave also ends an idle job.
        [](const Settings& s) {
            const bool asked = s.thresholds.idle_timeout || !s.thresholds.timeout;
            return asked ? duration_text(s.thresholds.timeout) : std::string();
        }},
    Key{"limit", [](Settings& s, Text key, Text value) { s.thresholds.limit = parse_wait(key, value); },
        [](const Settings& s) { return duration_text(s.thresholds.limit); }},
    Key{"dir", [](Settings& s, Text key, Text value) { s.dir = parse_path(key, value); },
        [](const Settings& s) { return s.dir; }},
    word_key<&Settings::torch_ranks, ranks_words>("ranks"),
    word_key<&Settings::probe, probe_words>("probe"),
    word_key<&Settings::env, env_words>("env"),
    word_key<&Settings::net, net_words>("net"),
    word_key<&Settings::tune, tune_words>("tune"),
    Key{"hook",
        [](Settings& s, Text key, Text value) {
            s.hook = lower(value) == "off" ? "" : parse_path(key, value);
        },
        [](const Settings& s) { return s.hook; }},
    Key{"metrics",
        [](Settings& s, Text key, Text value) {
            s.metrics = lower(value) == "off" ? "" : parse_path(key, value);
        },
        [](const Settings& s) { return s.metrics; }},
    Key{"requeue", [](Settings& s, Text key, Text value) { s.requeue = parse_count(key, value, 1000); },
        [](const Settings& s) { return std::to_string(s.requeue); }},
    Key{"keep", [](Settings& s, Text key, Text value) { s.keep = parse_count(key, value, 1'000'000); },
        [](const Settings& s) { return std::to_string(s.keep); }},
    Key{"asked", [](Settings& s, Text key, Text value) { s.asked = parse_switch(key, value); },
        [](const Settings& s) { return std::string(s.asked ? "on" : "off"); }, true},
    Key{"syslog", [](Settings& s, Text key, Text value) { s.syslog = parse_switch(key, value); },
        [](const Settings& s) { return std::string(s.syslog ? "on" : "off"); }},
};

/// Cuts at plain commas, and leaves the backslashes in.
std::vector<Text> split_items(Text text) {
    std::vector<Text> items;
    std::size_t start = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        if (text[at] == ',') {
            items.push_back(text.substr(start, at - start));
            start = at + 1;
        }
        if (text[at] == '\\') ++at;
    }
    items.push_back(text.substr(start));
    return items;
}

/// Drops the backslashes, and blanks at either end unless they had one.
std::string unescape_value(Text text) {
    std::string value;
    std::size_t kept = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const bool blank = trimmed(text.substr(at, 1)).empty();
        if (blank && value.empty()) continue;
        if (text[at] == '\\' && at + 1 < text.size()) ++at;
        value += text[at];
        if (!blank) kept = value.size();
    }
    return value.substr(0, kept);
}

}  // namespace

std::string word_of(Mode mode) {
    return std::string(mode_words.at(static_cast<std::size_t>(mode)));
}

std::string word_of(Net net) {
    return std::string(net == Net::unset ? "" : net_words.at(static_cast<std::size_t>(net)));
}

std::string word_of(Tune tune) {
    return std::string(tune == Tune::unset ? "" : tune_words.at(static_cast<std::size_t>(tune)));
}

Mode parse_mode(std::string_view key, std::string_view value) {
    return static_cast<Mode>(parse_word(key, value, mode_words));
}

void set_key(Settings& settings, std::string_view key, std::string_view value) {
    const std::string name = lower(key);
    Strings names;
    for (const Key& known : keys) {
        if (known.name == name) return known.read(settings, known.name, value);
        if (!known.internal) names.emplace_back(known.name);
    }
    throw SettingsError(fmt::format("unknown key {}; the keys are {}", quote_value(key), join(names, ", ")));
}

Settings parse_settings(std::string_view text, const Settings& defaults) {
    if (text.size() > max_option_length) {
        throw SettingsError(
            fmt::format("the value may have {} bytes, not {}", max_option_length, text.size()));
    }
    const std::vector<Text> items = split_items(text);
    Settings settings = defaults;
    settings.set_mode(parse_mode("the mode, which comes first,", trimmed(items.front())));
    for (const Text item : std::span(items).subspan(1)) {
        if (trimmed(item).empty()) continue;
        const std::size_t equals = item.find('=');
        if (equals == Text::npos) refuse_value("each item after the mode", "KEY=VALUE", item);
        set_key(settings, trimmed(item.substr(0, equals)), unescape_value(item.substr(equals + 1)));
    }
    return settings;
}

std::string to_text(const Settings& settings) {
    Settings defaults;
    if (settings.thresholds.supervised) supervise(defaults, "");
    std::string text(mode_words[static_cast<std::size_t>(settings.mode)]);
    for (const Key& key : keys) {
        const std::string value = key.write(settings);
        if (value != key.write(defaults))
            text += fmt::format(",{}={}", key.name, backslash_escaped(value, ",\\ \t\r\n"));
    }
    return text;
}

}  // namespace nccl_diag
