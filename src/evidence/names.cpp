#include "evidence/names.h"

#include <fmt/core.h>

#include <array>

namespace nccl_diag {

std::string name_of(const Operation& operation) {
    std::string text = fmt::format("{} of {} {}", operation.function, operation.count,
                                   operation.type.empty() ? "elements" : operation.type);
    if (!operation.reduction.empty()) text += fmt::format(" ({})", operation.reduction);
    if (operation.root) text += fmt::format(", root {}", *operation.root);
    return text;
}

std::string name_of_group(const std::string& name) {
    return name == "0" ? "the default group" : "group " + name;
}

std::string name_of(const Communicator& communicator) {
    if (!communicator.name.empty()) return name_of_group(communicator.name);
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
