#pragma once

#include <map>
#include <memory>

#include "evidence/process.h"
#include "ledger/layout.h"
#include "util/child.h"

namespace nccl_diag {

/// Turns what a ledger holds of the program's own code into evidence: its call sites and its errors.
class ProgramReader {
  public:
    /// Reads what is new. The names of native sites come a little later, from a child.
    void refresh(const ledger::Ledger& shared, Process& process);

    /// Whether refresh() has nothing more to wait for.
    bool is_settled() const { return !naming_; }

  private:
    struct NativeSite {
        CallSiteId id;
        std::uint64_t address;
    };

    void read_sites(const ledger::CallSites& shared, Process& process);
    void name_native_sites(Process& process);

    std::map<std::string, std::vector<NativeSite>> unnamed_;  ///< By the path of their module.
    std::unique_ptr<Child> naming_;
    std::string root_;  ///< Of the process's container, which can be found only while it lives.
    std::uint64_t errors_version_ = 0;
};

/// Reads PyTorch's process groups from a process's memory, in a child whose answer is for parse_stacks().
/// Null if the process runs no Python that we know.
std::unique_ptr<Child> start_reading_groups(int pid, const ledger::Program& program, Seconds timeout);

}  // namespace nccl_diag
