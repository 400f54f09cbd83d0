#include "launcher/standalone/rendezvous.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "evidence/clocks.h"
#include "slurm/hostlist.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr unsigned torchrun_port = 29500;
/// Slurm's numbers for a batch script and for salloc's shell begin here.
constexpr unsigned first_special_step = 0xfffffff0;

template <typename... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> format, Values&&... values) {
    throw std::invalid_argument(fmt::format(format, std::forward<Values>(values)...));
}

void use_master_address(Rendezvous& rendezvous, const LayoutArguments& given) {
    rendezvous.method = Rendezvous::Method::at_address;
    rendezvous.first.master_address = given.master_address;
    rendezvous.first.master_port = given.master_port != 0 ? given.master_port : torchrun_port;
    // The job's name leaves out the master's address, since nodes may know that host by different names.
    rendezvous.job = fmt::format("port {}", rendezvous.first.master_port);
}

Rendezvous on_bare_hosts(const LayoutArguments& given, const Variables& variables) {
    const auto nodes = static_cast<unsigned>(given.nodes);
    const auto rank = given.node_rank >= 0 ? std::optional<unsigned>(given.node_rank)
                                           : variable_number(variables, "JOB_COMPLETION_INDEX");
    if (!rank) refuse("--nnodes {} needs --node-rank, from 0 to {}", nodes, nodes - 1);
    if (*rank >= nodes) refuse("--node-rank must be below --nnodes, {}, not {}", nodes, *rank);
    if (given.master_address.empty())
        refuse("--nnodes {} needs --master-addr, the host whose --node-rank is 0", nodes);
    Rendezvous rendezvous{.first = {.rank = *rank, .world_size = nodes, .node_rank = *rank},
                          .leads = *rank == 0};
    use_master_address(rendezvous, given);
    return rendezvous;
}

/// Nothing unless the launcher that sets the last of these started us.
std::optional<RankPlace> place_in(const Variables& variables, const char* rank, const char* size,
                                  const char* local_rank, const char* local_size) {
    const auto number = [&](const char* name) { return variable_number(variables, name).value_or(0); };
    RankPlace place{number(rank), number(size), number(local_rank), number(local_size)};
    if (place.local_world_size == 0 || place.rank >= place.world_size) return std::nullopt;
    place.node_rank = place.rank / place.local_world_size;
    return place;
}

