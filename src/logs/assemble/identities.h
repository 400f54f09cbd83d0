#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "logs/assemble/parse_state.h"

namespace nccl_diag::logs {

/// A batch job's output may hold several steps, restarts or requeues, one after another.
class Runs {
  public:
    explicit Runs(const ParseState& parsed);

    bool is_earlier(int file, std::uint64_t line) const;
    bool is_earlier(const LoggedProcess& logged) const { return is_earlier(logged.file, logged.last_line); }
    int earlier() const { return earlier_; }

  private:
    std::map<int, std::uint64_t> last_begins_;  ///< By file.
    int earlier_ = 0;
};

/// The first of its largest communicators; null if it has none.
const Communicator* widest_comm(const Process& process);

/// Works out which process has which rank and node, from all that the inputs said. It does not guess: a
/// rank's number in a communicator, a task's and a local rank are each taken as job-wide only where that is
/// shown.
class Identities {
  public:
    Identities(const ParseState& parsed, const Runs& runs);

    struct Identity {
        int process = -1;  ///< An index into ParseState::processes.
        std::optional<int> rank;
        std::string host;  ///< Slurm's name where known.
    };
    Identity of(const LineLabels& labels) const;
    /// The indexes of the last run's processes.
    const std::vector<int>& last_run() const { return last_run_; }
    int world_size() const { return world_size_; }
    bool tasks_are_ranks() const { return tasks_are_ranks_; }
    /// The process with this pid, on `host` unless that is empty; -1 if there are none or several.
    int with_pid(int pid, const std::string& host) const;
    /// Slurm's name for a host name or an address, else the host name, else what was given.
    std::string node_for(const std::string& host) const;

  private:
    void rank_by_communicator();
    void find_if_tasks_are_ranks();
    void rank_by_label();
    void name_nodes();
    bool is_of_one_process(const OutputStream& stream) const;
    std::vector<int> last_run_on(const OutputStream& stream) const;
    std::optional<int> task_of(int index) const;
    bool on_one_node() const;

    const ParseState& parsed_;
    const Runs& runs_;
    std::vector<int> last_run_;
    std::vector<std::optional<int>> ranks_;  ///< By process.
    std::vector<std::string> nodes_;
    std::unordered_map<int, int> process_of_rank_;
    std::unordered_multimap<int, int> processes_of_pid_;
    std::unordered_map<std::string, std::string> node_for_;  ///< Empty where a name stands for several.
    std::map<int, std::string> node_of_rank_;
    std::vector<std::pair<int, std::string>> stream_owners_;  ///< The only process and node of each.
    std::string only_node_;
    int world_size_ = 0;
    bool tasks_are_ranks_ = false;
    bool local_ranks_are_ranks_ = false;
};

}  // namespace nccl_diag::logs
