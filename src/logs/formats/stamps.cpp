#include "logs/formats/prefixes.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "util/strings.h"

namespace nccl_diag::logs {
namespace {

constexpr int placeholder_year = 1972;
constexpr Seconds seconds_a_day = 86400;
constexpr std::size_t min_stamp_length = 12;
/// The parsers return this and no std::optional, whose copies took a third of their time.
constexpr Seconds no_time = -1;

Seconds midnight_of(int year, int month, int day) {
    const std::chrono::sys_days date = std::chrono::year(year) / month / day;
    return static_cast<Seconds>(date.time_since_epoch().count()) * seconds_a_day;
}

inline bool take_digits(std::string_view& text, std::size_t min_count, std::size_t max_count, int& value) {
    std::size_t count = 0;
    for (value = 0; count < max_count && count < text.size() && is_digit(text[count]); ++count) {
        value = value * 10 + (text[count] - '0');
    }
    text.remove_prefix(count);
    return count >= min_count;
}

template <std::size_t size>
bool take_one_of(std::string_view& text, const char (&letters)[size]) {
    if (text.empty() || std::count(letters, letters + size - 1, text.front()) == 0) return false;
    text.remove_prefix(1);
    return true;
}

Seconds take_fraction(std::string_view& text) {
    Seconds fraction = 0;
    if (text.size() < 2 || !is_digit(text[1]) || !take_one_of(text, ".,")) return 0;
    for (Seconds unit = 0.1; !text.empty() && is_digit(text.front()); unit /= 10) {
        fraction += unit * (text.front() - '0');
        text.remove_prefix(1);
    }
    return fraction;
}

Seconds take_clock(std::string_view& text) {
    int hour = 0;
    int minute = 0;
    int second = 0;
    const bool whole = take_digits(text, 2, 2, hour) && take_one_of(text, ":") &&
                       take_digits(text, 2, 2, minute) && take_one_of(text, ":") &&
                       take_digits(text, 2, 2, second);
    if (!whole) return no_time;
    return hour * 3600 + minute * 60 + second + take_fraction(text);
}

Seconds dated(int year, int month, int day, Seconds clock) {
    if (clock < 0 || month < 1 || month > 12 || day < 1 || day > 31) return no_time;
    return midnight_of(year, month, day) + clock;
}

Seconds take_iso(std::string_view& text) {
    int year = 0;
    int month = 0;
    int day = 0;
    if (!take_digits(text, 4, 4, year) || !take_one_of(text, "-/") || !take_digits(text, 2, 2, month) ||
        !take_one_of(text, "-/") || !take_digits(text, 2, 2, day) || !take_one_of(text, "T _"))
        return no_time;
    const auto time = dated(year, month, day, take_clock(text));
    if (!take_one_of(text, "Z") && take_one_of(text, "+-"))
        text.remove_prefix(std::min(text.find_first_not_of("0123456789:"), text.size()));
    return time;
}

/// PyTorch's C++ side drops the month's leading zero.
Seconds take_glog(std::string_view& text) {
    int date = 0;
    if (!take_one_of(text, "IWEF") || !take_digits(text, 3, 4, date) || !take_one_of(text, " "))
        return no_time;
    return dated(placeholder_year, date / 100, date % 100, take_clock(text));
}

/// The "03/13/2026 10:04:40" of Hugging Face's examples, and the "03-13 10:04:40" of vLLM.
Seconds take_month_first(std::string_view& text) {
    int month = 0;
    int day = 0;
    int year = placeholder_year;
    if (!take_digits(text, 2, 2, month) || !take_one_of(text, "-/") || !take_digits(text, 2, 2, day) ||
        (take_one_of(text, "/") && !take_digits(text, 4, 4, year)) || !take_one_of(text, " "))
        return no_time;
    return dated(year, month, day, take_clock(text));
}

Seconds take_syslog(std::string_view& text) {
    constexpr std::string_view months = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec ";
    if (text.size() < 15 || text[3] != ' ' || text[0] < 'A' || text[0] > 'Z') return no_time;
    if (!has(months, text.substr(0, 4))) text.remove_prefix(4);
    const std::size_t month = months.find(text.substr(0, 4));
    int day = 0;
    int year = 0;
    text = trimmed(text.substr(4));
    if (month == std::string_view::npos || !take_digits(text, 1, 2, day) || !take_one_of(text, " "))
        return no_time;
    const auto clock = take_clock(text);
    std::string_view rest = text;
    const bool has_year = take_one_of(rest, " ") && take_digits(rest, 4, 4, year);
    if (has_year) text = rest;
    return dated(has_year ? year : placeholder_year, static_cast<int>(month / 4) + 1, day, clock);
}

Seconds take_epoch(std::string_view& text) {
    if (text.size() < 12 || text.front() != '1' || text.find_first_not_of("0123456789") != 10 ||
        text[10] != '.')
        return no_time;
    const auto whole = static_cast<Seconds>(leading_int<long long>(text).value_or(0));
    text.remove_prefix(10);
    return whole + take_fraction(text);
}

}  // namespace

std::optional<Seconds> take_stamp(std::string_view& text) {
    if (text.size() < min_stamp_length) return std::nullopt;
    // This runs several times for each line, so the first letters choose the one format to try.
    std::string_view rest = text;
    const Seconds time = !is_digit(text[0])   ? (is_digit(text[1]) ? take_glog(rest) : take_syslog(rest))
                         : !is_digit(text[2]) ? take_month_first(rest)
                         : !is_digit(text[4]) ? take_iso(rest)
                                              : take_epoch(rest);
    if (time == no_time) return std::nullopt;
    text = rest;
    return time;
}

bool lacks_year(Seconds time) {
    return time < midnight_of(placeholder_year + 1, 1, 2);
}

Seconds with_year_of(Seconds time, Seconds known) {
    if (!lacks_year(time) || lacks_year(known)) return time;
    const auto date_of = [](Seconds seconds) {
        return std::chrono::year_month_day(
            std::chrono::sys_days(std::chrono::days(static_cast<long>(seconds / seconds_a_day))));
    };
    const auto date = date_of(time);
    const auto in_year = [&](int offset) {
        return midnight_of(static_cast<int>(date_of(known).year()) + offset,
                           static_cast<int>(static_cast<unsigned>(date.month())),
                           static_cast<int>(static_cast<unsigned>(date.day()))) +
               std::fmod(time, seconds_a_day);
    };
    return std::min({in_year(-1), in_year(0), in_year(1)}, [&](Seconds one, Seconds other) {
        return std::abs(one - known) < std::abs(other - known);
    });
}

}  // namespace nccl_diag::logs
