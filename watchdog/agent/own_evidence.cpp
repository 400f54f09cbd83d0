#include "agent/own_evidence.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <system_error>

#include "evidence/saved.h"
#include "host/text.h"
#include "posix/files.h"

namespace nccl_diag {
namespace {

void make_report_folder(const std::string& dir) {
    for (std::size_t slash = dir.find('/', 1); slash != std::string::npos; slash = dir.find('/', slash + 1)) {
        mkdir(dir.substr(0, slash).c_str(), 0777);
    }
    // A folder that holds other things is the user's, and git must go on seeing those.
    if (mkdir(dir.c_str(), 0700) == 0 || folder_entries(dir).empty())
        replace_file(dir + "/.gitignore", "*\n");
}

}  // namespace

bool waits_in_nccl(const Process& process) {
    return !process.exit && std::ranges::any_of(process.communicators, [](const Communicator& one) {
        if (one.state != CommunicatorState::ready) {
            return one.state == CommunicatorState::initialising || one.state == CommunicatorState::closing;
        }
        return one.in_call || one.running != 0 || one.transferring || one.started < one.launches.count;
    });
}

std::unique_ptr<Child> start_saving(const AgentOptions& options, const Evidence& evidence, Seconds allowed) {
    return std::make_unique<Child>(allowed, [&]() -> std::string {
        try {
            const std::string folder = options.dir + "/" + options.step;
            make_report_folder(options.dir);
            make_private_folder(folder);
            replace_file(fmt::format("{}/task-{}.json", folder, options.task), to_saved(evidence));
            return {};
        } catch (const std::system_error& error) {
            return error.what();
        }
    });
}

}  // namespace nccl_diag