std::optional<Rendezvous> under_mpirun(const LayoutArguments& given, const Variables& variables,
                                       unsigned pid) {
    const auto open_mpi = place_in(variables, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                   "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE");
    const auto place =
        open_mpi ? open_mpi
                 : place_in(variables, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
    if (!place) return std::nullopt;
    Rendezvous rendezvous{.first = *place, .leads = place->rank == 0, .ends_together = true};
    if (place->world_size == 1) return rendezvous;
    // Open MPI 4's namespace is a small number, but its other variable is random.
    const std::string open_mpi_job = variable_text(variables, "PMIX_NAMESPACE") + " " +
                                     variable_text(variables, "OMPI_MCA_orte_precondition_transports");
    if (!given.master_address.empty()) {
        use_master_address(rendezvous, given);
        if (open_mpi) rendezvous.job += " " + open_mpi_job;
        return rendezvous;
    }
    rendezvous.method = Rendezvous::Method::by_file;
    rendezvous.job = open_mpi ? open_mpi_job : hydra_address(pid);
    if (rendezvous.job.empty())
        refuse("this mpirun does not name its job: add --master-addr with the host of rank 0");
    rendezvous.first.master_port = given.master_port;
    return rendezvous;
}

/// Reads Slurm's "2(x3),1".
unsigned tasks_on_node(const std::string& counts, unsigned node) {
    for (const char* at = counts.c_str(); *at != '\0';) {
        char* rest = nullptr;
        const unsigned long tasks = std::strtoul(at, &rest, 10);
        const unsigned long nodes = rest[0] == '(' && rest[1] == 'x' ? std::strtoul(rest + 2, &rest, 10) : 1;
        if (node < nodes) return std::max(tasks, 1UL);
        node -= nodes;
        at = rest + std::strcspn(rest, ",");
        at += *at == ',' ? 1 : 0;
    }
    return 1;
}

std::optional<Rendezvous> under_srun(const LayoutArguments& given, const Variables& variables, unsigned pid) {
    const auto number = [&](const char* name) { return variable_number(variables, name).value_or(0); };
    const unsigned tasks = number("SLURM_STEP_NUM_TASKS"), step = number("SLURM_STEP_ID");
    const auto nodes = expand_hostlist(variable_text(variables, "SLURM_STEP_NODELIST"));
    if (nodes.empty() || number("SLURM_PROCID") >= tasks || step >= first_special_step) return std::nullopt;
    // In a shell that srun started, the step is not ours to name or end.
    const bool in_shell =
        number("SLURM_TASK_PID") != pid && (tasks == 1 || variables.contains("SLURM_PTY_PORT"));
    if (in_shell) return std::nullopt;
    const unsigned job = number("SLURM_JOB_ID"), node = number("SLURM_NODEID");
    const std::string name = fmt::format("{}.{}", job, step);
    const unsigned restarts = number("SLURM_RESTART_COUNT");
    return Rendezvous{
        .method = tasks == 1 ? Rendezvous::Method::alone : Rendezvous::Method::at_address,
        .first = {.rank = number("SLURM_PROCID"),
                  .world_size = tasks,
                  .local_rank = number("SLURM_LOCALID"),
                  .local_world_size =
                      tasks_on_node(variable_text(variables, "SLURM_STEP_TASKS_PER_NODE"), node),
                  .node_rank = node,
                  .master_address = given.master_address.empty() ? nodes.front() : given.master_address,
                  .master_port = given.master_port != 0 ? given.master_port : master_port_of(job, step)},
        .leads = node == 0 && number("SLURM_LOCALID") == 0,
        // The key is derived from this name, so each attempt of a requeued job gets its own.
        .job = restarts == 0 ? name : fmt::format("{} restart {}", name, restarts),
        .step = name,
        .ends_together = number("SLURM_KILL_BAD_EXIT") != 0};
}

Rendezvous rendezvous_from_launcher(const LayoutArguments& given, const Variables& variables, unsigned pid) {
    if (given.nodes > 1) return on_bare_hosts(given, variables);
    if (given.node_rank > 0) refuse("--node-rank {} needs a larger --nnodes", given.node_rank);
    if (given.nodes == 0) {
        // mpirun starts its own daemons with srun, and their variables are inherited.
        if (auto rendezvous = under_mpirun(given, variables, pid)) return *rendezvous;
        if (auto rendezvous = under_srun(given, variables, pid)) return *rendezvous;
    }
    return {.first = {.master_address = given.master_address,
                      .master_port = static_cast<unsigned>(given.master_port)}};
}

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

RankPlace Rendezvous::place_of(unsigned process) const {
    RankPlace place = first;
    place.rank += process;
    place.local_rank += process;
    return place;
}

unsigned Rendezvous::collector_port() const {
    // Above the ports of outgoing connections and those that programs choose, and never the master's own.
    return 61000 + first.master_port % 4500;
}

Rendezvous rendezvous_of(const LayoutArguments& given, const Variables& variables, unsigned pid) {
    const std::string& address = given.master_address;
    const auto is_in_name = [](unsigned char letter) {
        return std::isalnum(letter) != 0 ||
               std::string_view(".:-_%").find(static_cast<char>(letter)) != std::string_view::npos;
    };
    if (!std::ranges::all_of(address, is_in_name) || std::ranges::count(address, ':') == 1)
        refuse("--master-addr must be a host's name or address, without a port, not '{}'", address);
    Rendezvous rendezvous = rendezvous_from_launcher(given, variables, pid);
    rendezvous.processes = std::max(given.processes, 1);
    RankPlace& first = rendezvous.first;
    if (std::uint64_t{first.world_size} * rendezvous.processes > max_tasks)
        refuse("a job can have at most {} processes", max_tasks);
    for (unsigned* count : {&first.rank, &first.world_size, &first.local_rank, &first.local_world_size}) {
        *count *= rendezvous.processes;
    }
    return rendezvous;
}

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
