#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag {

/// One value of a saved step's JSON. What an array or object holds follows it in memory.
struct SavedValue {
    enum class Kind : std::uint8_t { null, boolean, natural, negative, real, string, array, object };

    Kind kind = Kind::null;
    std::uint32_t extent = 1;  ///< Itself and all that it holds.
    std::string_view name;     ///< Within its object.
    std::string_view text;
    std::uint64_t bits = 0;  ///< Of an integer or a boolean.
    double real = 0;

    struct Iterator {
        const SavedValue* at;

        const SavedValue& operator*() const { return *at; }
        void operator++() { at += at->extent; }
        bool operator==(const Iterator&) const = default;
    };
    Iterator begin() const { return {this + 1}; }
    Iterator end() const { return {this + extent}; }
};

/// Takes JSON apart one value at a time, so that of a large step only one task at a time is held as values.
/// Every function throws UnreadableEvidence.
class SavedText {
  public:
    explicit SavedText(std::string text);

    /// Skips `letter` if it comes next.
    bool skip(char letter);
    /// A zero stands for the end.
    void expect(char letter);
    /// Calls `take_item` for each item of an object or array that has been opened.
    void for_each_item(char closing, const std::function<void()>& take_item);
    /// Valid until the next call.
    const SavedValue& take_value();

  private:
    [[noreturn]] void refuse(const char* problem) const;

    std::string text_;
    std::size_t at_ = 0;
    std::vector<SavedValue> values_;
};

}  // namespace nccl_diag
