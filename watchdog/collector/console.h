#pragma once

#include <optional>
#include <string>

#include "collector/report_writer.h"

namespace nccl_diag {

/// Prints all that the collector has for the user, in order, on stderr, without blocking the caller.
class Console {
  public:
    /// One line, after the program's name.
    void print(const std::string& line);
    void print(const std::vector<std::string>& lines);

    /// These wait a moment for the files that they point to.
    void print_verdict(const SharedSnapshot& snapshot, const Saving& saving,
                       std::optional<Seconds> ending_in);
    /// Prints the verdict without waiting for any file.
    void print_verdict_now(const Evidence& evidence, const Diagnosis& diagnosis,
                           const std::string& report_path, std::optional<Seconds> ending_in);
    void print_note(const Evidence& evidence, const Saving& saving, const Verdict& note);
    void print_if_unsaved(const Saving& saving);

    void drain(Seconds timeout) const { terminal_.drain(timeout); }

  private:
    Worker terminal_;
};

/// For threads that have no Console. It may block.
void print_directly(const std::string& line);

/// Closes stderr, whose reader would otherwise wait for as long as a file system blocks this process.
void release_stderr();

void send_to_syslog(const std::string& record);

}  // namespace nccl_diag
