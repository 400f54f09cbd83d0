#include "launcher/standalone/launchers.h"

#include <algorithm>

#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

std::string base_name(const std::string& path) {
    return path.substr(path.rfind('/') + 1);
}

bool is_torchrun(const std::string& word) {
    return base_name(word) == "torchrun" || word.starts_with("torch.distributed.");
}

/// torchrun's options by name. They end at the script, whose own options may have the same names.
Variables torchrun_options(std::vector<std::string>::const_iterator word,
                           std::vector<std::string>::const_iterator end) {
    const std::vector<std::string> flags{"-m",           "--module",  "--no-python",         "--run-path",
                                         "--standalone", "--use-env", "--virtual-local-rank"};
    Variables options;
    for (; word != end && word->starts_with('-'); ++word) {
        const std::size_t equals = word->find('=');
        std::string name = word->substr(0, equals);
        std::ranges::replace(name, '_', '-');
        std::string& value = options[name];
        if (equals != std::string::npos) {
            value = word->substr(equals + 1);
        } else if (std::ranges::count(flags, name) == 0 && word + 1 != end) {
            value = *++word;
        }
    }
    return options;
}

/// Whether `next` is what accelerate or deepspeed would be given first.
bool begins_a_launch(const std::string& next) {
    return next == "launch" || (next.ends_with(".py") && !next.starts_with('-')) ||
           starts_with_any(next, {"--num_gpus", "--num_nodes", "--hostfile", "--include", "--exclude",
                                  "--master_", "--module"});
}

}  // namespace

bool is_launcher(const std::vector<std::string>& command) {
    // A launcher may follow env, python -m or a container runtime, but "train.py --strategy deepspeed" is
    // none.
    for (std::size_t at = 0; at < command.size() && !command[at].ends_with(".py"); ++at) {
        const std::string name = base_name(command[at]);
        const bool follows_option = at > 0 && command[at - 1].starts_with("--") && command[at - 1] != "--" &&
                                    command[at - 1].find('=') == std::string::npos;
        const bool is_value =
            follows_option && (at + 1 == command.size() || !begins_a_launch(command[at + 1]));
        if (is_torchrun(command[at]) || (!is_value && (name == "accelerate" || name == "deepspeed")))
            return true;
    }
    return false;
}

std::optional<LayoutArguments> torchrun_layout(const std::vector<std::string>& command) {
    const auto torchrun = std::ranges::find_if(command, is_torchrun);
    if (torchrun == command.end()) return std::nullopt;
    const Variables options = torchrun_options(torchrun + 1, command.end());
    // With any rendezvous but the static one, torchrun numbers the hosts in the order of their arrival.
    const std::string backend = variable_text(options, "--rdzv-backend");
    if (options.contains("--standalone") || (!backend.empty() && backend != "static")) return std::nullopt;
    Variables master{{"host", variable_text(options, "--master-addr")},
                     {"port", variable_text(options, "--master-port")}};
    if (const std::string endpoint = variable_text(options, "--rdzv-endpoint"); !endpoint.empty()) {
        const std::size_t colon = endpoint.rfind(':');
        master = {{"host", endpoint.substr(0, colon)}, {"port", endpoint.substr(colon + 1)}};
    }
    const unsigned nodes = variable_number(options, "--nnodes").value_or(1);
    const unsigned rank =
        options.contains("--node-rank") ? variable_number(options, "--node-rank").value_or(nodes) : 0;
    const unsigned port = variable_number(master, "port").value_or(0);
    if (nodes < 2 || nodes > 1'000'000 || rank >= nodes || master["host"].empty() || port > 65535)
        return std::nullopt;
    return LayoutArguments{.nodes = static_cast<int>(nodes),
                           .node_rank = static_cast<int>(rank),
                           .master_address = master["host"],
                           .master_port = static_cast<int>(port)};
}

std::string hydra_address(unsigned pid, const std::string& root) {
    constexpr int max_wrappers = 8;
    for (int level = 0; level <= max_wrappers && pid > 1; ++level) {
        const std::string folder = root + "/proc/" + std::to_string(pid);
        const Strings words = split_fields(file_text(folder + "/cmdline"), '\0');
        if (base_name(words.front()) == "hydra_pmi_proxy") {
            const auto option = std::ranges::find(words, "--control-port");
            return words.end() - option > 1 ? option[1] : "";
        }
        pid = leading_number(labelled_text(file_text(folder + "/status"), "PPid:")).value_or(0);
    }
    return {};
}

}  // namespace nccl_diag
