#include "fabric/counters.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <stdexcept>
#include <utility>

#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag::fabric {
namespace {

constexpr std::size_t max_ports = 8192, max_line_length = 2048;

std::optional<double> parse_number(std::string_view word) {
    std::string text(word);
    // bwm-ng follows the locale.
    std::ranges::replace(text, ',', '.');
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc{} && *end == '\0' && value >= 0 && value < 1e20 ? std::optional(value)
                                                                              : std::nullopt;
}

double require_number(std::string_view word, std::string_view what) {
    if (const auto value = parse_number(word)) return *value;
    throw std::runtime_error(std::string(what) + " must be a plain number, not '" +
                             std::string(word.substr(0, 40)) + "'");
}

bool is_time(std::optional<double> value) {
    return value && *value > 1e9 && *value < 1e10;
}

void take_counter(Port& port, Direction direction, std::string_view name, std::string_view value) {
    if (name == "bytes") port.bytes[direction].take(require_number(value, "a count of bytes"));
    if (name == "dropped") port.drops[direction].take(require_number(value, "a count of drops"));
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
    const auto folders = pieces_of(path, "/");
    for (auto part = folders.rbegin(); part != folders.rend(); ++part) {
        auto words = pieces_of(stem_of(*part), "-_ ");
        if (without_number && part == folders.rbegin() && !words.empty() && parse_number(words.back()))
            words.pop_back();
        std::erase_if(words,
                      [&](std::string_view word) { return std::ranges::count(kinds, lower(word)) > 0; });
        if (!words.empty()) return {words.front().begin(), words.back().end()};
    }
    return "leaf";
}

}  // namespace

void CounterDelta::take(double value) {
    // A counter that has fallen was cleared.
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
    const char separator = has(line, ";") ? ';' : has(line, "\t") ? '\t' : ',';
    std::vector<std::string_view> fields;
    for (std::size_t start = 0, end = 0; start <= line.size() && fields.size() < 5; start = end + 1) {
        end = std::min(line.find(separator, start), line.size());
        const auto words = pieces_of(line.substr(start, end - start), "\"");
        fields.push_back(words.empty() ? "" : trimmed(words[words.size() == 3 ? 1 : 0]));
    }
    if (fields.size() < 5 || fields[1].empty() || parse_number(fields[1])) return false;
    if (!parse_number(fields[0]) && !(parse_number(fields[2]) && parse_number(fields[3]))) return false;
    widen(rate_times_, require_number(fields[0], "bwm-ng's time"));
    const double sent = require_number(fields[2], "a rate"), received = require_number(fields[3], "a rate");
    Port& port = port_named(fields[1]);
    port.summed_rates[out] += sent;
    port.summed_rates[in] += received;
    if (port.rate_samples++ > 0 && sent + received > port.last_total_rate) ++port.rising_rates;
    port.last_total_rate = sent + received;
    return true;
}

/// "UP swp17s0 Trunk/L2 R07_gx001-r2".
bool Leaf::read_alias(const Words& words) {
    const std::string state = lower(words[0]);
    if (state == "alias" && words.size() > 1 && !port_.empty()) {
        port_named(port_).alias = alias_in(words, 1);
        return true;
    }
    if (words.size() < 3 || !is_one_of(state, {"up", "dn", "down", "admdn"})) return false;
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
    if (words.size() > 2 && parse_number(words[0]) && words[2].starts_with('<')) {
        port_ = words[1].substr(0, words[1].find('@'));
        port_named(port_).up = has(line, "LOWER_UP");
    } else if (has(line, " flags=") || has(line, "Link encap")) {
        port_ = words[0];
        if (has(line, " flags=")) port_named(port_).up = has(line, "RUNNING");
    } else if (has(line, " MTU:") && !port_.empty()) {
        port_named(port_).up = has(line, "RUNNING");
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
    if (!parse_number(words[2])) {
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
    const Words words = pieces_of(line.substr(0, max_line_length), " \t:");
    if (words.empty() || line.size() > max_line_length) return false;
    if (words.size() == 1 && is_time(parse_number(words[0]))) {
        widen(dates_, *parse_number(words[0]));
        return true;
    }
    return read_heading(line, words) || read_counters(words) || read_rates(line) ||
           read_alias(pieces_of(line, " \t"));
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
    Strings leaves = transformed(paths, [](const std::string& path) { return leaf_of_file(path, false); });
    const std::set<std::string> known(leaves.begin(), leaves.end());
    // "leaf-2" is a leaf, but "leaf1-2" is a reading if leaf1 has other files. bwm-ng needs only one.
    for (std::size_t at = 0; at < paths.size(); ++at) {
        const std::string shorter = leaf_of_file(paths[at], true);
        if (known.contains(shorter) && !paths[at].ends_with(".csv")) leaves[at] = shorter;
    }
    return leaves;
}

}  // namespace nccl_diag::fabric
