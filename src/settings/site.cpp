#include "settings/site.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>

#include "settings/values.h"
#include "util/files.h"
#include "util/not_utf8.h"
#include "util/strings.h"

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

std::string key_in(std::string_view line) {
    return lower(trimmed(until(line, "=")));
}

void apply_site_line(Site& site, std::string_view line) {
    const std::size_t equals = line.find('=');
    if (equals == std::string_view::npos) refuse_value("a line", "KEY=VALUE", line);
    const std::string key = key_in(line);
    const std::string_view value = without_quotes(trimmed(line.substr(equals + 1)));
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

constexpr std::size_t max_site_variables = 500;

/// A carriage return ends a line too, or a comment could hide the settings after it.
std::string_view take_line(std::string_view& text) {
    const auto line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(1, text.size()));
    return line;
}

bool lists_any(std::string_view list, const std::vector<std::string>& wanted) {
    const Strings items = split(lower(list), ",");
    return std::ranges::any_of(wanted,
                               [&](auto& each) { return std::ranges::count(items, lower(each)) > 0; });
}

bool meets(std::string_view condition, const StepTraits& step) {
    const std::string key = lower(until(condition, "="));
    const std::string_view value = after(condition, "=");
    if (key == "all" && value.empty()) return true;
    if (!value.empty() && !value.ends_with(',')) {
        if (key == "partition") return lists_any(value, {step.partition});
        if (key == "account") return lists_any(value, {step.account});
        if (key == "feature") return step.has_every_feature || lists_any(value, step.features);
        if (key == "gpus") return parse_switch(key, value) == step.has_gpus && !step.unknown;
    }
    refuse_value("a condition",
                 "partition=A,B, account=A,B, feature=A,B, gpus=on|off or all, with no blanks inside",
                 condition);
}

bool heading_fits(std::string_view heading, const StepTraits& step) {
    if (!heading.ends_with(']') || heading.size() == 2) refuse_value("a heading", "[CONDITION ...]", heading);
    bool fits = true;
    for (const std::string_view condition : pieces_of(heading.substr(1, heading.size() - 2), " \t")) {
        fits = meets(condition, step) && fits;
    }
    return fits;
}

/// Whether the line could change or refuse a job that has nothing to do with NCCL.
bool is_for_gpus(std::string_view line) {
    const std::string key = key_in(line);
    return key == "net" || key == "tune" || key.starts_with("env.") ||
           (key == "env" && lower(line).find("strict") != std::string::npos);
}

SiteVariable variable_in(std::string_view line) {
    const auto name = trimmed(until(line.substr(4), "="));
    const auto is_name_letter = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || letter == '_';
    };
    if (line.find('=') == std::string_view::npos || name.empty() || name.front() <= '9' ||
        !std::ranges::all_of(name, is_name_letter))
        refuse_value("a variable", "env.NAME=VALUE", line);
    return {std::string(name), std::string(without_quotes(trimmed(after(line, "="))))};
}

/// A site that is switched off refuses no request, but a job that relies on ranks=torch must still start.
std::optional<Settings> only_rank_variables(const Site& site, const std::optional<std::string>& request) try {
    if (!request || !parse_settings(*request, site.defaults).torch_ranks) return std::nullopt;
    return parse_settings("off,ranks=torch");
} catch (const SettingsError&) {
    return std::nullopt;
}

}  // namespace

std::optional<Settings> resolve_settings(const Site& site, const std::optional<std::string>& request) {
    if (!site.enabled) return only_rank_variables(site, request);
    Settings settings = request ? parse_settings(*request, site.defaults) : site.defaults;
    if (settings.syslog != site.defaults.syslog) throw SettingsError("only the site's file can set syslog");
    settings.asked = request.has_value();
    settings.set_mode(
        std::min({settings.mode, site.max_mode, site.problems.empty() ? Mode::on : Mode::watch}));
    // A script that relies on ranks=torch keeps working when it is no longer watched.
    if (settings.mode == Mode::off && !(request && settings.torch_ranks)) return std::nullopt;
    return settings;
}

SiteForStep parse_site_for(std::string_view text, const StepTraits& step) {
    if (text.find('\0') != std::string_view::npos) return {.site = {.problems = {not_utf8_message()}}};
    if (text.starts_with("\ufeff")) text.remove_prefix(3);
    SiteForStep result;
    // Mistakes become `problems`, because a broken file must never stop jobs. Those in settings come first.
    std::vector<std::string>& problems = result.site.problems;
    std::vector<std::string> other_problems;
    Site top, of_other_steps;
    std::string heading;
    int heading_line = 0;
    bool fits = true;
    for (int number = 1; !text.empty(); ++number) {
        const auto line = trimmed(without_comment(take_line(text)));
        if (line.empty()) continue;
        const bool is_heading = line.starts_with('['), is_variable = lower(line).starts_with("env.");
        // Lines for GPUs apply to a step without any only if their heading asks for that with gpus=off.
        const bool applies = fits && (step.has_gpus || !is_for_gpus(line) ||
                                      lower(heading).find("gpus=") != std::string::npos);
        result.depends_on_step |= is_heading || is_for_gpus(line);
        try {
            if (is_heading) {
                heading = line;
                heading_line = number;
                result.depends_on_features |= lower(line).find("feature=") != std::string::npos;
                fits = false;  // Stays so if the heading is refused.
                fits = heading_fits(line, step);
            } else if (is_variable) {
                if (result.all_variables.size() == max_site_variables)
                    throw SettingsError(
                        fmt::format("a file may set {} variables at most", max_site_variables));
                SiteVariable variable = variable_in(line);
                variable.line = number;
                variable.section = heading;
                variable.section_line = heading_line;
                if (applies) result.variables.push_back(variable);
                result.all_variables.push_back(std::move(variable));
            } else {
                result.may_start_watching |=
                    !heading.empty() && is_one_of(key_in(line), {"mode", "max_mode", "enabled"});
                apply_site_line(applies ? result.site : of_other_steps, line);
                result.starts_watching_by_feature |= applies && has(lower(heading), "feature=") &&
                                                     key_in(line) == "mode" &&
                                                     result.site.defaults.mode != Mode::off;
                if (heading.empty()) apply_site_line(top, line);
            }
        } catch (const SettingsError& error) {
            (is_heading || is_variable ? other_problems : problems)
                .push_back(fmt::format("line {}: {}", number, error.what()));
        }
    }
    if (!top.enabled) result.site.enabled = result.depends_on_step = false;
    problems.insert(problems.end(), other_problems.begin(), other_problems.end());
    if (!result.site.enabled) result.variables.clear();
    return result;
}

SiteForStep load_site_for(const std::string& path, const StepTraits& step) {
    if (const auto text = read_file(path, std::size_t{1} << 20)) return parse_site_for(*text, step);
    if (errno == ENOENT) return {};
    return {.site = {.problems = {fmt::format("cannot be read: {}", std::strerror(errno))}}};
}

bool may_watch_unasked(const std::string& path, StepTraits step) {
    for (const bool has_gpus : {step.has_gpus, false}) {
        step.has_gpus = has_gpus;
        for (const bool has_every_feature : {true, false}) {
            step.has_every_feature = has_every_feature;
            const SiteForStep site = load_site_for(path, step);
            // One feature's section may start watching, and another's stop it.
            if (resolve_settings(site.site, std::nullopt) || site.starts_watching_by_feature) return true;
        }
    }
    return false;
}

Site load_site(const std::string& path) {
    return load_site_for(path, {.unknown = true}).site;
}

}  // namespace nccl_diag
