#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// In order of how much each may do, so that a cap is std::min.
enum class Mode { off, watch, on };
/// `gpu` also makes the probe NCCL's profiler, which sees the GPU start and finish each operation.
enum class Probe { off, on, gpu };
enum class EnvCheck { off, warn, strict };
enum class Net { unset, automatic, ib, ethernet, socket, nvlink, pcie, shm };
enum class Tune { unset, conservative, balanced, aggressive };

struct Settings {
    Mode mode = Mode::off;
    Thresholds thresholds{.notice = 10, .grace = 60, .timeout = 30 * 60};
    std::string dir = "nccl-diag";
    std::string hook;
    std::string metrics;       ///< A folder for node_exporter; empty for none.
    std::string outcome_file;  ///< Where `supervise` learns how the step has ended; empty without it.
    int requeue = 0;
    int keep = 100;     ///< How many folders of healthy steps that were not `asked` for stay in `dir`.
    bool asked = true;  ///< The user asked for the step to be watched, and not only the site.
    Probe probe = Probe::on;
    bool torch_ranks = false;
    bool syslog = false;
    EnvCheck env = EnvCheck::warn;
    Net net = Net::unset;
    Tune tune = Tune::unset;

    void set_mode(Mode value) {
        mode = value;
        thresholds.may_end = value == Mode::on;
    }

    bool operator==(const Settings&) const = default;
};

/// What a launcher tells its step's collector.
struct StepLaunch {
    Settings settings;
    std::string step;  ///< "4211.0".
    std::string key;
    unsigned kill_wait = 0;
    std::vector<std::string> task_nodes;  ///< In order of task id.
    std::vector<std::string> command;     ///< The tasks' program and its arguments.
    /// How long the collector may wait for tasks that outlive its launcher; the same once one has failed.
    Seconds linger = 0;
    Seconds linger_after_failure = 0;
};

/// Its message is one line for the user: the requirement and the value found.
class SettingsError : public std::runtime_error {
  public:
    using std::runtime_error::runtime_error;
};

/// Reads MODE[,KEY=VALUE...] on top of `defaults`. A backslash makes the next character plain text.
/// Throws SettingsError.
Settings parse_settings(std::string_view text, const Settings& defaults = {});

/// Text from which parse_settings, with no defaults, makes the same settings.
std::string to_text(const Settings& settings);

/// As the option spells it; empty if it is unset.
std::string word_of(Mode mode);
std::string word_of(Net net);
std::string word_of(Tune tune);

/// Throws SettingsError, in which the value is called `key`.
Mode parse_mode(std::string_view key, std::string_view value);

/// Throws SettingsError, and then leaves `settings` as they were.
void set_key(Settings& settings, std::string_view key, std::string_view value);

}  // namespace nccl_diag
