#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag::logs {

inline constexpr std::size_t max_dump_size = std::size_t{64} << 20;
inline constexpr std::size_t max_dump_values = 3'000'000;

/// Plain data from a pickle or from JSON. Parts that a pickle shares stay shared, so nothing expands.
struct Values {
    enum class Kind : std::uint8_t { none, number, text, list, dict };
    struct Node {
        Kind kind = Kind::none;
        std::uint32_t length = 0;          ///< Of a text.
        std::int64_t number = 0;           ///< Or where in `texts` a text begins.
        std::vector<std::uint32_t> items;  ///< For a dict, keys and values in turn.
    };

    /// Both throw UnreadableInput past max_dump_values.
    std::uint32_t add(Kind kind, std::int64_t number = 0);
    std::uint32_t add_text(std::string_view text);

    std::vector<Node> nodes = std::vector<Node>(1);  ///< The first stands for whatever is absent.
    std::string texts;
    std::uint32_t root = 0;
};

/// Looking up what is not there gives an empty value.
class Value {
  public:
    explicit Value(const Values& values) : Value(values, values.root) {}

    bool is_list() const { return node().kind == Values::Kind::list; }
    bool exists() const { return node().kind != Values::Kind::none; }
    std::string_view text() const;
    /// Also of a text of digits, and of a boolean.
    std::optional<std::int64_t> number() const;

    /// Of a list or a dict.
    std::size_t size() const;
    Value at(std::size_t index) const;
    std::string_view key_at(std::size_t index) const;
    Value operator[](std::string_view key) const;

  private:
    Value(const Values& values, std::uint32_t index) : values_(&values), index_(index) {}
    const Values::Node& node() const { return values_->nodes[index_]; }

    const Values* values_;
    std::uint32_t index_;
};

/// Refuses every opcode that would import or call anything. Both throw UnreadableInput.
Values parse_pickle(std::string_view bytes);
Values parse_json(std::string_view text);

}  // namespace nccl_diag::logs
