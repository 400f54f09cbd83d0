#include "evidence/wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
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
    std::string safe(text);
    for (std::size_t i = 0; i < safe.size(); ++i) {
        const auto byte = static_cast<unsigned char>(safe[i]);
        if (byte < 0x20 || byte == 0x7f) safe[i] = byte == '\t' ? ' ' : '?';
        // Terminals also obey the C1 controls, U+0080 to U+009F.
        if (byte == 0xc2 && i + 1 < safe.size() && (safe[i + 1] & 0xe0) == 0x80) safe.replace(i, 2, "?");
    }
    return safe;
}

}  // namespace nccl_diag
