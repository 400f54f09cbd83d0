#pragma once

#include <fmt/core.h>

#include "env/job_script.h"
#include "machines.h"

namespace nccl_diag::env {

/// Reads `text` as the lines from the third on of a job of four nodes. Only `files` exist, by their paths.
inline JobScript job_of_four(const std::string& text, const Values& files = {},
                             const std::string& path = "job.sh") {
    const auto read = [&](const std::string& name, std::size_t) {
        return files.contains(name) ? std::optional(files.at(name)) : std::nullopt;
    };
    return read_job_script("#!/bin/bash\n#SBATCH -N4\n" + text, path, {}, read);
}

inline Findings findings_of(const JobScript& script) {
    Findings findings = script.findings;
    for (const auto& launch : script.launches)
        merge(findings, validate(launch.environment, launch.allocation.job, nullptr));
    return findings;
}

inline std::string told_of_job(const std::string& text, const Values& files = {}) {
    return told(findings_of(job_of_four(text, files)));
}

/// Each unread part as "FILE:FIRST-LAST REASON".
inline std::string unread_in(const JobScript& script) {
    std::string text;
    for (const auto& [file, first, last, reason] : script.launches.back().allocation.job.script->unread)
        text += fmt::format("{}:{}-{} {}\n", file, first, last, reason);
    return text;
}

/// Checks that `text` is one line, which holds `part`.
inline void check_only(const std::string& text, const std::string& part) {
    check_told(text, {part});
    INFO(text);
    CHECK(std::ranges::count(text, '\n') == 1);
}

}  // namespace nccl_diag::env
