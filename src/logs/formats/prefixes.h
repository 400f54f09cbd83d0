#pragma once

#include <optional>
#include <string_view>

#include "evidence/moment.h"

namespace nccl_diag::logs {

/// What launchers and loggers put before a line. The views point into it.
struct Prefixes {
    std::optional<int> task;        ///< srun's label, or the rank in mpirun's.
    std::optional<int> local_rank;  ///< torchrun's "[default3]:".
    std::optional<int> rank;        ///< PyTorch's "[rank11]:".
    int pid = 0;                    ///< Ray's.
    std::string_view host;          ///< Or an address: pdsh's, syslog's, Ray's.
    std::string_view pod;           ///< Or a container.
    std::optional<Seconds> time;
    bool of_system = false;  ///< The stamp is syslog's or dmesg's.
};

/// Takes every prefix off `text`, in whatever order they were stacked, and adds them to `found`.
void take_prefixes(std::string_view& text, Prefixes& found);

/// The number after "rank" in the name of the file at `path`, or else the last.
std::optional<int> number_in_name(std::string_view path);

/// "n1" for "n1.cluster.example", as NCCL logs it. An address stays whole.
std::string_view short_host(std::string_view host);

/// Takes a time stamp off the front of `text`: ISO 8601, glog's, syslog's, `dmesg -T`'s or epoch seconds.
/// Gives seconds since 1970, ignoring zones. One that has no year is placed in 1972, a leap year.
std::optional<Seconds> take_stamp(std::string_view& text);

bool lacks_year(Seconds time);

/// The same day and time in the year that puts it nearest to `known`.
Seconds with_year_of(Seconds time, Seconds known);

}  // namespace nccl_diag::logs
