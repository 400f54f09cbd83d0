#include "report/pseudonyms.h"

#include <algorithm>
#include <vector>

#include "report/name_shapes.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

using namespace shapes;

constexpr auto npos = std::string_view::npos;
constexpr std::size_t max_parts_in_name = 12;

bool ends_with_any(std::string_view text, std::initializer_list<std::string_view> ends) {
    return std::ranges::any_of(ends, [&](std::string_view end) { return text.ends_with(end); });
}

bool has_letter(std::string_view name) {
    return name.find_first_not_of("0123456789.-_") != npos;
}

/// Whether a name between these two is a host's, in the lines of NCCL, Slurm, PyTorch and their launchers.
bool is_in_host_position(std::string_view before, std::string_view name, std::string_view after) {
    const std::string next = name_pattern(after.substr(0, 32));
    if (starts_with_any(next, {":#:# [", ":#:# NCCL", "<#>", ": task #", ": tasks #", ": Test "}))
        return true;
    if (ends_with_any(before, {"://", "@", "addr=[", "remote=[", "host      : ", "Hostname     : ", "host=",
                               "hostname=", "nodelist=", "NODELIST="}) ||
        ends_with_any(before, {"MASTER_ADDR=", "MASTER_ADDR: ", "master_addr=", "master-addr=",
                               "master_addr ", "master-addr ", "endpoint=", "endpoint ",
                               "NCCL_COMM_ID=", "NCCL_COMM_ID set by environment to "}))
        return true;
    // PyTorch's usual ports, and the names that AWS makes of addresses.
    if (starts_with_any(after, {":29500", ":29400"}) || name_pattern(name).starts_with("ip-#-#-#-#"))
        return true;
    // Open MPI and UCX begin their lines with "[host:pid".
    if (before == "[" && starts_with_any(next, {":#] ", ":#:#:#] ", ":# "}) && !is_code_file(name))
        return true;
    if (before.ends_with(" ON ") && after.starts_with(" CANCELLED")) return true;
    if (ends_with_any(before, {"(", "["}) && starts_with_any(next, {", #)", "]:#"}))
        return ends_with_any(before, {" to (", "address of (", "addresses of (", " to [", " on ["});
    // "train.py:88" has the form of "host:port", so a host needs a preposition and a four-digit port.
    const bool port =
        after.starts_with(':') && leading_name(after.substr(1)).size() >= 4 && next.starts_with(":#");
    if (port && ends_with_any(before, {" to ", " on ", " at ", " from "}) && !is_code_file(name)) return true;
    return ends_with_any(before, {"node ", "Node ", "host ", "nodes ", "node '"}) &&
           name_pattern(name).find('#') != npos;
}

bool is_in_user_position(std::string_view before, std::string_view after) {
    return ends_with_any(before, {"/home/", "/homes/", "/users/", "/Users/", "/user/", "/u/", "~",
                                  "USER=", "user=", "LOGNAME=", "UserId=", "logged in as: ", "\\Users\\"}) ||
           (after.starts_with('@') && !leading_name(after.substr(1)).empty());
}

/// Where the part of a path begins that is the same on every machine; its size if there is none.
std::size_t public_part(std::string_view path) {
    // Programs keep files with names of their own in /dev/shm, beside NCCL's and PyTorch's.
    if (path.starts_with("/dev/shm/") && !starts_with_any(path.substr(9), {"nccl", "torch_"}))
        return path.size();
    if (starts_with_any(path, {"/dev/", "/proc/", "/sys/", "/usr/lib", "/usr/bin/", "/usr/include/",
                               "/usr/local/lib/", "/usr/local/cuda", "/lib/", "/lib64/", "/bin/",
                               "/etc/nccl.conf", "/opt/rocm", "/opt/conda/lib/"}))
        return 0;
    for (const std::string_view mark :
         {"/lib/python", "/site-packages/", "/dist-packages/", "/torch/csrc/"}) {
        if (const auto at = path.rfind(mark); at != npos) return at;
    }
    return path.size();
}

}  // namespace

