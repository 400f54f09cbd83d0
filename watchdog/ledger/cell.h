#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

namespace nccl_diag::ledger {

/// An integer that other threads or processes read while it is written. All zero bytes are its initial state.
/// Loads acquire and stores release.
template <typename T>
class Cell {
  public:
    T get() const {
        T value;
        __atomic_load(&value_, &value, __ATOMIC_ACQUIRE);
        return value;
    }
    void set(T value) { __atomic_store(&value_, &value, __ATOMIC_RELEASE); }
    /// For a cell with one writer: costs no locked instruction.
    void add(T amount) { set(get() + amount); }
    void add_shared(T amount) { __atomic_fetch_add(&value_, amount, __ATOMIC_ACQ_REL); }
    bool replace(T expected, T desired) {
        return __atomic_compare_exchange(&value_, &expected, &desired, false, __ATOMIC_ACQ_REL,
                                         __ATOMIC_ACQUIRE);
    }

  private:
    T value_;
};

/// A struct held as cells. A reader may see a mix of two values, and needs its own way to tell.
template <typename T>
class Cells {
  public:
    T get() const {
        T value;
        auto* bytes = reinterpret_cast<char*>(&value);
#pragma GCC unroll 4
        for (std::size_t i = 0; i < word_count; ++i) {
            const std::uint64_t word = words_[i].get();
            std::memcpy(bytes + i * sizeof word, &word, sizeof word);
        }
        return value;
    }

    void set(const T& value) {
        const auto* bytes = reinterpret_cast<const char*>(&value);
#pragma GCC unroll 4
        for (std::size_t i = 0; i < word_count; ++i) {
            std::uint64_t word = 0;
            std::memcpy(&word, bytes + i * sizeof word, sizeof word);
            words_[i].set(word);
        }
    }

  private:
    static_assert(sizeof(T) % sizeof(std::uint64_t) == 0);
    static constexpr std::size_t word_count = sizeof(T) / sizeof(std::uint64_t);

    Cell<std::uint64_t> words_[word_count];
};

/// A struct with one writer that is never seen torn. The writer fills a spare copy and then points at it,
/// so unlike a sequence lock it stays readable when the writer stops or dies half way.
template <typename T, std::size_t copies = 2>
class Published {
  public:
    void set(const T& value) {
        const std::uint64_t next = version_.get() + 1;
        copies_[next % copies].set(value);
        version_.set(next);
    }

    /// Nothing if the writer overtook every attempt.
    std::optional<T> get() const {
        for (int attempt = 0; attempt < 16; ++attempt) {
            const std::uint64_t seen = version_.get();
            const T value = copies_[seen % copies].get();
            if (version_.get() - seen < copies - 1) return value;
        }
        return std::nullopt;
    }

    std::uint64_t version() const { return version_.get(); }

  private:
    Cell<std::uint64_t> version_;
    Cells<T> copies_[copies];
};

}  // namespace nccl_diag::ledger
