#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "util/child.h"
#include "util/fields.h"

// JSON text, and conversion between it and the types that list their fields with NCCL_DIAG_FIELDS.
namespace nccl_diag {

using OrderedJson = nlohmann::ordered_json;

enum class JsonLayout { indented, one_line };

/// ASCII only, whatever bytes its strings hold, and with a final line end.
inline std::string json_text(const OrderedJson& json, JsonLayout layout = JsonLayout::indented) {
    const bool indented = layout == JsonLayout::indented;
    std::string text = json.dump(indented ? 1 : 0, ' ', true, OrderedJson::error_handler_t::replace);
    if (indented) return text + '\n';
    // The library's own compact form would have no space after a comma or colon.
    for (std::size_t at = 0; (at = text.find(",\n", at)) != std::string::npos;)
        text[++at] = ' ';
    std::erase(text, '\n');
    return text + '\n';
}

/// An empty optional is null. `every_field` ignores the conditions of NCCL_DIAG_FIELD_IF.
template <class T>
OrderedJson json_of(const T& value, bool every_field = false) {
    if constexpr (std::is_enum_v<T>) {
        return enum_name(value);
    } else if constexpr (is_a<T, std::optional>) {
        return value ? json_of(*value, every_field) : OrderedJson();
    } else if constexpr (is_a<T, std::vector>) {
        OrderedJson items = OrderedJson::array();
        for (const auto& item : value)
            items.push_back(json_of(item, every_field));
        return items;
    } else if constexpr (Record<T>) {
        OrderedJson object = OrderedJson::object();
        const auto add = [&](const char* name, const auto& field, bool wanted = true) {
            if (wanted || every_field) object[name] = json_of(field, every_field);
        };
        fields(add, value);
        return object;
    } else {
        return OrderedJson(value);
    }
}

/// What is missing, null or of another type leaves its field as it was.
template <class T>
void read_fields(const nlohmann::json& json, T& value) try {
    if constexpr (std::is_enum_v<T>) {
        const auto names = names_of(value);
        const auto found = std::ranges::find(names, json.get<std::string>());
        if (found != names.end()) value = static_cast<T>(found - names.begin());
    } else if constexpr (is_a<T, std::optional>) {
        if (!json.is_null()) read_fields(json, value.emplace());
    } else if constexpr (is_a<T, std::vector>) {
        for (const nlohmann::json& item : json.get_ref<const nlohmann::json::array_t&>())
            read_fields(item, value.emplace_back());
    } else if constexpr (Record<T>) {
        const auto take = [&](const char* name, auto& field, bool /*wanted*/ = true) {
            if (const auto found = json.find(name); found != json.end()) read_fields(*found, field);
        };
        fields(take, value);
    } else {
        json.get_to(value);
    }
} catch (const nlohmann::json::type_error&) {
    return;
}

/// Nothing if `text` is not JSON.
template <class T>
std::optional<T> parse_json(std::string_view text) {
    const auto json = nlohmann::json::parse(text, nullptr, false);
    std::optional<T> value;
    if (!json.is_discarded()) read_fields(json, value.emplace());
    return value;
}

/// How a Child hands a typed result to its parent, which reads it with parse_json().
template <class T>
std::string serialised(const T& value) {
    return json_text(json_of(value, true), JsonLayout::one_line);
}

/// A Child whose work returns a T.
template <class T>
class ChildReader {
  public:
    ChildReader(double timeout, const std::function<T()>& read)
        : child_(timeout, [&] { return serialised(read()); }) {}

    /// Nothing if the work threw, crashed or timed out.
    std::optional<T> wait() { return parse_json<T>(child_.wait().value_or("")); }

  private:
    Child child_;
};

}  // namespace nccl_diag
