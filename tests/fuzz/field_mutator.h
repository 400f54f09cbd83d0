#pragma once

#include <algorithm>
#include <limits>
#include <utility>

#include "evidence/fields.h"
#include "target.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace nccl_diag::fuzz {

/// Changes one listed field, at any depth, so that a field added later is fuzzed too.
class FieldMutator {
  public:
    explicit FieldMutator(Random& random) : random_(random) {}

    template <class T>
    void change_one_field_of(T& record) {
        visited_ = 0;
        chosen_ = std::numeric_limits<std::size_t>::max();
        visit(record);
        chosen_ = below(std::exchange(visited_, 0));
        visit(record);
    }

  private:
    template <class T>
    void visit(T& value) {
        if constexpr (std::is_same_v<T, Moment>) {
            visit(value.seconds);
        } else if constexpr (std::is_same_v<T, Frames> || std::is_same_v<T, SharedVariables>) {
            visit(value.edit());
        } else if constexpr (Record<T>) {
            fields([this](const char*, auto& field) { this->visit(field); }, value);
        } else if (visited_++ == chosen_) {
            change(value);
        } else if constexpr (is_a<T, std::optional>) {
            if (value) visit(*value);
        } else if constexpr (is_a<T, std::map>) {
            for (auto& entry : value) {
                visit(entry.second);
            }
        } else if constexpr (!std::is_scalar_v<T> && !std::is_same_v<T, std::string>) {
            for (auto& item : value) {
                visit(item);
            }
        }
    }

    template <class T>
    void change(T& value) {
        if constexpr (std::is_same_v<T, bool>) {
            value = !value;
        } else if constexpr (std::is_enum_v<T>) {
            value = static_cast<T>(below(names_of(value).size()));
        } else if constexpr (std::is_floating_point_v<T>) {
            const T choices[] = {0,      value - 1, value + 1, value - 100, value + 100,
                                 1e-300, 1e19,      -1e308,    1e308};
            value = choices[below(std::size(choices))];
        } else if constexpr (std::is_integral_v<T>) {
            using Limits = std::numeric_limits<T>;
            const auto old = static_cast<std::uint64_t>(value);
            const std::uint64_t choices[] = {below(6) - 1,  old - 1,
                                             old + 1,       std::uint64_t{1} << below(64),
                                             Limits::max(), static_cast<std::uint64_t>(Limits::min())};
            value = static_cast<T>(choices[below(std::size(choices))]);
        } else if constexpr (std::is_same_v<T, std::string>) {
            const std::size_t size = value.size();
            value.resize(size + 32);
            value.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(value.data()), size, value.size()));
        } else if constexpr (is_a<T, std::optional>) {
            value = value ? T() : T(typename T::value_type{});
        } else if constexpr (is_a<T, std::vector>) {
            change_list(value);
        } else if constexpr (is_a<T, std::map>) {
            typename T::key_type key = value.empty() ? typename T::key_type{} : value.begin()->first;
            if (below(2) == 0) value.erase(key);
            change(key);
            value[key];
        }
    }

    template <class T>
    void change_list(std::vector<T>& list) {
        if (list.empty()) return list.resize(1);
        const auto one = list.begin() + static_cast<std::ptrdiff_t>(below(list.size()));
        const std::size_t way = below(3);
        if (way == 0) list.erase(one);
        if (way == 1) list.push_back(T(*one));
        if (way == 2) std::iter_swap(one, list.begin());
    }

    std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

    Random& random_;
    std::size_t visited_ = 0;
    std::size_t chosen_ = 0;
};

}  // namespace nccl_diag::fuzz
