#pragma once

#include <optional>
#include <string>

#include "collector/archive.h"

namespace nccl_diag {

/// All that the collector tells the user, in order, on stderr.
class Voice {
  public:
    /// One line, after the program's name.
    void say(const std::string& line);
    void say(const std::vector<std::string>& lines);

    /// These wait a moment for the files that they point to.
    void tell_verdict(const SharedSnapshot& snapshot, const Saving& saving, std::optional<Seconds> ending_in);
    /// Before anything is saved.
    void tell_verdict_now(const Evidence& evidence, const Diagnosis& diagnosis,
                          const std::string& report_path, std::optional<Seconds> ending_in);
    void tell_note(const SharedSnapshot& snapshot, const Saving& saving, const Verdict& note);
    void tell_if_unsaved(const Saving& saving);

    void drain(Seconds limit) const { terminal_.drain(limit); }

  private:
    Worker terminal_;
};

/// For threads that have no Voice. It may block.
void say_directly(const std::string& line);

/// Lets go of stderr, whose reader would wait for as long as a file system holds this process.
void fall_silent();

void send_to_syslog(const std::string& record);

}  // namespace nccl_diag