std::string Pseudonyms::pseudonym(const char* kind, std::string_view name) {
    auto& numbers = numbers_[kind];
    return kind + std::to_string(numbers.emplace(name, numbers.size() + 1).first->second);
}

void Pseudonyms::add_host(std::string_view name) {
    if (!has_letter(name) || !leading_address(name).empty()) return;
    const std::string full = lower(name);
    const std::string host = full.substr(0, full.find('.'));
    if (host == "localhost" || host.empty()) return;
    if (host.size() < full.size()) domains_.insert(full.substr(host.size()));
    if (!hosts_.insert(host).second) return;
    pseudonym("HOST", host);
    if (has_letter(host)) host_patterns_.insert(name_pattern(name.substr(0, host.size())));
}

void Pseudonyms::add_user(std::string_view name) {
    if (has_letter(name) && name != "root") users_.emplace(name);
}

void Pseudonyms::add_path(std::string_view path) {
    const bool option = path.starts_with('-') || path.find_first_of("=:") < path.find('/');
    if (has_letter(path) && !option && leading_path(path) != path) paths_[path.size()].emplace(path);
    // With a space in it, a folder does not show where the paths below it end.
    if (path.starts_with('/') && path.rfind('/') > path.find(' '))
        paths_[path.rfind('/')].emplace(path.substr(0, path.rfind('/')));
}

void Pseudonyms::learn_from(std::string_view text) {
    for (std::size_t at = 0; at < text.size(); ++at) {
        if (!is_alphanumeric(text[at])) continue;
        if (const auto address = leading_address(text.substr(at)); !address.empty()) {
            at += address.size() - 1;
            continue;
        }
        const auto name = leading_name(text.substr(at));
        const auto before = text.substr(0, at);
        const auto after = text.substr(at + name.size());
        at += name.size() - 1;
        // After '%' stands an address's interface.
        if (!has_letter(name) || before.ends_with('%')) continue;
        if (is_in_user_position(before, after)) {
            add_user(name);
        } else if (!(before.ends_with('@') && name.starts_with("GLIBC")) &&
                   is_in_host_position(before, name, after)) {
            add_host(name);
        }
    }
}

std::string Pseudonyms::path(std::string_view text) {
    const auto named = [&](std::string_view part) {
        std::string result;
        for (std::size_t at = 0; at < part.size();) {
            at += replace_word(part, at, result);
        }
        return result;
    };
    if (!has_letter(text) || text.starts_with('<')) return std::string(text);
    const std::size_t kept = public_part(text);
    const char* root = text.starts_with('/') ? "/" : "";
    if (kept == 0) return named(text);
    if (kept < text.size()) return root + pseudonym("PATH", text.substr(0, kept)) + named(text.substr(kept));
    const auto slash = text.rfind('/');
    const auto file = text.substr(slash + 1);
    const auto dot = file.rfind('.');
    const bool has_type = dot != npos && dot > 0 && file.size() - dot <= 5 && has_letter(file.substr(dot));
    if (!has_type && !is_code_file(file))
        return root + pseudonym("PATH", text.substr(0, text.find_last_not_of('/') + 1));
    const std::string folder =
        slash == npos || slash == 0 ? root : root + pseudonym("PATH", text.substr(0, slash)) + '/';
    return folder + (is_code_file(file) ? named(file)
                                        : pseudonym("FILE", file.substr(0, dot)) + named(file.substr(dot)));
}

std::size_t Pseudonyms::replace_path(std::string_view text, std::size_t at, std::string& result) {
    const auto rest = text.substr(at);
    const bool within_word = at > 0 && (is_name_letter(text[at - 1]) || text[at - 1] == '/');
    // "://" is followed by a host, and "[0]/x" or ")/x" is no path.
    if (within_word || (at > 0 && std::string_view("])").find(text[at - 1]) != npos)) return 0;
    if (rest.starts_with("//") && !rest.starts_with("///")) {
        const auto slash = rest.substr(0, rest.find_first_of(" \"'")).find('/', 2);
        if (slash == npos) return 0;
        const auto tail = leading_path(rest.substr(slash));
        result += redacted(rest.substr(0, slash)) + path(tail);
        return slash + tail.size();
    }
    std::size_t size = leading_path(rest).size();
    for (const auto& [length, known] : paths_) {
        if (!known.contains(rest.substr(0, length))) continue;
        const auto beyond = rest.substr(length);
        if (leading_name(beyond).empty())
            size = std::max(size, length + (beyond.starts_with('/') ? leading_path(beyond).size() : 0));
    }
    // Python quotes its files, spaces and all, and so does an OSError.
    const auto before = text.substr(0, at);
    if (size > 0 && before.ends_with("File \"") && rest.find('"') != npos) size = rest.find('"');
    if (before.ends_with(": '") && before.find("[Errno ") != npos && rest.find('\'') != npos)
        size = rest.find('\'');
    if (size > 0) result += path(rest.substr(0, size));
    return size;
}

