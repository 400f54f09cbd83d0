#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "logs/nccl_log.h"
#include "posix/descriptor.h"

namespace nccl_diag {

/// Passes on to a process's stdout what NCCL would have printed there, had we not redirected its log.
class LogRelay {
  public:
    /// `user_level` is the NCCL_DEBUG that the user had, if any.
    explicit LogRelay(const std::string& user_level);

    void set_user_level(const std::string& user_level);

    /// In place of the agent's own stdout.
    void write_to(Descriptor output) { output_ = std::move(output); }

    /// `everything` if the job has since chosen its own level, which NCCL has then already applied.
    void add(std::string_view text, const std::optional<NcclLine>& line, const Process& process,
             bool everything);

    /// Says that lines were lost, if the user would have seen all of them.
    void note_gap(long bytes, bool everything);

    /// Writes as much as the reader takes now, in whole lines.
    void flush(const Process& process);

    std::size_t unwritten() const { return unwritten_.size(); }

  private:
    enum class Level { none, version, warn, all };

    void release_version(const Process& process);

    Level level_ = Level::none;
    Descriptor output_;
    std::string unwritten_;
    std::string version_;
    bool in_warning_ = false;
};

}  // namespace nccl_diag
