#include <arpa/inet.h>

#include <algorithm>
#include <cstdlib>

#include "env/review.h"

namespace nccl_diag::env {
namespace {

constexpr Version typed_parser{2, 30, 7};

std::string_view reader_of(const Entry& entry) {
    if (entry.reader == "torch") return "PyTorch";
    return entry.reader == "nccl" ? "NCCL" : entry.reader == "rccl" ? "RCCL" : "the plugin";
}

std::string listed(const std::vector<std::string_view>& words) {
    return join({words.begin(), words.end()}, ", ");
}

bool is_among(const std::vector<std::string_view>& words, std::string_view word) {
    return std::ranges::any_of(words, [&](auto known) { return upper(known) == upper(word); });
}

std::string fix_to(const Review& review, const Entry& entry, std::optional<long long> number) {
    if (!number) return review.unset(entry.name);
    if (const auto range = entry.range()) number = std::clamp(*number, range->low, range->high);
    return review.set(entry.name, std::to_string(entry.kind == Kind::threads ? *number / 32 * 32 : *number));
}

void check_threads(Review& review, const Entry& entry, long long count, Range range) {
    if (count <= 0 || (count % 32 == 0 && count >= range.low && count <= range.high)) return;
    review.warn(entry.name,
                fmt::format("it must be a multiple of 32 from {} to {}, so NCCL uses {}", range.low,
                            range.high, count % 32 == 0 && count < range.low ? range.low : range.high),
                fix_to(review, entry, count));
}

/// NCCL_IB_TIMEOUT is an exponent, which many take for seconds. The nearest allowed value would then wait for
/// hours, so the fix is a usual one.
void check_ib_timeout(Review& review, const Entry& entry, long long exponent) {
    if (exponent == 0 || (exponent >= 10 && exponent <= 31)) return;
    review.warn(entry.name,
                fmt::format("{}; {}",
                            exponent > 0 && exponent < 10 ? "a try would last 2 ms or less"
                                                          : "it is outside the range 0 to 31",
                            entry.remark),
                review.set(entry.name, "22"));
}

void check_number(Review& review, const Entry& entry, long long number) {
    if (entry.name == "NCCL_IB_TIMEOUT") return check_ib_timeout(review, entry, number);
    auto range = entry.range();
    // -1 and -2 are how NCCL spells "choose for me".
    const bool automatic = number < 0 && number >= -2 && entry.default_value.starts_with('-');
    if (!range || automatic) return;
    if (entry.kind == Kind::threads) return check_threads(review, entry, number, *range);
    const bool counts_channels =
        has(entry.name, "CHANNELS") || has(entry.name, "RINGS") || has(entry.name, "CTAS");
    if (counts_channels && review.may_be_rccl())
        range->high = 128;
    else if (counts_channels && review.nccl < Version{2, 25} && review.job.nccl)
        range->high = std::min(range->high, 32LL);
    if (number >= range->low && number <= range->high) return;
    const bool explained = !entry.remark.empty() && entry.role != Role::debug;
    review.warn(entry.name,
                fmt::format("{} is outside the range {} to {}{}{}", number, range->low, range->high,
                            explained ? "; " : "", explained ? entry.remark : ""),
                fix_to(review, entry, std::clamp(number, range->low, range->high)));
}

void check_decimal(Review& review, const Entry& entry, const std::string& value) {
    if (const auto number = parse_decimal(value)) return check_number(review, entry, *number);
    review.warn(entry.name, "it is not a decimal number and nothing else, so NCCL uses its default",
                fix_to(review, entry, intended_number(value)));
}

void check_integer(Review& review, const Entry& entry, const std::string& value) {
    if (entry.is_strict_in(review.nccl)) {
        if (entry.default_value == "-1" && upper(value) == "AUTO") return;
        // If the release is not known, it is more likely an older one, which reads the number loosely.
        if (review.job.nccl) return check_decimal(review, entry, value);
    }
    const Integer read = parse_integer(value);
    const auto meant = intended_number(value);
    const auto fix = fix_to(review, entry, meant);
    const auto reader = reader_of(entry);
    if (!read.value)
        return review.warn(entry.name, fmt::format("it is too large, so {} uses its default", reader),
                           review.unset(entry.name));
    if (!read.has_digits) {
        const auto outcome = entry.reader == "torch" ? "refuses it" : "reads it as 0";
        return review.warn(entry.name, fmt::format("it is not a number, so {} {}", reader, outcome), fix);
    }
    if (const auto rest = unquoted(read.ignored); !rest.empty() && !rest.starts_with('#'))
        return review.warn(
            entry.name,
            fmt::format("{} reads it as {} and ignores \"{}\"", reader, *read.value, read.ignored), fix);
    if (meant && meant != read.value && entry.reader != "torch")
        return review.warn(entry.name,
                           fmt::format("a leading 0 means octal, so {} reads it as {}", reader, *read.value),
                           fix);
    check_number(review, entry, *read.value);
}

void check_boolean(Review& review, const Entry& entry, const std::string& value) {
    const bool torch = entry.kind == Kind::boolean;
    if (is_one_of(upper(value), {"0", "1", "T", "F", "TRUE", "FALSE"})) return;
    if (torch && is_one_of(upper(value), {"Y", "N", "YES", "NO"})) return;
    const auto meant = intended_number(value);
    review.warn(
        entry.name,
        fmt::format("it must be 0 or 1, so {}", torch ? "PyTorch refuses it" : "NCCL uses its default"),
        meant ? review.set(entry.name, *meant != 0 ? "1" : "0") : review.unset(entry.name));
}

std::string_view intended_word(const Entry& entry, const std::vector<std::string_view>& words,
                               const std::string& value) {
    const std::string text = upper(unquoted(value.substr(0, value.find('#'))));
    if (const auto near = nearest(text, words); !near.empty()) return near;
    if (is_one_of(text, {"IPV4", "INET", "4"}) && is_among(words, "AF_INET")) return "AF_INET";
    if (is_one_of(text, {"IPV6", "INET6", "6"}) && is_among(words, "AF_INET6")) return "AF_INET6";
    for (const auto word : words) {
        if (text.starts_with(word)) return word;
    }
    if (entry.name != "NCCL_DEBUG") return "";
    return is_one_of(text, {"ATTN", "ERROR", "FATAL", "0", "OFF", "FALSE"}) ? "WARN" : "INFO";
}

void check_word(Review& review, const Entry& entry, const std::string& value) {
    const auto words = entry.words(review.nccl);
    if (entry.kind == Kind::word ? is_among(words, value) : std::ranges::count(words, value) != 0) return;
    if (entry.kind == Kind::distance && is_digit(value.front())) return;
    if (entry.name == "NCCL_DEBUG" && upper(value) == "NONE") return;
    const auto meant = intended_word(entry, words, value);
    const bool explained = !entry.remark.empty() && entry.role != Role::debug;
    review.warn(entry.name,
                fmt::format("it is not {}one of {}, so {}", entry.kind == Kind::word ? "" : "exactly ",
                            listed(words), explained ? entry.remark : "NCCL ignores it"),
                review.set_or_unset(entry.name, meant));
}

std::string corrected_words(const std::vector<std::string_view>& words, const std::string& value) {
    const std::string plain = unquoted(value);
    Strings wanted, unwanted;
    for (const auto& piece : split(plain, ",; |")) {
        const auto word = nearest(piece.substr(piece.starts_with('^') ? 1 : 0), words);
        if (!word.empty())
            (plain.starts_with('^') || piece.starts_with('^') ? unwanted : wanted).emplace_back(word);
    }
    if (!unwanted.empty() && (wanted.empty() || wanted == Strings{"ALL"})) return "^" + join(unwanted, ",");
    return join(wanted, ",");
}

void check_words(Review& review, const Entry& entry, const std::string& value) {
    const auto words = entry.words(review.nccl);
    const bool typed = review.nccl >= typed_parser;
    const bool inverted = value.starts_with('^');
    const auto pieces = split(value.substr(inverted ? 1 : 0), ",");
    Strings unknown;
    for (const auto& piece : pieces) {
        const auto trimmed = split(piece, " \t\r");
        if (!is_among(words, typed && trimmed.size() == 1 ? trimmed.front() : piece))
            unknown.push_back(piece);
    }
    if (unknown.empty()) return;
    const bool discards = typed && entry.name != "NCCL_DEBUG_LEVELS";
    std::string_view outcome = discards ? "NCCL discards the whole value" : "NCCL skips it";
    if (!typed && !inverted && unknown.size() == pieces.size() && entry.name == "NCCL_DEBUG_SUBSYS")
        outcome = "nothing is left and NCCL logs nothing, not even warnings";
    const auto corrected = corrected_words(words, value);
    review.warn(entry.name,
                has(unknown.front(), "^")
                    ? fmt::format("^ counts only at the very start, and \"{}\" is no word, so {}",
                                  unknown.front(), outcome)
                    : fmt::format("\"{}\" is not one of {}, so {}", unknown.front(), listed(words), outcome),
                review.set_or_unset(entry.name, corrected));
}

void check_address(Review& review, const Entry& entry, const std::string& value) {
    const bool rendezvous = entry.name == "NCCL_COMM_ID";
    const auto colon = value.starts_with('[') ? value.find(':', value.find(']')) : value.find(':');
    const auto port = colon == std::string::npos ? 0 : std::strtol(value.c_str() + colon + 1, nullptr, 10);
    const bool no_host = (value.starts_with('[') && !has(value, "]")) || colon == 0 || value.size() < 2 ||
                         has(value, "://") || starts_with_any(value, {"\"", "'"});
    if (no_host || port < 1 || port > 65535) {
        review.add(rendezvous && no_host ? Severity::error : Severity::warning, entry.name,
                   "it must be HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535",
                   review.set(entry.name, "HOST:PORT"));
    } else if (rendezvous && review.spans_machines() &&
               starts_with_any(value, {"127.", "localhost:", "[::1]"})) {
        review.add(Severity::error, entry.name, "every node would look for rank 0 on itself",
                   review.set(entry.name, fmt::format("FIRST_NODE:{}", port)), Cause::wrong_interface);
    }
}

/// NCCL_IB_ADDR_RANGE, which must be of NCCL_IB_ADDR_FAMILY.
void check_address_range(Review& review, const std::string& name, const std::string& value) {
    constexpr std::string_view family = "NCCL_IB_ADDR_FAMILY";
    const auto slash = value.find('/');
    const bool six = has(value, ":");
    in6_addr address{};
    if (slash == std::string::npos ||
        inet_pton(six ? AF_INET6 : AF_INET, value.substr(0, slash).c_str(), &address) != 1 ||
        std::strtol(value.c_str() + slash + 1, nullptr, 10) > (six ? 128 : 32)) {
        review.warn(name, "it is not one ADDRESS/BITS, so NCCL ignores it", review.set(name, "ADDRESS/BITS"));
    } else if (six != (review.text(family) == "AF_INET6") && !review.is_computed(family)) {
        review.warn(name, fmt::format("it is not of {}, so NCCL ignores it", family),
                    review.rename(name, family, six ? "AF_INET6" : "AF_INET"));
    }
}

void check_stray_text(Review& review, const Entry& entry, const std::string& name, const std::string& value) {
    const bool is_path =
        entry.kind == Kind::input || entry.kind == Kind::output || entry.kind == Kind::plugin;
    if (entry.reader != "nccl" && entry.reader != "gloo" && !is_path) return;
    if (is_path && value.starts_with('~')) {
        review.warn(name, "NCCL does not expand ~", "give the full path");
    } else if (const auto comment = std::min(value.find(" #"), value.find("\t#"));
               comment != std::string::npos) {
        review.warn(name, "the comment is part of the value",
                    review.set(name, unquoted(value.substr(0, comment))));
    } else if (unquoted(value) != value && name != "NCCL_DEBUG_TIMESTAMP_FORMAT") {
        review.warn(name, "the quotes, blanks or carriage return are part of the value",
                    review.set(name, unquoted(value)));
    }
}

}  // namespace

void check_unexpanded(Review& review, const std::string& name, const Variable& variable) {
    const auto dollar = variable.value.find('$');
    if (!review.is_from_file(name) || dollar == std::string::npos) return;
    // The loader itself expands these.
    if (name.starts_with("LD_") &&
        starts_with_any(variable.value.substr(dollar), {"$ORIGIN", "$LIB/", "${LIB}", "$PLATFORM"}))
        return;
    review.warn(name, "no shell reads this file, so the $ stays in the value",
                "write the value out, or export it in the job");
}

void check_value(Review& review, const Entry& entry, const std::string& name, const std::string& value) {
    if (entry.kind == Kind::interfaces) return check_interface_list(review, value);
    if (value.empty()) {
        if (name == "NCCL_DEBUG_SUBSYS" && review.nccl < typed_parser)
            review.warn(name, "an empty list silences NCCL's log, warnings included", review.unset(name));
        if (name == "NCCL_COMM_ID")
            review.add(Severity::error, name, "NCCL finds no address in it, so init fails",
                       review.unset(name));
        if (entry.reader == "torch" && (entry.kind == Kind::boolean || entry.kind == Kind::integer))
            review.warn(name, "PyTorch refuses an empty value", review.unset(name));
        return;
    }
    if (name == "NCCL_IB_ADDR_RANGE") return check_address_range(review, name, value);
    switch (entry.kind) {
        case Kind::typed_flag:
            return entry.is_strict_in(review.nccl) ? check_boolean(review, entry, value)
                                                   : check_integer(review, entry, value);
        case Kind::integer:
        case Kind::threads:
            return check_integer(review, entry, value);
        case Kind::boolean:
            return check_boolean(review, entry, value);
        case Kind::word:
        case Kind::exact_word:
        case Kind::distance:
            return check_word(review, entry, value);
        case Kind::words:
            return check_words(review, entry, value);
        case Kind::choices:
            return check_choices(review, entry, value);
        case Kind::adapters:
            return check_adapter_list(review, value);
        case Kind::address:
            check_address(review, entry, value);
            break;
        default:
            break;
    }
    check_stray_text(review, entry, name, value);
}

}  // namespace nccl_diag::env
