#include "env/environment.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "env/spelling.h"
#include "evidence/fields.h"

namespace nccl_diag::env {
namespace {

constexpr std::size_t max_config_value_length = 1023;

std::optional<Finding> misread_config_line(std::string_view name, std::string_view value) {
    const auto words = split(unquoted(name), " \t");
    if (words.empty() || words.back() == name || words.front().starts_with('#') || !is_relevant(words.back()))
        return std::nullopt;
    return Finding{
        .variable = shown(words.back()),
        .summary = fmt::format("NCCL takes all of \"{}\" for the name, so the line sets nothing: its "
                               "config files have no export, blanks or byte order mark",
                               shown(name)),
        .next = shown(words.back() + "=" + unquoted(value))};
}

/// "NCCL_DEBUG INFO" or "NCCL_DEBUG: INFO".
std::optional<Finding> line_without_equals(std::string_view line) {
    const auto words = split(unquoted(line), " \t:");
    const auto name = std::ranges::find_if_not(words, [](auto& word) {
        return is_one_of(word, {"export", "setenv"});
    });
    if (words.end() - name < 2 || !is_relevant(*name) || is_private(*name)) return std::nullopt;
    return Finding{.variable = shown(*name),
                   .summary = fmt::format("NCCL skips \"{}\", which has no =", shown(line)),
                   .next = shown(*name + "=" + join({name + 1, words.end()}, " "))};
}

/// What keeps NCCL from finding the lines of a whole file.
Findings misread_config_file(const std::string& path, std::string_view text) {
    const auto unread = [&](const char* why, const char* fix) {
        return Findings{{.summary = why, .next = fix, .place = shown(path)}};
    };
    if (text.find('\0') != std::string_view::npos)
        return unread("the file is binary or UTF-16, so NCCL takes nothing from it", "save it as UTF-8 text");
    if (has_only_returns(text))
        return unread("the file's lines end in carriage returns, so NCCL takes them for one",
                      "save it with Unix line ends");
    return {};
}

}  // namespace

std::string_view id_of(Source source) {
    return enum_name(source);
}

Environment environment_from(const char* const* entries) {
    Environment environment;
    for (; *entries != nullptr; ++entries) {
        const std::string_view entry = *entries;
        if (const auto equals = entry.find('='); equals != std::string_view::npos)
            environment.emplace(entry.substr(0, equals), Variable{std::string(entry.substr(equals + 1))});
    }
    return environment;
}

Environment environment_from(const std::map<std::string, std::string>& values) {
    Environment environment;
    for (const auto& [name, value] : values)
        environment.emplace(name, Variable{value});
    return environment;
}

std::optional<std::string> value_of(const Environment& environment, std::string_view name) {
    const auto found = environment.find(name);
    if (found == environment.end() || found->second.computed) return std::nullopt;
    return found->second.value;
}

std::string as_written(const Variable& variable) {
    const bool expands = variable.computed && variable.value.find_first_of("$`") != std::string::npos;
    return expands ? '"' + variable.value + '"' : shell_word(variable.value);
}

Integer parse_integer(const std::string& text) {
    char* end = nullptr;
    errno = 0;
    const long long value = std::strtoll(text.c_str(), &end, 0);
    Integer integer{.has_digits = end != text.c_str()};
    if (!text.empty() && errno == 0) integer.value = value;
    integer.ignored = end;
    return integer;
}

std::optional<long long> parse_decimal(const std::string& text) {
    char* end = nullptr;
    errno = 0;
    const long long number = std::strtoll(text.c_str(), &end, 10);
    if (errno != 0 || end == text.c_str() || *end != '\0') return std::nullopt;
    return number;
}

std::optional<long long> integer_of(const Environment& environment, std::string_view name) {
    return parse_integer(value_of(environment, name).value_or("")).value;
}

std::vector<std::string> config_paths(const Environment& environment, Version nccl,
                                      const std::vector<std::string>& homes, bool rccl) {
    const std::string file = rccl ? "rccl.conf" : "nccl.conf";
    const std::string named = value_of(environment, "NCCL_CONF_FILE").value_or("");
    if (!named.empty() && nccl >= Version{2, 23}) return {named, "/etc/" + file};
    std::vector<std::string> paths;
    for (const std::string& home : homes) {
        const std::string path = fmt::format("{}/.{}", home, file);
        if (!home.empty() && std::ranges::count(paths, path) == 0) paths.push_back(path);
    }
    paths.push_back("/etc/" + file);
    return paths;
}

Findings apply_config(Environment& environment, const std::string& path, std::string_view text) {
    Findings findings = misread_config_file(path, text);
    for (int number = 1; !text.empty(); ++number) {
        const auto line = take_until(text, '\n');
        const auto equals = line.find('=');
        if (line.starts_with('#')) continue;
        const bool assigns = equals != std::string_view::npos;
        const auto name = assigns ? line.substr(0, equals) : "";
        const std::string value(assigns ? line.substr(equals + 1, max_config_value_length) : "");
        const auto place = fmt::format("{}:{}", path, number);
        auto finding = assigns ? misread_config_line(name, value) : line_without_equals(line);
        if (!finding && is_variable_name(name)) {
            const Variable read{value, Source::config_file, place};
            Variable& kept = environment.emplace(name, read).first->second;
            // NCCL copies its files into the environment.
            if (kept.place == set_after_launch && kept.value == value) kept = read;
            if (kept.value != value && kept.place.starts_with(path + ":"))
                finding =
                    Finding{.variable = shown(name),
                            .summary = fmt::format("{} has no effect: the first definition, at {}, wins",
                                                   shown(line), shown(kept.place)),
                            .next = "remove one of the two lines"};
        }
        if (!finding) continue;
        finding->place = shown(place);
        findings.push_back(std::move(*finding));
    }
    return findings;
}

}  // namespace nccl_diag::env
