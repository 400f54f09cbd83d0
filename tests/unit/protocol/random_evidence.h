#pragma once

#include <random>

#include "evidence/fields.h"

/// Gives every listed field a seeded random value, so that a field added later is tested too.
class RandomFiller {
  public:
    explicit RandomFiller(unsigned seed) : random_(seed) {}

    template <class T>
    T make() {
        T value{};
        fill(value);
        return value;
    }

  private:
    template <class T>
    void fill(T& value) {
        using nccl_diag::is_a;
        if constexpr (std::is_same_v<T, nccl_diag::Moment>) {
            fill(value.seconds);
        } else if constexpr (std::is_same_v<T, bool>) {
            value = below(2) == 0;
        } else if constexpr (std::is_floating_point_v<T>) {
            value = below(4) == 0 ? 0 : std::uniform_real_distribution<T>(-1e6, 1e6)(random_);
        } else if constexpr (std::is_enum_v<T>) {
            value = static_cast<T>(below(names_of(value).size()));
        } else if constexpr (std::is_scalar_v<T>) {
            value = static_cast<T>(below(2) == 0 ? below(3) - 1 : random_());
        } else if constexpr (std::is_same_v<T, std::string>) {
            constexpr const char* texts[] = {"", "tasks", "a \"quoted\\\" word", "two\nlines\x1b[0m",
                                             "größe"};
            value = texts[below(std::size(texts))];
        } else if constexpr (std::is_same_v<T, nccl_diag::Frames>) {
            if (below(2) == 0) fill(last_frames_.edit() = {});
            value = last_frames_;
        } else if constexpr (is_a<T, std::optional>) {
            if (below(3) != 0) fill(value.emplace());
        } else if constexpr (is_a<T, std::vector>) {
            for (std::size_t left = below(3); left > 0; --left) {
                fill(value.emplace_back());
            }
        } else if constexpr (is_a<T, std::map>) {
            for (std::size_t left = below(3); left > 0; --left) {
                fill(value[make<typename T::key_type>()]);
            }
        } else if constexpr (nccl_diag::Record<T>) {
            fields([this](const char*, auto& field) { this->fill(field); }, value);
        } else {
            for (auto& item : value) {
                fill(item);
            }
        }
    }

    std::size_t below(std::size_t limit) { return random_() % limit; }

    std::mt19937_64 random_;
    nccl_diag::Frames last_frames_;
};
