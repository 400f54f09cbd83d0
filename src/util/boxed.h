#pragma once

#include <memory>
#include <optional>

#include "util/fields.h"

namespace nccl_diag {

/// An optional value that lives on the heap, for what is large and mostly absent.
template <class T>
class Boxed {
  public:
    using value_type = T;

    Boxed() = default;
    Boxed(T value) : value_(std::make_unique<T>(std::move(value))) {}  // NOLINT(google-explicit-constructor)
    Boxed(std::optional<T> value)                                      // NOLINT(google-explicit-constructor)
        : value_(value ? std::make_unique<T>(std::move(*value)) : nullptr) {}
    Boxed(const Boxed& other) : value_(other ? std::make_unique<T>(*other) : nullptr) {}
    Boxed(Boxed&&) noexcept = default;
    Boxed& operator=(Boxed other) noexcept {
        value_ = std::move(other.value_);
        return *this;
    }
    ~Boxed() = default;

    bool has_value() const { return value_ != nullptr; }
    explicit operator bool() const { return has_value(); }
    T& operator*() { return *value_; }
    const T& operator*() const { return *value_; }
    T* operator->() { return value_.get(); }
    const T* operator->() const { return value_.get(); }
    T value_or(T other) const { return value_ ? *value_ : std::move(other); }
    T& emplace(T value = {}) { return *(value_ = std::make_unique<T>(std::move(value))); }
    void reset() { value_.reset(); }

    bool operator==(const Boxed& other) const { return *this && other ? **this == *other : !*this && !other; }

  private:
    std::unique_ptr<T> value_;
};

/// It is saved and sent as an optional is.
template <class T>
inline constexpr bool is_a<Boxed<T>, std::optional> = true;

}  // namespace nccl_diag
