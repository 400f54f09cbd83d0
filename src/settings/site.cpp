#include "settings/site.h"

#include <fmt/format.h>

#include <algorithm>

#include "settings/values.h"

namespace nccl_diag {
namespace {

/// A comment starts at a # that begins a word, so that a path may contain one.
std::string_view without_comment(std::string_view line) {
    if (line.starts_with('#')) return {};
    return line.substr(0, std::min(line.find(" #"), line.find("\t#")));
}

std::string_view without_quotes(std::string_view value) {
    const bool quoted =
        value.size() >= 2 && value.front() == value.back() && (value[0] == '"' || value[0] == '\'');
    return quoted ? value.substr(1, value.size() - 2) : value;
}

void apply_site_line(Site& site, std::string_view line) {
    const std::size_t equals = line.find('=');
    if (equals == std::string_view::npos) refuse_value("a line", "KEY=VALUE", line);
    const std::string key = lower_case(trim_blanks(line.substr(0, equals)));
    const std::string_view value = without_quotes(trim_blanks(line.substr(equals + 1)));
    if (key == "mode") {
        site.defaults.set_mode(parse_mode(key, value));
    } else if (key == "max_mode") {
        site.max_mode = parse_mode(key, value);
    } else if (key == "enabled") {
        site.enabled = parse_switch(key, value);
    } else {
        set_key(site.defaults, key, value);
    }
}

}  // namespace

Site parse_site(std::string_view text) {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
    Site site;
    for (int number = 1; !text.empty(); ++number) {
        const std::size_t end = std::min(text.find('\n'), text.size());
        const std::string_view line = trim_blanks(without_comment(text.substr(0, end)));
        text.remove_prefix(std::min(end + 1, text.size()));
        try {
            if (!line.empty()) apply_site_line(site, line);
        } catch (const SettingsError& error) {
            site.problems.push_back(fmt::format("line {}: {}", number, error.what()));
        }
    }
    return site;
}

std::optional<Settings> resolve_settings(const Site& site, const std::optional<std::string>& request) {
    if (!site.enabled) return std::nullopt;
    Settings settings = request ? parse_settings(*request, site.defaults) : site.defaults;
    if (settings.syslog != site.defaults.syslog) throw SettingsError("only the site's file can set syslog");
    settings.set_mode(
        std::min({settings.mode, site.max_mode, site.problems.empty() ? Mode::on : Mode::watch}));
    // A script that relies on ranks=torch keeps working when it is no longer watched.
    if (settings.mode == Mode::off && !(request && settings.torch_ranks)) return std::nullopt;
    return settings;
}

}  // namespace nccl_diag