std::string Pseudonyms::name_in_word(std::string_view name) {
    if (users_.contains(std::string(name))) return pseudonym("USER", name);
    const std::string host = lower(name);
    return hosts_.contains(host) || host_patterns_.contains(name_pattern(name)) ? pseudonym("HOST", host)
                                                                                : "";
}

/// Names also stand within longer words, as in "slurmstepd-gpu01" or "nccl.gpu01.2704".
std::string Pseudonyms::with_names_replaced(std::string_view word) {
    std::vector<std::size_t> ends;
    for (std::size_t at = 0; at <= word.size(); ++at) {
        if (at == word.size() || !is_alphanumeric(word[at])) ends.push_back(at);
    }
    std::string result;
    for (std::size_t part = 0, start = 0; part < ends.size(); start = ends[part++] + 1) {
        std::string replaced;
        for (std::size_t last = std::min(part + max_parts_in_name, ends.size());
             replaced.empty() && last-- > part;) {
            const auto candidate = word.substr(start, ends[last] - start);
            replaced = leading_address(candidate) == candidate && !candidate.empty()
                           ? redacted(candidate)
                           : name_in_word(candidate);
            if (!replaced.empty()) part = last;
        }
        result.append(replaced.empty() ? word.substr(start, ends[part] - start) : replaced)
            .append(word.substr(ends[part], 1));
    }
    return result;
}

std::size_t Pseudonyms::replace_word(std::string_view text, std::size_t at, std::string& result) {
    const auto rest = text.substr(at);
    auto address = at > 0 && is_alphanumeric(text[at - 1]) ? "" : leading_address(rest);
    if (address.empty()) address = labelled_address(text.substr(0, at), rest);
    if (!address.empty()) {
        const std::string canonical = canonical_address(address);
        result += canonical.empty() ? std::string(address) : pseudonym("ADDRESS", canonical);
        return address.size();
    }
    if (!is_alphanumeric(rest.front())) return result += rest.front(), 1;

    const auto word = leading_name(rest);
    const auto after = rest.substr(word.size());
    const auto list =
        after.substr(0, after.starts_with('[') ? after.find_first_not_of("0123456789,-", 1) + 1 : 0);
    if (list.ends_with(']') && host_patterns_.contains(name_pattern(std::string(word) + '0'))) {
        result += pseudonym("HOSTS", rest.substr(0, word.size() + list.size()));
        return word.size() + list.size();
    }
    const std::string lowered = lower(word);
    const auto dot = lowered.find('.');
    const bool in_domain =
        dot != npos && (has_host_ending(lowered) || std::ranges::any_of(domains_, [&](auto& domain) {
                            return lowered.ends_with(domain) || domain.substr(1) == lowered;
                        }));
    if (in_domain && !lowered.starts_with("localhost.") && !starts_with_any(lowered, {"torch.", "nccl."})) {
        result += pseudonym("HOST", std::string_view(lowered).substr(0, dot));
    } else {
        result += has_letter(word) ? with_names_replaced(word) : std::string(word);
    }
    return word.size();
}

std::string Pseudonyms::redacted(std::string_view text) {
    std::string result;
    for (std::size_t at = 0; at < text.size();) {
        const std::size_t size = replace_path(text, at, result);
        at += size > 0 ? size : replace_word(text, at, result);
    }
    return result;
}

}  // namespace nccl_diag
