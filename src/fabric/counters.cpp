#include "fabric/counters.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <stdexcept>
#include <utility>

namespace nccl_diag::fabric {
namespace {

constexpr std::size_t max_ports = 8192, longest_line = 2048;

std::vector<std::string_view> words_in(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> words;
    for (std::size_t at = 0; (at = text.find_first_not_of(separators, at)) != std::string_view::npos;
         at += words.back().size())
        words.push_back(text.substr(at, text.find_first_of(separators, at) - at));
    return words;
}

std::string in_lower_case(std::string_view text) {
    std::string lower(text);
    for (char& letter : lower)
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return lower;
}

std::optional<double> figure_of(std::string_view word) {
    std::string text(word);
    // bwm-ng follows the locale.
    std::ranges::replace(text, ',', '.');
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc{} && *end == '\0' && value >= 0 && value < 1e20 ? std::optional(value)
                                                                              : std::nullopt;
}

double figure_for(std::string_view word, std::string_view what) {
    if (const auto value = figure_of(word)) return *value;
    throw std::runtime_error(std::string(what) + " must be a plain number, not '" +
                             std::string(word.substr(0, 40)) + "'");
}

bool is_time(std::optional<double> value) {
    return value && *value > 1e9 && *value < 1e10;
}

void take_counter(Port& port, Direction direction, std::string_view name, std::string_view value) {
    if (name == "bytes") port.bytes[direction].take(figure_for(value, "a count of bytes"));
    if (name == "dropped") port.drops[direction].take(figure_for(value, "a count of drops"));
}

/// The words from `first` on, of which the last names the neighbour unless it is the neighbour's port.
std::string alias_in(const std::vector<std::string_view>& words, std::size_t first) {
    std::string alias(words.back());
    if (is_port_name(alias) && words.size() > first + 1 &&
        words[words.size() - 2].find_first_of("0123456789") != std::string_view::npos)
        alias = std::string(words[words.size() - 2]) + '-' + alias;
    std::ranges::replace(alias, ':', '-');
    return alias;
}

/// Keeps only the earliest and the latest.
void widen(std::vector<double>& span, double time) {
    span.resize(2, time);
    span = {std::min(span[0], time), std::max(span[1], time)};
}

/// Up to the first dot that is not within an IP address.
std::string_view stem_of(std::string_view name) {
    std::size_t end = name.find('.');
    if (fnmatch("*([!.])[0-9].+([0-9]).+([0-9]).+([0-9])*", std::string(name).c_str(), FNM_EXTMATCH) == 0) {
        for (int dot = 0; dot < 3; ++dot)
            end = name.find('.', end + 1);
    }
    return name.substr(0, end);
}

std::string leaf_of_file(const std::string& path, bool without_number) {
    constexpr std::string_view kinds[] = {"bwm",    "ng",     "bwmng",   "ifconfig", "ip",       "link",
                                          "iplink", "alias",  "aliases", "net",      "counters", "traffic",
                                          "drops",  "before", "after",   "start",    "end"};
    const auto folders = words_in(path, "/");
    for (auto part = folders.rbegin(); part != folders.rend(); ++part) {
        auto words = words_in(stem_of(*part), "-_ ");
        if (without_number && part == folders.rbegin() && !words.empty() && figure_of(words.back()))
            words.pop_back();
        std::erase_if(
            words, [&](std::string_view word) { return std::ranges::count(kinds, in_lower_case(word)) > 0; });
        if (!words.empty()) return {words.front().begin(), words.back().end()};
    }
    return "leaf";
}

}  // namespace

void Rise::take(double value) {
    // One that has fallen was cleared.
    if (readings++ > 0 && value != last) {
        total += value > last ? value - last : value;
        trend += value > last ? 1 : -1;
    }
    last = value;
}

Port& Leaf::port_named(std::string_view name) {
    if (ports.size() > max_ports) throw std::runtime_error("a switch may have at most 8192 ports");
    return ports[std::string(name)];
}

bool Leaf::read_rates(std::string_view line) {
    const char separator = line.find(';') != std::string_view::npos    ? ';'
                           : line.find('\t') != std::string_view::npos ? '\t'
                                                                       : ',';
    std::vector<std::string_view> fields;
    for (std::size_t start = 0, end = 0; start <= line.size() && fields.size() < 5; start = end + 1) {
        end = std::min(line.find(separator, start), line.size());
        const auto words = words_in(line.substr(start, end - start), "\"");
        std::string_view field = words.empty() ? "" : words[words.size() == 3 ? 1 : 0];
        field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
        fields.push_back(field.substr(0, field.find_last_not_of(' ') + 1));
    }
    if (fields.size() < 5 || fields[1].empty() || figure_of(fields[1])) return false;
    if (!figure_of(fields[0]) && !(figure_of(fields[2]) && figure_of(fields[3]))) return false;
    widen(rate_times_, figure_for(fields[0], "bwm-ng's time"));
    const double sent = figure_for(fields[2], "a rate"), received = figure_for(fields[3], "a rate");
    Port& port = port_named(fields[1]);
    port.summed_rates[out] += sent;
    port.summed_rates[in] += received;
    if (port.rate_samples++ > 0 && sent + received > port.last_total_rate) ++port.rising_rates;
    port.last_total_rate = sent + received;
    return true;
}

/// "UP swp17s0 Trunk/L2 R07_gx001-r2".
bool Leaf::read_alias(const Words& words) {
    const std::string state = in_lower_case(words[0]);
    if (state == "alias" && words.size() > 1 && !port_.empty()) {
        port_named(port_).alias = alias_in(words, 1);
        return true;
    }
    if (words.size() < 3 || (state != "up" && state != "dn" && state != "down" && state != "admdn"))
        return false;
    Port& port = port_named(words[1]);
    port.up = state == "up";
    if (words.size() == 3) return true;
    port.alias = alias_in(words, 3);
    const std::string earlier = std::exchange(port.listed_alias, port.alias);
    if (!earlier.empty() && earlier != port.alias) {
        throw std::runtime_error(
            std::string(words[1]) + " leads to both " + earlier + " and " + port.alias +
            ": give each leaf files of its own, whose names differ before the first dot");
    }
    return true;
}

bool Leaf::read_heading(std::string_view line, const Words& words) {
    const auto has = [&](std::string_view part) { return line.find(part) != std::string_view::npos; };
    if (words.size() > 2 && figure_of(words[0]) && words[2].starts_with('<')) {
        port_ = words[1].substr(0, words[1].find('@'));
        port_named(port_).up = has("LOWER_UP");
    } else if (has(" flags=") || has("Link encap")) {
        port_ = words[0];
        if (has(" flags=")) port_named(port_).up = has("RUNNING");
    } else if (has(" MTU:") && !port_.empty()) {
        port_named(port_).up = has("RUNNING");
    } else {
        return false;
    }
    return true;
}

bool Leaf::read_counters(const Words& words) {
    if (port_.empty()) return false;
    Port& port = port_named(port_);
    if (const auto columns = std::exchange(columns_, {}); !columns.empty()) {
        for (std::size_t at = 1; at < std::min(columns.size(), words.size() + 1); ++at)
            take_counter(port, columns[0] == "RX" ? in : out, columns[at], words[at - 1]);
        return true;
    }
    if (words.size() < 3 || (words[0] != "RX" && words[0] != "TX")) return false;
    if (!figure_of(words[2])) {
        columns_.assign(words.begin(), words.end());
        return true;
    }
    Direction direction = in;
    for (std::size_t at = 0; at + 1 < words.size(); ++at) {
        if (words[at] == "RX" || words[at] == "TX") direction = words[at] == "RX" ? in : out;
        take_counter(port, direction, words[at], words[at + 1]);
    }
    return true;
}

bool Leaf::read_line(std::string_view line) {
    const Words words = words_in(line.substr(0, longest_line), " \t:");
    if (words.empty() || line.size() > longest_line) return false;
    if (words.size() == 1 && is_time(figure_of(words[0]))) {
        widen(dates_, *figure_of(words[0]));
        return true;
    }
    return read_heading(line, words) || read_counters(words) || read_rates(line) ||
           read_alias(words_in(line, " \t"));
}

double Leaf::seconds() const {
    const std::vector<double>& span = dates_.empty() || dates_[0] == dates_[1] ? rate_times_ : dates_;
    // The rows of one sample are microseconds apart.
    return span.empty() || span[1] - span[0] < 0.1 ? 0 : span[1] - span[0];
}

bool is_port_name(const std::string& word) {
    return fnmatch("@(swp|eth|ethernet|et|port|en[ops]|ib|ib[ps]|mlx|hca|nic|rail|rdma|bond|p|r)[0-9]*",
                   word.c_str(), FNM_CASEFOLD | FNM_EXTMATCH) == 0;
}

std::vector<std::string> leaves_of_files(const std::vector<std::string>& paths) {
    std::vector<std::string> leaves;
    leaves.reserve(paths.size());
    for (const std::string& path : paths)
        leaves.push_back(leaf_of_file(path, false));
    const std::set<std::string> known(leaves.begin(), leaves.end());
    // "leaf-2" is a leaf, but "leaf1-2" is a reading if leaf1 has other files. bwm-ng needs only one.
    for (std::size_t at = 0; at < paths.size(); ++at) {
        const std::string shorter = leaf_of_file(paths[at], true);
        if (known.contains(shorter) && !paths[at].ends_with(".csv")) leaves[at] = shorter;
    }
    return leaves;
}

}  // namespace nccl_diag::fabric
