#include "report/name_shapes.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <climits>

#include "util/strings.h"

namespace nccl_diag::shapes {
namespace {

constexpr std::size_t max_address_length = INET6_ADDRSTRLEN;
constexpr std::string_view hex_digits = "0123456789abcdefABCDEF";

std::string_view extension_of(std::string_view name) {
    const auto dot = name.find_last_of("./");
    return dot == std::string_view::npos || name[dot] == '/' ? "" : name.substr(dot + 1);
}

/// In `pattern`, x is any hexadecimal digit.
bool begins_like(std::string_view text, std::string_view pattern) {
    return text.size() >= pattern.size() &&
           std::ranges::equal(pattern, text.substr(0, pattern.size()), [](char wanted, char letter) {
               return wanted == 'x' ? hex_digits.find(letter) != std::string_view::npos : wanted == letter;
           });
}

bool parse_address(std::string_view text, in6_addr& address) {
    const bool four = text.find(':') == std::string_view::npos;
    // A number without a dot is a PCI domain, and a name that ends in colons is C++: "c10d::".
    if (four ? text.find('.') == std::string_view::npos : text.ends_with(':')) return false;
    return inet_pton(AF_INET6, ((four ? "::ffff:" : "") + std::string(text)).c_str(), &address) == 1;
}

bool is_path_letter(char letter) {
    return is_name_letter(letter) || (letter & 0x80) != 0 ||
           std::string_view("/~+%@$").find(letter) != std::string_view::npos;
}

}  // namespace

bool is_alphanumeric(char letter) {
    return is_digit(letter) || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

bool is_name_letter(char letter) {
    return is_alphanumeric(letter) || letter == '.' || letter == '-' || letter == '_';
}

std::string_view leading_name(std::string_view text) {
    text = text.substr(0, std::ranges::find_if_not(text, is_name_letter) - text.begin());
    return text.substr(0, text.find_last_not_of('.') + 1);
}

std::string name_pattern(std::string_view name) {
    std::string family;
    for (const char letter : name) {
        if (!is_digit(letter) || !family.ends_with('#')) family += is_digit(letter) ? '#' : letter;
    }
    return family;
}

std::string_view leading_address(std::string_view text) {
    if (begins_like(text, "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx")) return text.substr(0, 40);
    const auto run =
        text.substr(0, text.substr(0, max_address_length).find_first_not_of("0123456789abcdefABCDEF:."));
    if (std::ranges::count(run, ':') < 2 && std::ranges::count(run, '.') < 3) return {};
    const auto ends_at = [&](std::size_t size) {
        return size == text.size() || !is_alphanumeric(text[size]);
    };
    for (std::size_t size = run.size(); size > 2; --size) {
        const auto candidate = run.substr(0, size);
        const bool more_numbers = size + 1 < run.size() && run[size] == '.' && is_digit(run[size + 1]);
        // Without a digit it is C++: "Add::face".
        if (in6_addr address{}; ends_at(size) && !more_numbers && std::ranges::any_of(candidate, is_digit) &&
                                parse_address(candidate, address))
            return candidate;
    }
    for (const std::string_view pattern : {"xx:xx:xx:xx:xx:xx", "xxxx:xxxx:xxxx:xxxx"}) {
        if (begins_like(run, pattern) && ends_at(pattern.size())) return run.substr(0, pattern.size());
    }
    return {};
}

std::string_view labelled_address(std::string_view before, std::string_view text) {
    const std::string label =
        name_pattern(lower(before.substr(before.size() - std::min<std::size_t>(before.size(), 12))));
    if (!label.ends_with("gid # (") && !label.ends_with("guid ") && !label.ends_with("uuid ")) return {};
    const auto digits = text.substr(0, text.find_first_not_of("0123456789abcdefABCDEFx./"));
    return digits.size() < 12 ? std::string_view() : digits;
}

std::string canonical_address(std::string_view address) {
    in6_addr parsed{};
    if (!parse_address(address, parsed)) return lower(address);
    std::array<char, max_address_length> buffer{};
    const std::string text = inet_ntop(AF_INET6, &parsed, buffer.data(), buffer.size());
    const bool common = text == "::1" || text == "::ffff:0.0.0.0" || text.starts_with("::ffff:127.");
    return common ? "" : text;
}

bool is_code_file(std::string_view name) {
    return has(name, ".so.") ||
           is_one_of(extension_of(name), {"py", "pyx", "c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hpp",
                                          "hip", "so", "S", "rs", "go", "jl", "f90"});
}

bool has_host_ending(std::string_view name) {
    const auto ending = extension_of(name);
    const auto dots = std::ranges::count(name, '.');
    // A country's ending counts only after two labels, and these are more often files or modules.
    const bool country =
        ending.size() == 2 && dots > 1 && !is_code_file(name) &&
        std::ranges::all_of(ending, [](char letter) { return letter >= 'a' && letter <= 'z'; }) &&
        !is_one_of(ending, {"pt", "sh", "gz", "xz", "md", "nn", "fx", "mp", "to", "op"});
    return country ||
           is_one_of(ending, {"com", "org", "edu", "gov", "mil", "net", "io", "ai", "cloud", "internal",
                              "local", "localdomain", "lan", "cluster", "corp", "svc", "example"});
}

std::string_view leading_path(std::string_view text) {
    text = text.substr(0, PATH_MAX);
    std::size_t size = 0;
    // A folder may be called "lr=0.1", but not the option before a path.
    for (bool inside = false;
         size < text.size() && (is_path_letter(text[size]) || (inside && text[size] == '=')); ++size) {
        inside = inside || text[size] == '/';
    }
    const auto path = text.substr(0, text.substr(0, size).find_last_not_of('.') + 1);
    const auto slash = path.find('/');
    if (slash == std::string_view::npos || path.find_first_not_of('/', slash) == std::string_view::npos)
        return {};
    const auto first = path.substr(0, slash);
    if (first.empty() || first == "." || first == ".." || first.starts_with('~') || first.starts_with('$'))
        return path;
    if (is_one_of(first, {"misc", "transport", "graph", "include", "ras", "plugin", "register", "os",
                          "device", "torch", "c10", "aten"}))
        return {};
    // NCCL's routes, such as "NET/IB/0", begin with capitals, and rates have one slash.
    const bool plain =
        first.size() > 2 && first.find_first_not_of("abcdefghijklmnopqrstuvwxyz_-") == std::string_view::npos;
    if (plain && path.find('/', slash + 1) != std::string_view::npos) return path;
    const auto extension = extension_of(path);
    return is_code_file(path) || (!extension.empty() && !is_digit(extension.front())) ? path
                                                                                      : std::string_view{};
}

}  // namespace nccl_diag::shapes
