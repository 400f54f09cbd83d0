#include "host/running_kernels.h"

#include <unistd.h>
#include <algorithm>

#include "host/processes.h"
#include "host/symbols.h"
#include "host/tools.h"
#include "util/command.h"
#include "util/strings.h"

namespace nccl_diag {

std::vector<std::string> parse_kernel_table(std::string_view output) {
    constexpr std::size_t max_kernels = 8;
    std::vector<std::string> names;
    for (const std::string_view line : pieces_of(after(output, "Invocation"), "\n")) {
        // A row ends in the sizes of the grid and the block, as in "(1,1,1)  (128,1,1) name()".
        std::string_view call = trimmed(after(after(after(line, " Active "), ")"), ")"));
        if (call.starts_with("_Z")) call = until(call, "(");
        if (!call.empty() && names.size() < max_kernels)
            names.push_back(plain_function_name(std::string(call)));
    }
    return names;
}

std::vector<std::string> running_kernels(int pid, Seconds timeout) {
    const Variables variables = ProcessTable().environment(pid);
    const std::string home = variables.contains("CUDA_HOME") ? variables.at("CUDA_HOME") : "/usr/local/cuda";
    const std::string debugger = find_tool("cuda-gdb", pid, home + "/bin:/usr/local/cuda/bin");
    if (debugger.empty() || ProcessTable().tracer(pid) != 0) return {};
    unsetenv("DEBUGINFOD_URLS");
    // Reading the symbols of PyTorch's libraries would keep the process stopped for eight seconds. A debugger
    // that is killed may leave the GPU suspended, so at the timeout it is first asked to detach, as a job is.
    Subprocess command({debugger, "-nx", "-batch", "-iex", "set auto-load off", "-iex",
                        "set print thread-events off", "-iex", "set width 0", "-iex",
                        "set auto-solib-add off", "-p", std::to_string(pid), "-ex", "info cuda kernels"},
                       {.timeout = timeout, .is_job = true});
    while (!command.finished()) {
        usleep(20'000);
    }
    return parse_kernel_table(command.output());
}

}  // namespace nccl_diag
