#include "evidence/wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csignal>
#include <set>

namespace nccl_diag {
namespace {

std::string_view signal_name(int signal) {
    constexpr auto names = std::to_array<std::pair<int, std::string_view>>({{SIGHUP, "SIGHUP"},
                                                                            {SIGINT, "SIGINT"},
                                                                            {SIGQUIT, "SIGQUIT"},
                                                                            {SIGILL, "SIGILL"},
                                                                            {SIGTRAP, "SIGTRAP"},
                                                                            {SIGABRT, "SIGABRT"},
                                                                            {SIGBUS, "SIGBUS"},
                                                                            {SIGFPE, "SIGFPE"},
                                                                            {SIGKILL, "SIGKILL"},
                                                                            {SIGUSR1, "SIGUSR1"},
                                                                            {SIGSEGV, "SIGSEGV"},
                                                                            {SIGUSR2, "SIGUSR2"},
                                                                            {SIGPIPE, "SIGPIPE"},
                                                                            {SIGALRM, "SIGALRM"},
                                                                            {SIGTERM, "SIGTERM"},
                                                                            {SIGXCPU, "SIGXCPU"},
                                                                            {SIGXFSZ, "SIGXFSZ"},
                                                                            {SIGSYS, "SIGSYS"}});
    for (const auto& [number, name] : names) {
        if (number == signal) return name;
    }
    return {};
}

/// Its size in UTF-8 and its code point. A byte that begins none counts as a NUL.
std::pair<std::size_t, char32_t> leading_character(std::string_view text) {
    const auto first = static_cast<unsigned char>(text.front());
    const auto size = static_cast<std::size_t>(std::countl_one(first));
    if (size == 0) return {1, first};
    if (size == 1 || size > 4 || size > text.size()) return {1, 0};
    char32_t code = first & (0x7f >> size);
    for (const char byte : text.substr(1, size - 1)) {
        if ((byte & 0xc0) != 0x80) return {1, 0};
        code = code << 6 | (byte & 0x3f);
    }
    constexpr std::array<char32_t, 3> least{0x80, 0x800, 0x10000};
    const bool valid = code >= least.at(size - 2) && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    return {size, valid ? code : 0};
}

/// C0 and C1, and those that end a line or reverse the direction of what follows.
bool is_control(char32_t code) {
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string ranges_text(std::vector<int> numbers, std::size_t most) {
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    std::string text;
    for (std::size_t first = 0, written = 0; first < numbers.size(); ++written) {
        if (written > 0) text += ',';
        if (written == most) return text + "...";
        std::size_t last = first;
        while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) {
            ++last;
        }
        text += std::to_string(numbers[first]);
        if (last > first) text += '-' + std::to_string(numbers[last]);
        first = last + 1;
    }
    return text;
}

std::string list_text(const std::vector<std::string>& items, std::size_t most) {
    std::set<std::string_view> seen;
    std::vector<std::string> shown;
    for (const std::string& item : items) {
        if (seen.insert(item).second && shown.size() < most) shown.push_back(item);
    }
    if (seen.size() > shown.size()) shown.push_back(fmt::format("{} more", seen.size() - shown.size()));
    std::string text;
    for (std::size_t i = 0; i < shown.size(); ++i) {
        if (i > 0) text += i + 1 == shown.size() ? " and " : ", ";
        text += shown[i];
    }
    return text;
}

std::string count_text(std::size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string duration_text(Seconds duration) {
    if (duration < 0.95) return fmt::format("{:.1f} s", duration);
    if (duration < 120) return fmt::format("{:.0f} s", duration);
    if (duration < 7200) return fmt::format("{:.0f} min", duration / 60);
    return fmt::format("{:.1f} h", duration / 3600);
}

std::string exit_text(const Exit& exit) {
    if (exit.out_of_memory) return "was killed by the out-of-memory (OOM) killer with signal 9 (SIGKILL)";
    if (exit.status) return fmt::format("exited with status {}", *exit.status);
    if (!exit.signal) return "ended without calling exit";
    const std::string_view name = signal_name(*exit.signal);
    return fmt::format("was killed by signal {}{}", *exit.signal,
                       name.empty() ? "" : fmt::format(" ({})", name));
}

std::string operation_text(const Operation& operation) {
    std::string text = fmt::format("{} of {} {}", operation.function, operation.count,
                                   operation.type.empty() ? "elements" : operation.type);
    if (!operation.reduction.empty()) text += fmt::format(" ({})", operation.reduction);
    if (operation.root) text += fmt::format(", root {}", *operation.root);
    return text;
}

std::string communicator_text(const Communicator& communicator) {
    const std::uint64_t hash = communicator.nccl_hash != 0 ? communicator.nccl_hash : communicator.id;
    return "communicator " + fmt::format("{:x}", hash).substr(0, 8);
}

std::string_view stage_text(InitStage stage) {
    constexpr std::array texts{"",
                               "choosing an interface",
                               "choosing a network",
                               "the rendezvous",
                               "finding the topology",
                               "laying out channels",
                               "connecting ranks",
                               "the end of init"};
    return texts.at(static_cast<std::size_t>(stage));
}

std::string printable(std::string_view text) {
    std::string safe;
    safe.reserve(text.size());
    while (!text.empty()) {
        const auto [size, code] = leading_character(text);
        if (is_control(code)) {
            safe += code == '\t' ? ' ' : '?';
        } else {
            safe += text.substr(0, size);
        }
        text.remove_prefix(size);
    }
    return safe;
}

}  // namespace nccl_diag
