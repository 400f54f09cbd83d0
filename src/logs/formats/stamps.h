#pragma once

#include <optional>
#include <string_view>

#include "evidence/moment.h"

namespace nccl_diag::logs {

/// Takes a time stamp off the front of `text`: ISO 8601, glog's, syslog's, `dmesg -T`'s or epoch seconds.
/// Gives seconds since 1970, ignoring zones. One that has no year is placed in 1972, a leap year.
std::optional<Seconds> take_stamp(std::string_view& text);

bool lacks_year(Seconds time);

/// The same day and time in the year that puts it nearest to `known`.
Seconds with_year_of(Seconds time, Seconds known);

}  // namespace nccl_diag::logs
