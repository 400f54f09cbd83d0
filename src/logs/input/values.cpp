#include "logs/input/values.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "logs/input/byte_source.h"
#include "util/strings.h"

namespace nccl_diag::logs {
namespace {

/// A pickle can name one huge dict millions of times. No record that we read has nearly this many keys.
constexpr std::size_t max_keys_searched = 256;

class JsonBuilder : public nlohmann::json::json_sax_t {
  public:
    Values values;

    bool null() override { return place(0); }
    bool boolean(bool value) override { return number_integer(value ? 1 : 0); }
    bool number_integer(std::int64_t value) override {
        return place(values.add(Values::Kind::number, value));
    }
    bool number_unsigned(std::uint64_t value) override {
        return number_integer(static_cast<std::int64_t>(value));
    }
    /// Some tools write every number with a point.
    bool number_float(double value, const std::string&) override {
        return std::abs(value) < 0x1p53 ? number_integer(static_cast<std::int64_t>(value)) : null();
    }
    bool binary(binary_t&) override { return null(); }
    bool string(std::string& text) override { return place(values.add_text(text)); }
    bool key(std::string& text) override { return string(text); }
    bool start_object(std::size_t) override { return begin(Values::Kind::dict); }
    bool start_array(std::size_t) override { return begin(Values::Kind::list); }
    bool end_object() override { return end_array(); }
    bool end_array() override {
        open_.pop_back();
        return true;
    }
    bool parse_error(std::size_t position, const std::string&, const nlohmann::json::exception&) override {
        throw UnreadableInput(fmt::format("the JSON is damaged or cut short at byte {}", position));
    }

  private:
    bool place(std::uint32_t index) {
        if (open_.empty()) {
            values.root = index;
        } else {
            values.nodes[open_.back()].items.push_back(index);
        }
        return true;
    }

    bool begin(Values::Kind kind) {
        const std::uint32_t index = values.add(kind);
        place(index);
        open_.push_back(index);
        return true;
    }

    std::vector<std::uint32_t> open_;
};

}  // namespace

std::uint32_t Values::add(Kind kind, std::int64_t number) {
    if (nodes.size() > max_dump_values)
        throw UnreadableInput(fmt::format("more than {} values, the limit for a dump", max_dump_values));
    nodes.push_back({.kind = kind, .number = number});
    return static_cast<std::uint32_t>(nodes.size() - 1);
}

std::uint32_t Values::add_text(std::string_view text) {
    const std::uint32_t index = add(Kind::text, std::ssize(texts));
    nodes.back().length = static_cast<std::uint32_t>(text.size());
    texts += text;
    return index;
}

std::string_view Value::text() const {
    if (node().kind != Values::Kind::text) return {};
    return std::string_view(values_->texts).substr(node().number, node().length);
}

std::optional<std::int64_t> Value::number() const {
    return node().kind == Values::Kind::number ? node().number : leading_int<std::int64_t>(text());
}

std::size_t Value::size() const {
    return node().items.size() / (is_list() ? 1 : 2);
}

Value Value::at(std::size_t index) const {
    return {*values_, index >= size() ? 0 : node().items[is_list() ? index : 2 * index + 1]};
}

std::string_view Value::key_at(std::size_t index) const {
    return is_list() || index >= size() ? "" : Value(*values_, node().items[2 * index]).text();
}

Value Value::operator[](std::string_view key) const {
    for (std::size_t i = 0; !is_list() && i < std::min(size(), max_keys_searched); ++i) {
        if (key_at(i) == key) return at(i);
    }
    return {*values_, 0};
}

Values parse_json(std::string_view text) {
    JsonBuilder builder;
    nlohmann::json::sax_parse(text, &builder, nlohmann::json::input_format_t::json, false);
    return std::move(builder.values);
}

}  // namespace nccl_diag::logs
