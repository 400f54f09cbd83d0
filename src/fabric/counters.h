#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag::fabric {

/// Into or out of the leaf.
enum Direction { in, out };

/// How much a counter has risen over a series of readings.
struct CounterDelta {
    double total = 0;
    double last = 0;
    int readings = 0;
    int trend = 0;  ///< The times that it rose, less those that it fell.

    void take(double value);
};

struct Port {
    std::string alias;
    std::string listed_alias;  ///< As `net show interface alias` gave it.
    std::optional<bool> up;
    std::array<CounterDelta, 2> bytes, drops;
    std::array<double, 2> summed_rates{};  ///< From bwm-ng, in bytes a second.
    int rate_samples = 0;
    double last_total_rate = 0;
    int rising_rates = 0;
};

/// What was collected from one leaf switch: `bwm-ng -o csv`, `ifconfig`, `ip -s link` and
/// `net show interface alias`, in any mixture, and the output of `date +%s` before each reading.
class Leaf {
  public:
    /// False for a line that is none of those. Throws std::runtime_error.
    bool read_line(std::string_view line);

    /// Between the first and last reading of the counters; 0 if that is not known.
    double seconds() const;

    std::map<std::string, Port> ports;

  private:
    using Words = std::vector<std::string_view>;

    bool read_rates(std::string_view line);
    bool read_alias(const Words& words);
    bool read_heading(std::string_view line, const Words& words);
    bool read_counters(const Words& words);
    Port& port_named(std::string_view name);

    std::string port_;                  ///< Whose counters are being read.
    std::vector<std::string> columns_;  ///< The heading of `ip`, whose figures are on the next line.
    std::vector<double> dates_, rate_times_;
};

/// Reads the files, and those in folders, by leaf. Throws Refusal.
std::map<std::string, Leaf> read_leaves(const std::vector<std::string>& paths);

/// The leaf that each file belongs to: its name up to the first dot or the end of an IP address, less words
/// such as "bwm" and "alias" and the number of a reading; or else its folder's.
std::vector<std::string> leaves_of_files(const std::vector<std::string>& paths);

/// "swp7", "eth0", "mlx5_1", "r2".
bool is_port_name(const std::string& word);

}  // namespace nccl_diag::fabric
