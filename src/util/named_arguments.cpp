#include "util/named_arguments.h"

#include <charconv>
#include <stdexcept>

namespace nccl_diag {

NamedArguments::NamedArguments(const std::vector<std::string>& arguments) {
    for (std::size_t at = 0; at < arguments.size(); at += 2) {
        if (at + 1 == arguments.size()) throw std::invalid_argument(arguments[at] + " needs a value");
        values_[arguments[at]] = arguments[at + 1];
    }
}

std::string NamedArguments::text(const std::string& name, const std::optional<std::string>& fallback) {
    if (auto found = values_.extract(name)) return std::move(found.mapped());
    if (!fallback) throw std::invalid_argument(name + " is required");
    return *fallback;
}

int NamedArguments::number(const std::string& name, int min_value, std::optional<int> fallback) {
    if (fallback && !values_.contains(name)) return *fallback;
    const std::string digits = text(name);
    int value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error == std::errc{} && *end == '\0' && value >= min_value) return value;
    throw std::invalid_argument(name + " needs a number from " + std::to_string(min_value) + " up, not '" +
                                digits + "'");
}

void NamedArguments::refuse_the_rest() const {
    if (!values_.empty()) throw std::invalid_argument("unknown option " + values_.begin()->first);
}

}  // namespace nccl_diag
