#include "probe/environment.h"

#include <unistd.h>

#include <cstring>
#include <span>

namespace nccl_diag::probe {
namespace {

/// In order of importance, in case they do not all fit. A whole name ends in '='.
constexpr const char* wanted_beginnings[] = {
    "NCCL_",
    "RCCL_",
    "TORCH_NCCL_",
    "TORCH_FR_",
    "TORCHFT_LIGHTHOUSE=",
    "OFI_NCCL_",
    "CUDA_VISIBLE_DEVICES=",
    "CUDA_DEVICE_ORDER=",
    "CUDA_DEVICE_MAX_CONNECTIONS=",
    "CUDA_LAUNCH_BLOCKING=",
    "CUDA_MODULE_LOADING=",
    "HIP_VISIBLE_DEVICES=",
    "ROCR_VISIBLE_DEVICES=",
    "FI_PROVIDER=",
    "FI_EFA_",
    "FI_CXI_",
    "FI_MR_CACHE_MONITOR=",
    "UCX_NET_DEVICES=",
    "UCX_TLS=",
    "GLOO_SOCKET_IFNAME=",
    "OMPI_MCA_btl=",
    "OMPI_MCA_btl_tcp_if_",
    "OMPI_MCA_pml=",
};

constexpr const char* secret_words[] = {"TOKEN",      "PASSW", "_PASS", "_PWD",   "PASSPHRASE", "SECRET",
                                        "CREDENTIAL", "AUTH",  "_KEY",  "APIKEY", "ACCESSKEY",  "PRIVATE"};

constexpr std::size_t max_variable_length = 4096;

bool begins_with(const char* text, const char* beginning) {
    return std::strncmp(text, beginning, std::strlen(beginning)) == 0;
}

bool is_private(const char* variable) {
    if (begins_with(variable, "NCCL_DIAG")) return true;
    // The launcher sets this one, to a different value for every task.
    if (begins_with(variable, "TORCH_NCCL_DEBUG_INFO_PIPE_FILE=/dev/shm/nccl-diag.")) return true;
    if (const char* address = std::strstr(variable, "://"); address && std::strchr(address, '@')) return true;
    const char* name_end = variable + std::strcspn(variable, "=");
    for (const char* word : secret_words) {
        const char* found = strcasestr(variable, word);
        if (found && found < name_end) return true;
    }
    return false;
}

void collect(std::span<char> text) {
    std::size_t used = 0;
    for (const char* beginning : wanted_beginnings) {
        for (char** variable = environ; variable && *variable; ++variable) {
            if (!begins_with(*variable, beginning) || is_private(*variable)) continue;
            const std::size_t length = strnlen(*variable, max_variable_length);
            if (used + length + 2 > text.size()) continue;
            std::memcpy(&text[used], *variable, length);
            used += length + 1;
        }
    }
}

}  // namespace

void record_environment(Session& session) {
    if (session.environment_final) return;
    // This is static because it is too large for the stack of a thread that is not ours.
    static ledger::Environment environment;
    environment = {};
    collect(environment.text);
    session.ledger->environment.set(environment);
}

}  // namespace nccl_diag::probe
