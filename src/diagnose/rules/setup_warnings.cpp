#include <algorithm>
#include <array>

#include "diagnose/causes.h"
#include "diagnose/setups.h"
#include "env/spelling.h"

namespace nccl_diag {
namespace {

/// A warning of NCCL's that points to the set-up. In its words, '$' is the warning's end.
struct Symptom {
    std::string_view words;  ///< Alternatives between '|', each of parts between '&', in capitals.
    Cause cause;
    Certainty certainty;
    std::string_view summary;
    std::string_view advice;
    std::string_view variables{};  ///< Those that can bring it about.
};

constexpr std::string_view same_transport =
    "Give every node the same adapters, plugin and NCCL_NET, NCCL_IB_DISABLE and NCCL_IB_HCA; "
    "NCCL_NET=Socket "
    "everywhere is slow but sure.";
constexpr std::string_view name_an_interface =
    "Set NCCL_SOCKET_IFNAME to an interface that is up on every node, as `ip address` lists them.";

constexpr std::array symptoms{
    Symptom{
        "DUPLICATE GPU DETECTED|MULTIPLE RANKS ARE USING THE SAME GPU", Cause::duplicate_gpu,
        Certainty::proved, "two ranks chose the same GPU",
        "Choose each rank's GPU by its local rank before NCCL starts, as with torch.cuda.set_device, and run "
        "no more ranks on a node than it has GPUs.",
        "CUDA_VISIBLE_DEVICES"},
    Symptom{"MISMATCHED NCCL VERSION|VERSION MISMATCH WITH REMOTE PEER", Cause::version_mismatch,
            Certainty::proved, "ranks have different releases of NCCL",
            "Load the same libnccl.so on every node."},
    Symptom{"DRIVER VERSION IS INSUFFICIENT|UNSUPPORTED TOOLCHAIN|REQUIRES A NEWER CUDA DRIVER",
            Cause::version_mismatch, Certainty::proved,
            "NCCL was built for a newer CUDA than the GPU driver supports",
            "Use a build of NCCL for the CUDA release that `nvidia-smi` shows, or upgrade the driver."},
    Symptom{"NVML&LIBRARY VERSION MISMATCH", Cause::version_mismatch, Certainty::proved,
            "the GPU driver's library and its kernel module differ in version",
            "Reload the driver, or reboot the node."},
    Symptom{"NO KERNEL IMAGE IS AVAILABLE|INVALID DEVICE FUNCTION", Cause::version_mismatch,
            Certainty::likely, "this build of NCCL has no code for the GPU",
            "Use a build of NCCL for this GPU's architecture."},
    Symptom{"INVALID RANK REQUESTED", Cause::init_mismatch, Certainty::proved,
            "NCCL init was passed a rank outside the communicator's size",
            "Take the rank and the world size from one source, such as RANK and WORLD_SIZE."},
    Symptom{"WRONG TYPE & != |INCOMPATIBLE WITH THE LOCAL|INCOMPATIBLE DEVICES|DIFFERENT NUMBER OF DEVICES|"
            "DIFFERENT LINK_LAYER|MIXED LOCAL NET DEVICE COUNTS",
            Cause::transport_mismatch, Certainty::likely,
            "the two ends of a connection use different networks", same_transport,
            "NCCL_NET NCCL_IB_DISABLE NCCL_IB_HCA"},
    Symptom{"POSIX_FALLOCATE FAILED|FAILED TO EXTEND /DEV/SHM|CREATING SHARED MEMORY SEGMENT|"
            "SHARED MEMORY&NO SPACE LEFT",
            Cause::shm_exhausted, Certainty::likely, "NCCL found no room in /dev/shm",
            "Clear or enlarge /dev/shm; for a container, --shm-size=1g or --ipc=host."},
    // Old releases give no reason, and this is the usual one.
    Symptom{"IBV_REG_&CANNOT ALLOCATE MEMORY|IBV_CREATE_&CANNOT ALLOCATE MEMORY|"
            "UNABLE TO REGISTER MEMORY&CANNOT ALLOCATE MEMORY|IBV_REG_MR FAILED$|IBV_CREATE_& FAILED$",
            Cause::memlock_limit, Certainty::likely, "NCCL could not lock memory for RDMA",
            "Run with `ulimit -l unlimited`. Under Slurm that needs LimitMEMLOCK=infinity for slurmd, and "
            "PropagateResourceLimitsExcept=MEMLOCK; for a container, --ulimit memlock=-1."},
    Symptom{
        "NO SOCKET INTERFACE FOUND|NO INTERFACE FOUND|NO IP INTERFACE FOUND|NO USABLE LISTENING INTERFACE",
        Cause::wrong_interface, Certainty::proved, "NCCL found no network interface to use",
        name_an_interface, "NCCL_SOCKET_IFNAME NCCL_SOCKET_FAMILY NCCL_COMM_ID"},
    Symptom{"VERIFY NCCL_OOB_NET_IFNAME", Cause::wrong_interface, Certainty::proved,
            "NCCL_OOB_NET_IFNAME selects none of the network's devices", "Mend or unset NCCL_OOB_NET_IFNAME.",
            "NCCL_OOB_NET_IFNAME"},
    Symptom{"IS NEITHER AF_INET", Cause::wrong_interface, Certainty::likely,
            "NCCL was left with no address to use", name_an_interface,
            "NCCL_SOCKET_IFNAME NCCL_SOCKET_FAMILY"},
    Symptom{"INVALID NCCL_COMM_ID", Cause::bad_env, Certainty::proved, "NCCL cannot read NCCL_COMM_ID",
            "Set NCCL_COMM_ID to HOST:PORT or [IPV6]:PORT, or unset it.", "NCCL_COMM_ID"},
    Symptom{"UNRECOGNIZED&TOKEN|ENTRIES EXCEPT THE FIRST MUST HAVE A PREFIX", Cause::bad_env,
            Certainty::proved, "NCCL_ALGO or NCCL_PROTO holds a word that NCCL does not know",
            "Mend or unset NCCL_ALGO and NCCL_PROTO.", "NCCL_ALGO NCCL_PROTO"},
    Symptom{"NO ALGORITHM/PROTOCOL &AVAILABLE", Cause::bad_env, Certainty::likely,
            "NCCL_ALGO or NCCL_PROTO leaves nothing that a collective can use",
            "Unset NCCL_ALGO and NCCL_PROTO.", "NCCL_ALGO NCCL_PROTO"},
    Symptom{"ERROR: NETWORK &NOT FOUND|FAILED TO INITIALIZE ANY NET PLUGIN", Cause::bad_env,
            Certainty::likely, "NCCL could not load the network that it was asked to use",
            "Put the network plugin's folder on LD_LIBRARY_PATH, or unset NCCL_NET.",
            "NCCL_NET NCCL_NET_PLUGIN"},
    Symptom{"NCCL_IB_PKEY_VALUE&NOT FOUND IN PKEY TABLE", Cause::bad_env, Certainty::proved,
            "a port is not in the partition that NCCL_IB_PKEY_VALUE names",
            "Set NCCL_IB_PKEY_VALUE to a key in /sys/class/infiniband/*/ports/*/pkeys, or unset it.",
            "NCCL_IB_PKEY_VALUE"},
    Symptom{"COULD NOT OPEN XML GRAPH FILE", Cause::bad_env, Certainty::proved,
            "NCCL cannot read NCCL_GRAPH_FILE", "Put that file on every node, or unset NCCL_GRAPH_FILE.",
            "NCCL_GRAPH_FILE"},
    // NCCL goes on without the file.
    Symptom{"COULD NOT OPEN XML TOPOLOGY FILE", Cause::bad_env, Certainty::possible,
            "NCCL cannot read NCCL_TOPO_FILE", "Put that file on every node, or unset NCCL_TOPO_FILE.",
            "NCCL_TOPO_FILE"},
};

const Symptom* symptom_of(std::string_view warning) {
    const std::string text = upper(warning) + '$';
    const auto has_all = [&](const std::string& parts) {
        return std::ranges::all_of(split(parts, "&"), [&](auto& part) { return has(text, part); });
    };
    const auto* found = std::ranges::find_if(
        symptoms, [&](const Symptom& each) { return std::ranges::any_of(split(each.words, "|"), has_all); });
    return found == symptoms.end() ? nullptr : found;
}

}  // namespace

std::optional<Verdict> setup_warning(std::string_view warning, const Process& process,
                                     const std::vector<SetupFinding>* known) {
    const Symptom* symptom = symptom_of(warning);
    if (symptom == nullptr) return std::nullopt;
    Verdict verdict{.cause = symptom->cause,
                    .certainty = symptom->certainty,
                    .summary = std::string(symptom->summary),
                    .next = {std::string(symptom->advice)}};
    const Strings variables = split(symptom->variables, " ");
    const env::Findings findings = known != nullptr ? *known : own_findings(process);
    const auto behind = std::ranges::find_if(findings, [&](const env::Finding& finding) {
        return std::ranges::count(variables, finding.variable) != 0 ||
               (finding.cause == symptom->cause && finding.cause != Cause::bad_env);
    });
    if (behind != findings.end()) {
        verdict.details.push_back(behind->message);
        if (!behind->fix.empty()) verdict.next = {change_text(*behind)};
        return verdict;
    }
    for (const std::string& name : variables) {
        if (const auto value = process.environment.find(name); value != process.environment.end())
            verdict.details.push_back(env::shown("it had " + name + "=" + shell_word(value->second)));
    }
    return verdict;
}

}  // namespace nccl_diag
