#include "logs/formats/prefixes.h"

#include "logs/formats/quick_text.h"

namespace nccl_diag::logs {
namespace {

constexpr int max_prefixes = 8;
constexpr std::size_t max_prefix_length = 160;
constexpr std::string_view decimal_digits = "0123456789";

bool is_number(std::string_view text) {
    return !text.empty() && text.size() <= 7 && std::ranges::all_of(text, is_digit);
}

std::string_view leading_name(std::string_view text) {
    const auto end = std::ranges::find_if_not(text, is_name_letter);
    return {text.begin(), end};
}

/// Whether a time stamp begins with the name of a month or a day, as syslog's and dmesg's do.
bool begins_with_name(std::string_view stamp) {
    return stamp.size() > 1 && stamp[1] >= 'a' && stamp[1] <= 'z';
}

void skip(std::string_view& text, std::size_t count) {
    text.remove_prefix(std::min(count, text.size()));
    if (text.starts_with(' ')) text.remove_prefix(1);
}

/// " 12: ".
bool take_srun_label(std::string_view& text, Prefixes& found) {
    const auto label = std::ranges::find_if(text, [](char letter) { return letter != ' '; });
    const std::string_view rest(std::find_if_not(label, text.end(), is_digit), text.end());
    if (found.task || !is_number({label, rest.begin()}) || !(rest == ":" || begins(rest, ": "))) return false;
    found.task = leading_int({label, rest.begin()});
    text = rest;
    skip(text, 1);
    return true;
}

/// PyTorch puts the job-wide rank only before a traceback, with one more space, and before its loggers'
/// lines. Before anything else "[rank3]:" is from torchrun's `--role rank --tee`, which counts within the
/// node.
bool is_pytorchs_own(std::string_view rest) {
    if (rest.empty() || rest.starts_with(' ')) return rest.find_first_not_of(' ') != 2;
    if (rest.starts_with('[')) rest.remove_prefix(1);
    if (rest.size() < 2 || take_stamp(rest)) return true;
    return std::string_view("VDIWEFC").find(rest[0]) != std::string_view::npos &&
           (rest[1] == ' ' || is_digit(rest[1]));
}

/// "[rank3]:", "[default0]:", "[trainer0|0]:" and "[0]:".
bool read_torch_label(std::string_view label, std::string_view rest, Prefixes& found) {
    label = until(label, "|");
    const std::size_t digits = label.find_last_not_of(decimal_digits) + 1;
    if (leading_name(label) != label || !is_number(label.substr(digits))) return false;
    const bool job_wide = label.substr(0, digits) == "rank" && is_pytorchs_own(rest);
    (job_wide ? found.rank : found.local_rank) = leading_int(label.substr(digits));
    return true;
}

bool take_bracketed(std::string_view& text, Prefixes& found) {
    const std::size_t close = text.substr(0, max_prefix_length).find(']');
    if (close == std::string_view::npos) return false;
    const std::string_view label = text.substr(1, close - 1);
    const std::string_view rest = text.substr(close + 1);
    std::size_t length = close + 1;
    if (std::string_view stamp = label; const auto time = take_stamp(stamp)) {
        found.time.emplace(*time);
        found.of_system = found.of_system || begins_with_name(label);
    } else if (rest.starts_with("<std")) {
        found.task = leading_int(label.substr(label.rfind(',') + 1));
        length += std::string_view("<stdout>:").size();
    } else if (rest.starts_with(':') && read_torch_label(label, rest.substr(1), found)) {
        ++length;
    } else if (label.starts_with("pod/")) {
        found.pod = label;
    } else if (!is_number(trimmed(until(label, ".")))) {
        // Numbers alone may be a rank, a line's number or the kernel's uptime, so they say nothing.
        return false;
    }
    skip(text, length);
    return true;
}

/// "(Worker pid=302, ip=10.0.0.2) ".
bool take_ray_label(std::string_view& text, Prefixes& found) {
    const std::string_view label = until(text.substr(0, max_prefix_length), ")");
    const auto pid = leading_int(after(label, "pid="));
    if (!pid) return false;
    found.pid = *pid;
    if (const auto address = after(label, "ip="); !address.empty()) found.host = address;
    skip(text, label.size() + 1);
    return true;
}

/// A bare stamp, and what syslog or a container runtime puts after it.
bool take_stamped(std::string_view& text, Prefixes& found) {
    const bool syslog = begins_with_name(text);
    const auto time = take_stamp(text);
    if (!time) return false;
    found.time.emplace(*time);
    found.of_system = found.of_system || syslog;
    skip(text, text.starts_with(':') ? 1 : 0);
    const std::string_view word = leading_name(text);
    if (word == "stdout" || word == "stderr") skip(text, std::string_view("stdout F").size());
    if (text.substr(std::min(word.size(), text.size())).starts_with(" kernel: ")) {
        found.host = word;
        found.of_system = true;
        skip(text, word.size() + std::string_view(" kernel:").size());
    }
    return true;
}

/// vLLM's "ERROR 03-13 10:04:40 [core.py:700] ", which it puts before each line of a traceback too.
bool take_level(std::string_view& text, Prefixes& found) {
    if (!begins(text, "INFO ", "ERROR ", "WARNING ")) return false;
    std::string_view rest = after(text, " ");
    const auto time = take_stamp(rest);
    const std::size_t close = rest.substr(0, max_prefix_length).find(']');
    if (!time || close == std::string_view::npos) return false;
    found.time.emplace(*time);
    text = rest;
    skip(text, close + 1);
    return true;
}

/// pdsh's "gpu12: " and Compose's "worker-1  | ". A digit tells a name from the first word of a message.
bool take_name(std::string_view& text, Prefixes& found) {
    const std::string_view name = leading_name(text);
    if (std::ranges::none_of(name, is_digit) || is_number(name) || name.starts_with("slurmstepd") ||
        name.starts_with("nvidia") || name.ends_with("Error"))
        return false;
    const std::string_view rest = text.substr(name.size());
    if (rest.starts_with(": ")) {
        if (found.host.empty()) found.host = name;
        skip(text, name.size() + 1);
        return true;
    }
    const std::size_t bar = rest.find_first_not_of(' ');
    if (bar == 0 || bar == std::string_view::npos || !rest.substr(bar).starts_with("| ")) return false;
    found.pod = name;
    skip(text, name.size() + bar + 1);
    return true;
}

bool take_prefix(std::string_view& text, Prefixes& found) {
    if (text.starts_with('[')) return take_bracketed(text, found);
    if (text.starts_with('(')) return take_ray_label(text, found);
    return take_srun_label(text, found) || take_stamped(text, found) || take_level(text, found) ||
           take_name(text, found);
}

}  // namespace

void take_prefixes(std::string_view& text, Prefixes& found) {
    for (int count = 0; count < max_prefixes && !text.empty() && take_prefix(text, found);)
        ++count;
}

std::optional<int> number_in_name(std::string_view path) {
    const std::string_view name = path.substr(path.rfind('/') + 1);
    std::string_view labelled = after(name, "rank");
    if (labelled.find_first_of("-_.") == 0) labelled.remove_prefix(1);
    if (!labelled.empty() && is_digit(labelled.front())) return leading_int(labelled);
    const std::size_t last = name.find_last_of("0123456789");
    if (last == std::string_view::npos) return std::nullopt;
    return leading_int(name.substr(name.find_last_not_of("0123456789", last) + 1));
}

std::string_view short_host(std::string_view host) {
    const bool address = host.find_first_not_of("0123456789.") == std::string_view::npos;
    return address ? host : until(host, ".");
}

}  // namespace nccl_diag::logs
