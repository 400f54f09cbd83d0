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

}  // namespace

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

}  // namespace nccl_diag
