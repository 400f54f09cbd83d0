#pragma once

#include <optional>
#include <string>

#include "diagnose/setup_notices.h"
#include "evidence/step.h"
#include "evidence/verdict.h"

namespace nccl_diag {

struct TextOptions {
    std::optional<Seconds> ending_in;  ///< How long until the step is ended, if it will be.
    std::string report_path;
};

/// The verdict, its evidence and the next step. It takes at most 40 rows of a screen at any job size.
std::string text_report(const Evidence& evidence, const Diagnosis& diagnosis,
                        const TextOptions& options = {});

/// A finding that is no hang, as told while the step runs.
std::string text_note(const Evidence& evidence, const Verdict& verdict);

/// The merged stacks, a line for each group. If `rows` are too few, the largest groups, the culprits' and the
/// smallest are shown.
std::string text_stacks(const Evidence& evidence, std::size_t rows,
                        const std::vector<Culprit>& culprits = {});

/// As reported while the step runs, without the program's name.
std::vector<std::string> notice_lines(const SetupNotice& notice);

/// What `status --profile` adds.
std::string text_profile(const Details& profile, const Diagnosis& diagnosis);

}  // namespace nccl_diag
