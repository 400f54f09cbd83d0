#include "env/preflight/preflight.h"

#include <algorithm>

#include "host/libraries.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

constexpr env::Version oldest_known{2, 12, 7};
constexpr Seconds release_timeout = 2;

Findings read_config_files(const Workload& workload, env::Environment& environment) {
    const env::Version nccl = workload.job.nccl.value_or(env::newest_known);
    const std::string home = env::value_of(environment, "HOME").value_or(workload.home);
    // An unknown release may be on either side of the one that changed where home is.
    std::vector<std::string> homes;
    if (nccl >= env::Version{2, 30} || workload.home.empty()) homes.push_back(home);
    if (!workload.job.nccl || nccl < env::Version{2, 30}) homes.push_back(workload.home);
    Findings findings;
    for (const std::string& path : env::config_paths(environment, nccl, homes, workload.job.rccl)) {
        const auto text =
            read_plain_file(under_root(workload.reading.root, path), env::max_config_file_length);
        if (text) env::merge(findings, env::apply_config(environment, path, *text));
    }
    return findings;
}

env::Job with_library_names(const Workload& workload, const env::Environment& environment) {
    env::Job job = workload.job;
    const std::vector<std::string> names = env::unrecognised_names(environment, job);
    if (!names.empty() && !workload.libraries.empty())
        job.library_names = names_held_by(workload.libraries, names, release_timeout);
    return job;
}

}  // namespace

Preflight run_preflight(const Workload& workload) {
    Preflight result{.environment = workload.environment};
    result.findings = read_config_files(workload, result.environment);
    if (workload.with_host) {
        env::Environment named = result.environment;
        named.insert(workload.wishes.site.begin(), workload.wishes.site.end());
        // This machine's files say nothing of a container's.
        const bool unseen = workload.job.in_container;
        result.host = read_host_facts(unseen ? HostQuestions{} : env::questions_for(named), workload.reading);
        if (unseen) result.host->shared_memory_free.reset();
    }
    const HostFacts* host = result.host ? &*result.host : nullptr;
    result.plan = env::make_plan(result.environment, workload.wishes, workload.job, host);
    result.environment = env::with_plan(std::move(result.environment), result.plan);
    env::merge(result.findings, result.plan.findings);
    const env::Job job = with_library_names(workload, result.environment);
    env::merge(result.findings, env::validate(result.environment, job, host));
    return result;
}

bool release_matters(const env::Environment& environment, env::Job job) {
    job.nccl = env::newest_known;
    if (!env::unrecognised_names(environment, job).empty()) return true;
    Findings findings = env::validate(environment, job, nullptr);
    env::drop_notes(findings);
    if (findings.empty()) return false;
    job.nccl = oldest_known;
    const Findings of_oldest = env::validate(environment, job, nullptr);
    return std::ranges::any_of(findings,
                               [&](auto& each) { return std::ranges::count(of_oldest, each) == 0; });
}

void find_release(Workload& workload) {
    const auto installed = installed_nccl(release_timeout);
    if (!installed) return;
    workload.job.nccl = env::parse_version(installed->version);
    workload.job.rccl = installed->is_rccl;
    if (workload.libraries.empty()) workload.libraries = {installed->path};
}

}  // namespace nccl_diag
