#pragma once

#include <memory>
#include <set>

#include "env/environment.h"
#include "env/script_facts.h"
#include "evidence/host.h"
#include "evidence/process.h"

namespace nccl_diag::env {

/// What is known of the step. Whatever is absent makes the findings that depend on it milder.
struct Job {
    std::optional<Version> nccl;  ///< If absent, values are read as by the newest known release.
    std::optional<int> nodes;
    std::optional<int> tasks_per_node;
    std::optional<int> gpus_per_node;  ///< Those allocated, which may be fewer than the node has.
    /// The workload will run on another machine or in a container, so the host's facts prove nothing.
    bool elsewhere = false;
    bool in_container = false;  ///< It has files of its own, which cannot be seen from here.
    bool one_machine = false;   ///< Its nodes may share a loopback interface, as a test cluster's do.
    bool rccl = false;
    bool what_if = false;  ///< The settings are those of a script's branch, which may not be taken.
    /// Those of unrecognised_names() that the library in use holds, and so reads. Absent if not searched.
    std::optional<std::set<std::string>> library_names;
    std::shared_ptr<const ScriptFacts> script;  ///< Null unless the settings come from a job script.

    bool operator==(const Job&) const = default;
};

/// The files, folders and libraries that validate() needs looked up on the host.
HostQuestions questions_for(const Environment& environment);

/// The names that look like NCCL's or RCCL's own, and that by the catalogue this release does not read.
std::vector<std::string> unrecognised_names(const Environment& environment, const Job& job);

/// Every mistake in an environment that already holds its config files' settings, the most severe first.
/// `host` may be null.
Findings validate(const Environment& environment, const Job& job, const HostFacts* host);

/// Where the links that a rank has made are slower than its node offers, unless the environment asks for it.
Findings find_slow_paths(const LogFacts& log, const Environment& environment, const HostFacts& host);

/// Appends those that `findings` lacks, and keeps the most severe first.
void merge(Findings& findings, const Findings& more);

void drop_notes(Findings& findings);

}  // namespace nccl_diag::env
